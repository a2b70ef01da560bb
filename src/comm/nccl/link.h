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
  ncclComm_t handle; /* NULL once it is aborted */
  bool has_closer;
  pthread_t closer; /* aborts or destroys the handle, since both can block */
  const galop_comm_t *comm;
  galop_stream_t *trial_stream;
  nccl_guard_t guard;
  watchdog_t *watchdog;           /* pause it to use anything else here */
  ncclResult_t error;             /* for which the watchdog aborted it */
  uint64_t finished;              /* calls, when it looked last */
  int64_t running_ns, missing_ns; /* how long the next has run, and lacked a rank that it needs */
} nccl_link_t;

/* These are the back end's own. */
galop_status_t link_open(galop_comm_t *comm, void **state);
galop_status_t link_poll(galop_comm_t *comm, void *state);
galop_status_t link_resume(galop_comm_t *comm, void *state);

/* Fails with the reason why NCCL was aborted. */
galop_status_t link_fail_aborted(const galop_comm_t *comm, const nccl_link_t *link);

/* Waits until the call that gave `result` has queued its work. A failure aborts the link. */
galop_status_t link_settle(galop_comm_t *comm, nccl_link_t *link, ncclResult_t result,
                           const char *call);

#endif
