/* The element types that can be reduced. Shared by C and CUDA code. */
#ifndef GALOP_COMM_NUMBER_H
#define GALOP_COMM_NUMBER_H

#include <stdint.h>

typedef enum number {
  NUMBER_INT8,
  NUMBER_INT16,
  NUMBER_INT32,
  NUMBER_INT64,
  NUMBER_UINT8,
  NUMBER_UINT16,
  NUMBER_UINT32,
  NUMBER_UINT64,
  NUMBER_FLOAT16,
  NUMBER_FLOAT32,
  NUMBER_FLOAT64,
  NUMBER_BFLOAT16,
  NUMBER_E4M3FN, /* the float8 types, in DLPack's order */
  NUMBER_E4M3FNUZ,
  NUMBER_E5M2,
  NUMBER_E5M2FNUZ,
  NUMBER_COMPLEX64,
  NUMBER_COMPLEX128,
  NUMBER_BOOL,
  NUMBER_NONE,
} number_t;

/* Multiplies a tensor by one factor, in the type that the tensor's sums are taken in. */
typedef struct scaling {
  const char *in;
  char *out; /* may be `in` */
  uint64_t bytes;
  const char *factor_on_gpu; /* or NULL, and then `factor` has its bits */
  uint64_t factor;
  int32_t factor_bytes;
  int32_t number, factor_number; /* both integers, or both real floating-point types */
} scaling_t;

#endif
