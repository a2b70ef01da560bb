/* NCCL's kernels have no deadline, and when NCCL is aborted they stop waiting and run to their end,
 * on this rank and maybe on its peers, with whatever data they find. So two small kernels enclose
 * each call. The first tells the watchdog that the call has begun. The second poisons the output if
 * a flag says that NCCL was aborted. Ranks of one host share that flag. */
#ifndef GALOP_COMM_NCCL_GUARD_H
#define GALOP_COMM_NCCL_GUARD_H

#include "comm/comm.h"
#include "comm/cuda/protocol.h"

enum { NOT_ABORTED, ABORTED, ABORTED_AT_DEADLINE };

typedef struct guard_page {
  _Atomic uint64_t aborted;
  progress_t ranks[];
} guard_page_t;

typedef struct nccl_guard {
  region_t *region;
  guard_page_t *page, *on_gpu; /* the region, as the host and as kernels address it */
  int rank;
  uint64_t queued; /* the number of the latest call outside graphs */
} nccl_guard_t;

/* Collective. Release `guard->region` afterwards, even on failure. */
galop_status_t guard_open(galop_comm_t *comm, nccl_guard_t *guard);

/* Queue these before and after each call. */
galop_status_t guard_begin(const nccl_guard_t *guard, const collective_t *collective);
galop_status_t guard_end(nccl_guard_t *guard, const collective_t *collective);

static inline progress_t guard_progress(const nccl_guard_t *guard) {
  const progress_t *own = &guard->page->ranks[guard->rank];
  return (progress_t){__atomic_load_n(&own->running, __ATOMIC_RELAXED),
                      __atomic_load_n(&own->finished, __ATOMIC_ACQUIRE)};
}

#endif
