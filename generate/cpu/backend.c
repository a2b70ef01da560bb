/* The model's arithmetic on a CPU. */
#include "formats.h"
#include "model.h"

typedef struct cpu {
  float *normed, *wide, *heads, *scores;
} cpu_t;

static galop_status_t open_cpu(model_t *model) {
  return model_alloc(model, sizeof(cpu_t), &model->state);
}

static void close_cpu(model_t *model) {}

static size_t matrix_bytes(const model_t *model, const matrix_t *m) {
  return (size_t)m->rows * (size_t)m->columns * format_bytes(model->shape.format);
}

static galop_status_t place(model_t *model, const matrix_t *m, int first_row,
                            const DLTensor *rows) {
  size_t first = (size_t)first_row * (size_t)m->columns;
  if (model->shape.format != FLOAT32)
    return galop_copy((uint16_t *)m->data + first, rows->data, galop_tensor_bytes(rows), NULL);
  for (size_t i = 0, count = (size_t)galop_tensor_count(rows); i < count; i++)
    ((float *)m->data)[first + i] = widen(format_of(rows->dtype), rows->data, i);
  return GALOP_OK;
}

static galop_status_t reserve(model_t *model) {
  cpu_t *cpu = model->state;
  const shape_t *s = &model->shape;
  size_t head = (size_t)s->head_dim * sizeof(float);
  for (int i = 0; i < model->layer_count; i++)
    GALOP_TRY(model_alloc(model, 2 * head * s->kv_heads * s->context, &model->layers[i].cache));
  GALOP_TRY(model_alloc(model, s->width * sizeof(float), &cpu->normed));
  GALOP_TRY(model_alloc(model, 3 * head * s->heads + 8L * s->mlp_width, &cpu->wide));
  GALOP_TRY(model_alloc(model, head * s->heads, &cpu->heads));
  return model_alloc(model, s->context * sizeof(float), &cpu->scores);
}

static galop_status_t embed(model_t *model, const int32_t *tokens, int count, float *out) {
  const shape_t *s = &model->shape;
  for (int t = 0; t < count; t++)
    for (int i = 0, row = tokens[t] - s->first_token; i < s->width; i++)
      *out++ = row >= 0 && row < s->tokens
                   ? widen(s->format, model->embedding.data, (size_t)row * s->width + i)
                   : 0;
  return GALOP_OK;
}

static void norm(const shape_t *s, const float *in, const float *weight, int count, float *out) {
  float squares = 0;
  for (int i = 0; i < count; i++)
    squares += in[i] * in[i];
  float scale = 1 / sqrtf(squares / (float)count + s->epsilon);
  for (int i = 0; i < count; i++)
    out[i] = in[i] * scale * weight[i];
}

static void multiply(const shape_t *s, const matrix_t *m, const float *in, bool adds, float *out) {
  for (int row = 0; row < m->rows; row++) {
    float sum = 0;
    for (int i = 0; i < m->columns; i++)
      sum += in[i] * widen(s->format, m->data, (size_t)row * m->columns + i);
    out[row] = (adds ? out[row] : 0) + sum + (m->bias ? m->bias[row] : 0);
  }
}

static void rotate(const model_t *model, const float *weight, int position, float *head) {
  int half = model->shape.head_dim / 2;
  if (weight)
    norm(&model->shape, head, weight, 2 * half, head);
  for (int i = 0; i < half; i++) {
    float angle = (float)position * model->rope.frequencies[i], x = head[i], y = head[i + half];
    head[i] = (x * cosf(angle) - y * sinf(angle)) * model->rope.scale;
    head[i + half] = (y * cosf(angle) + x * sinf(angle)) * model->rope.scale;
  }
}

static galop_status_t attend(model_t *model, const layer_t *layer, chunk_t chunk) {
  const cpu_t *cpu = model->state;
  const shape_t *s = &model->shape;
  size_t dim = (size_t)s->head_dim, kv = dim * s->kv_heads;
  float *cache = layer->cache, *row = model->stream;
  for (int at = chunk.position; at < chunk.position + chunk.count; at++, row += s->width) {
    norm(s, row, layer->attention_norm, s->width, cpu->normed);
    multiply(s, &layer->qkv, cpu->normed, false, cpu->wide);
    for (int h = 0; h < s->heads + s->kv_heads; h++)
      rotate(model, h < s->heads ? layer->query_norm : layer->key_norm, at, cpu->wide + h * dim);
    memcpy(cache + 2 * kv * at, cpu->wide + s->heads * dim, 2 * kv * sizeof(float));
    memset(cpu->heads, 0, s->heads * dim * sizeof(float));
    for (int h = 0, first = window_start(layer->window, at); h < s->heads; h++) {
      const float *keys = cache + (h + s->head_offset) / s->heads_per_kv * dim;
      float most = -INFINITY, total = 0;
      for (int p = first; p <= at; p++) {
        float score = 0;
        for (size_t i = 0; i < dim; i++)
          score += cpu->wide[h * dim + i] * keys[2 * kv * p + i];
        most = fmaxf(most, cpu->scores[p] = score / sqrtf((float)dim));
      }
      for (int p = first; p <= at; p++)
        total += cpu->scores[p] = expf(cpu->scores[p] - most);
      for (int p = first; p <= at; p++)
        for (size_t i = 0; i < dim; i++)
          cpu->heads[h * dim + i] += cpu->scores[p] / total * keys[2 * kv * p + kv + i];
    }
    multiply(s, &layer->out, cpu->heads, s->keeps_residual, row);
  }
  return GALOP_OK;
}

static galop_status_t mlp(model_t *model, const layer_t *layer, chunk_t chunk) {
  const cpu_t *cpu = model->state;
  const shape_t *s = &model->shape;
  float *row = model->stream;
  for (int t = 0; t < chunk.count; t++, row += s->width) {
    norm(s, row, layer->mlp_norm, s->width, cpu->normed);
    multiply(s, &layer->gate_up, cpu->normed, false, cpu->wide);
    for (int i = 0; i < s->mlp_width; i++)
      cpu->wide[i] *= cpu->wide[s->mlp_width + i] / (1 + expf(-cpu->wide[i]));
    multiply(s, &layer->down, cpu->wide, s->keeps_residual, row);
  }
  return GALOP_OK;
}

static galop_status_t predict(model_t *model, candidate_t *best) {
  const cpu_t *cpu = model->state;
  const shape_t *s = &model->shape;
  float *logits = model->logits->dl.data;
  norm(s, model->stream, model->final_norm, s->width, cpu->normed);
  multiply(s, &model->output, cpu->normed, false, logits);
  *best = no_candidate();
  for (int i = 0; i < s->tokens; i++)
    *best = better(*best, logits[i], s->first_token + i);
  return GALOP_OK;
}

const backend_t cpu_backend = {.open = open_cpu,
                               .close = close_cpu,
                               .matrix_bytes = matrix_bytes,
                               .place = place,
                               .reserve = reserve,
                               .embed = embed,
                               .attend = attend,
                               .mlp = mlp,
                               .predict = predict};
