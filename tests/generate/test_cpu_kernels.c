/* The CPU's arithmetic in every instruction set, against plain loops in double precision. */
#include "check.h"

#include "cpu/attention.h"

#include <stdlib.h>

#define INSTRUCTION_SETS "portable avx2 avx512 amx"
#define UNTOUCHED 77.f

static stage_t stage;

static kernels_t kernels_of_variant(void) {
  const char *variant = test_variant();
  kernels_t kernels, wanted = kernels_portable;
  setenv("GALOP_CPU", variant, 1);
  assert_ok(kernels_choose(&kernels));
#if defined(__x86_64__)
  if (strcmp(variant, "portable") != 0)
    wanted = strcmp(variant, "avx2") == 0 ? kernels_avx2 : kernels_avx512;
#endif
  if (strcmp(variant, "amx") == 0)
    wanted.multiply = NULL;
#if WITH_AMX
  if (strcmp(variant, "amx") == 0)
    wanted.multiply = multiply_amx;
#endif
  bool fell_back =
      kernels.multiply == kernels_portable.multiply && strcmp(variant, "portable") != 0;
  if (kernels.multiply != wanted.multiply || fell_back)
    skip_because("this CPU or compiler lacks that instruction set");
  return kernels;
}

/* Zeroed and aligned as the model's memory is, with nothing to spare. */
static void *zeros(size_t bytes) {
  void *memory = NULL;
  assert_int_equal(posix_memalign(&memory, 64, MAX(bytes, 1)), 0);
  return memset(memory, 0, bytes);
}

/* A multiple of 1/8 from -1 to 1. Every format holds those, and sums of their products, exactly. */
static float eighths(void) {
  return (float)(lrand48() % 17 - 8) / 8;
}

static void narrow(format_t format, float value, void *array, size_t index) {
  uint32_t bits;
  memcpy(&bits, &value, sizeof bits);
  uint32_t float16 = (bits >> 16 & 0x8000) | ((bits & 0x7fffffff) - (112u << 23)) >> 13;
  if (format == FLOAT32)
    ((float *)array)[index] = value;
  else
    ((uint16_t *)array)[index] = format == BFLOAT16 ? bits >> 16 : value == 0 ? 0 : float16;
}

static panels_t placed(format_t format, int rows, int columns, void *values) {
  const DLDataType types[] = {GALOP_FLOAT32, GALOP_FLOAT16, GALOP_BFLOAT16};
  panels_t m = panels_shaped(format, rows, columns);
  m.data = zeros(panels_bytes(&m));
  panels_place(&m, 0,
               &(DLTensor){values, CPU, 2, types[format], (int64_t[]){rows, columns}, NULL, 0});
  return m;
}

static void check_product(const kernels_t *kernels, format_t format, int rows, int columns,
                          int inputs, bool add) {
  const size_t count = (size_t)rows * columns, stride = (size_t)rows + 3;
  float *weights = zeros(count * sizeof(float)), *in = zeros(sizeof(float) * inputs * columns);
  float *out = zeros(inputs * stride * sizeof(float));
  void *stored = zeros(count * format_bytes(format));
  for (size_t i = 0; i < count; i++)
    narrow(format, weights[i] = eighths(), stored, i);
  for (int i = 0; i < inputs * columns; i++)
    in[i] = eighths();
  for (size_t i = 0; i < inputs * stride; i++)
    out[i] = UNTOUCHED;
  memset(&stage, 0xff, sizeof stage); /* NaNs, which no result may depend on */
  panels_t m = placed(format, rows, columns, stored);
  kernels->multiply(&(product_t){m, inputs, in, out, columns, stride, add, .stage = &stage});
  for (int i = 0; i < inputs; i++)
    for (int row = 0; row < (int)stride; row++) {
      float expected = add || row >= rows ? UNTOUCHED : 0;
      for (int column = 0; row < rows && column < columns; column++)
        expected += weights[row * columns + column] * in[i * columns + column];
      if (out[i * stride + row] != expected)
        fail_msg("format %d, %d x %d, input %d of %d, row %d: %g, not %g", format, rows, columns, i,
                 inputs, row, out[i * stride + row], expected);
    }
  void *buffers[] = {weights, in, out, stored, m.data};
  for (size_t i = 0; i < COUNT_OF(buffers); i++)
    free(buffers[i]);
}

TEST_ON(products_of_any_size_are_exact, INSTRUCTION_SETS) {
  const kernels_t kernels = kernels_of_variant();
  const int sizes[][2] = {{0, 5}, {5, 0}, {1, 1}, {16, 32}, {47, 33}, {150, 18}, {19, DEPTH + 37}};
  const int inputs[] = {1, 3, FEW_INPUTS, FEW_INPUTS + 1, 49};
  for (format_t format = FLOAT32; format <= BFLOAT16; format++) {
    for (size_t i = 0; i < COUNT_OF(sizes); i++)
      for (size_t j = 0; j < COUNT_OF(inputs); j++)
        for (int add = 0; add < 2; add++)
          check_product(&kernels, format, sizes[i][0], sizes[i][1], inputs[j], add);
    check_product(&kernels, format, 33, 40, MOST_INPUTS, false);
  }
}

