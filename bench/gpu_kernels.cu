/* The peer of the GPU collectives, and the kernels that time and check both sides. */
#include "gpu_kernels.h"

#include <cuda_bf16.h>

namespace {

__device__ uint64_t now_ns() {
  uint64_t now;
  asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(now));
  return now;
}

/* Between the same block of every rank. The deadline is kept off the fast path. */
__device__ __forceinline__ void barrier(uint32_t *theirs, const uint32_t *ours, uint32_t round) {
  constexpr uint64_t deadline_ns = 10'000'000'000;
  asm volatile("st.release.sys.global.u32 [%0], %1;" ::"l"(theirs), "r"(round) : "memory");
  uint64_t since = 0;
  for (uint32_t polls = 1, seen;; polls++) {
    asm volatile("ld.acquire.sys.global.u32 %0, [%1];" : "=r"(seen) : "l"(ours) : "memory");
    if (int32_t(seen - round) >= 0)
      return;
    if (polls % 4096)
      continue;
    since = since ? since : now_ns();
    if (now_ns() - since > deadline_ns)
      __trap();
  }
}

/* The one-shot design of TVM and vLLM: a barrier, a sum over all ranks' inputs, and a barrier. */
template <int Ranks> __device__ void allreduce(const two_barrier_t &k) {
  uint32_t first = blockIdx.x * THREADS + threadIdx.x, stride = gridDim.x * THREADS;
  signals_t *own = k.signals[k.rank];
  uint32_t round = own->rounds[blockIdx.x] + 1, peer = threadIdx.x;
  if (k.private_input) {
    const float4 *__restrict__ from = reinterpret_cast<const float4 *>(k.private_input);
    float4 *__restrict__ to = reinterpret_cast<float4 *>(k.inputs[k.rank]);
#pragma unroll 4
    for (uint32_t i = first; i < k.vectors; i += stride)
      to[i] = __ldg(from + i);
    __syncthreads();
  }
  if (peer < Ranks)
    barrier(&k.signals[peer]->entry[blockIdx.x][k.rank], &own->entry[blockIdx.x][peer], round);
  __syncthreads();
  for (uint32_t i = first; i < k.vectors; i += stride) {
    float4 parts[Ranks];
#pragma unroll
    for (int rank = 0; rank < Ranks; rank++)
      parts[rank] = reinterpret_cast<const float4 *>(k.inputs[rank])[i];
    float4 sum = parts[0];
#pragma unroll
    for (int rank = 1; rank < Ranks; rank++)
      sum = {sum.x + parts[rank].x, sum.y + parts[rank].y, sum.z + parts[rank].z,
             sum.w + parts[rank].w};
    reinterpret_cast<float4 *>(k.output)[i] = sum;
  }
  __syncthreads();
  if (peer < Ranks)
    barrier(&k.signals[peer]->exit[blockIdx.x][k.rank], &own->exit[blockIdx.x][peer], round);
  if (threadIdx.x == 0)
    own->rounds[blockIdx.x] = round;
}

} // namespace

#define TWO_BARRIER(ranks)                                                                         \
  extern "C" __global__ void __launch_bounds__(THREADS, 2)                                         \
      two_barrier_##ranks(const __grid_constant__ two_barrier_t k) {                               \
    allreduce<ranks>(k);                                                                           \
  }
TWO_BARRIER(2)
TWO_BARRIER(4)
TWO_BARRIER(8)

extern "C" __global__ void stamp(uint64_t *out) {
  *out = now_ns();
}

/* Small whole numbers, so that sums in float32 are exact. */
extern "C" __global__ void fill(void *out, uint32_t count, int is_half, int seed, int factor,
                                int offset) {
  for (uint32_t i = blockIdx.x * THREADS + threadIdx.x; i < count; i += gridDim.x * THREADS) {
    float value = int((i + seed) % 251) * factor + offset;
    if (is_half)
      static_cast<__nv_bfloat16 *>(out)[i] = value;
    else
      static_cast<float *>(out)[i] = value;
  }
}

extern "C" __global__ void checksum(const uint32_t *words, uint32_t count,
                                    unsigned long long *sum) {
  unsigned long long own = 0;
  for (uint32_t i = blockIdx.x * THREADS + threadIdx.x; i < count; i += gridDim.x * THREADS)
    own += words[i] * (2ull * i + 1);
  if (own)
    atomicAdd(sum, own);
}

/* Each thread takes 32 bytes. */
extern "C" __global__ void copy(float4 *__restrict__ to, const float4 *__restrict__ from) {
  size_t i = size_t(blockIdx.x) * 2 * THREADS + threadIdx.x;
  float4 first = from[i], second = from[i + THREADS];
  to[i] = first;
  to[i + THREADS] = second;
}
