/* NCCL's kernels have no deadline, and when NCCL is aborted they stop waiting and run to their end,
 * on this rank and maybe on its peers, with whatever data they find. So two small kernels enclose
 * each call. The first tells the watchdog that the call has begun. The second poisons the output if
 * a flag says that NCCL was aborted. Ranks of one host share that flag. */
#ifndef GALOP_COMM_NCCL_GUARD_H
#define GALOP_COMM_NCCL_GUARD_H

#include "bootstrap/bootstrap.h"
#include "comm/collective.h"
#include "comm/nccl/guard_protocol.h"

enum { NOT_ABORTED, ABORTED, ABORTED_AT_DEADLINE };

typedef struct guard_page {
  _Atomic uint32_t aborted;
  struct guard_rank {
    call_log_t log;
    float trial[2]; /* the data of a new communicator's first calls */
  } ranks[];
} guard_page_t;

typedef struct nccl_guard {
  region_t *region;
  guard_page_t *page, *on_gpu; /* the region, as the host and as kernels address it */
  int rank;
  uint64_t queued; /* calls outside graphs */
} nccl_guard_t;

/* Collective. Release `guard->region` afterwards, even on failure. */
galop_status_t guard_open(galop_bootstrap_t *bootstrap, DLDevice device, nccl_guard_t *guard);

/* Queue these before and after each collective, or group of transfers. */
galop_status_t guard_begin(const nccl_guard_t *guard, const collective_t *calls, int count);
galop_status_t guard_end(nccl_guard_t *guard, const collective_t *calls, int count);

static inline volatile call_log_t *guard_log(const nccl_guard_t *guard) {
  return &guard->page->ranks[guard->rank].log;
}

static inline bool guard_has_work(const nccl_guard_t *guard) {
  return guard->queued && guard_log(guard)->finished_outside_graphs < guard->queued;
}

#endif
