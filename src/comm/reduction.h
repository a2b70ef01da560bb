/* Which element types have which reductions. */
#ifndef GALOP_COMM_REDUCTION_H
#define GALOP_COMM_REDUCTION_H

#include "comm/number.h"

#include <galop/comm.h>

static inline number_t number_of(DLDataType dtype) {
  int width = __builtin_ctz(dtype.bits | 256u) - 3; /* 0 to 4 for 8 to 128 bits */
  if (dtype.lanes != 1 || width < 0 || dtype.bits != 8 << width)
    return NUMBER_NONE;
  if (dtype.code == kDLComplex)
    return width >= 3 ? NUMBER_COMPLEX64 + width - 3 : NUMBER_NONE;
  if (width > 3)
    return NUMBER_NONE;
  if (dtype.code == kDLFloat)
    return width ? NUMBER_FLOAT16 + width - 1 : NUMBER_NONE;
  if (dtype.code == kDLBfloat)
    return width == 1 ? NUMBER_BFLOAT16 : NUMBER_NONE;
  if (dtype.code == kDLInt || dtype.code == kDLUInt)
    return (dtype.code == kDLInt ? NUMBER_INT8 : NUMBER_UINT8) + width;
  if (dtype.code >= GALOP_CODE_FLOAT8_E4M3FN && dtype.code <= GALOP_CODE_FLOAT8_E5M2FNUZ && !width)
    return NUMBER_E4M3FN + (dtype.code - GALOP_CODE_FLOAT8_E4M3FN);
  return dtype.code == GALOP_CODE_BOOL && !width ? NUMBER_BOOL : NUMBER_NONE;
}

static inline bool has_reduction(number_t number, int reduction) {
  if (reduction < GALOP_SUM || reduction > GALOP_XOR || number == NUMBER_NONE)
    return false;
  if (number == NUMBER_BOOL)
    return reduction != GALOP_AVG;
  if (reduction == GALOP_MIN || reduction == GALOP_MAX)
    return number < NUMBER_COMPLEX64;
  return reduction <= GALOP_AVG || number <= NUMBER_UINT64;
}

const char *reduction_name(int reduction);

/* Says what the type has instead. */
galop_status_t fail_reduction(DLDataType dtype, int reduction);

static inline galop_status_t check_reduction(DLDataType dtype, int reduction) {
  return has_reduction(number_of(dtype), reduction) ? GALOP_OK : fail_reduction(dtype, reduction);
}

#endif
