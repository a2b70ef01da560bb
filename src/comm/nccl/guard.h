/* When NCCL is aborted, its kernels stop waiting and run to their end, on this rank and maybe on
 * its peers, with whatever data they find. So a guard kernel follows each call, and poisons the
 * output if a flag says that NCCL was aborted. Ranks of one host share that flag. */
#ifndef GALOP_COMM_NCCL_GUARD_H
#define GALOP_COMM_NCCL_GUARD_H

#include "comm/comm.h"

typedef struct nccl_guard {
  region_t *region; /* the flag, and then each rank's latest finished call */
  _Atomic uint64_t *aborted, *finished;
  uint64_t *on_gpu; /* the region, as kernels address it */
  int rank;
  uint64_t queued;          /* the number of the latest call outside graphs */
  uint64_t latest_with_all; /* of the latest that no rank can finish before all have begun */
} nccl_guard_t;

/* Collective. Release `guard->region` afterwards, even on failure. */
galop_status_t guard_open(galop_comm_t *comm, nccl_guard_t *guard);

galop_status_t guard_launch(nccl_guard_t *guard, const collective_t *collective);

#endif
