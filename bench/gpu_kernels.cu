/* The kernels that feed, time and check the GPU collectives of both sides. */
#include "gpu_kernels.h"

#include <cuda_bf16.h>

namespace {

constexpr int period = 8; /* of the inputs, in elements: one vector */

/* Small whole numbers, so that sums are exact. */
__device__ float input_of(int element, int rank, int seed) {
  return (element + seed) % period + rank;
}

__device__ uint4 vector_of(float (&values)[period]) {
  __nv_bfloat16 rounded[period];
  for (int i = 0; i < period; i++)
    rounded[i] = values[i];
  uint4 vector;
  memcpy(&vector, rounded, sizeof vector);
  return vector;
}

} // namespace

extern "C" __global__ void stamp(uint64_t *out) {
  uint64_t now;
  asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(now));
  *out = now;
}

/* The ordinary kernel before each call. It writes the input, and a residual and weight of ones. */
extern "C" __global__ void produce(rows_t rows) {
  float values[period], ones[period];
  for (int i = 0; i < period; i++) {
    values[i] = input_of(i, rows.rank, rows.seed);
    ones[i] = 1;
  }
  for (uint32_t i = blockIdx.x * THREADS + threadIdx.x; i < rows.elements / period;
       i += gridDim.x * THREADS) {
    static_cast<uint4 *>(rows.input)[i] = vector_of(values);
    if (rows.residual)
      static_cast<uint4 *>(rows.residual)[i] = vector_of(ones);
    if (rows.residual && i < WIDTH / period)
      static_cast<uint4 *>(rows.weight)[i] = vector_of(ones);
  }
}

/* Sums must be exact, and norms right to the last place. */
extern "C" __global__ void count_errors(rows_t rows, unsigned long long *errors) {
  float expected[period], squares = 0;
  for (int i = 0; i < period; i++) {
    expected[i] = rows.residual != nullptr;
    for (int rank = 0; rank < rows.ranks; rank++)
      expected[i] += input_of(i, rank, rows.seed);
    squares += expected[i] * expected[i];
  }
  float scale = rows.residual ? 1 / sqrtf(squares / period + EPSILON) : 1;
  for (uint32_t i = blockIdx.x * THREADS + threadIdx.x; i < rows.elements;
       i += gridDim.x * THREADS) {
    float right = expected[i % period] * scale;
    float found = static_cast<const __nv_bfloat16 *>(rows.output)[i];
    if (!(fabsf(found - right) <= (rows.residual ? right / 128 : 0)))
      atomicAdd(errors, 1);
  }
}
