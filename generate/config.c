#include "config.h"

#include <errno.h>
#include <json-c/json.h>
#include <limits.h>
#include <math.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#define REFUSE(...) GALOP_FAIL(GALOP_ERR_FORMAT, __VA_ARGS__)

enum { MAX_CONFIG_BYTES = 4 << 20 };

static galop_status_t parse_json(FILE *file, json_object **out) {
  unsigned char start[24] = {0};
  size_t got = fread(start, 1, sizeof start, file);
  if (got && start[0] >= 0xfe)
    return REFUSE("it is UTF-16 text: save it as UTF-8");
  if (memcmp(start, "version https://git-lfs", 23) == 0)
    return REFUSE("it is a Git LFS pointer: run `git lfs pull`");
  fseek(file, memcmp(start, "\xef\xbb\xbf", 3) == 0 ? 3 : 0, SEEK_SET);
  lseek(fileno(file), ftell(file), SEEK_SET);
  if (!(*out = json_object_from_fd(fileno(file))))
    return REFUSE("bad JSON");
  return json_object_is_type(*out, json_type_object) ? GALOP_OK
                                                     : REFUSE("it is JSON, but not an object");
}

static galop_status_t read_json(const char *path, json_object **out) {
  struct stat info;
  if (stat(path, &info) == 0 && (!S_ISREG(info.st_mode) || info.st_size > MAX_CONFIG_BYTES))
    return REFUSE("it must be a regular file of at most %d MiB", MAX_CONFIG_BYTES >> 20);
  FILE *file = fopen(path, "rb");
  if (!file)
    return GALOP_FAIL(GALOP_ERR_NOT_FOUND, "%s", strerror(errno));
  galop_status_t status = parse_json(file, out);
  fclose(file);
  return status;
}

/* A null counts as absent. */
static json_object *get(json_object *object, const char *key) {
  return json_object_object_get(object, key);
}

/* These leave `*out` as it is when the key is absent. */

static galop_status_t get_real(json_object *object, const char *key, double *out) {
  json_object *value = get(object, key);
  if (value)
    *out = json_object_get_double(value);
  return *out > 0 ? GALOP_OK : REFUSE("\"%s\" must be a positive number", key);
}

static galop_status_t get_count(json_object *object, const char *key, int *out) {
  double value = *out;
  if (get_real(object, key, &value) != GALOP_OK || value != floor(value) || value > 1 << 30)
    return REFUSE("\"%s\" must be a positive whole number", key);
  *out = (int)value;
  return GALOP_OK;
}

static galop_status_t get_flag(json_object *object, const char *key, bool *out) {
  json_object *value = get(object, key);
  if (value && !json_object_is_type(value, json_type_boolean))
    return REFUSE("\"%s\" must be true or false", key);
  *out = value ? json_object_get_boolean(value) : *out;
  return GALOP_OK;
}

static const char *get_text(json_object *object, const char *key, const char *otherwise) {
  json_object *value = get(object, key);
  return !value                                         ? otherwise
         : json_object_is_type(value, json_type_string) ? json_object_get_string(value)
                                                        : "not a string";
}

static galop_status_t expect_text(json_object *object, const char *key, const char *expected) {
  const char *text = get_text(object, key, expected);
  if (strcmp(text, expected) != 0)
    return REFUSE("\"%s\" is \"%s\", and only \"%s\" is supported", key, text, expected);
  return GALOP_OK;
}

/* Llama 3 slows the long wavelengths by `factor`, keeps the short, and blends those between. */
static galop_status_t scale_as_llama3(json_object *rope, double factor, double *frequency) {
  double low = 0, high = 0, trained = 0;
  GALOP_TRY(get_real(rope, "low_freq_factor", &low));
  GALOP_TRY(get_real(rope, "high_freq_factor", &high));
  GALOP_TRY(get_real(rope, "original_max_position_embeddings", &trained));
  double turns = trained * *frequency / (2 * M_PI);
  double kept = turns < low ? 0 : turns >= high ? 1 : (turns - low) / (high - low);
  *frequency *= kept + (1 - kept) / factor;
  return GALOP_OK;
}

