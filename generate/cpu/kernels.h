/* The loops that take the time. They are built once for each instruction set. */
#ifndef GALOP_GENERATE_CPU_KERNELS_H
#define GALOP_GENERATE_CPU_KERNELS_H

#include "panels.h"

#include <stdbool.h>

/* A product takes up to MOST_INPUTS inputs. It copies DEPTH columns of them at a time to a stage,
 * where they stay in the second-level cache while the matrix passes through the first. */
enum { MOST_INPUTS = 256, DEPTH = 512 };

/* Rows are longer than DEPTH so that they fall in different sets of the cache. */
typedef struct stage {
  _Alignas(64) float rows[MOST_INPUTS + 32][DEPTH + 16];
} stage_t;

/* out[i] = matrix x in[i], for `inputs` vectors. */
typedef struct product {
  panels_t matrix;
  int inputs;
  const float *in;
  float *out;
  size_t in_stride, out_stride; /* floats from one vector to the next */
  bool add;                     /* to what `out` holds */
  size_t ahead; /* if not 0, the bytes from this matrix to the next one, which is prefetched */
  stage_t *stage;
} product_t;

/* A softmax that sees its scores a block at a time. Starts as {-FLT_MAX, 0}. */
typedef struct softmax {
  float highest, total;
} softmax_t;

typedef struct kernels {
  void (*multiply)(const product_t *p);
  /* Turns scores into weights that are not yet divided by the total, and scales `sums` to match.
   * Both counts are multiples of PANEL. */
  void (*weigh)(softmax_t *state, float *scores, int count, float *sums, int sum_count);
  /* Replaces the first `count` values with silu(them) * the next `count`. Needs PANEL spare. */
  void (*activate)(float *gate_up, int count);
  /* RMSNorm; `out` may be `in`. */
  void (*norm)(const float *in, const float *weight, int count, float epsilon, float *out);
} kernels_t;

extern const kernels_t kernels_portable, kernels_avx2, kernels_avx512;

/* Up to this many inputs, a product is bound by reading the matrix. */
enum { FEW_INPUTS = 8 };

/* Like kernels_avx512's, but rounds many inputs to bfloat16 for a matrix of that type. */
void multiply_amx(const product_t *p);

/* The best that this CPU has and GALOP_CPU allows. */
galop_status_t kernels_choose(kernels_t *out);

#endif
