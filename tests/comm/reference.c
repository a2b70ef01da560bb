#include "reference.h"

#include <math.h>

uint64_t scramble(uint64_t x) {
  for (int round = 0; round < 2; round++)
    x = (x ^ x >> 31) * UINT64_C(0x9e3779b97f4a7c15) + 1;
  return x ^ x >> 29;
}

static bool is_real(DLDataType dtype) {
  return dtype.code == kDLFloat || dtype.code == kDLBfloat ||
         (dtype.code >= GALOP_CODE_FLOAT8_E4M3FN && dtype.code <= GALOP_CODE_FLOAT8_E5M2FNUZ);
}

static uint64_t truncated(DLDataType dtype, uint64_t bits) {
  return bits & UINT64_MAX >> (64 - dtype.bits);
}

/* A floating-point type of 8 or 16 bits. One with no infinity has a single NaN of each sign, or
 * one in all, which takes the place of negative zero. */
typedef struct narrow_format {
  int fraction_bits, bias;
  uint64_t infinity, nan;
} narrow_format_t;

static narrow_format_t narrow_format(DLDataType dtype) {
  switch (dtype.code) {
  case kDLBfloat: return (narrow_format_t){7, 127, 0x7f80, 0x7fc0};
  case kDLFloat: return (narrow_format_t){10, 15, 0x7c00, 0x7e00};
  case GALOP_CODE_FLOAT8_E5M2: return (narrow_format_t){2, 15, 0x7c, 0x7e};
  case GALOP_CODE_FLOAT8_E4M3FN: return (narrow_format_t){3, 7, .nan = 0x7f};
  case GALOP_CODE_FLOAT8_E5M2FNUZ: return (narrow_format_t){2, 16, .nan = 0x80};
  default: return (narrow_format_t){3, 8, .nan = 0x80};
  }
}

typedef union wide {
  uint64_t bits;
  double value;
} wide_t;

typedef union single {
  uint32_t bits;
  float value;
} single_t;

static double decode_narrow(DLDataType dtype, uint64_t bits) {
  narrow_format_t f = narrow_format(dtype);
  uint64_t sign = 1u << (dtype.bits - 1), magnitude = bits % sign;
  int one = 1 << f.fraction_bits, fraction = (int)magnitude % one, exponent = (int)magnitude / one;
  if (f.infinity ? magnitude > f.infinity : bits == f.nan || magnitude == f.nan)
    return NAN;
  double size = f.infinity && magnitude == f.infinity ? INFINITY
                : exponent ? ldexp(one + fraction, exponent - f.bias - f.fraction_bits)
                           : ldexp(fraction, 1 - f.bias - f.fraction_bits);
  return bits & sign ? -size : size;
}

double decode(DLDataType dtype, uint64_t bits) {
  if (dtype.bits <= 16)
    return decode_narrow(dtype, bits);
  return dtype.bits == 64 ? (wide_t){bits}.value : (single_t){(uint32_t)bits}.value;
}

static uint64_t encode_narrow(DLDataType dtype, double value) {
  narrow_format_t f = narrow_format(dtype);
  uint64_t sign = signbit(value) ? 1u << (dtype.bits - 1) : 0;
  uint64_t too_large = f.infinity ? f.infinity : f.nan;
  if (!isfinite(value))
    return sign | (isnan(value) ? f.nan : too_large);
  int exponent = value == 0 || ilogb(value) < 1 - f.bias ? 1 - f.bias : ilogb(value);
  uint64_t bits = ((uint64_t)(exponent + f.bias - 1) << f.fraction_bits) +
                  (uint64_t)nearbyint(ldexp(fabs(value), f.fraction_bits - exponent));
  return !bits && sign == f.nan ? 0 : sign | (bits < too_large ? bits : too_large);
}

uint64_t encode(DLDataType dtype, double value) {
  if (dtype.bits <= 16)
    return encode_narrow(dtype, value);
  return dtype.bits == 64 ? (wide_t){.value = value}.bits : (single_t){.value = (float)value}.bits;
}

bool is_nan(DLDataType dtype, uint64_t bits) {
  return is_real(dtype) && isnan(decode(dtype, bits));
}

