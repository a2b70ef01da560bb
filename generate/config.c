#include "config.h"

#include "rope.h"

#include <limits.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>

#define LENGTH(array) (sizeof(array) / sizeof *(array))

typedef enum family { LLAMA, MISTRAL, QWEN2, QWEN3 } family_t;

/* What a config.json means by leaving a setting out. A count of 0 follows from the others. */
static const struct defaults {
  const char *model_type;
  family_t family;
  int vocabulary, mlp_width, kv_heads, head_dim, max_positions;
} model_types[] = {
    {"llama", LLAMA, 32000, 11008, 0, 0, 2048},
    {"mistral", MISTRAL, 32000, 14336, 8, 0, 131072},
    {"ministral", MISTRAL, 32000, 14336, 8, 0, 131072},
    {"qwen2", QWEN2, 151936, 22016, 32, 0, 32768},
    {"qwen3", QWEN3, 151936, 22016, 32, 128, 32768},
};
enum { DEFAULT_LAYERS = 32, DEFAULT_WIDTH = 4096, DEFAULT_HEADS = 32, DEFAULT_WINDOW = 4096 };
enum { DEFAULT_QWEN_FULL_LAYERS = 28, DEFAULT_LLAMA_END_TOKEN = 2 };

static galop_status_t find_defaults(const json_object *root, const struct defaults **out) {
  const char *type = "";
  GALOP_TRY(setting_text(root, "model_type", &type));
  for (*out = model_types; *out < model_types + LENGTH(model_types); ++*out)
    if (strcmp(type, (*out)->model_type) == 0)
      return GALOP_OK;
  if (!*type)
    return REFUSE("it has no \"model_type\"");
  return REFUSE("\"model_type\" is \"%s\"; llama, mistral, qwen2 and qwen3 are supported", type);
}

static galop_status_t refuse_unsupported(const json_object *root) {
  static const char *const keys[] = {"quantization_config", "per_layer_config",
                                     "attention_chunk_size", "kv_sharing_modes"};
  const char *activation = "silu";
  bool is_causal = true;
  for (size_t i = 0; i < LENGTH(keys); i++) {
    const json_object *value = json_object_object_get(root, keys[i]);
    if (json_object_is_type(value, json_type_object) ? json_object_object_length(value) : !!value)
      return REFUSE("checkpoints with \"%s\" are not supported", keys[i]);
  }
  GALOP_TRY(setting_text(root, "hidden_act", &activation));
  if (strcmp(activation, "silu") != 0 && strcmp(activation, "swish") != 0)
    return REFUSE("\"hidden_act\" is \"%s\", and only \"silu\" is supported", activation);
  GALOP_TRY(setting_flag(root, "is_causal", &is_causal));
  return is_causal ? GALOP_OK : REFUSE("\"is_causal\" is false, so this model generates no text");
}

static galop_status_t read_size(const json_object *root, const char *key, int otherwise, int *out) {
  *out = otherwise;
  return setting_is_null(root, key) ? REFUSE("\"%s\" must be a whole number, not null", key)
                                    : setting_count(root, key, 1, out);
}

static galop_status_t read_sizes(const json_object *root, const struct defaults *d, config_t *c) {
  GALOP_TRY(read_size(root, "num_hidden_layers", DEFAULT_LAYERS, &c->layers));
  GALOP_TRY(read_size(root, "hidden_size", DEFAULT_WIDTH, &c->width));
  GALOP_TRY(read_size(root, "intermediate_size", d->mlp_width, &c->mlp_width));
  GALOP_TRY(read_size(root, "vocab_size", d->vocabulary, &c->vocabulary));
  GALOP_TRY(read_size(root, c->positions_key, d->max_positions, &c->max_positions));
  GALOP_TRY(read_size(root, "num_attention_heads", DEFAULT_HEADS, &c->heads));
  c->kv_heads =
      !d->kv_heads || setting_is_null(root, "num_key_value_heads") ? c->heads : d->kv_heads;
  c->head_dim = d->head_dim ? d->head_dim : c->width / c->heads;
  GALOP_TRY(setting_count(root, "num_key_value_heads", 1, &c->kv_heads));
  GALOP_TRY(setting_count(root, "head_dim", 1, &c->head_dim));
  if (c->layers > MAX_LAYERS)
    return REFUSE("\"num_hidden_layers\" is %d; the limit is %d", c->layers, MAX_LAYERS);
  if (c->heads % c->kv_heads)
    return REFUSE("%d heads cannot share %d key-value heads", c->heads, c->kv_heads);
  if (!c->head_dim || c->head_dim % 2 || c->head_dim > MAX_HEAD_DIM)
    return REFUSE("a head's size must be even and from 2 to %d, not %d", MAX_HEAD_DIM, c->head_dim);
  return GALOP_OK;
}