static galop_status_t read_rope(json_object *root, config_t *config) {
  json_object *rope = get(root, "rope_scaling");
  if (!rope)
    rope = get(root, "rope_parameters");
  if (rope && !json_object_is_type(rope, json_type_object))
    return REFUSE("the RoPE settings must be an object");
  const char *type = get_text(rope, "rope_type", get_text(rope, "type", "default"));
  bool linear = strcmp(type, "linear") == 0, llama3 = strcmp(type, "llama3") == 0;
  /* Dynamic scaling starts only past max_position_embeddings, where this model stops. */
  if (!linear && !llama3 && strcmp(type, "default") != 0 && strcmp(type, "dynamic") != 0)
    return REFUSE("RoPE type \"%s\" is not supported; default, linear, dynamic and llama3 are",
                  type);
  double theta = 10000, factor = 1;
  GALOP_TRY(get_real(root, "rope_theta", &theta));
  GALOP_TRY(get_real(rope, "rope_theta", &theta));
  GALOP_TRY(get_real(rope, "factor", &factor));
  for (int i = 0; i < config->head_dim / 2; i++) {
    double frequency = pow(theta, -2.0 * i / config->head_dim) / (linear ? factor : 1);
    if (llama3)
      GALOP_TRY(scale_as_llama3(rope, factor, &frequency));
    config->rope_frequencies[i] = (float)frequency;
  }
  return GALOP_OK;
}

static galop_status_t read_end_tokens(json_object *root, config_t *config) {
  json_object *ends = get(root, "eos_token_id");
  size_t count =
      json_object_is_type(ends, json_type_array) ? json_object_array_length(ends) : ends != NULL;
  for (size_t i = 0; i < count; i++) {
    json_object *end =
        json_object_is_type(ends, json_type_array) ? json_object_array_get_idx(ends, i) : ends;
    if (!json_object_is_type(end, json_type_int) || fabs(json_object_get_double(end)) > INT_MAX ||
        i == MAX_END_TOKENS)
      return REFUSE("\"eos_token_id\" must be a token id, or a list of up to %d", MAX_END_TOKENS);
    config->end_tokens[i] = (int)json_object_get_double(end);
    config->end_token_count = (int)i + 1;
  }
  return GALOP_OK;
}

static galop_status_t read_model(json_object *root, config_t *config) {
  double epsilon = 1e-6;
  *config = (config_t){.max_positions = 2048};
  GALOP_TRY(expect_text(root, "model_type", "llama"));
  GALOP_TRY(expect_text(root, "hidden_act", "silu"));
  if (get(root, "quantization_config"))
    return REFUSE("quantised checkpoints are not supported");
  GALOP_TRY(get_count(root, "num_hidden_layers", &config->layers));
  GALOP_TRY(get_count(root, "hidden_size", &config->width));
  GALOP_TRY(get_count(root, "intermediate_size", &config->mlp_width));
  GALOP_TRY(get_count(root, "vocab_size", &config->vocabulary));
  GALOP_TRY(get_count(root, "max_position_embeddings", &config->max_positions));
  GALOP_TRY(get_count(root, "num_attention_heads", &config->heads));
  config->kv_heads = config->heads;
  config->head_dim = config->width / config->heads;
  GALOP_TRY(get_count(root, "num_key_value_heads", &config->kv_heads));
  GALOP_TRY(get_count(root, "head_dim", &config->head_dim));
  GALOP_TRY(get_real(root, "rms_norm_eps", &epsilon));
  GALOP_TRY(get_flag(root, "tie_word_embeddings", &config->tied_embeddings));
  GALOP_TRY(get_flag(root, "attention_bias", &config->attention_bias));
  GALOP_TRY(get_flag(root, "mlp_bias", &config->mlp_bias));
  config->norm_epsilon = (float)epsilon;
  if (config->heads % config->kv_heads)
    return REFUSE("%d heads cannot share %d key-value heads", config->heads, config->kv_heads);
  if (config->head_dim % 2 || config->head_dim > MAX_HEAD_DIM)
    return REFUSE("a head's size must be even and at most %d, not %d", MAX_HEAD_DIM,
                  config->head_dim);
  GALOP_TRY(read_end_tokens(root, config));
  return read_rope(root, config);
}

static galop_status_t read_file(const char *folder, const char *name, bool optional,
                                galop_status_t (*read)(json_object *, config_t *),
                                config_t *config) {
  char path[PATH_MAX];
  snprintf(path, sizeof path, "%s/%s", folder, name);
  struct stat link; /* one that leads nowhere is an error, not an absent file */
  if (optional && lstat(path, &link) != 0)
    return GALOP_OK;
  json_object *root = NULL;
  galop_status_t status = read_json(path, &root);
  if (status == GALOP_OK)
    status = read(root, config);
  json_object_put(root);
  return status == GALOP_OK ? GALOP_OK : GALOP_FAIL(status, "%s: %s", path, galop_error_message());
}

galop_status_t config_read(const char *folder, config_t *config) {
  GALOP_TRY(read_file(folder, "config.json", false, read_model, config));
  return read_file(folder, "generation_config.json", true, read_end_tokens, config);
}

void config_rope(const config_t *config, int length, rope_t *out) {
  memcpy(out->frequencies, config->rope_frequencies, sizeof out->frequencies);
  out->scale = 1;
}
