/* The kernels for CPUs: plain loops that the compiler vectorises once for each instruction set. */
#include "kernels.h"

#include <math.h>
#include <stddef.h>
#include <string.h>

#if defined(__x86_64__) && !defined(__clang__) && !defined(__SANITIZE_THREAD__)
#define VECTORISED __attribute__((target_clones("arch=x86-64-v4", "arch=x86-64-v3", "default")))
#else
#define VECTORISED
#endif
#define INLINE static inline __attribute__((always_inline))

enum { ROWS_AT_ONCE = 4 };

INLINE float from_bits(uint32_t bits) {
  float value;
  memcpy(&value, &bits, sizeof value);
  return value;
}

INLINE float element(const void *data, format_t format, size_t index) {
  if (format == FLOAT32)
    return ((const float *)data)[index];
  uint32_t bits = ((const uint16_t *)data)[index];
  if (format == BFLOAT16)
    return from_bits(bits << 16);
  /* Integers all the way for subnormals, which are slow as floats. Weights are finite. */
  int32_t magnitude = (int32_t)(bits & 0x7fff);
  float value = magnitude < 0x400 ? (float)magnitude * 0x1p-24f
                                  : from_bits(((uint32_t)magnitude << 13) + (112u << 23));
  return bits & 0x8000 ? -value : value;
}

INLINE float weight_at(weight_t weight, size_t index) {
  return weight.data ? element(weight.data, weight.format, index) : 0;
}

void cpu_embed(const embed_t *k) {
  int row = k->tokens[*k->position] - k->first_row;
  for (int i = 0; i < k->width; i++)
    k->out[i] = row >= 0 && row < k->rows ? weight_at(k->table, (size_t)row * k->width + i) : 0;
  memset(k->residual, 0, (size_t)k->width * sizeof *k->residual);
}

/* The rows are far apart, which gives the memory system several streams to prefetch. */
INLINE void dot_rows_as(const void *data, format_t format, const size_t *rows, int columns,
                        const float *x, float *sums) {
  float a = 0, b = 0, c = 0, d = 0;
  for (int i = 0; i < columns; i++) {
    a += element(data, format, rows[0] * columns + i) * x[i];
    b += element(data, format, rows[1] * columns + i) * x[i];
    c += element(data, format, rows[2] * columns + i) * x[i];
    d += element(data, format, rows[3] * columns + i) * x[i];
  }
  sums[0] = a, sums[1] = b, sums[2] = c, sums[3] = d;
}

INLINE void dot_rows(weight_t weight, const size_t *rows, int columns, const float *x,
                     float *sums) {
  if (weight.format == BFLOAT16)
    dot_rows_as(weight.data, BFLOAT16, rows, columns, x, sums);
  else if (weight.format == FLOAT16)
    dot_rows_as(weight.data, FLOAT16, rows, columns, x, sums);
  else
    dot_rows_as(weight.data, FLOAT32, rows, columns, x, sums);
}

VECTORISED static void multiply(const matrix_t *m, int columns, const float *x, linear_mode_t mode,
                                float *out) {
  size_t count = (size_t)m->rows, stride = (count + ROWS_AT_ONCE - 1) / ROWS_AT_ONCE;
  for (size_t first = 0; first < stride; first++) {
    size_t rows[ROWS_AT_ONCE];
    float sums[ROWS_AT_ONCE];
    for (size_t i = 0; i < ROWS_AT_ONCE; i++)
      rows[i] = first + i * stride < count ? first + i * stride : first;
    dot_rows(m->weight, rows, columns, x, sums);
    for (size_t i = 0, row = first; i < ROWS_AT_ONCE && row < count; i++, row += stride) {
      float y = sums[i] + weight_at(m->bias, row);
      out[row] = mode == GATE ? out[row] / (1 + expf(-out[row])) * y : y;
    }
  }
}

void cpu_linear(const linear_t *k) {
  const matrix_t *m = k->matrices;
  const float *x = k->in;
  multiply(&m[0], k->columns, x, STACK, k->out);
  if (k->mode == GATE)
    multiply(&m[1], k->columns, x, GATE, k->out);
  if (k->mode == STACK) {
    multiply(&m[1], k->columns, x, STACK, k->out + m[0].rows);
    multiply(&m[2], k->columns, x, STACK, k->out + m[0].rows + m[1].rows);
  }
}

VECTORISED static void attend_with_head(const attend_t *k, const float *query, const float *keys,
                                        const float *values, float *restrict out) {
  int length = *k->position + 1, dim = k->head_dim;
  float highest = -INFINITY, total = 0, scale = 1 / sqrtf((float)dim);
  for (int t = 0; t < length; t++) {
    float score = 0;
    for (int i = 0; i < dim; i++)
      score += query[i] * keys[(size_t)t * dim + i];
    k->scores[t] = score * scale;
    highest = k->scores[t] > highest ? k->scores[t] : highest;
  }
  memset(out, 0, (size_t)dim * sizeof *out);
  for (int t = 0; t < length; t++) {
    float share = expf(k->scores[t] - highest);
    total += share;
    for (int i = 0; i < dim; i++)
      out[i] += share * values[(size_t)t * dim + i];
  }
  for (int i = 0; i < dim; i++)
    out[i] /= total;
}

void cpu_attend(const attend_t *k) {
  size_t dim = (size_t)k->head_dim, per_head = (size_t)k->context * dim, now = *k->position * dim;
  for (size_t kv = 0; kv < (size_t)k->kv_heads; kv++) {
    const float *key = k->qkv + (k->heads + kv) * dim, *value = key + k->kv_heads * dim;
    for (int i = 0; i < k->head_dim; i++) {
      k->keys[kv * per_head + now + i] = rotated(key, k->rotation + now, k->head_dim, i);
      k->values[kv * per_head + now + i] = value[i];
    }
  }
  for (int head = 0; head < k->heads; head++) {
    float query[MAX_HEAD_DIM];
    for (int i = 0; i < k->head_dim; i++)
      query[i] = rotated(k->qkv + head * dim, k->rotation + now, k->head_dim, i);
    size_t cache = (head + k->head_offset) / k->heads_per_kv * per_head;
    attend_with_head(k, query, k->keys + cache, k->values + cache, k->out + head * dim);
  }
}

void cpu_nominate(const nominate_t *k) {
  candidate_t best = {0, -1};
  for (int row = 0; row < k->rows; row++)
    if (row == 0 || k->logits[row] > best.logit)
      best = (candidate_t){k->logits[row], k->first_row + row};
  *k->out = best;
}
