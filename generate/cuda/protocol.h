/* What the GPU's kernels and their host code share: layouts, and each kernel's argument. */
#ifndef GALOP_GENERATE_CUDA_PROTOCOL_H
#define GALOP_GENERATE_CUDA_PROTOCOL_H

#include "../parts.h"

#include <galop/device_view.h>
#include <stddef.h>

enum {
  WARP = 32,
  WARPS = 8, /* that compute, in a block of any kernel but attention over a prompt */
  THREADS = WARPS * WARP,
  QUERY_TILE = 64, /* that one has this many tokens in a block, and two threads for each */
  KEY_TILE = 64,
  SLOT_BYTES = 32768, /* of the decoding kernel's ring */
  MOST_SLOTS = 6,
};

SHARED int divide_up(int count, int each) {
  return (count + each - 1) / each;
}

/* Matrices are row-major, and padded with zeros. A gated one's halves are interleaved by rows. */
SHARED int padded_rows(int rows) {
  return divide_up(rows, 4) * 4;
}

SHARED int pitch_of(int columns) {
  return columns ? divide_up(columns, 8) * 8 : 8;
}

/* A layer's cache is [kv_heads][context][key, value][head_pitch], in the weights' format. */
SHARED int head_pitch(const shape_t *shape) {
  return shape->head_dim <= 64 ? 64 : shape->head_dim <= 128 ? 128 : 256;
}

/* Copies rows of the checkpoint into a matrix. */
typedef struct place {
  matrix_t to;
  const void *from;
  format_t from_format;
  int first_row, rows;
} place_t;

typedef struct embed {
  shape_t shape;
  matrix_t table;
  const int32_t *tokens;
  float *out;
} embed_t;

/* The kernels between a prompt's matrix products. Each has a block for each token, reads float32,
 * and writes the weights' format, in rows of `pitch_of` their length. */
typedef struct norm {
  shape_t shape;
  const float *stream, *weight;
  void *out;
} norm_t;

typedef struct gate {
  matrix_t matrix;
  const float *product;
  void *out;
} gate_t;

typedef struct add_bias {
  matrix_t matrix;
  float *stream;
} add_bias_t;

/* One kernel applies RoPE, and fills `queries` and the cache. The next attends. */
typedef struct attend {
  shape_t shape;
  layer_t layer;
  rope_t rope;
  int position, count;
  const float *product;
  void *queries; /* [count][heads][head_pitch] */
  void *out;
} attend_t;

/* An entry of the cache in that kernel's shared memory, padded against bank conflicts. */
#define TILE_ROW(pitch) (2 * (pitch) + 8)

/* Decoding is a list of steps: two for each layer, and the logits. A launch begins with the token's
 * embedding, or if the token is negative with `stream`. One that ends before the logits leaves its
 * result there. */
typedef struct decode {
  galop_device_view_t comm;
  shape_t shape;
  const layer_t *layers;
  matrix_t embedding, output;
  const float *final_norm;
  int first_step, end_step, last_step;
  uint32_t round; /* the last that earlier launches used */
  int token, position;
  int slots, input_floats; /* in shared memory, where the residual's rows follow them */
  float *stream, *logits;
  uint64_t *qkv, *partials, *heads, *hidden; /* words that blocks pass to each other */
  candidate_t *candidates;                   /* in host memory, one for each block */
  rope_t rope;
} decode_t;

/* One warp's attention over part of the cache: a head's weighted sum, its highest score, and the
 * sum of its weights. A head has at most WARPS of these for each block. */
SHARED int partial_words(int pitch) {
  return pitch + 2;
}

/* The floats that each of those warps needs: a query, key and value, and an entry of the cache. */
SHARED int attention_scratch(int pitch) {
  return 5 * pitch;
}

/* What the kernels may use depends on the GPU they were compiled for, so the module tells it. */
typedef struct abilities {
  int fixed_shared_bytes; /* of the decoding kernel */
  bool has_bulk_copy, has_mma;
} abilities_t;

#endif
