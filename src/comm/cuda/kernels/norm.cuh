/* Residual add and RMSNorm. comm/norm.h fixes the arithmetic. Here a thread has two of its words,
 * so a run is half a warp. */
#pragma once

#include "formats.cuh"

constexpr int run_threads = NORM_RUN * NORM_WORD_BYTES / VECTOR_BYTES;
static_assert(NORM_RUN == WARP_THREADS && BLOCK_THREADS == NORM_RUN * run_threads,
              "a whole block has a run for each total");

/* Over each `width` threads, which all get the sum. The whole warp calls it. */
template <int width> INLINE float fold_in_halves(float value) {
  UNROLLED
  for (int half = width / 2; half; half /= 2)
    value = __fadd_rn(value, __shfl_xor_sync(~0u, value, half));
  return value;
}

/* The squares of a run, which all its threads get. The whole warp calls it. */
INLINE float total_of_run(float2 squares) {
  return __fadd_rn(fold_in_halves<run_threads>(squares.x), fold_in_halves<run_threads>(squares.y));
}

/* What a row is multiplied by, from the totals of the runs of its `threads`. */
INLINE float scale_of_row(const norm_t &norm, const float *totals, uint32_t threads) {
  uint32_t lane = threadIdx.x % WARP_THREADS;
  float squares = fold_in_halves<NORM_RUN>(lane < threads / run_threads ? totals[lane] : 0);
  return __frcp_rn(__fsqrt_rn(__fadd_rn(__fdiv_rn(squares, float(norm.width)), norm.epsilon)));
}

/* One vector of a row, from the sum to the result. */
template <class Format, class Element> class NormVector {
  using Elements = Totals<Vector, Element>;
  static constexpr int lanes = Elements::lanes;

  Vector residual = {};
  Word weights[lanes / 2] = {}; /* as they are stored, so that no load is awaited */

  template <class Weight> INLINE void widen_weights(float (&out)[lanes]) const {
    constexpr int per_word = sizeof(Word) / sizeof(Weight);
    UNROLLED
    for (int i = 0; i < lanes; i++)
      out[i] = Totals<Word, Weight>(weights[i / per_word]).of[i % per_word];
  }

public:
  /* `row` is where the row begins and `at` where the vector does in it, in bytes. */
  INLINE void fetch(const norm_t &norm, size_t row, uint32_t at) {
    uint32_t each = norm.weight_number == NUMBER_FLOAT32 ? 4 : 2;
    uint32_t first = at / sizeof(Element) * each, left = norm.width * each - first;
    residual =
        Format::template load<Vector>(norm.residual + row + at, norm.width * sizeof(Element) - at);
    UNROLLED
    for (uint32_t i = 0, offset = 0; i < lanes / 2; i++, offset += sizeof(Word))
      if (offset < min(lanes * each, left))
        weights[i] = Format::template load<Word>(norm.weight + first + offset, left - offset);
  }

  /* Updates the residual, and gives the sum of the squares in each of its words. */
  INLINE float2 add(const norm_t &norm, size_t row, uint32_t at, Vector sum) {
    Elements added(sum);
    added.add(residual, SUM);
    residual = added.rounded();
    Format::store(norm.residual + row + at, norm.width * sizeof(Element) - at, residual);
    Elements elements(residual);
    float squares[2] = {};
    UNROLLED
    for (int i = 0; i < lanes; i++)
      squares[2 * i / lanes] =
          __fadd_rn(squares[2 * i / lanes], __fmul_rn(elements.of[i], elements.of[i]));
    return {squares[0], squares[1]};
  }

  INLINE void finish(const norm_t &norm, size_t row, uint32_t at, float scale) const {
    float factors[lanes];
    if (norm.weight_number == NUMBER_FLOAT32)
      widen_weights<float>(factors);
    else if (norm.weight_number == NUMBER_FLOAT16)
      widen_weights<__half>(factors);
    else
      widen_weights<__nv_bfloat16>(factors);
    Elements elements(residual);
    UNROLLED
    for (int i = 0; i < lanes; i++)
      elements.of[i] = __fmul_rn(__fmul_rn(elements.of[i], scale), factors[i]);
    Format::store(norm.out + row + at, norm.width * sizeof(Element) - at, elements.rounded());
  }
};

/* A block's work on one row after another. All its threads call `add`, pass a barrier, and call
 * `finish`. A thread's first vector stays in registers meanwhile. */
template <class Format, class Element> class RowNorm {
  const norm_t &norm;
  NormVector<Format, Element> held;
  uint32_t threads, turn = 0;

  /* Two sets, since a warp may begin the next row while others still read this one's. */
  INLINE float *totals() const {
    __shared__ float sets[2][NORM_RUN];
    return sets[turn % 2];
  }

public:
  uint32_t row_bytes, first, stride; /* this thread's offsets in a row */

  /* The first `threads` have data. They are BLOCK_THREADS, or enough for a whole row. */
  INLINE RowNorm(const norm_t &norm, uint32_t threads)
      : norm(norm), threads(threads), row_bytes(norm.width * sizeof(Element)),
        first(threadIdx.x < threads ? threadIdx.x * VECTOR_BYTES : row_bytes),
        stride(BLOCK_THREADS * VECTOR_BYTES) {}

  /* `sum_at(offset)` gives a vector of the sum. */
  template <class Source> INLINE void add(size_t row, Source sum_at) {
    if (threadIdx.x >= threads)
      return;
    NormVector<Format, Element> vector;
    float total = 0;
#pragma unroll 1
    for (uint32_t at = first; at - threadIdx.x % WARP_THREADS * VECTOR_BYTES < row_bytes;
         at += stride) {
      float2 squares = {};
      if (at < row_bytes) {
        vector.fetch(norm, row, at);
        squares = vector.add(norm, row, at, sum_at(at));
      }
      if (at == first)
        held = vector;
      total = __fadd_rn(total, total_of_run(squares));
    }
    if (threadIdx.x % run_threads == 0)
      totals()[threadIdx.x / run_threads] = total;
  }

  INLINE void finish(size_t row) {
    float scale = scale_of_row(norm, totals(), threads);
#pragma unroll 1
    for (uint32_t at = first; at < row_bytes; at += stride) {
      if (at != first)
        held.fetch(norm, row, at);
      held.finish(norm, row, at, scale);
    }
    turn++;
  }
};

template <class Format, class Element> INLINE void add_and_normalise(const norm_t &call) {
  RowNorm<Format, Element> norm(call, blockDim.x);
  for (size_t row = size_t(blockIdx.x) * norm.row_bytes; row < call.rows * norm.row_bytes;
       row += size_t(gridDim.x) * norm.row_bytes) {
    norm.add(row, [&](uint32_t at) {
      return Format::template load<Vector>(call.sum + row + at, norm.row_bytes - at);
    });
    __syncthreads();
    norm.finish(row);
  }
}
