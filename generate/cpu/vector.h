/* The compiler's vector types, at the width of the instruction set that a file is built for. */
#ifndef GALOP_GENERATE_CPU_VECTOR_H
#define GALOP_GENERATE_CPU_VECTOR_H

#include <stdint.h>
#include <string.h>

#if defined(__AVX2__)
#include <immintrin.h>
#endif

#if defined(__AVX512F__)
#define LANES 16
#elif defined(__AVX2__)
#define LANES 8
#else
#define LANES 4
#endif

#define INLINE static inline __attribute__((always_inline))

/* A loop of constant length. Unrolling it lets the arrays that it indexes live in registers. */
/* NOLINTNEXTLINE(bugprone-macro-parentheses): `i` is declared */
#define FOR_UNROLLED(i, count) _Pragma("GCC unroll 24") for (int i = 0; (i) < (count); (i)++)

typedef float floats_t __attribute__((vector_size(4 * LANES)));
typedef int32_t ints_t __attribute__((vector_size(4 * LANES)));
typedef uint32_t bits_t __attribute__((vector_size(4 * LANES)));

INLINE floats_t load(const void *from) {
  floats_t x;
  memcpy(&x, from, sizeof x);
  return x;
}

INLINE void store(float *to, floats_t x) {
  memcpy(to, &x, sizeof x);
}

INLINE floats_t splat(float x) {
  return x - (floats_t){0};
}

INLINE floats_t choose(ints_t mask, floats_t yes, floats_t no) {
  return (floats_t)((mask & (ints_t)yes) | (~mask & (ints_t)no));
}

INLINE float sum_of_lanes(floats_t x) {
  FOR_UNROLLED(round, __builtin_ctz(LANES)) {
    const int half = LANES / 2 >> round;
    FOR_UNROLLED(i, half)
      x[i] += x[i + half];
  }
  return x[0];
}

INLINE float highest_lane(floats_t x) {
  FOR_UNROLLED(round, __builtin_ctz(LANES)) {
    const int half = LANES / 2 >> round;
    FOR_UNROLLED(i, half)
      x[i] = x[i] > x[i + half] ? x[i] : x[i + half];
  }
  return x[0];
}

INLINE floats_t load_float16(const void *from) {
#if LANES == 16
  return _mm512_cvtph_ps(_mm256_loadu_si256(from));
#elif LANES == 8
  return _mm256_cvtph_ps(_mm_loadu_si128(from));
#elif defined(__aarch64__)
  __fp16 __attribute__((vector_size(8))) halves;
  memcpy(&halves, from, sizeof halves);
  return __builtin_convertvector(halves, floats_t);
#else
  const uint16_t *h = from;
  bits_t bits = {h[0], h[1], h[2], h[3]}, moved = (bits & 0x8000) << 16 | (bits & 0x7fff) << 13;
  return choose((bits & 0x7c00) == 0x7c00, (floats_t)(moved | 0x7f800000),
                (floats_t)moved * 0x1p112f); /* the exponents' biases differ by 112 */
#endif
}

/* e^x to a few units in the last place, for x up to 80. It is 0 below -80, where the result would
 * lead to slow subnormal numbers. A NaN stays one. */
INLINE floats_t exponential(floats_t x) {
  const float rounder = 0x1.8p23f; /* adding it leaves the nearest integer in the low bits */
  floats_t shifted = x * 1.44269504f + rounder, n = shifted - rounder;
  floats_t r = x - n * 0.693359375f + n * 2.12194440e-4f; /* x - n ln 2, in two parts */
  floats_t series = r * (1.f / 720) + 1.f / 120;
  series = ((((series * r + 1.f / 24) * r + 1.f / 6) * r + 0.5f) * r + 1) * r + 1;
  floats_t power = (floats_t)(((bits_t)shifted + 127) << 23);
  return choose(x < -80, splat(0), series * power);
}

#endif
