/* One-shot allreduce through lanes: every rank pushes all its data to every peer, and reduces what
 * it gets. One thread both sends and receives each offset, which makes working in place safe. */
#pragma once

#include "lanes.cuh"
#include "norm.cuh"

/* A sum with at most one vector for each thread. That is the usual case when decoding, where loops
 * and the choice of reduction would show. */
template <class Format> INLINE void short_sum(const one_shot_t &call) {
  Offsets offsets(call.bytes);
  uint32_t at = offsets.first;
  bool has_data = at < call.bytes;
  Lanes<Format> lanes(call.team, call.lanes);
  Vector total = has_data ? load_aligned<Vector>(call.send + at) : Vector{};
  bool is_well = lanes.begin();
  if (is_well && has_data) {
    lanes.send_to_all(at, total);
    is_well = lanes.receive_total(at, total, SUM);
  }
  if (__builtin_expect(!lanes.round.conclude(is_well), 0))
    abandon_vectors(call.team, call.recv, call.bytes, at, offsets.stride);
  else if (has_data)
    store_aligned(call.recv + at, total);
}

template <class Format> INLINE void one_shot(const one_shot_t &call) {
  uint32_t end = call.bytes;
  const auto [first, stride] = Offsets(end);
  const char *send = call.send;
  auto own_vector = [=](uint32_t at) {
    return at < end ? load_aligned<Vector>(send + at) : Vector{};
  };
  Lanes<Format> lanes(call.team, call.lanes);
  Vector total = own_vector(first), second = own_vector(first + stride);
  bool is_well = lanes.begin();
  if (is_well && first < end) {
    lanes.send_to_all(first, total);
    Vector ahead = second;
#pragma unroll 1
    for (uint32_t at = first + stride; at < end; at += stride) {
      Vector present = ahead;
      ahead = own_vector(at + stride);
      lanes.send_to_all(at, present);
    }
    is_well = lanes.receive_total(first, total, call.reduction);
  }
  is_well = lanes.round.conclude(is_well);
  uint32_t at = first;
#pragma unroll 1
  while (__builtin_expect(is_well, 1)) {
    if (at < end)
      store_aligned(call.recv + at, total);
    if ((at += stride) >= end)
      return;
    total = second;
    second = own_vector(at + stride);
    is_well = lanes.receive_total(at, total, call.reduction);
  }
  abandon_vectors(call.team, call.recv, end, at, stride);
}

/* Poisons the block's rows, from the one at byte `row` on. */
static __device__ __noinline__ void abandon_rows(const one_shot_t &call, uint32_t row,
                                                 uint32_t row_bytes) {
  for (; row < call.bytes; row += gridDim.x * row_bytes) {
    abandon_all(call.team, call.norm.residual + row, row_bytes);
    abandon_all(call.team, call.norm.out + row, row_bytes);
  }
}

/* A block has up to `count` rows, which stay in registers: each has at most one vector for a
 * thread. */
template <class Format, class Element, int count>
INLINE void short_sum_with_norm(const one_shot_t &call) {
  __shared__ float totals[count][NORM_RUN];
  const norm_t &norm = call.norm;
  const uint32_t row_bytes = norm.width * sizeof(Element), at = threadIdx.x * VECTOR_BYTES;
  auto row = [&](int i) { return (blockIdx.x + i * gridDim.x) * row_bytes; };
  auto has_data = [&](int i) { return at < row_bytes && (!i || row(i) < call.bytes); };
  Lanes<Format> lanes(call.team, call.lanes);
  NormVector<Format, Element> vectors[count];
  Vector sums[count];
  UNROLLED
  for (int i = 0; i < count; i++)
    sums[i] = has_data(i) ? load_aligned<Vector>(call.send + (row(i) + at)) : Vector{};
  bool is_well = lanes.begin();
  UNROLLED
  for (int i = 0; i < count; i++)
    if (is_well && has_data(i))
      lanes.send_to_all(row(i) + at, sums[i]);
  UNROLLED
  for (int i = 0; i < count; i++)
    if (has_data(i))
      vectors[i].fetch(norm, row(i), at);
  UNROLLED
  for (int i = 0; i < count; i++) {
    float2 squares = {};
    if (has_data(i)) {
      is_well = is_well && lanes.receive_total(row(i) + at, sums[i], SUM);
      squares = vectors[i].add(norm, row(i), at, sums[i]);
    }
    float total = total_of_run(squares);
    if (threadIdx.x % run_threads == 0 && !is_header_warp())
      totals[i][threadIdx.x / run_threads] = total;
  }
  if (__builtin_expect(!lanes.round.conclude(is_well), 0))
    return abandon_rows(call, row(0), row_bytes);
  UNROLLED
  for (int i = 0; i < count; i++) {
    float scale = scale_of_row(norm, totals[i], data_threads());
    if (has_data(i))
      vectors[i].finish(norm, row(i), at, scale);
  }
}

/* The same for any number of rows of any width. */
template <class Format, class Element> INLINE void one_shot_with_norm(const one_shot_t &call) {
  RowNorm<Format, Element> norm(call.norm, data_threads());
  uint32_t row_bytes = norm.row_bytes, rows_apart = gridDim.x * row_bytes;
  uint32_t first_row = blockIdx.x * row_bytes;
  auto own_vector = [&](uint32_t row, uint32_t at) {
    return row < call.bytes && at < row_bytes ? load_aligned<Vector>(call.send + (row + at))
                                              : Vector{};
  };
  Lanes<Format> lanes(call.team, call.lanes);
  Vector own = own_vector(first_row, norm.first);
  Vector ahead = own_vector(first_row + rows_apart, norm.first);
  bool is_well = lanes.begin();
  if (is_well && norm.first < row_bytes) {
    lanes.send_to_all(first_row + norm.first, own);
#pragma unroll 1
    for (uint32_t row = first_row; row < call.bytes; row += rows_apart) {
      if (row != first_row) {
        lanes.send_to_all(row + norm.first, ahead);
        ahead = own_vector(row + rows_apart, norm.first);
      }
#pragma unroll 1
      for (uint32_t at = norm.first + norm.stride; at < row_bytes; at += norm.stride)
        lanes.send_to_all(row + at, own_vector(row, at));
    }
  }
  uint32_t row = first_row;
#pragma unroll 1
  do {
    norm.add(row, [&](uint32_t at) {
      Vector sum = row == first_row && at == norm.first ? own : own_vector(row, at);
      is_well = is_well && lanes.receive_total(row + at, sum, SUM);
      return sum;
    });
    if (__builtin_expect(!lanes.round.conclude(is_well), 0))
      return abandon_rows(call, row, row_bytes);
    norm.finish(row);
  } while ((row += rows_apart) < call.bytes);
}
