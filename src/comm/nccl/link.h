/* The life of a non-blocking NCCL communicator. No wait for NCCL is without a deadline. */
#ifndef GALOP_COMM_NCCL_LINK_H
#define GALOP_COMM_NCCL_LINK_H

#include "comm/nccl/guard.h"
#include "comm/nccl/library.h"
#include "comm/watchdog.h"

#include <pthread.h>

typedef struct nccl_link {
  galop_object_t header;
  int gpu;
  ncclComm_t handle; /* NULL once it is aborted; in a split, NCCL's own thread sets it */
  bool has_closer;
  pthread_t closer;         /* aborts or destroys the handle, since both can block */
  struct nccl_link *orphan; /* of a failed split, which NCCL may still write to */
  const galop_comm_t *comm; /* its owner; this and the rest are set once it has one */
  nccl_guard_t guard;
  watchdog_t *watchdog;           /* pause it to use anything else here */
  ncclResult_t error;             /* for which the watchdog aborted it */
  uint64_t running;               /* the call that it saw last */
  int64_t running_ns, missing_ns; /* how long that has run, and lacked a rank that it needs */
} nccl_link_t;

/* These are the back end's own. */
galop_status_t link_open(galop_comm_t *comm, void *seed, void **state);
galop_status_t link_split(galop_comm_t *comm, void *state, int color, int key, void **seed);
galop_status_t link_poll(galop_comm_t *comm, void *state);
galop_status_t link_resume(galop_comm_t *comm, void *state);

/* Fails with the reason why NCCL was aborted. */
galop_status_t link_fail_aborted(const galop_comm_t *comm, const nccl_link_t *link);

/* Waits until the call that gave `result` has queued its work. A failure aborts the link. */
galop_status_t link_settle(galop_comm_t *comm, nccl_link_t *link, ncclResult_t result,
                           const char *call);

#endif
