/* Conversions between float32 and the float8 types. Shared by C and CUDA code, and free of branches
 * so that loops of them become vector code. */
#ifndef GALOP_COMM_FLOAT8_H
#define GALOP_COMM_FLOAT8_H

#include "comm/number.h"

#include <stdbool.h>
#include <string.h>

#ifdef __CUDACC__
#define FLOAT8_INLINE __device__ __forceinline__
#else
#define FLOAT8_INLINE static inline __attribute__((always_inline))
#endif

/* The code after the largest finite one is infinity in e5m2, and NaN in the rest. The "fnuz" types
 * have no other NaN, and no negative zero, whose code it takes. */
typedef struct float8_format {
  uint32_t fraction_bits, bias, largest;
} float8_format_t;

FLOAT8_INLINE float8_format_t float8_format(int number) {
  bool is_e4m3 = number <= NUMBER_E4M3FNUZ;
  bool is_fnuz = number == NUMBER_E4M3FNUZ || number == NUMBER_E5M2FNUZ;
  float8_format_t format = {is_e4m3 ? 3u : 2u, (is_e4m3 ? 7u : 15u) + is_fnuz,
                            is_fnuz   ? 0x7fu
                            : is_e4m3 ? 0x7eu
                                      : 0x7bu};
  return format;
}

FLOAT8_INLINE float float_of_bits(uint32_t bits) {
  float value;
  memcpy(&value, &bits, sizeof value);
  return value;
}

FLOAT8_INLINE uint32_t bits_of_float(float value) {
  uint32_t bits;
  memcpy(&bits, &value, sizeof bits);
  return bits;
}

FLOAT8_INLINE float from_float8(float8_format_t f, uint32_t code) {
  uint32_t magnitude = code & 0x7f;
  float smallest = float_of_bits((128 - f.bias - f.fraction_bits) << 23);
  uint32_t subnormal = bits_of_float((float)(int32_t)magnitude * smallest);
  uint32_t normal = (magnitude << (23 - f.fraction_bits)) + ((127 - f.bias) << 23);
  uint32_t bits = magnitude >> f.fraction_bits ? normal : subnormal;
  uint32_t special = magnitude == 0x7c ? 0x7f800000 : 0x7fc00000;
  bits = ((magnitude > f.largest) | (code == f.largest + 1)) ? special : bits;
  return float_of_bits(bits | (code & 0x80) << 24);
}

/* To nearest, ties to even. What is too large gets the code after the largest. */
FLOAT8_INLINE uint32_t to_float8(float8_format_t f, float value) {
  uint32_t magnitude = bits_of_float(value) & 0x7fffffff, dropped = 23 - f.fraction_bits;
  uint32_t rounded = magnitude + (1u << (dropped - 1)) - 1 + (magnitude >> dropped & 1);
  uint32_t normal = (rounded - ((127 - f.bias) << 23)) >> dropped;
  /* Next to this, a float's last place is worth the smallest subnormal. */
  uint32_t anchor = (128 - f.bias + dropped) << 23;
  uint32_t subnormal = bits_of_float(float_of_bits(magnitude) + float_of_bits(anchor)) - anchor;
  uint32_t code = magnitude < (128 - f.bias) << 23 ? subnormal : normal;
  uint32_t limit = ((magnitude > 0x7f800000) & (f.largest < 0x7f)) ? 0x7f : f.largest + 1;
  code = code < limit ? code : limit;
  return ((code == 0) & (f.largest == 0x7f)) ? 0 : code | (bits_of_float(value) >> 24 & 0x80);
}

#endif
