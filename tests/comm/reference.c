#include "reference.h"

#include <math.h>

uint64_t scramble(uint64_t x) {
  for (int round = 0; round < 2; round++)
    x = (x ^ x >> 31) * UINT64_C(0x9e3779b97f4a7c15) + 1;
  return x ^ x >> 29;
}

static bool is_real(DLDataType dtype) {
  return dtype.code == kDLFloat || dtype.code == kDLBfloat;
}

static uint64_t truncated(DLDataType dtype, uint64_t bits) {
  return bits & UINT64_MAX >> (64 - dtype.bits);
}

typedef struct half_format {
  int fraction_bits, bias;
} half_format_t;

static half_format_t half_format(DLDataType dtype) {
  return dtype.code == kDLBfloat ? (half_format_t){7, 127} : (half_format_t){10, 15};
}

typedef union wide {
  uint64_t bits;
  double value;
} wide_t;

typedef union single {
  uint32_t bits;
  float value;
} single_t;

static double decode_half(DLDataType dtype, uint64_t bits) {
  half_format_t f = half_format(dtype);
  int one = 1 << f.fraction_bits, fraction = (int)bits % one, exponent = (int)(bits & 0x7fff) / one;
  double size = exponent == 2 * f.bias + 1 ? (fraction ? NAN : INFINITY)
                : exponent ? ldexp(one + fraction, exponent - f.bias - f.fraction_bits)
                           : ldexp(fraction, 1 - f.bias - f.fraction_bits);
  return bits & 0x8000 ? -size : size;
}

double decode(DLDataType dtype, uint64_t bits) {
  if (dtype.bits == 16)
    return decode_half(dtype, bits);
  return dtype.bits == 64 ? (wide_t){bits}.value : (single_t){(uint32_t)bits}.value;
}

static uint64_t encode_half(DLDataType dtype, double value) {
  half_format_t f = half_format(dtype);
  uint64_t infinity = (uint64_t)(2 * f.bias + 1) << f.fraction_bits;
  if (!isfinite(value))
    return (signbit(value) ? 0x8000 : 0) | infinity | (isnan(value) ? 1 : 0);
  int exponent = value == 0 || ilogb(value) < 1 - f.bias ? 1 - f.bias : ilogb(value);
  uint64_t bits = ((uint64_t)(exponent + f.bias - 1) << f.fraction_bits) +
                  (uint64_t)nearbyint(ldexp(fabs(value), f.fraction_bits - exponent));
  return (signbit(value) ? 0x8000 : 0) | (bits < infinity ? bits : infinity);
}

uint64_t encode(DLDataType dtype, double value) {
  if (dtype.bits == 16)
    return encode_half(dtype, value);
  return dtype.bits == 64 ? (wide_t){.value = value}.bits : (single_t){.value = (float)value}.bits;
}

bool is_nan(DLDataType dtype, uint64_t bits) {
  return is_real(dtype) && isnan(decode(dtype, bits));
}

uint64_t sample_element(DLDataType dtype, uint64_t seed) {
  uint64_t bits = scramble(seed), kind = is_real(dtype) ? scramble(bits) % 32 : 0;
  if (kind < 3)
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

uint64_t reference_reduce(DLDataType dtype, galop_reduction_t reduction, const uint64_t *elements,
                          int count) {
  if (is_real(dtype))
    return reduce_reals(dtype, reduction, elements, count);
  uint64_t total = elements[0];
  __int128 exact_sum = integer_value(dtype, total);
  for (int i = 1; i < count; i++) {
    exact_sum += integer_value(dtype, elements[i]);
    bool less = integer_value(dtype, elements[i]) < integer_value(dtype, total);
    if (reduction == GALOP_MIN || reduction == GALOP_MAX)
      total = less == (reduction == GALOP_MIN) ? elements[i] : total;
    else
      total = reduction == GALOP_PROD ? total * elements[i] : total + elements[i];
  }
  if (reduction == GALOP_AVG)
    total = (uint64_t)(exact_sum / count);
  return truncated(dtype, total);
}