static galop_status_t read_parts(const json_object *root, family_t family, config_t *c) {
  double epsilon = 1e-6;
  if (setting_is_null(root, "rms_norm_eps"))
    return REFUSE("\"rms_norm_eps\" must be a number, not null");
  GALOP_TRY(setting_real(root, "rms_norm_eps", &epsilon));
  GALOP_TRY(setting_flag(root, "tie_word_embeddings", &c->tied_embeddings));
  if (family == LLAMA || family == QWEN3)
    GALOP_TRY(setting_flag(root, "attention_bias", &c->out_bias));
  if (family == LLAMA)
    GALOP_TRY(setting_flag(root, "mlp_bias", &c->mlp_bias));
  c->qkv_bias = c->out_bias || family == QWEN2;
  c->head_norms = family == QWEN3;
  c->norm_epsilon = (float)epsilon;
  return GALOP_OK;
}

static galop_status_t read_layer_types(const json_object *types, int window, config_t *c) {
  if (!json_object_is_type(types, json_type_array) ||
      json_object_array_length(types) != (size_t)c->layers)
    return REFUSE("\"layer_types\" must be a list with one for each of the %d layers", c->layers);
  for (int i = 0; i < c->layers; i++) {
    json_object *item = json_object_array_get_idx(types, (size_t)i);
    const char *type = item ? json_object_get_string(item) : "null";
    bool slides = strcmp(type, "sliding_attention") == 0;
    if (!slides && strcmp(type, "full_attention") != 0 && strcmp(type, "attention") != 0)
      return REFUSE("\"layer_types\" has \"%s\", which is not supported", type);
    if (slides && window == INT32_MAX)
      return REFUSE("\"layer_types\" has \"%s\", but no \"sliding_window\" is in use", type);
    c->windows[i] = slides ? window : INT32_MAX;
  }
  return GALOP_OK;
}

static galop_status_t read_windows(const json_object *root, family_t family, config_t *c) {
  bool is_qwen = family == QWEN2 || family == QWEN3, slides = !is_qwen;
  int window = INT32_MAX, full_layers = is_qwen ? DEFAULT_QWEN_FULL_LAYERS : 0;
  if (is_qwen)
    GALOP_TRY(setting_flag(root, "use_sliding_window", &slides));
  if (is_qwen && slides)
    GALOP_TRY(setting_count(root, "max_window_layers", 0, &full_layers));
  if (slides && !setting_is_null(root, "sliding_window")) {
    window = family == LLAMA ? INT32_MAX : DEFAULT_WINDOW;
    GALOP_TRY(setting_count(root, "sliding_window", 1, &window));
  }
  for (int i = 0; i < c->layers; i++)
    c->windows[i] = i < full_layers ? INT32_MAX : window;
  const json_object *types = json_object_object_get(root, "layer_types");
  if (types)
    GALOP_TRY(read_layer_types(types, window, c));
  /* A Llama has no window. Given one, transformers applies it to new tokens but not to the prompt,
   * so only a text that fits in it has one meaning. */
  for (int i = 0; family == LLAMA && i < c->layers; i++)
    if (c->windows[i] < c->max_positions) {
      c->max_positions = window;
      c->positions_key = "sliding_window";
    }
  return GALOP_OK;
}