TEST_ON(every_16_bit_weight_keeps_its_value, INSTRUCTION_SETS) {
  enum { COUNT = 1 << 16 };
  static uint16_t all[COUNT];
  static float out[COUNT];
  const kernels_t kernels = kernels_of_variant();
  for (int i = 0; i < COUNT; i++)
    all[i] = (uint16_t)i;
  for (format_t format = FLOAT16; format <= BFLOAT16; format++) {
    panels_t m = placed(format, COUNT, 1, all);
    kernels.multiply(&(product_t){m, 1, &(float){1}, out, .stage = &stage});
    for (int i = 0; i < COUNT; i++) {
      float expected = widen(format, all, (size_t)i);
      assert_true(isnan(expected) ? isnan(out[i]) : out[i] == expected);
    }
    free(m.data);
  }
}

TEST_ON(the_activation_is_right_at_the_extremes, INSTRUCTION_SETS) {
  const float gates[] = {0, 1e-9f, -.3f, .35f, 1, -7, 20, -79, -81, 95, -95, 1e30f, -1e30f, NAN};
  enum { COUNT = COUNT_OF(gates) };
  float row[2 * COUNT + PANEL] = {0};
  for (int i = 0; i < COUNT; i++)
    row[i] = gates[i], row[COUNT + i] = (float)i + 1;
  kernels_of_variant().activate(row, COUNT);
  for (int i = 0; i < COUNT - 1; i++) {
    double expected = gates[i] / (1 + exp(-(double)gates[i])) * (i + 1);
    assert_true(fabs(row[i] - expected) <= 1e-6 * fabs(expected) + 1e-30);
  }
  assert_true(isnan(row[COUNT - 1]));
}

/* The largest error of a head's output; NaN if any is one. */
static double head_error(const shape_t *s, int window, const float *rows, size_t stride,
                         int position, int head, const float *out) {
  const int dim = s->head_dim, kv_head = (head + s->head_offset) / s->heads_per_kv;
  double sums[MAX_HEAD_DIM] = {0}, total = 0, worst = 0;
  for (int other = window_start(window, position); other <= position; other++) {
    const float *key = rows + other * stride + (s->heads + kv_head) * dim;
    double score = 0;
    for (int i = 0; i < dim; i++)
      score += rows[position * stride + head * dim + i] * key[i];
    double weight = exp(score / sqrt(dim));
    total += weight;
    for (int i = 0; i < dim; i++)
      sums[i] += weight * key[s->kv_heads * dim + i];
  }
  for (int i = 0; i < dim && !isnan(worst); i++)
    if (!(fabs(out[i] - sums[i] / total) <= worst))
      worst = fabs(out[i] - sums[i] / total);
  return worst;
}

/* Chunks that end inside blocks and across them, and single tokens. Gives the largest error. */
static double attention_error(const kernels_t *kernels, shape_t s, int window, bool nan_key) {
  static attention_t attention;
  const int chunks[] = {1, 2, 200, 1, 60, 1, 1};
  s.context = 266;
  const size_t stride = (size_t)(s.heads + 2 * s.kv_heads) * s.head_dim;
  const size_t bytes = s.context * stride * sizeof(float);
  float *given = zeros(bytes), *rows = zeros(bytes);
  layer_t layer = {.window = window, .cache = zeros(cache_bytes(&s))};
  for (size_t i = 0; i < s.context * stride; i++)
    given[i] = 2 * eighths();
  memcpy(rows, given, bytes);
  if (nan_key)
    rows[100 * stride + s.heads * s.head_dim] = NAN;
  attention.shape = &s, attention.kernels = kernels, attention.stage = &stage;
  double worst = 0;
  for (int i = 0, first = 0; first < s.context; first += chunks[i++]) {
    attention_run(&attention, &layer, first, chunks[i], rows + first * stride, stride);
    for (int position = first + chunks[i] - 1; position >= first; position -= 7)
      for (int head = 0; head < s.heads && !isnan(worst); head++) {
        const float *out = rows + position * stride + head * s.head_dim;
        double error = head_error(&s, window, given, stride, position, head, out);
        worst = error <= worst ? worst : error;
      }
  }
  attention.shape = NULL, attention.kernels = NULL;
  free(given), free(rows), free(layer.cache);
  return worst;
}

TEST_ON(attention_matches_its_definition, INSTRUCTION_SETS) {
  const kernels_t kernels = kernels_of_variant();
  shape_t shapes[] = {
      {.heads = 1, .kv_heads = 1, .heads_per_kv = 1, .head_dim = MAX_HEAD_DIM},
      {.heads = 4, .kv_heads = 2, .heads_per_kv = 3, .head_offset = 2, .head_dim = 34},
      {.heads = 10, .kv_heads = 1, .heads_per_kv = 10, .head_dim = 2}};
  const int windows[] = {INT32_MAX, 1, 5, 130};
  for (size_t i = 0; i < COUNT_OF(shapes); i++)
    for (format_t format = FLOAT32; format <= BFLOAT16; format += BFLOAT16) {
      bool rounds = format == BFLOAT16 && strcmp(test_variant(), "amx") == 0;
      shapes[i].format = format;
      for (size_t j = 0; j < (i == 1 ? COUNT_OF(windows) : 1); j++)
        assert_true(attention_error(&kernels, shapes[i], windows[j], false) <
                    (rounds ? .02 : 1e-5));
      if (i == 1)
        assert_true(isnan(attention_error(&kernels, shapes[i], INT32_MAX, true)));
    }
}
