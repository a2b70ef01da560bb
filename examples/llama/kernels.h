/* The model's five kernels. Each takes one struct, on the CPU and the GPU alike. Weights stay in
 * the checkpoint's format; everything else is float32. The position lives in device memory, so the
 * arguments are the same for every token and a step can be one CUDA graph. */
#ifndef LLAMA_KERNELS_H
#define LLAMA_KERNELS_H

#include <stdint.h>

enum { MAX_HEAD_DIM = 256 };

/* Threads in a block of each GPU kernel. */
enum { LINEAR_THREADS = 128, ATTEND_THREADS = 512, NOMINATE_THREADS = 1024, WARP = 32 };

typedef enum format { FLOAT32, FLOAT16, BFLOAT16 } format_t;

typedef struct weight {
  const void *data; /* NULL if there is none */
  format_t format;
} weight_t;

/* out = the current token's row of the table, or zeros if another worker has it; residual = 0. */
typedef struct embed {
  weight_t table;
  int first_row, rows, width;
  const int32_t *tokens, *position;
  float *out, *residual;
} embed_t;

typedef struct matrix {
  weight_t weight, bias;
  int rows;
} matrix_t;

typedef enum linear_mode {
  STACK, /* out = the matrices' products, one after another */
  GATE,  /* out = silu(the first's product) * the second's */
} linear_mode_t;

/* Multiplies matrices by `in`. */
typedef struct linear {
  matrix_t matrices[3];
  int columns;
  linear_mode_t mode;
  const float *in;
  float *out;
} linear_t;

/* Applies RoPE, adds this position to the cache, and attends over it with this worker's heads. */
typedef struct attend {
  const float *qkv;      /* `heads` queries, then `kv_heads` keys, then as many values */
  const float *rotation; /* [context][head_dim]: cosines, then sines */
  float *keys, *values;  /* [kv_heads][context][head_dim] */
  int heads, kv_heads, head_dim, context;
  int heads_per_kv, head_offset; /* head h uses key-value head (h + head_offset) / heads_per_kv */
  const int32_t *position;
  float *scores; /* scratch for the CPU: [context] */
  float *out;
} attend_t;

typedef struct candidate {
  float logit;
  int32_t token; /* negative if the worker has none */
} candidate_t;

/* out = the highest of this worker's logits; of equals, the first. */
typedef struct nominate {
  const float *logits;
  int first_row, rows;
  candidate_t *out;
} nominate_t;

/* Moves to the next position. Its token is the prompt's if that has one, else the best candidate.
 */
typedef struct advance {
  const candidate_t *candidates;
  int count;
  int32_t *tokens; /* negative past the prompt */
  int32_t *position, *chosen;
} advance_t;

#ifndef __CUDACC__
void cpu_embed(const embed_t *k);
void cpu_linear(const linear_t *k);
void cpu_attend(const attend_t *k);
void cpu_nominate(const nominate_t *k);
#define SHARED static inline
#else
#define SHARED __host__ __device__ inline
#endif

SHARED int linear_outputs(const linear_t *k) {
  return k->matrices[0].rows + (k->mode == STACK ? k->matrices[1].rows + k->matrices[2].rows : 0);
}

SHARED candidate_t better(candidate_t a, candidate_t b) {
  int b_wins = b.logit > a.logit || (b.logit == a.logit && b.token < a.token);
  return a.token < 0 || (b.token >= 0 && b_wins) ? b : a;
}

SHARED void advance_position(const advance_t *k) {
  candidate_t best = {0, -1};
  for (int i = 0; i < k->count; i++)
    best = better(best, k->candidates[i]);
  int32_t *next = &k->tokens[++*k->position];
  if (*next < 0)
    *next = best.token;
  *k->chosen = *next;
}

/* Element `i` of a head after RoPE, which turns the pairs (i, i + head_dim / 2). */
SHARED float rotated(const float *head, const float *rotation, int head_dim, int i) {
  int half = head_dim / 2;
  return i < half ? head[i] * rotation[i] - head[i + half] * rotation[i + half]
                  : head[i] * rotation[i - half] + head[i - half] * rotation[i];
}

#endif
