/* Number formats, and sums over a warp. */
#pragma once

#include "protocol.h"

#include <cuda_bf16.h>
#include <cuda_fp16.h>

#define INLINE __device__ __forceinline__

constexpr unsigned ALL_LANES = ~0u;

INLINE int lane_id() {
  return threadIdx.x % WARP;
}

INLINE int warp_id() {
  return __shfl_sync(ALL_LANES, threadIdx.x / WARP, 0); /* tells the compiler that lanes agree */
}

/* Over each run of `Lanes` lanes; all of them get the result. */
template <int Lanes = WARP> INLINE float warp_sum(float value) {
#pragma unroll
  for (int distance = Lanes / 2; distance; distance /= 2)
    value += __shfl_xor_sync(ALL_LANES, value, distance);
  return value;
}

template <int Lanes = WARP> INLINE float warp_max(float value) {
#pragma unroll
  for (int distance = Lanes / 2; distance; distance /= 2)
    value = fmaxf(value, __shfl_xor_sync(ALL_LANES, value, distance));
  return value;
}

/* The two numbers in a word, for half formats. */
template <class T> INLINE float2 unpack(uint32_t bits);

template <> INLINE float2 unpack<half>(uint32_t bits) {
  return __half22float2(reinterpret_cast<half2 &>(bits));
}

template <> INLINE float2 unpack<nv_bfloat16>(uint32_t bits) {
  return {__uint_as_float(bits << 16), __uint_as_float(bits & 0xffff0000)};
}

/* Four or eight aligned elements, as floats. */
template <class T> INLINE float4 load4(const T *at) {
  if constexpr (sizeof(T) == 4) {
    return *reinterpret_cast<const float4 *>(at);
  } else {
    uint2 bits = *reinterpret_cast<const uint2 *>(at);
    float2 low = unpack<T>(bits.x), high = unpack<T>(bits.y);
    return {low.x, low.y, high.x, high.y};
  }
}

template <class T> INLINE void load8(const T *at, float (&out)[8]) {
  alignas(16) T copy[8];
#pragma unroll
  for (int i = 0; i < int(sizeof copy / 16); i++)
    reinterpret_cast<uint4 *>(copy)[i] = reinterpret_cast<const uint4 *>(at)[i];
#pragma unroll
  for (int i = 0; i < 8; i += 4) {
    float4 four = load4(copy + i);
    out[i] = four.x, out[i + 1] = four.y, out[i + 2] = four.z, out[i + 3] = four.w;
  }
}

INLINE uint32_t shared_address(const void *pointer) {
  return uint32_t(__cvta_generic_to_shared(pointer));
}

/* The biases of rows 2 * pair and 2 * pair + 1, as the matrix is stored. */
INLINE float2 bias_of(const matrix_t &matrix, int pair) {
  if (!matrix.bias || 2 * pair >= matrix.rows)
    return {0, 0};
  if (matrix.gated)
    return {matrix.bias[pair], matrix.bias[matrix.rows / 2 + pair]};
  return {matrix.bias[2 * pair], 2 * pair + 1 < matrix.rows ? matrix.bias[2 * pair + 1] : 0};
}

INLINE float gated(float2 gate_up) {
  return gate_up.x / (1 + expf(-gate_up.x)) * gate_up.y;
}

/* An element of a token's embedding, or 0 if another worker has that. */
template <class T>
INLINE float embedding_of(const shape_t &shape, const matrix_t &table, int token, int column) {
  int row = token - shape.first_token;
  bool is_here = row >= 0 && row < shape.tokens && column < shape.width;
  return is_here ? float(static_cast<const T *>(
                       table.data)[size_t(row) * pitch_of(shape.width) + column])
                 : 0;
}
