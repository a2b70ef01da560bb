/* The cache of keys and values, and attention over it.
 *
 * For each key-value head, a block of BLOCK_POSITIONS positions is two matrices: the keys, a row
 * each, and the values, a column each. Scores and outputs are then plain products. The softmax goes
 * a block at a time, as in FlashAttention, so scratch does not grow with the context. */
#ifndef GALOP_GENERATE_CPU_ATTENTION_H
#define GALOP_GENERATE_CPU_ATTENTION_H

#include "kernels.h"

/* A strip is the queries that pass over the cache together. It is a multiple of every tile. */
enum { BLOCK_POSITIONS = 256, STRIP = 96 };

typedef struct attention {
  const shape_t *shape;
  const kernels_t *kernels;
  stage_t *stage;
  _Alignas(64) float queries[STRIP * MAX_HEAD_DIM];
  float sums[STRIP * MAX_HEAD_DIM];
  float scores[STRIP][BLOCK_POSITIONS];
  softmax_t softmax[STRIP];
} attention_t;

/* Of one layer. It must start as zeros: unused values are multiplied by 0, not skipped. */
size_t cache_bytes(const shape_t *shape);

/* Adds `count` tokens to the layer's cache from `position` on, and attends. A token's row of `rows`
 * has its queries, keys and values, after RoPE. The heads' outputs replace the queries. */
void attention_run(attention_t *a, const layer_t *layer, int position, int count, float *rows,
                   size_t stride);

#endif
