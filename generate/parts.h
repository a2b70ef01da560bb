/* The parts of a model, as both the host and the GPU's kernels see them. */
#ifndef GALOP_GENERATE_PARTS_H
#define GALOP_GENERATE_PARTS_H

#include <math.h>
#include <stdbool.h>
#include <stdint.h>

#ifdef __CUDACC__
#define SHARED __host__ __device__ __forceinline__
#else
#define SHARED static inline
#endif

enum { MAX_HEAD_DIM = 256, MAX_CHUNK = 1024 };

typedef enum format { FLOAT32, FLOAT16, BFLOAT16 } format_t;

/* One worker's share of every layer. Any of the counts that are split may be 0. */
typedef struct shape {
  format_t format; /* of all matrices */
  int width, mlp_width;
  int heads, kv_heads, head_dim;
  int heads_per_kv, head_offset; /* head h uses key-value head (h + head_offset) / heads_per_kv */
  int first_token, tokens;       /* its part of the vocabulary */
  int context;                   /* the positions that the cache holds */
  float epsilon;
  bool keeps_residual; /* true on the first worker of each stage */
} shape_t;

/* Takes `columns` inputs to `rows` outputs. */
typedef struct matrix {
  void *data;  /* in the back end's own layout */
  float *bias; /* or NULL */
  int rows, columns;
  bool gated; /* it has rows / 2 outputs: silu(the first half's) * the second half's */
} matrix_t;

typedef struct layer {
  float *attention_norm, *mlp_norm; /* RMSNorm weights, as long as the stream is wide */
  float *query_norm, *key_norm;     /* applied to each head before RoPE; or NULL */
  matrix_t qkv;                     /* all queries, then keys, then values */
  matrix_t out, gate_up, down;
  int window;  /* a token attends to this many positions at most, its own included */
  void *cache; /* keys and values, in the back end's own layout */
} layer_t;

/* Rotary position embedding. It turns elements i and i + head_dim / 2 of each query and key by the
 * float32 angle position * frequencies[i], and multiplies them by `scale`. */
typedef struct rope {
  float frequencies[MAX_HEAD_DIM / 2];
  float scale;
} rope_t;

/* The first position that the token at `position` attends to. */
SHARED int window_start(int window, int position) {
  return position < window ? 0 : position - window + 1;
}

/* A token that may come next. A logit that is not finite beats all others, so that it is noticed.
 */
typedef struct candidate {
  float logit;
  int32_t token;
} candidate_t;

SHARED candidate_t no_candidate(void) {
  candidate_t none = {-INFINITY, INT32_MAX};
  return none;
}

/* The better of the two; of equals, the one with the lower token. */
SHARED candidate_t better(candidate_t best, float logit, int32_t token) {
  candidate_t other = {isfinite(logit) || token == INT32_MAX ? logit : INFINITY, token};
  return other.logit > best.logit || (other.logit == best.logit && token < best.token) ? other
                                                                                       : best;
}

#endif
