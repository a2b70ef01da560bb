#include "attention.h"

#include <float.h>

typedef struct block {
  panels_t keys, values;
} block_t;

/* The queries of a chunk that share a key-value head, numbered by token and then by head. */
typedef struct group {
  const layer_t *layer;
  int kv_head, heads, position;
  float *rows; /* the first token's first query */
  size_t stride;
} group_t;

static block_t block_shaped(const shape_t *s) {
  format_t format = s->format == BFLOAT16 ? BFLOAT16 : FLOAT32;
  return (block_t){panels_shaped(format, BLOCK_POSITIONS, s->head_dim),
                   panels_shaped(format, s->head_dim, BLOCK_POSITIONS)};
}

static size_t block_bytes(const shape_t *s) {
  block_t block = block_shaped(s);
  return panels_bytes(&block.keys) + panels_bytes(&block.values);
}

static size_t head_bytes(const shape_t *s) {
  return howmany((size_t)s->context, BLOCK_POSITIONS) * block_bytes(s);
}

size_t cache_bytes(const shape_t *shape) {
  return shape->kv_heads * head_bytes(shape);
}

static block_t block_at(const shape_t *s, const group_t *g, int position) {
  block_t block = block_shaped(s);
  block.keys.data = (char *)g->layer->cache + g->kv_head * head_bytes(s) +
                    position / BLOCK_POSITIONS * block_bytes(s);
  block.values.data = block.keys.data + panels_bytes(&block.keys);
  return block;
}

static float *query_at(const shape_t *s, const group_t *g, int query) {
  return g->rows + query / g->heads * g->stride + query % g->heads * s->head_dim;
}

/* Adds what the `length` positions from `start` give to `count` queries from `first`. */
static void attend_block(attention_t *a, const group_t *g, int first, int count, int start,
                         int length) {
  const int width = roundup(a->shape->head_dim, PANEL), padded = roundup(length, PANEL);
  const bool whole = length == BLOCK_POSITIONS;
  block_t block = block_at(a->shape, g, start);
  product_t scores = {block.keys,
                      count,
                      a->queries,
                      a->scores[0],
                      width,
                      BLOCK_POSITIONS,
                      .ahead = whole ? panels_bytes(&block.keys) : 0,
                      .stage = a->stage};
  product_t sums = {
      block.values,     count, a->scores[0], a->sums,
      BLOCK_POSITIONS,  width, .add = true,  .ahead = whole ? panels_bytes(&block.values) : 0,
      .stage = a->stage};
  scores.matrix.rows = padded;
  sums.matrix.columns = length;

  a->kernels->multiply(&scores);
  for (int i = 0; i < count; i++) {
    const int position = g->position + (first + i) / g->heads;
    for (int j = MIN(window_start(g->layer->window, position) - start, padded); j > 0; j--)
      a->scores[i][j - 1] = -INFINITY;
    for (int j = MAX(position + 1 - start, 0); j < padded; j++)
      a->scores[i][j] = -INFINITY;
    a->kernels->weigh(&a->softmax[i], a->scores[i], padded, a->sums + i * width, width);
  }
  a->kernels->multiply(&sums);
}

static void attend_strip(attention_t *a, const group_t *g, int first, int count) {
  const int dim = a->shape->head_dim, width = roundup(dim, PANEL);
  const float scale = 1 / sqrtf((float)dim);
  for (int i = 0; i < count; i++) {
    const float *query = query_at(a->shape, g, first + i);
    for (int j = 0; j < dim; j++)
      a->queries[i * width + j] = query[j] * scale;
    a->softmax[i] = (softmax_t){-FLT_MAX, 0};
  }
  memset(a->sums, 0, (size_t)count * width * sizeof(float));

  const int begin = window_start(g->layer->window, g->position + first / g->heads);
  const int end = g->position + (first + count - 1) / g->heads + 1;
  for (int start = begin - begin % BLOCK_POSITIONS; start < end; start += BLOCK_POSITIONS)
    attend_block(a, g, first, count, start, MIN(end - start, BLOCK_POSITIONS));

  for (int i = 0; i < count; i++) {
    float *out = query_at(a->shape, g, first + i), share = 1 / a->softmax[i].total;
    for (int j = 0; j < dim; j++)
      out[j] = a->sums[i * width + j] * share;
  }
}

void attention_run(attention_t *a, const layer_t *layer, int position, int count, float *rows,
                   size_t stride) {
  const shape_t *s = a->shape;
  for (int kv_head = 0; kv_head < s->kv_heads; kv_head++) {
    const int head = MAX(kv_head * s->heads_per_kv - s->head_offset, 0);
    const int heads = MIN((kv_head + 1) * s->heads_per_kv - s->head_offset, s->heads) - head;
    const group_t group = {layer, kv_head, heads, position, rows + head * s->head_dim, stride};
    for (int i = 0; i < count; i++) {
      const float *key = rows + i * stride + (s->heads + kv_head) * s->head_dim;
      const block_t block = block_at(s, &group, position + i);
      const int slot = (position + i) % BLOCK_POSITIONS;
      panels_set_row(&block.keys, slot, key);
      panels_set_column(&block.values, slot, key + s->kv_heads * s->head_dim);
    }
    for (int first = 0; first < count * heads; first += STRIP)
      attend_strip(a, &group, first, MIN(count * heads - first, STRIP));
  }
}
