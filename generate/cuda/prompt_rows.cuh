/* The kernels between a prompt's matrix products, and the one that fills matrices. */
#pragma once

#include "head.cuh"

template <class T> INLINE void place(const place_t &k) {
  int half_rows = k.to.rows / 2;
  for (int index = blockIdx.x; index < k.rows; index += gridDim.x) {
    int row = k.first_row + index;
    if (k.to.gated)
      row = row < half_rows ? 2 * row : 2 * (row - half_rows) + 1;
    T *to = static_cast<T *>(k.to.data) + size_t(row) * pitch_of(k.to.columns);
    size_t first = size_t(index) * k.to.columns;
    for (int i = threadIdx.x; i < k.to.columns; i += THREADS)
      to[i] = k.from_format == FLOAT32 ? static_cast<const float *>(k.from)[first + i]
              : k.from_format == FLOAT16
                  ? float(static_cast<const half *>(k.from)[first + i])
                  : float(static_cast<const nv_bfloat16 *>(k.from)[first + i]);
  }
}

template <class T> INLINE void embed(const embed_t &k) {
  for (int i = threadIdx.x; i < k.shape.width; i += THREADS)
    k.out[blockIdx.x * k.shape.width + i] =
        embedding_of<T>(k.shape, k.table, k.tokens[blockIdx.x], i);
}

template <class T> INLINE void rms_norm(const norm_t &k) {
  __shared__ float parts[WARPS];
  const float *row = k.stream + blockIdx.x * k.shape.width;
  T *out = static_cast<T *>(k.out) + blockIdx.x * pitch_of(k.shape.width);
  float squares = 0;
#pragma unroll 8
  for (int i = threadIdx.x; i < k.shape.width; i += THREADS)
    squares += row[i] * row[i];
  squares = warp_sum(squares);
  if (int warp = warp_id(); lane_id() == 0)
    parts[warp] = squares;
  __syncthreads();
  float scale = rsqrtf(warp_sum<WARPS>(parts[lane_id() % WARPS]) / k.shape.width + k.shape.epsilon);
#pragma unroll 8
  for (int i = threadIdx.x; i < k.shape.width; i += THREADS)
    out[i] = __ldg(row + i) * scale * __ldg(k.weight + i);
}

/* Two outputs of the product in this block's row, with their biases. */
INLINE float2 output_pair(const matrix_t &matrix, const float *product, int pair) {
  const float *row = product + size_t(blockIdx.x) * padded_rows(matrix.rows);
  float2 values = __ldg(reinterpret_cast<const float2 *>(row) + pair), bias = bias_of(matrix, pair);
  return {values.x + bias.x, values.y + bias.y};
}

template <class T> INLINE void gate(const gate_t &k) {
  int outputs = k.matrix.rows / 2;
  T *out = static_cast<T *>(k.out) + size_t(blockIdx.x) * pitch_of(outputs);
#pragma unroll 4
  for (int i = threadIdx.x; i < outputs; i += THREADS)
    out[i] = gated(output_pair(k.matrix, k.product, i));
}

template <class T> INLINE void add_bias(const add_bias_t &k) {
  for (int i = threadIdx.x; i < k.matrix.rows; i += THREADS)
    k.stream[blockIdx.x * k.matrix.rows + i] += k.matrix.bias[i];
}

/* A warp takes each of the token's queries, keys and values in turn. */
template <class T> INLINE void store_heads(const attend_t &k) {
  __shared__ float2 turns[MAX_HEAD_DIM / 2], heads[WARPS][MAX_HEAD_DIM / 2];
  const shape_t &s = k.shape;
  int position = k.position + blockIdx.x, pitch = head_pitch(&s), warp = warp_id();
  float *head = &heads[warp]->x;
  make_turns(s, k.rope, position, turns);
  __syncthreads();
  for (int index = warp; index < s.heads + 2 * s.kv_heads; index += WARPS) {
    int kv_index = index - s.heads;
    bool is_query = kv_index < 0, is_value = kv_index >= s.kv_heads;
    for (int pair = lane_id(); pair < s.head_dim / 2; pair += WARP)
      heads[warp][pair] = output_pair(k.layer.qkv, k.product, index * s.head_dim / 2 + pair);
    if (!is_value)
      rotate(s, is_query ? k.layer.query_norm : k.layer.key_norm, turns, head);
    __syncwarp();
    T *to = is_query
                ? static_cast<T *>(k.queries) + (blockIdx.x * s.heads + index) * pitch
                : cache_entry<T>(s, k.layer, kv_index % s.kv_heads, position) + is_value * pitch;
    for (int i = lane_id(); i < s.head_dim; i += WARP)
      to[i] = head[i];
    __syncwarp();
  }
}
