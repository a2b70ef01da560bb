/* The entry points: each kernel for each format, and attention for each pitch of a head too. */
#include "decode.cuh"
#include "prompt_attention.cuh"
#include "prompt_rows.cuh"

extern "C" {
__device__ abilities_t abilities = {int(sizeof(DecodeShared) + 128), HAS_RING, HAS_MMA};
}

extern __shared__ __align__(128) char memory[];

#define ROW_KERNEL(name, argument_t, T, format)                                                    \
  extern "C" __global__ void __launch_bounds__(THREADS)                                            \
      name##_##format(const __grid_constant__ argument_t k) {                                      \
    name<T>(k);                                                                                    \
  }

#define ATTEND_KERNEL(T, format, pitch)                                                            \
  extern "C" __global__ void __launch_bounds__(2 * QUERY_TILE)                                     \
      attend_##format##_##pitch(const __grid_constant__ attend_t k) {                              \
    attend<T, pitch>(k, memory);                                                                   \
  }

#define KERNELS(T, format)                                                                         \
  ROW_KERNEL(place, place_t, T, format)                                                            \
  ROW_KERNEL(embed, embed_t, T, format)                                                            \
  ROW_KERNEL(rms_norm, norm_t, T, format)                                                          \
  ROW_KERNEL(gate, gate_t, T, format)                                                              \
  ROW_KERNEL(add_bias, add_bias_t, T, format)                                                      \
  ROW_KERNEL(store_heads, attend_t, T, format)                                                     \
  ATTEND_KERNEL(T, format, 64)                                                                     \
  ATTEND_KERNEL(T, format, 128)                                                                    \
  ATTEND_KERNEL(T, format, 256)                                                                    \
  extern "C" __global__ void __launch_bounds__(THREADS + WARP, 1)                                  \
      decode_##format(const __grid_constant__ decode_t k) {                                        \
    __shared__ DecodeShared shared;                                                                \
    Decoder<T>(k, shared, memory).run();                                                           \
  }

KERNELS(float, float32)
KERNELS(half, float16)
KERNELS(nv_bfloat16, bfloat16)
