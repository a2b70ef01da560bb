/* The kernels for GPUs. model.c launches them through Galop's module loader. */
#include "kernels.h"

#include <cuda_bf16.h>
#include <cuda_fp16.h>

namespace {

constexpr unsigned whole_warp = 0xffffffff;

__device__ float weight_at(weight_t weight, size_t index) {
  if (!weight.data)
    return 0;
  if (weight.format == BFLOAT16)
    return static_cast<const __nv_bfloat16 *>(weight.data)[index];
  if (weight.format == FLOAT16)
    return static_cast<const __half *>(weight.data)[index];
  return static_cast<const float *>(weight.data)[index];
}

__device__ float warp_sum(float value) {
  for (int distance = WARP / 2; distance; distance /= 2)
    value += __shfl_xor_sync(whole_warp, value, distance);
  return value;
}

/* This lane's share of a row's dot product, with 16-byte loads where rows are aligned for them. */
template <typename Element>
__device__ float partial_dot(const void *data, size_t row, int columns, const float *x) {
  constexpr int per_load = sizeof(uint4) / sizeof(Element);
  const Element *weights = static_cast<const Element *>(data) + row * columns;
  int lane = threadIdx.x % WARP;
  float sum = 0;
  if (columns % per_load) {
    for (int i = lane; i < columns; i += WARP)
      sum += float(weights[i]) * x[i];
    return sum;
  }
#pragma unroll 4
  for (int i = lane * per_load; i < columns; i += WARP * per_load) {
    uint4 loaded = __ldg(reinterpret_cast<const uint4 *>(weights + i));
    Element elements[per_load];
    memcpy(elements, &loaded, sizeof loaded);
#pragma unroll
    for (int j = 0; j < per_load; j += 4) {
      float4 xs = *reinterpret_cast<const float4 *>(x + i + j);
      sum += float(elements[j]) * xs.x + float(elements[j + 1]) * xs.y +
             float(elements[j + 2]) * xs.z + float(elements[j + 3]) * xs.w;
    }
  }
  return sum;
}

__device__ float row_product(const matrix_t &m, int row, int columns, const float *x) {
  const void *data = m.weight.data;
  float sum = m.weight.format == BFLOAT16  ? partial_dot<__nv_bfloat16>(data, row, columns, x)
              : m.weight.format == FLOAT16 ? partial_dot<__half>(data, row, columns, x)
                                           : partial_dot<float>(data, row, columns, x);
  return warp_sum(sum) + weight_at(m.bias, row);
}

} // namespace

extern "C" __global__ void embed(const __grid_constant__ embed_t k) {
  int row = k.tokens[*k.position] - k.first_row;
  for (int i = threadIdx.x; i < k.width; i += blockDim.x) {
    k.out[i] = row >= 0 && row < k.rows ? weight_at(k.table, size_t(row) * k.width + i) : 0;
    k.residual[i] = 0;
  }
}

/* A warp for each output. */
extern "C" __global__ void __launch_bounds__(LINEAR_THREADS)
    linear(const __grid_constant__ linear_t k) {
  extern __shared__ __align__(16) float x[];
  constexpr int warps = LINEAR_THREADS / WARP;
#pragma unroll 4
  for (int i = threadIdx.x; i < k.columns; i += LINEAR_THREADS)
    x[i] = k.in[i];
  __syncthreads();
  for (int output = blockIdx.x * warps + threadIdx.x / WARP; output < linear_outputs(&k);
       output += gridDim.x * warps) {
    int which = 0, row = output;
    while (row >= k.matrices[which].rows)
      row -= k.matrices[which++].rows;
    float y = row_product(k.matrices[which], row, k.columns, x);
    if (k.mode == GATE)
      y = y / (1 + expf(-y)) * row_product(k.matrices[1], row, k.columns, x);
    if (threadIdx.x % WARP == 0)
      k.out[output] = y;
  }
}

/* A block for each head. Its warps take the positions in turn, each with a running softmax. */
extern "C" __global__ void __launch_bounds__(ATTEND_THREADS)
    attend(const __grid_constant__ attend_t k) {
  constexpr int warps = ATTEND_THREADS / WARP, per_lane = MAX_HEAD_DIM / WARP;
  __shared__ float query[MAX_HEAD_DIM], sums[warps][MAX_HEAD_DIM], highests[warps], totals[warps];
  int head = blockIdx.x, kv = (head + k.head_offset) / k.heads_per_kv, dim = k.head_dim;
  int position = *k.position, warp = threadIdx.x / WARP, lane = threadIdx.x % WARP;
  float *keys = k.keys + size_t(kv) * k.context * dim;
  float *values = k.values + size_t(kv) * k.context * dim;
  size_t now = size_t(position) * dim;
  if (int i = threadIdx.x; i < dim) { /* heads that share a cache all write the same there */
    query[i] = rotated(k.qkv + head * dim, k.rotation + now, dim, i) / sqrtf(dim);
    keys[now + i] = rotated(k.qkv + (k.heads + kv) * dim, k.rotation + now, dim, i);
    values[now + i] = k.qkv[(k.heads + k.kv_heads + kv) * dim + i];
  }
  __syncthreads();

  float highest = -INFINITY, total = 0, sum[per_lane] = {};
  for (int t = warp; t <= position; t += warps) {
    float score = 0, value[per_lane];
#pragma unroll
    for (int j = 0, i = lane; j < per_lane; j++, i += WARP) {
      score += i < dim ? query[i] * keys[size_t(t) * dim + i] : 0;
      value[j] = i < dim ? values[size_t(t) * dim + i] : 0;
    }
    score = warp_sum(score);
    float higher = fmaxf(highest, score), fade = expf(highest - higher),
          share = expf(score - higher);
    highest = higher;
    total = total * fade + share;
#pragma unroll
    for (int j = 0; j < per_lane; j++)
      sum[j] = sum[j] * fade + share * value[j];
  }
  highests[warp] = highest;
  totals[warp] = total;
#pragma unroll
  for (int j = 0; j < per_lane; j++)
    sums[warp][lane + j * WARP] = sum[j];
  __syncthreads();

  if (int i = threadIdx.x; i < dim) {
    for (float other : highests)
      highest = fmaxf(highest, other);
    float all_total = 0, all_sum = 0;
    for (int w = 0; w < warps; w++) {
      float fade = expf(highests[w] - highest);
      all_total += totals[w] * fade;
      all_sum += sums[w][i] * fade;
    }
    k.out[head * dim + i] = all_sum / all_total;
  }
}

extern "C" __global__ void __launch_bounds__(NOMINATE_THREADS)
    nominate(const __grid_constant__ nominate_t k) {
  __shared__ candidate_t best[NOMINATE_THREADS];
  candidate_t own = {0, -1};
#pragma unroll 8
  for (int row = threadIdx.x; row < k.rows; row += NOMINATE_THREADS)
    own = better(own, {k.logits[row], k.first_row + row});
  best[threadIdx.x] = own;
  for (int half = NOMINATE_THREADS / 2; half; half /= 2) {
    __syncthreads();
    if (threadIdx.x < half)
      best[threadIdx.x] = better(best[threadIdx.x], best[threadIdx.x + half]);
  }
  if (threadIdx.x == 0)
    *k.out = best[0];
}

extern "C" __global__ void advance(const __grid_constant__ advance_t k) {
  advance_position(&k);
}
