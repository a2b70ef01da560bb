/* What a kernel does before its stream waits at the gate. */
#pragma once

#include "waiting.cuh"

/* All threads call it, after their work. True in the last block of the kernel to do so, where
 * `stalled` then says whether it was true in any. */
INLINE bool is_last_to_finish(const team_t &team, bool &stalled) {
  constexpr uint32_t one_stalled = 1 << 16;
  __shared__ uint32_t count;
  __threadfence_system();
  __syncthreads();
  if (threadIdx.x == 0) {
    uint32_t own = 1 + stalled * one_stalled;
    count = atomicAdd(&team.own->finished_blocks, own) + own;
    if (count % one_stalled == gridDim.x)
      team.own->finished_blocks = 0;
    __threadfence_system();
  }
  __syncthreads();
  stalled = count >= one_stalled;
  return count % one_stalled == gridDim.x;
}

/* One thread calls it. After a failure the gate is opened, and the next kernel gives up. */
INLINE void approach_gate(const team_t &team, bool must_wait) {
  volatile report_t *report = team.report;
  report->gate_timeout_ns = team.timeout_ns;
  __threadfence_system();
  report->gates_reached = report->gates_reached + 1;
  if (!must_wait || is_broken(team) || cause_to_stop(team))
    report->gate = 1;
}
