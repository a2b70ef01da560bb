/* The kernels by name. kernels.c lists the same. */
#include "bulk.cuh"
#include "gated.cuh"
#include "local.cuh"
#include "one_shot.cuh"
#include "pairwise.cuh"

#define KERNEL_OF(threads, per_processor, name, type)                                              \
  extern "C" __global__ void __launch_bounds__(threads, per_processor)                             \
      galop_##name(const __grid_constant__ type call)

#define KERNEL(name, type) KERNEL_OF(BLOCK_THREADS, 1, name, type)
#define LANES_KERNEL(name, type) KERNEL_OF(BLOCK_THREADS + WARP_THREADS, 1, name, type)
#define NORM_KERNEL(name) KERNEL_OF(BLOCK_THREADS, 2, name, norm_t)

#define FOR_RANKS(name, Element, Bound)                                                            \
  LANES_KERNEL(one_shot_##name##_##Bound, one_shot_t) {                                            \
    one_shot<Tuned<Element, Bound>>(call);                                                         \
  }                                                                                                \
  LANES_KERNEL(fused_##name##_##Bound, one_shot_t) {                                               \
    one_shot_with_norm<Tuned<Element, Bound>, Element>(call);                                      \
  }                                                                                                \
  LANES_KERNEL(short_sum_##name##_##Bound, one_shot_t) {                                           \
    short_sum<Tuned<Element, Bound>>(call);                                                        \
  }                                                                                                \
  LANES_KERNEL(one_row_##name##_##Bound, one_shot_t) {                                             \
    short_sum_with_norm<Tuned<Element, Bound>, Element, 1>(call);                                  \
  }                                                                                                \
  LANES_KERNEL(two_rows_##name##_##Bound, one_shot_t) {                                            \
    short_sum_with_norm<Tuned<Element, Bound>, Element, 2>(call);                                  \
  }                                                                                                \
  KERNEL(bulk_##name##_##Bound, bulk_t) {                                                          \
    Bulk<Tuned<Element, Bound>>(call).run();                                                       \
  }

#define FOR_TYPE(name, Element)                                                                    \
  FOR_RANKS(name, Element, 2)                                                                      \
  FOR_RANKS(name, Element, 4)                                                                      \
  FOR_RANKS(name, Element, 8)                                                                      \
  NORM_KERNEL(norm_##name) {                                                                       \
    add_and_normalise<Tuned<Element, 2>, Element>(call);                                           \
  }

FOR_TYPE(float32, float)
FOR_TYPE(float16, __half)
FOR_TYPE(bfloat16, __nv_bfloat16)

KERNEL(bulk, bulk_t) {
  Bulk<General>(call).run();
}

NORM_KERNEL(norm) {
  if (call.number == NUMBER_FLOAT32)
    add_and_normalise<General, float>(call);
  else if (call.number == NUMBER_FLOAT16)
    add_and_normalise<General, __half>(call);
  else
    add_and_normalise<General, __nv_bfloat16>(call);
}

LANES_KERNEL(lanes, exchange_t) {
  exchange_through_lanes(call);
}

KERNEL(chunks, exchange_t) {
  exchange_in_chunks(call);
}

KERNEL(stage, exchange_t) {
  stage_chunk(call);
}

KERNEL(collect, exchange_t) {
  collect_staged_chunk(call);
}

KERNEL(transfers, transfers_t) {
  run_transfers(call);
}

KERNEL(note_replay, team_t) {
  call.own->replay_position = call.position;
}

KERNEL(local_reduce, local_reduce_t) {
  run_local_reduce(call);
}

KERNEL(scale, scaling_t) {
  run_scaling(call);
}

/* A thread for each rank writes into that rank's mailbox. Once all have, each checks what its rank
 * wrote here, and reads its own word back from there. */
KERNEL(probe_write, team_t) {
  call.mailboxes[threadIdx.x]->probes[call.rank] = ~call.rank;
}

KERNEL(probe_check, team_t) {
  if (call.own->probes[threadIdx.x] != ~threadIdx.x ||
      call.mailboxes[threadIdx.x]->probes[call.rank] != ~uint32_t(call.rank))
    give_up(call, CAUSE(VERDICT_UNREACHED, threadIdx.x), call.header);
}
