/* What an ncclComm_t points to. Ranks of one host have a communicator of Galop's, which chooses
 * between its own kernels and the real NCCL's. Ranks of several have one of the real NCCL's. */
#ifndef GALOP_NCCL_COMM_H
#define GALOP_NCCL_COMM_H

#include "libraries.h"

#include <pthread.h>
#include <stdatomic.h>

/* The factor of a premultiplied sum. */
typedef struct factor {
  bool is_used;
  ncclDataType_t type;
  void *on_gpu; /* or NULL, and then: */
  uint64_t value;
} factor_t;

typedef struct ncclComm {
  /* Set before `is_ready`, and then constant. */
  gpu_t gpu;
  int rank, size;
  galop_comm_t *ours;
  ncclComm_t theirs;
  galop_resource_t *scratch; /* with `theirs`, if reductions must have Galop's bits */

  atomic_bool is_ready;
  atomic_int references;
  struct ncclComm *next; /* among those that the program has not destroyed */

  pthread_mutex_t lock; /* of the factors */
  factor_t *factors;
  int factor_count;
} comm_t;

/* Makes one that is not ready. The reference is the program's, which comm_withdraw takes back. */
galop_status_t comm_new(const gpu_t *gpu, comm_t **out);

/* Comes once `ours` or `theirs` is set. */
galop_status_t comm_make_ready(comm_t *comm);

/* Checks the program's handle, and keeps it alive until comm_leave, since another thread may abort
 * and so destroy it. */
galop_status_t comm_enter(comm_t *comm);
void comm_leave(comm_t *comm);

/* Makes the handle invalid, and gives the caller its reference. */
galop_status_t comm_withdraw(comm_t *comm);

#endif
