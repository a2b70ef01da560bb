/* The life of a non-blocking NCCL communicator. No wait for NCCL is without a deadline. */
#ifndef GALOP_COMM_NCCL_LINK_H
#define GALOP_COMM_NCCL_LINK_H

#include "comm/comm.h"
#include "comm/nccl/library.h"

#include <pthread.h>

typedef struct nccl_link {
  galop_object_t header;
  int gpu;
  ncclComm_t handle; /* NULL once it is aborted; in a split, NCCL's own thread sets it */
  bool has_closer;
  pthread_t closer;         /* aborts or destroys the handle, since both can block */
  struct nccl_link *orphan; /* of a failed split, which NCCL may still write to */
} nccl_link_t;

/* These are the back end's own. */
galop_status_t link_open(galop_comm_t *comm, void *seed, void **state);
galop_status_t link_split(galop_comm_t *comm, void *state, int color, int key, void **seed);
galop_status_t link_poll(galop_comm_t *comm, void *state);
galop_status_t link_resume(galop_comm_t *comm, void *state);

/* Waits until the call that gave `result` has queued its work. A failure aborts the link. */
galop_status_t link_settle(galop_comm_t *comm, nccl_link_t *link, ncclResult_t result,
                           const char *call);

#endif