static galop_status_t read_token_list(const json_object *root, const char *key, config_t *config) {
  json_object *ends;
  if (!json_object_object_get_ex(root, key, &ends))
    return GALOP_OK;
  bool is_list = json_object_is_type(ends, json_type_array);
  size_t count = is_list ? json_object_array_length(ends) : ends != NULL;
  for (size_t i = 0; i < count; i++) {
    double end = number_of(is_list ? json_object_array_get_idx(ends, i) : ends);
    if (end != floor(end) || fabs(end) > INT_MAX || i == MAX_END_TOKENS)
      return REFUSE("\"%s\" must be a token id, or a list of up to %d", key, MAX_END_TOKENS);
    config->end_tokens[i] = (int)end;
  }
  config->end_token_count = (int)count;
  return GALOP_OK;
}

static galop_status_t read_end_tokens(const json_object *root, config_t *config) {
  return read_token_list(root, "eos_token_id", config);
}

/* MLC-LLM stops at the tokens of its conversation template. */
static galop_status_t read_tokens(const json_object *root, config_t *config) {
  const json_object *conversation = json_object_object_get(root, "conv_template");
  GALOP_TRY(setting_count(root, "vocab_size", 1, &config->vocabulary));
  if (!config->vocabulary)
    return REFUSE("it has no \"vocab_size\"");
  GALOP_TRY(read_end_tokens(root, config));
  int end_token_count = config->end_token_count;
  GALOP_TRY(read_token_list(conversation, "stop_token_ids", config));
  if (!config->end_token_count) /* a template that stops only at strings */
    config->end_token_count = end_token_count;
  return GALOP_OK;
}

static galop_status_t read_weights_file(const json_object *root, config_t *config) {
  const char *name = "";
  GALOP_TRY(setting_text(root, "transformers_weights", &name));
  if (*name == '/' || strstr(name, "..") || strlen(name) >= sizeof config->weights_file)
    return REFUSE("\"transformers_weights\" must name a file in the checkpoint's folder");
  memcpy(config->weights_file, name, strlen(name) + 1);
  return GALOP_OK;
}

static galop_status_t read_model(const json_object *root, config_t *config) {
  const struct defaults *defaults;
  GALOP_TRY(find_defaults(root, &defaults));
  family_t family = defaults->family;
  *config = (config_t){.positions_key = "max_position_embeddings",
                       .end_tokens = {DEFAULT_LLAMA_END_TOKEN},
                       .end_token_count = family == LLAMA || family == MISTRAL};
  GALOP_TRY(refuse_unsupported(root));
  GALOP_TRY(read_sizes(root, defaults, config));
  GALOP_TRY(read_parts(root, family, config));
  GALOP_TRY(rope_read(root, config));
  GALOP_TRY(read_windows(root, family, config));
  GALOP_TRY(read_end_tokens(root, config));
  return read_weights_file(root, config);
}

static galop_status_t read_file(const char *folder, const char *name, bool optional,
                                galop_status_t (*read)(const json_object *, config_t *),
                                config_t *config) {
  char path[PATH_MAX];
  snprintf(path, sizeof path, "%s/%s", folder, name);
  struct stat link; /* one that leads nowhere is an error, not an absent file */
  if (optional && lstat(path, &link) != 0)
    return GALOP_OK;
  json_object *root = NULL;
  galop_status_t status = settings_read(path, &root);
  if (status == GALOP_OK)
    status = read(root, config);
  json_object_put(root);
  return status == GALOP_OK ? GALOP_OK : GALOP_FAIL(status, "%s: %s", path, galop_error_message());
}

galop_status_t config_read(const char *folder, config_t *config) {
  GALOP_TRY(read_file(folder, "config.json", false, read_model, config));
  return read_file(folder, "generation_config.json", true, read_end_tokens, config);
}

galop_status_t config_read_tokens(const char *folder, config_t *config) {
  *config = (config_t){0};
  GALOP_TRY(read_file(folder, "mlc-chat-config.json", true, read_tokens, config));
  if (config->vocabulary)
    return GALOP_OK;
  GALOP_TRY(read_file(folder, "config.json", false, read_tokens, config));
  return read_file(folder, "generation_config.json", true, read_end_tokens, config);
}
