/* Residual add and RMSNorm. comm/norm.h fixes the arithmetic, in which a run is a warp. */
#pragma once

#include "formats.cuh"

static_assert(NORM_RUN == 32 && NORM_WORD_BYTES == sizeof(Word), "");

/* The whole warp calls it, and all get the sum. */
INLINE float fold_in_halves(float value) {
  UNROLLED
  for (int half = NORM_RUN / 2; half; half /= 2)
    value = __fadd_rn(value, __shfl_xor_sync(~0u, value, half));
  return value;
}

/* The whole warp calls it, each thread with one of the row's totals. */
INLINE float scale_of_row(const norm_t &norm, float total) {
  float mean = __fdiv_rn(fold_in_halves(total), float(norm.width));
  return __frcp_rn(__fsqrt_rn(__fadd_rn(mean, norm.epsilon)));
}

/* One word of a row, from the sum to the result. */
template <class Format, class Element> class NormWord {
  using Elements = Totals<Word, Element>;
  static constexpr int lanes = Elements::lanes;

  Word residual = 0, weights[lanes / 2] = {}; /* as they are stored, so that no load is awaited */

  template <class Weight> INLINE void widen_weights(uint32_t column, float (&out)[lanes]) const {
    constexpr int per_word = sizeof(Word) / sizeof(Weight);
    UNROLLED
    for (int i = 0; i < lanes; i++)
      out[i] = Totals<Word, Weight>(weights[i / per_word] >> column % per_word * 8 * sizeof(Weight))
                   .of[i % per_word];
  }

public:
  /* `row` is where the row begins and `at` where the word does in it, in bytes. */
  INLINE void fetch(const norm_t &norm, size_t row, uint32_t at) {
    uint32_t each = norm.weight_number == NUMBER_FLOAT32 ? 4 : 2, end = norm.width * each;
    uint32_t first = at / sizeof(Element) * each / sizeof(Word) * sizeof(Word);
    residual =
        Format::template load<Word>(norm.residual + row + at, norm.width * sizeof(Element) - at);
    weights[0] = Format::template load<Word>(norm.weight + first, end - first);
    if (lanes * each > sizeof(Word) && (first += sizeof(Word)) < end)
      weights[lanes / 2 - 1] = Format::template load<Word>(norm.weight + first, end - first);
  }

  /* Updates the residual, and gives the sum of its squares. */
  INLINE float add(const norm_t &norm, size_t row, uint32_t at, Word sum) {
    Elements added(sum);
    added.add(residual, SUM);
    residual = added.rounded();
    Format::store(norm.residual + row + at, norm.width * sizeof(Element) - at, residual);
    float squares = 0;
    for (float element : Elements(residual).of)
      squares = __fadd_rn(squares, __fmul_rn(element, element));
    return squares;
  }

  INLINE void finish(const norm_t &norm, size_t row, uint32_t at, float scale) const {
    float factors[lanes];
    if (norm.weight_number == NUMBER_FLOAT32)
      widen_weights<float>(at / sizeof(Element), factors);
    else if (norm.weight_number == NUMBER_FLOAT16)
      widen_weights<__half>(at / sizeof(Element), factors);
    else
      widen_weights<__nv_bfloat16>(at / sizeof(Element), factors);
    Elements elements(residual);
    UNROLLED
    for (int i = 0; i < lanes; i++)
      elements.of[i] = __fmul_rn(__fmul_rn(elements.of[i], scale), factors[i]);
    Format::store(norm.out + row + at, norm.width * sizeof(Element) - at, elements.rounded());
  }
};

/* A block to a row, and a warp to each of its totals. A thread's first word stays in registers. */
template <class Format, class Element> INLINE void add_and_normalise(const norm_t &norm) {
  __shared__ float totals[NORM_RUN];
  uint32_t row_bytes = norm.width * sizeof(Element), first = threadIdx.x * sizeof(Word);
  uint32_t stride = NORM_RUN * NORM_RUN * sizeof(Word), lane = threadIdx.x % NORM_RUN;
  await_previous_kernel();
  admit_next_kernel();
  for (size_t row = size_t(blockIdx.x) * row_bytes; row < norm.rows * row_bytes;
       row += size_t(gridDim.x) * row_bytes) {
    NormWord<Format, Element> held, word;
    float total = 0;
#pragma unroll 1
    for (uint32_t at = first; at - lane * sizeof(Word) < row_bytes; at += stride) {
      float squares = 0;
      if (at < row_bytes) {
        Word sum = Format::template load<Word>(norm.sum + row + at, row_bytes - at);
        word.fetch(norm, row, at);
        squares = word.add(norm, row, at, sum);
      }
      held = at == first ? word : held;
      total = __fadd_rn(total, fold_in_halves(squares));
    }
    totals[threadIdx.x / NORM_RUN] = total;
    __syncthreads();
    float scale = scale_of_row(norm, lane < blockDim.x / NORM_RUN ? totals[lane] : 0);
#pragma unroll 1
    for (uint32_t at = first; at < row_bytes; at += stride) {
      if (at != first)
        held.fetch(norm, row, at);
      held.finish(norm, row, at, scale);
    }
    __syncthreads();
  }
}
