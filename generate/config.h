/* A checkpoint's config.json, with the meaning and the defaults that transformers gives it. */
#ifndef GALOP_GENERATE_CONFIG_H
#define GALOP_GENERATE_CONFIG_H

#include "parts.h"

#include <galop/galop.h>

enum { MAX_END_TOKENS = 32, MAX_LAYERS = 1024 };

/* Most kinds of RoPE are the same at any length. The others change once it passes `switch_length`.
 */
typedef struct rope_schedule {
  rope_t usual;
  int switch_length;
  rope_t longer;                /* longrope then uses this */
  double dynamic_factor, theta; /* dynamic RoPE, whose factor is not 0, then raises theta */
} rope_schedule_t;

typedef struct config {
  int layers, width, mlp_width, vocabulary;
  int max_positions;
  const char *positions_key; /* the setting that limits them */
  int heads, kv_heads, head_dim;
  float norm_epsilon;
  bool tied_embeddings, qkv_bias, out_bias, mlp_bias;
  bool head_norms;         /* queries and keys have an RMSNorm */
  int windows[MAX_LAYERS]; /* as in layer_t */
  rope_schedule_t rope;
  int end_tokens[MAX_END_TOKENS], end_token_count;
  char weights_file[256]; /* empty, unless the config names one */
} config_t;

/* Refuses, by name, any setting that this model does not implement. */
galop_status_t config_read(const char *folder, config_t *config);

/* For a model in a compiled library: only the vocabulary and the tokens that end a text, from
 * MLC-LLM's mlc-chat-config.json, or else as above. */
galop_status_t config_read_tokens(const char *folder, config_t *config);

/* The RoPE of tokens that are read while the whole sequence is `length` long. */
void config_rope(const config_t *config, int length, rope_t *out);

#endif