uint64_t sample_element(DLDataType dtype, uint64_t seed) {
  uint64_t bits = scramble(seed), kind = is_real(dtype) ? scramble(bits) % 32 : 0;
  if (dtype.code == GALOP_CODE_BOOL)
    return bits % 2;
  if (kind < (dtype.bits == 8 ? 16 : 3))
    return truncated(dtype, bits);
  static const double scales[] = {0, 0x1p-16, 1};
  double near_one = (double)(int64_t)bits * 0x1p-62;
  return encode(dtype, near_one * scales[kind < 5 ? kind - 3 : 2]);
}

uint64_t exact_element(DLDataType dtype, uint64_t seed) {
  static const double values[] = {-2, -1, -0.5, 0.5, 1, 2};
  return is_real(dtype) ? encode(dtype, values[scramble(seed) % 6]) : sample_element(dtype, seed);
}

static uint64_t reduce_reals(DLDataType dtype, galop_reduction_t reduction,
                             const uint64_t *elements, int count) {
  double total = decode(dtype, elements[0]);
  for (int i = 1; i < count; i++) {
    double next = decode(dtype, elements[i]);
    if (reduction == GALOP_MIN || reduction == GALOP_MAX)
      total = isnan(next) || (reduction == GALOP_MIN ? next < total : next > total) ? next : total;
    else if (dtype.bits == 64)
      total = reduction == GALOP_PROD ? total * next : total + next;
    else
      total = reduction == GALOP_PROD ? (float)total * (float)next : (float)total + (float)next;
  }
  if (reduction == GALOP_AVG)
    total = dtype.bits == 64 ? total / count : (float)total / (float)count;
  return encode(dtype, total);
}

static __int128 integer_value(DLDataType dtype, uint64_t bits) {
  __int128 value = truncated(dtype, bits);
  bool negative = dtype.code == kDLInt && value >> (dtype.bits - 1);
  return negative ? value - ((__int128)1 << dtype.bits) : value;
}

static uint64_t combine(DLDataType dtype, galop_reduction_t reduction, uint64_t a, uint64_t b) {
  switch (reduction) {
  case GALOP_PROD: return a * b;
  case GALOP_MIN: return integer_value(dtype, b) < integer_value(dtype, a) ? b : a;
  case GALOP_MAX: return integer_value(dtype, b) > integer_value(dtype, a) ? b : a;
  case GALOP_AND: return a & b;
  case GALOP_OR: return a | b;
  case GALOP_XOR: return a ^ b;
  default: return a + b;
  }
}

uint64_t reference_reduce(DLDataType dtype, galop_reduction_t reduction, const uint64_t *elements,
                          int count) {
  if (is_real(dtype))
    return reduce_reals(dtype, reduction, elements, count);
  uint64_t total = elements[0];
  __int128 exact_sum = integer_value(dtype, total);
  for (int i = 1; i < count; i++) {
    exact_sum += integer_value(dtype, elements[i]);
    total = combine(dtype, reduction, total, elements[i]);
  }
  if (reduction == GALOP_AVG)
    total = (uint64_t)(exact_sum / count);
  return dtype.code == GALOP_CODE_BOOL ? total != 0 : truncated(dtype, total);
}

uint64_t reference_scale(DLDataType dtype, uint64_t bits, DLDataType of_factor, uint64_t factor) {
  if (!is_real(dtype))
    return truncated(dtype, bits * factor);
  double x = decode(dtype, bits), by = decode(of_factor, factor);
  return encode(dtype, dtype.bits == 64 ? x * by : (float)x * (float)by);
}

static uint64_t pair_of(DLDataType dtype, galop_reduction_t reduction, uint64_t a, uint64_t b) {
  return reduce_reals(dtype, reduction, (uint64_t[]){a, b}, 2);
}

uint64_t reference_complex_product(DLDataType part, const uint64_t *reals,
                                   const uint64_t *imaginaries, int count, bool imaginary) {
  uint64_t re = reals[0], im = imaginaries[0], sign = UINT64_C(1) << (part.bits - 1);
  for (int i = 1; i < count; i++) {
    uint64_t next_re = pair_of(part, GALOP_SUM, pair_of(part, GALOP_PROD, re, reals[i]),
                               pair_of(part, GALOP_PROD, im, imaginaries[i]) ^ sign);
    im = pair_of(part, GALOP_SUM, pair_of(part, GALOP_PROD, re, imaginaries[i]),
                 pair_of(part, GALOP_PROD, im, reals[i]));
    re = next_re;
  }
  return imaginary ? im : re;
}
