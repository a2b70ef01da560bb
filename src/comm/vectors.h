/* The compiler's vector types at the width of one instruction set, and conversions between them. */
#ifndef GALOP_COMM_VECTORS_H
#define GALOP_COMM_VECTORS_H

#include <stdint.h>
#include <string.h>

#if defined(__x86_64__)
#include <immintrin.h>
#endif

#if defined(__AVX512BW__)
#define WIDTH 64
#elif defined(__AVX2__)
#define WIDTH 32
#else
#define WIDTH 16
#endif

#define INLINE static inline __attribute__((always_inline))

typedef int8_t i8_t __attribute__((vector_size(WIDTH)));
typedef int16_t i16_t __attribute__((vector_size(WIDTH)));
typedef int32_t i32_t __attribute__((vector_size(WIDTH)));
typedef int64_t i64_t __attribute__((vector_size(WIDTH)));
typedef uint8_t u8_t __attribute__((vector_size(WIDTH)));
typedef uint16_t u16_t __attribute__((vector_size(WIDTH)));
typedef uint32_t u32_t __attribute__((vector_size(WIDTH)));
typedef uint64_t u64_t __attribute__((vector_size(WIDTH)));
typedef float f32_t __attribute__((vector_size(WIDTH)));
typedef double f64_t __attribute__((vector_size(WIDTH)));
typedef uint16_t halves_t __attribute__((vector_size(WIDTH / 2)));

/* Lanes of `yes` where `mask` is set, else of `no`. */
#define SELECT(mask, yes, no)                                                                      \
  ((__typeof__(no))(((u8_t)(mask) & (u8_t)(yes)) | (~(u8_t)(mask) & (u8_t)(no))))

INLINE f32_t from_bfloat16(halves_t x) {
  return (f32_t)(__builtin_convertvector(x, u32_t) << 16);
}

/* The result is in the upper half of each lane. */
INLINE u32_t round_to_bfloat16(f32_t x) {
  u32_t bits = (u32_t)x, rounded = bits + 0x7fff + ((bits >> 16) & 1);
  i32_t is_nan = (i32_t)(bits & 0x7fffffff) > 0x7f800000;
  return SELECT(is_nan, bits | 0x400000, rounded);
}

INLINE halves_t to_bfloat16(f32_t x) {
  return __builtin_convertvector(round_to_bfloat16(x) >> 16, halves_t);
}

#if WIDTH == 64
INLINE f32_t from_float16(halves_t x) {
  return _mm512_cvtph_ps((__m256i)x);
}
INLINE halves_t to_float16(f32_t x) {
  return (halves_t)_mm512_cvtps_ph(x, _MM_FROUND_TO_NEAREST_INT);
}
#elif WIDTH == 32
INLINE f32_t from_float16(halves_t x) {
  return _mm256_cvtph_ps((__m128i)x);
}
INLINE halves_t to_float16(f32_t x) {
  return (halves_t)_mm256_cvtps_ph(x, _MM_FROUND_TO_NEAREST_INT);
}
#else
INLINE f32_t from_float16(halves_t x) {
  u32_t bits = __builtin_convertvector(x, u32_t), magnitude = bits & 0x7fff;
  u32_t normal = (magnitude << 13) + (112u << 23);
  u32_t subnormal = (u32_t)(__builtin_convertvector((i32_t)magnitude, f32_t) * 0x1p-24f);
  u32_t value = SELECT(magnitude < 0x400, subnormal, normal);
  value = SELECT(magnitude >= 0x7c00, value | 0x7f800000, value);
  return (f32_t)(value | (bits & 0x8000) << 16);
}

INLINE halves_t to_float16(f32_t x) {
  u32_t magnitude = (u32_t)x & 0x7fffffff, zero = {0};
  u32_t normal = (magnitude - (112u << 23) + 0xfff + ((magnitude >> 13) & 1)) >> 13;
  /* Next to 0.5, a float's last place is worth a half's smallest subnormal. */
  u32_t subnormal = (u32_t)((f32_t)magnitude + 0.5f) - 0x3f000000;
  u32_t value = SELECT(magnitude < (113u << 23), subnormal, normal);
  value = SELECT(magnitude >= (143u << 23), zero + 0x7c00, value);
  value = SELECT(magnitude > 0x7f800000, zero + 0x7e00, value);
  return __builtin_convertvector(value | (((u32_t)x >> 16) & 0x8000), halves_t);
}
#endif

/* The last, partial vector. Lanes past `bytes` are neither read nor written. */
#if WIDTH == 64
typedef int unaligned_int_t __attribute__((aligned(1), may_alias));

INLINE u8_t load_part(const char *from, size_t bytes) {
  if (bytes == 4 || bytes == 8) /* a masked access would stall on the caller's scalar ones */
    return (u8_t)_mm512_zextsi128_si512(
        bytes == 4 ? _mm_cvtsi32_si128(*(const unaligned_int_t *)from) : _mm_loadu_si64(from));
  return (u8_t)_mm512_maskz_loadu_epi8((UINT64_C(1) << bytes) - 1, from);
}
INLINE void store_part(char *to, u8_t x, size_t bytes) {
  if (bytes == 4)
    memcpy(to, &x, 4);
  else if (bytes == 8)
    memcpy(to, &x, 8);
  else
    _mm512_mask_storeu_epi8(to, (UINT64_C(1) << bytes) - 1, (__m512i)x);
}
#else
INLINE u8_t load_part(const char *from, size_t bytes) {
  u8_t x = {0};
  memcpy(&x, from, bytes);
  return x;
}
INLINE void store_part(char *to, u8_t x, size_t bytes) {
  memcpy(to, &x, bytes);
}
#endif

INLINE u8_t load_up_to(const char *from, size_t left) {
  u8_t x;
  if (left < WIDTH)
    return load_part(from, left);
  memcpy(&x, from, WIDTH);
  return x;
}

INLINE void store_up_to(char *to, u8_t x, size_t left) {
  if (left < WIDTH)
    store_part(to, x, left);
  else
    memcpy(to, &x, WIDTH);
}

#endif
