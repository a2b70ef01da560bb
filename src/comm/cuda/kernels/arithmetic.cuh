/* Reductions of words and vectors on the GPU, with the same bits as the CPU's. */
#pragma once

#include "comm/cuda/protocol.h"
#include "comm/float8.h"

#include <cuda_bf16.h>
#include <cuda_fp16.h>

#define INLINE __device__ __forceinline__

enum { SUM, PROD, MIN, MAX, AVG, AND, OR, XOR }; /* galop_reduction_t */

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

INLINE Word reduce_float8(const Word *words, size_t stride, int count, arithmetic_t how) {
  float8_format_t format = float8_format(how.number);
  Word results = 0;
#pragma unroll 1
  for (int shift = 0; shift < 64; shift += 8) {
    auto input = [&](int i) { return from_float8(format, words[i * stride] >> shift & 0xff); };
    Totals<float, float> total(input(0));
#pragma unroll 1
    for (int i = 1; i < count; i++)
      total.add(input(i), how.reduction);
    if (how.reduction == AVG)
      total.divide(count);
    results |= Word(to_float8(format, total.rounded())) << shift;
  }
  return results;
}

/* Makes each byte 0 or 1. */
INLINE Word truths_of(Word word) {
  constexpr Word ones = ~Word(0) / 0xff, low_bits = 0x7f * ones;
  return (((word & low_bits) + low_bits) | word) >> 7 & ones;
}

INLINE Word reduce_bits(const Word *words, size_t stride, int count, arithmetic_t how) {
  bool needs_all = how.reduction == AND || how.reduction == PROD || how.reduction == MIN;
  Word total = needs_all ? ~Word(0) : 0;
#pragma unroll 1
  for (int i = 0; i < count; i++) {
    Word next = how.number == NUMBER_BOOL ? truths_of(words[i * stride]) : words[i * stride];
    total = needs_all ? total & next : how.reduction == XOR ? total ^ next : total | next;
  }
  return total;
}

/* Never fused with an addition. */
INLINE float times(float a, float b) {
  return __fmul_rn(a, b);
}

INLINE double times(double a, double b) {
  return __dmul_rn(a, b);
}

/* A `Unit` is one complex number. */
template <class Part, class Unit>
INLINE Unit multiply_complex(const Unit *units, size_t stride, int count) {
  struct {
    Part re, im;
  } a, b;
  memcpy(&a, units, sizeof a);
#pragma unroll 1
  for (int i = 1; i < count; i++) {
    memcpy(&b, units + i * stride, sizeof b);
    a = {times(a.re, b.re) - times(a.im, b.im), times(a.re, b.im) + times(a.im, b.re)};
  }
  Unit product;
  memcpy(&product, &a, sizeof product);
  return product;
}

/* Any reduction but the product of complex128, whose elements are two words long. */
static __device__ __noinline__ Word reduce_list(const Word *words, size_t stride, int count,
                                                arithmetic_t how) {
#define AS(...) reduce_list_as<__VA_ARGS__>(words, stride, count, how.reduction)
#define INTEGER(Stored, Wrapping, Total)                                                           \
  (how.reduction == AVG ? average_integers<Stored, Total>(words, stride, count)                    \
                        : AS(Stored, Stored, Wrapping))
  if (how.reduction >= AND || how.number == NUMBER_BOOL)
    return reduce_bits(words, stride, count, how);
  if (how.reduction == PROD && how.number == NUMBER_COMPLEX64)
    return multiply_complex<float>(words, stride, count);
  switch (how.number) {
  case NUMBER_COMPLEX64:
  case NUMBER_FLOAT32: return AS(float);
  case NUMBER_FLOAT16: return AS(__half);
  case NUMBER_BFLOAT16: return AS(__nv_bfloat16);
  case NUMBER_COMPLEX128:
  case NUMBER_FLOAT64: return AS(double, double);
  case NUMBER_INT8: return INTEGER(int8_t, uint32_t, int32_t);
  case NUMBER_INT16: return INTEGER(int16_t, uint32_t, int32_t);
  case NUMBER_INT32: return INTEGER(int32_t, uint32_t, int64_t);
  case NUMBER_INT64: return INTEGER(int64_t, uint64_t, __int128);
  case NUMBER_UINT8: return INTEGER(uint8_t, uint32_t, int32_t);
  case NUMBER_UINT16: return INTEGER(uint16_t, uint32_t, int32_t);
  case NUMBER_UINT32: return INTEGER(uint32_t, uint32_t, int64_t);
  case NUMBER_UINT64: return INTEGER(uint64_t, uint64_t, __int128);
  default: return reduce_float8(words, stride, count, how);
  }
#undef INTEGER
#undef AS
}

/* Any reduction. */
static __device__ __noinline__ Vector reduce_list(const Vector *vectors, size_t stride, int count,
                                                  arithmetic_t how) {
  if (how.reduction == PROD && how.number == NUMBER_COMPLEX128)
    return multiply_complex<double>(vectors, stride, count);
  return {reduce_list(&vectors->x, 2 * stride, count, how),
          reduce_list(&vectors->y, 2 * stride, count, how)};
}
