/* The life of one non-blocking NCCL communicator. No wait for NCCL is without a deadline. */
#ifndef GALOP_COMM_NCCL_LINK_H
#define GALOP_COMM_NCCL_LINK_H

#include "comm/nccl/guard.h"
#include "comm/nccl/library.h"
#include "comm/watchdog.h"

#include <pthread.h>

typedef struct nccl_link {
  galop_object_t header;
  const galop_comm_t *comm;
  nccl_guard_t guard;
  galop_stream_t *trial_stream;
  watchdog_t *watchdog;
  _Atomic ncclResult_t error; /* for which the watchdog aborted it */
  struct nccl_link *replaced; /* kept, since another thread may still be looking at it */

  pthread_mutex_t lock; /* over the rest, and every use of NCCL */
  ncclComm_t handle;    /* NULL once it is being closed */
  bool has_closer;
  pthread_t closer;               /* aborts or destroys the handle, since both can block */
  uint64_t finished;              /* calls, when the watchdog looked last */
  int64_t running_ns, missing_ns; /* how long the next has run, and lacked a rank that it needs */
} nccl_link_t;

/* Collective. If NCCL cannot serve, it fails on all ranks alike and aborts nothing. */
galop_status_t link_connect(const galop_comm_t *comm, nccl_link_t **out);

/* Ends NCCL's communicator once its queued work is done or aborted. Releasing does so too. */
void link_close(nccl_link_t *link);

/* Has the watchdog stop its work, here and on this host's other ranks. From any thread. */
void link_abort(nccl_link_t *link);

static inline bool link_is_aborted(const nccl_link_t *link) {
  return link->guard.page->aborted;
}

/* Fails with the reason why it was aborted. */
galop_status_t link_fail_aborted(const nccl_link_t *link);

/* Waits until the call that gave `result` has queued its work. A failure aborts the link. */
galop_status_t link_settle(nccl_link_t *link, ncclResult_t result, const char *call,
                           int64_t timeout_ns);

#endif
