/* Collectives, sends and receives. */
#ifndef GALOP_NCCL_CALL_H
#define GALOP_NCCL_CALL_H

#include "comm.h"

/* The arguments of any. Those that its kind does not take are 0. */
typedef struct call {
  galop_op_kind_t kind;
  const void *send;
  void *recv;
  size_t count; /* of one rank's part */
  ncclDataType_t type;
  comm_t *comm; /* held */
  cudaStream_t stream;
  ncclRedOp_t op;
  int root;                 /* or the peer */
  struct CUevent_st *event; /* to record after it */

  /* From `type` and `op`. */
  DLDataType dtype;
  galop_reduction_t reduction;
  factor_t factor;
} call_t;

/* Queues a group's calls. */
galop_status_t calls_run(const call_t *calls, int count);

/* Each queues those of the calls whose communicator is of its kind. */
galop_status_t calls_post_to_galop(const call_t *calls, int count);
galop_status_t calls_hand_over(const call_t *calls, int count);

#endif
