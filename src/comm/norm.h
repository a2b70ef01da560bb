/* The residual add and RMSNorm that may follow an allreduce. Shared by C and CUDA code.
 *
 * All devices compute, in float32 with no fused multiply-add,
 *
 *   residual = round(sum + residual)
 *   out = round(residual * scale * weight), with scale = 1 / sqrt(squares / width + epsilon)
 *
 * The order of a row's squares is fixed too. Those of each 8-byte word are added in turn. Each run
 * of NORM_RUN words is folded in halves. The runs' sums are dealt to NORM_RUN totals, each of which
 * adds its own in turn, and those are folded in halves. */
#ifndef GALOP_COMM_NORM_H
#define GALOP_COMM_NORM_H

#include "comm/number.h"

#include <stdint.h>

enum { NORM_WORD_BYTES = 8, NORM_RUN = 32 };

/* No pointer need be aligned. `out` may be `sum`. */
typedef struct norm {
  const char *sum, *weight;
  char *residual, *out;
  uint64_t rows;
  uint32_t width;
  float epsilon;
  int32_t number, weight_number; /* float32, float16 or bfloat16 */
} norm_t;

#endif
