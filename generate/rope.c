/* Frequencies are rounded to float32 at the same steps as in transformers: an angle is a frequency
 * times a position, so the last bit shows in a long text. */
#include "rope.h"

#include <string.h>

typedef struct scaling {
  const json_object *settings;
  double theta, factor;
  int trained; /* the length before scaling */
  int pairs;   /* of elements in a head */
} scaling_t;

/* The positions that it takes pair `i` to turn by one radian. */
static float period(double theta, int i, int pairs) {
  return powf((float)theta, (float)i / (float)pairs);
}

static void fill_unscaled(double theta, int pairs, rope_t *out) {
  for (int i = 0; i < pairs; i++)
    out->frequencies[i] = 1 / period(theta, i, pairs);
  out->scale = 1;
}

static galop_status_t require(const scaling_t *s, const char *key, double *out) {
  *out = 0;
  GALOP_TRY(setting_real(s->settings, key, out));
  return *out > 0 ? GALOP_OK : REFUSE("this RoPE type needs a positive \"%s\"", key);
}

static void extend_positions(config_t *config, double length) {
  config->max_positions = (int)fmin(fmax(length, config->max_positions), MAX_COUNT);
}

static galop_status_t scale_linear(scaling_t *s, config_t *config) {
  GALOP_TRY(require(s, "factor", &s->factor));
  for (int i = 0; i < s->pairs; i++)
    config->rope.usual.frequencies[i] /= (float)s->factor;
  extend_positions(config, s->factor * config->max_positions);
  return GALOP_OK;
}

static galop_status_t scale_dynamic(scaling_t *s, config_t *config) {
  config->rope.switch_length = config->max_positions;
  config->rope.theta = s->theta;
  extend_positions(config, MAX_COUNT);
  return require(s, "factor", &config->rope.dynamic_factor);
}

/* Slows the long wavelengths by `factor`, keeps the short, and blends those between. */
static galop_status_t scale_llama3(scaling_t *s, config_t *config) {
  double low, high;
  GALOP_TRY(require(s, "factor", &s->factor));
  GALOP_TRY(require(s, "low_freq_factor", &low));
  GALOP_TRY(require(s, "high_freq_factor", &high));
  for (int i = 0; i < s->pairs; i++) {
    float *frequency = &config->rope.usual.frequencies[i];
    float turns = (float)s->trained / ((float)(2 * M_PI) / *frequency);
    float kept = turns < low ? 0 : turns >= high ? 1 : (turns - (float)low) / (float)(high - low);
    *frequency = (1 - kept) * *frequency / (float)s->factor + kept * *frequency;
  }
  return GALOP_OK;
}

/* For YaRN and LongRoPE. `scale` is the one to use if the settings give none. */
static galop_status_t finish_extension(const scaling_t *s, double scale, config_t *config) {
  GALOP_TRY(setting_real(s->settings, "attention_factor", &scale));
  config->rope.usual.scale = config->rope.longer.scale = (float)scale;
  extend_positions(config, s->factor * s->trained);
  return GALOP_OK;
}

/* The pair, as a real index, that makes this many turns over the trained length. */
static double pair_with_turns(const scaling_t *s, double turns) {
  return s->pairs * log(s->trained / (turns * 2 * M_PI)) / log(s->theta);
}

static double yarn_scale(const scaling_t *s, double weight) {
  return s->factor <= 1 ? 1 : 0.1 * weight * log(s->factor) + 1;
}

/* Blends as Llama 3 does, but by a pair's index, and also sharpens attention. */
static galop_status_t scale_yarn(scaling_t *s, config_t *config) {
  double fast = 0, slow = 0, weight = 0, all_weight = 0;
  bool truncates = !setting_is_null(s->settings, "truncate");
  GALOP_TRY(setting_real(s->settings, "beta_fast", &fast));
  GALOP_TRY(setting_real(s->settings, "beta_slow", &slow));
  GALOP_TRY(setting_real(s->settings, "mscale", &weight));
  GALOP_TRY(setting_real(s->settings, "mscale_all_dim", &all_weight));
  GALOP_TRY(setting_flag(s->settings, "truncate", &truncates));
  double low = pair_with_turns(s, fast ? fast : 32), high = pair_with_turns(s, slow ? slow : 1);
  low = fmax(truncates ? floor(low) : low, 0);
  high = fmin(truncates ? ceil(high) : high, 2 * s->pairs - 1);
  for (int i = 0; i < s->pairs; i++) {
    float ramp = ((float)i - (float)low) / (float)(high == low ? 0.001 : high - low);
    float kept = 1 - fminf(fmaxf(ramp, 0), 1), *frequency = &config->rope.usual.frequencies[i];
    float slowed = 1 / ((float)s->factor * period(s->theta, i, s->pairs));
    *frequency = slowed * (1 - kept) + *frequency * kept;
  }
  return finish_extension(s,
                          weight && all_weight ? yarn_scale(s, weight) / yarn_scale(s, all_weight)
                                               : yarn_scale(s, 1),
                          config);
}

