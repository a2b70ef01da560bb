/* The kernels that enclose each call of NCCL; guard.h says why. */
#include "guard_protocol.h"

extern "C" __global__ void galop_nccl_begin(call_begin_t call) {
  volatile call_log_t *log = call.log;
  log->timeout_ns = call.timeout_ns;
  __threadfence_system();
  log->awaits = call.awaits;
}

extern "C" __global__ void galop_nccl_end(call_end_t call) {
  if (__syncthreads_or(!threadIdx.x && *static_cast<const volatile uint32_t *>(call.aborted)))
    for (int i = 0; i < 2; i++)
      for (uint64_t at = threadIdx.x; at < call.bytes[i]; at += blockDim.x)
        call.outputs[i][at] = char(call.poison >> at % sizeof call.poison * 8);
  volatile call_log_t *log = call.log;
  if (threadIdx.x || !log)
    return;
  log->awaits = AWAITS_NONE;
  log->finished = log->finished + 1;
  log->finished_outside_graphs = log->finished_outside_graphs + call.is_outside_graphs;
}
