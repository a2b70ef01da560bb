/* A checkpoint's config.json. */
#ifndef GALOP_GENERATE_CONFIG_H
#define GALOP_GENERATE_CONFIG_H

#include "parts.h"

#include <galop/galop.h>

enum { MAX_END_TOKENS = 32 };

typedef struct config {
  int layers, width, mlp_width, vocabulary, max_positions;
  int heads, kv_heads, head_dim;
  float norm_epsilon;
  bool tied_embeddings, attention_bias, mlp_bias;
  float rope_frequencies[MAX_HEAD_DIM / 2];
  int end_tokens[MAX_END_TOKENS], end_token_count;
} config_t;

/* Refuses, by name, any setting that this model does not implement. */
galop_status_t config_read(const char *folder, config_t *config);

/* The RoPE of tokens that are read while the whole sequence is `length` long. */
void config_rope(const config_t *config, int length, rope_t *out);

#endif