static galop_status_t slow_each_pair(const scaling_t *s, const char *key, rope_t *out) {
  const json_object *list = json_object_object_get(s->settings, key);
  bool good = json_object_is_type(list, json_type_array) &&
              json_object_array_length(list) == (size_t)s->pairs;
  for (int i = 0; good && i < s->pairs; i++) {
    float factor = (float)number_of(json_object_array_get_idx(list, (size_t)i));
    out->frequencies[i] = 1 / (factor * period(s->theta, i, s->pairs));
    good = factor > 0;
  }
  return good ? GALOP_OK : REFUSE("\"%s\" must be a list of %d positive numbers", key, s->pairs);
}

static galop_status_t scale_longrope(scaling_t *s, config_t *config) {
  GALOP_TRY(slow_each_pair(s, "short_factor", &config->rope.usual));
  GALOP_TRY(slow_each_pair(s, "long_factor", &config->rope.longer));
  config->rope.switch_length = s->trained;
  return finish_extension(s, s->factor <= 1 ? 1 : sqrt(1 + log(s->factor) / log(s->trained)),
                          config);
}

static const struct {
  const char *name;
  galop_status_t (*scale)(scaling_t *s, config_t *config);
} types[] = {{"default", NULL},        {"linear", scale_linear}, {"dynamic", scale_dynamic},
             {"llama3", scale_llama3}, {"yarn", scale_yarn},     {"longrope", scale_longrope}};

/* Some settings may be in two places. Of two reads, the later counts. */
static galop_status_t read_scaling(const json_object *root, const config_t *config, scaling_t *s) {
  static const char trained_key[] = "original_max_position_embeddings";
  json_object *settings = NULL;
  GALOP_TRY(setting_object(root, "rope_parameters", &settings));
  GALOP_TRY(setting_object(root, "rope_scaling", &settings));
  if (json_object_object_get(settings, "full_attention") ||
      json_object_object_get(settings, "sliding_attention"))
    return REFUSE("\"rope_parameters\" for each type of layer are not supported");
  *s = (scaling_t){settings, 10000, .trained = config->max_positions, config->head_dim / 2};
  double part = 1;
  GALOP_TRY(setting_real(root, "rope_theta", &s->theta));
  GALOP_TRY(setting_real(settings, "rope_theta", &s->theta));
  GALOP_TRY(setting_real(root, "partial_rotary_factor", &part));
  GALOP_TRY(setting_real(settings, "partial_rotary_factor", &part));
  GALOP_TRY(setting_count(settings, trained_key, 1, &s->trained));
  GALOP_TRY(setting_count(root, trained_key, 1, &s->trained));
  s->factor = (double)config->max_positions / s->trained;
  GALOP_TRY(setting_real(settings, "factor", &s->factor));
  if (part != 1)
    return REFUSE("\"partial_rotary_factor\" is %g, and only 1 is supported", part);
  if (!s->theta || !s->factor)
    return REFUSE("\"%s\" must be positive", s->theta ? "factor" : "rope_theta");
  return GALOP_OK;
}

galop_status_t rope_read(const json_object *root, config_t *config) {
  scaling_t s;
  const char *type = "default";
  GALOP_TRY(read_scaling(root, config, &s));
  GALOP_TRY(setting_text(s.settings, "type", &type));
  GALOP_TRY(setting_text(s.settings, "rope_type", &type));
  fill_unscaled(s.theta, s.pairs, &config->rope.usual);
  config->rope.switch_length = INT32_MAX;
  for (size_t i = 0; i < sizeof types / sizeof *types; i++)
    if (strcmp(type, types[i].name) == 0)
      return types[i].scale ? types[i].scale(&s, config) : GALOP_OK;
  return REFUSE("RoPE type \"%s\" is not supported; default, linear, dynamic, llama3, yarn and "
                "longrope are",
                type);
}

void config_rope(const config_t *config, int length, rope_t *out) {
  const rope_schedule_t *rope = &config->rope;
  *out = length <= rope->switch_length ? rope->usual : rope->longer;
  if (length <= rope->switch_length || !rope->dynamic_factor)
    return;
  float stretch = (float)rope->dynamic_factor * (float)length / (float)rope->switch_length -
                  (float)(rope->dynamic_factor - 1);
  float power = (float)config->head_dim / (float)(config->head_dim - 2);
  fill_unscaled((float)rope->theta * powf(stretch, power), config->head_dim / 2, out);
}
