/* The number formats of a checkpoint, on the host. */
#ifndef GALOP_GENERATE_FORMATS_H
#define GALOP_GENERATE_FORMATS_H

#include "parts.h"

#include <galop/tensor.h>
#include <string.h>

/* `dtype` is one of the three. */
static inline format_t format_of(DLDataType dtype) {
  return dtype.bits == 32 ? FLOAT32 : dtype.code == kDLBfloat ? BFLOAT16 : FLOAT16;
}

static inline size_t format_bytes(format_t format) {
  return format == FLOAT32 ? 4 : 2;
}

/* Element `index` of an array, as a float. */
static inline float widen(format_t format, const void *array, size_t index) {
  if (format == FLOAT32)
    return ((const float *)array)[index];
  uint32_t half = ((const uint16_t *)array)[index], bits = half << 16;
  float value;
  if (format == FLOAT16) {
    int exponent = half >> 10 & 31, fraction = half & 1023;
    value = exponent == 31  ? (fraction ? NAN : INFINITY)
            : exponent == 0 ? ldexpf((float)fraction, -24)
                            : ldexpf((float)(fraction + 1024), exponent - 25);
    return half >> 15 ? -value : value;
  }
  memcpy(&value, &bits, sizeof value);
  return value;
}

#endif
