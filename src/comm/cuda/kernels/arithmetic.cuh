/* Reductions of words and vectors on the GPU, with the same bits as the CPU's. */
#pragma once

#include "comm/cuda/protocol.h"

#include <cuda_bf16.h>
#include <cuda_fp16.h>

#define INLINE __device__ __forceinline__

enum { SUM, PROD, MIN, MAX, AVG }; /* galop_reduction_t */

using Word = unsigned long long;
using Vector = ulonglong2;

/* The running totals of one `Unit` of elements. `Wide` is the type combined in, and `Wrapping` the
 * one that sums and products are done in. */
template <class Unit, class Stored, class Wide = float, class Wrapping = Wide> struct Totals {
  static constexpr int lanes = sizeof(Unit) / sizeof(Stored);
  Wide of[lanes];

  INLINE explicit Totals(Unit first) {
    Stored stored[lanes];
    memcpy(stored, &first, sizeof first);
#pragma unroll
    for (int i = 0; i < lanes; i++)
      of[i] = Wide(stored[i]);
  }

  INLINE void add(Unit next, int reduction) {
    Totals other(next);
#pragma unroll
    for (int i = 0; i < lanes; i++) {
      Wide a = of[i], b = other.of[i];
      bool takes_b = ((reduction == MIN) & (b < a)) | ((reduction == MAX) & (b > a)) | (b != b);
      Wide sum = Wide(Wrapping(a) + Wrapping(b)), product = Wide(Wrapping(a) * Wrapping(b));
      Wide chosen = takes_b ? b : a, computed = reduction == PROD ? product : sum;
      of[i] = (reduction == MIN) | (reduction == MAX) ? chosen : computed; /* with no branch */
    }
  }

  INLINE void divide(int count) {
#pragma unroll
    for (Wide &total : of)
      total = Wide(total / Wide(count));
  }

  INLINE Unit rounded() const {
    Stored stored[lanes];
#pragma unroll
    for (int i = 0; i < lanes; i++)
      stored[i] = Stored(of[i]);
    Unit unit;
    memcpy(&unit, stored, sizeof unit);
    return unit;
  }
};

template <class Stored, class Wide = float, class Wrapping = Wide>
INLINE Word reduce_list_as(const Word *words, size_t stride, int count, int reduction) {
  Totals<Word, Stored, Wide, Wrapping> totals(*words);
#pragma unroll 1
  for (int i = 1; i < count; i++)
    totals.add(words[i * stride], reduction);
  if (reduction == AVG)
    totals.divide(count);
  return totals.rounded();
}

/* The average always fits, so the sum is taken where it cannot wrap. */
template <class Stored, class Total>
INLINE Word average_integers(const Word *words, size_t stride, int count) {
  constexpr int bits = 8 * sizeof(Stored);
  Word means = 0;
#pragma unroll 1
  for (int shift = 0; shift < 64; shift += bits) {
    Total total = 0;
#pragma unroll 1
    for (int i = 0; i < count; i++)
      total += Stored(words[i * stride] >> shift);
    means |= (Word(total / count) & ~Word(0) >> (64 - bits)) << shift;
  }
  return means;
}

static __device__ __noinline__ Word reduce_list(const Word *words, size_t stride, int count,
                                                arithmetic_t how) {
#define AS(...) reduce_list_as<__VA_ARGS__>(words, stride, count, how.reduction)
#define INTEGER(Stored, Wrapping, Total)                                                           \
  (how.reduction == AVG ? average_integers<Stored, Total>(words, stride, count)                    \
                        : AS(Stored, Stored, Wrapping))
  switch (how.number) {
  case NUMBER_FLOAT32: return AS(float);
  case NUMBER_FLOAT16: return AS(__half);
  case NUMBER_BFLOAT16: return AS(__nv_bfloat16);
  case NUMBER_FLOAT64: return AS(double, double);
  case NUMBER_INT8: return INTEGER(int8_t, uint32_t, int32_t);
  case NUMBER_INT16: return INTEGER(int16_t, uint32_t, int32_t);
  case NUMBER_INT32: return INTEGER(int32_t, uint32_t, int64_t);
  case NUMBER_INT64: return INTEGER(int64_t, uint64_t, __int128);
  case NUMBER_UINT8: return INTEGER(uint8_t, uint32_t, int32_t);
  case NUMBER_UINT16: return INTEGER(uint16_t, uint32_t, int32_t);
  case NUMBER_UINT32: return INTEGER(uint32_t, uint32_t, int64_t);
  default: return INTEGER(uint64_t, uint64_t, __int128);
  }
#undef INTEGER
#undef AS
}
