/* The model's steps on a CPU. A worker is one thread, so nothing here is shared or locked. */
#include "attention.h"
#include "model.h"

/* A row for each token of a chunk. */
typedef struct rows {
  float *data;
  size_t stride;
} rows_t;

typedef struct cpu {
  kernels_t kernels;
  rows_t normed;
  rows_t wide;  /* queries, keys and values; or the MLP's hidden values */
  rows_t turns; /* RoPE's cosines, then its sines */
  stage_t stage;
  attention_t attention;
} cpu_t;

static float *row_at(rows_t rows, int token) {
  return rows.data + token * rows.stride;
}

static rows_t stream_of(const model_t *model) {
  return (rows_t){model->stream, (size_t)model->shape.width};
}

static panels_t panels_of(const model_t *model, const matrix_t *matrix) {
  panels_t panels = panels_shaped(model->shape.format, matrix->rows, matrix->columns);
  panels.data = matrix->data;
  return panels;
}

static galop_status_t open_cpu(model_t *model) {
  GALOP_TRY(model_alloc(model, sizeof(cpu_t), &model->state));
  cpu_t *cpu = model->state;
  cpu->attention.shape = &model->shape;
  cpu->attention.kernels = &cpu->kernels;
  cpu->attention.stage = &cpu->stage;
  return kernels_choose(&cpu->kernels);
}

static void close_cpu(model_t *model) {}

static size_t matrix_bytes(const model_t *model, const matrix_t *matrix) {
  panels_t panels = panels_of(model, matrix);
  return panels_bytes(&panels);
}

static galop_status_t place(model_t *model, const matrix_t *matrix, int first_row,
                            const DLTensor *rows) {
  panels_t panels = panels_of(model, matrix);
  panels_place(&panels, first_row, rows);
  return GALOP_OK;
}

/* A row ends in a spare cache line, which also keeps rows out of each other's cache sets. */
static galop_status_t make_rows(model_t *model, int width, rows_t *out) {
  out->stride = roundup((size_t)width, PANEL) + PANEL;
  return model_alloc(model, model->chunk_capacity * out->stride * sizeof(float), &out->data);
}

static galop_status_t reserve(model_t *model) {
  cpu_t *cpu = model->state;
  const shape_t *s = &model->shape;
  for (int i = 0; i < model->layer_count; i++)
    GALOP_TRY(model_alloc(model, cache_bytes(s), &model->layers[i].cache));
  GALOP_TRY(make_rows(model, s->width, &cpu->normed));
  GALOP_TRY(make_rows(model, s->head_dim, &cpu->turns));
  return make_rows(model, MAX((s->heads + 2 * s->kv_heads) * s->head_dim, 2 * s->mlp_width),
                   &cpu->wide);
}

static galop_status_t embed(model_t *model, const int32_t *tokens, int count, float *out) {
  const panels_t table = panels_of(model, &model->embedding);
  for (int i = 0; i < count; i++, out += table.columns) {
    int row = tokens[i] - model->shape.first_token;
    if (row >= 0 && row < table.rows)
      panels_get_row(&table, row, out);
    else
      memset(out, 0, table.columns * sizeof *out);
  }
  return GALOP_OK;
}

static void norm_stream(const model_t *model, const float *weight, int count) {
  const cpu_t *cpu = model->state;
  for (int i = 0; i < count; i++)
    cpu->kernels.norm(row_at(stream_of(model), i), weight, model->shape.width, model->shape.epsilon,
                      row_at(cpu->normed, i));
}

static void project(const model_t *model, const matrix_t *matrix, int count, rows_t in, bool add,
                    rows_t out) {
  cpu_t *cpu = model->state;
  for (int first = 0; first < count; first += MOST_INPUTS)
    cpu->kernels.multiply(&(product_t){panels_of(model, matrix), MIN(count - first, MOST_INPUTS),
                                       row_at(in, first), row_at(out, first), in.stride, out.stride,
                                       add, .stage = &cpu->stage});
  for (int i = 0; matrix->bias && i < count; i++)
    for (int row = 0; row < matrix->rows; row++)
      row_at(out, i)[row] += matrix->bias[row];
}

static void compute_turns(const model_t *model, chunk_t chunk) {
  const cpu_t *cpu = model->state;
  const int half = model->shape.head_dim / 2;
  for (int i = 0; i < chunk.count; i++)
    for (int j = 0; j < half; j++) {
      float angle = (float)(chunk.position + i) * model->rope.frequencies[j];
      row_at(cpu->turns, i)[j] = cosf(angle) * model->rope.scale;
      row_at(cpu->turns, i)[half + j] = sinf(angle) * model->rope.scale;
    }
}

static void rotate(float *restrict head, const float *restrict turn, int half) {
  for (int j = 0; j < half; j++) {
    float x = head[j], y = head[half + j];
    head[j] = x * turn[j] - y * turn[half + j];
    head[half + j] = y * turn[j] + x * turn[half + j];
  }
}

static galop_status_t attend(model_t *model, const layer_t *layer, chunk_t chunk) {
  cpu_t *cpu = model->state;
  const shape_t *s = &model->shape;
  if (layer == model->layers) /* a chunk passes through all the layers before the next one comes */
    compute_turns(model, chunk);
  norm_stream(model, layer->attention_norm, chunk.count);
  project(model, &layer->qkv, chunk.count, cpu->normed, false, cpu->wide);
  for (int i = 0; i < chunk.count; i++)
    for (int h = 0; h < s->heads + s->kv_heads; h++) {
      float *head = row_at(cpu->wide, i) + h * s->head_dim;
      const float *weight = h < s->heads ? layer->query_norm : layer->key_norm;
      if (weight)
        cpu->kernels.norm(head, weight, s->head_dim, s->epsilon, head);
      rotate(head, row_at(cpu->turns, i), s->head_dim / 2);
    }
  attention_run(&cpu->attention, layer, chunk.position, chunk.count, cpu->wide.data,
                cpu->wide.stride);
  project(model, &layer->out, chunk.count, cpu->wide, s->keeps_residual, stream_of(model));
  return GALOP_OK;
}

static galop_status_t mlp(model_t *model, const layer_t *layer, chunk_t chunk) {
  const cpu_t *cpu = model->state;
  const shape_t *s = &model->shape;
  norm_stream(model, layer->mlp_norm, chunk.count);
  project(model, &layer->gate_up, chunk.count, cpu->normed, false, cpu->wide);
  for (int i = 0; i < chunk.count; i++)
    cpu->kernels.activate(row_at(cpu->wide, i), s->mlp_width);
  project(model, &layer->down, chunk.count, cpu->wide, s->keeps_residual, stream_of(model));
  return GALOP_OK;
}

static galop_status_t predict(model_t *model, candidate_t *best) {
  const cpu_t *cpu = model->state;
  float *logits = model->logits->dl.data;
  norm_stream(model, model->final_norm, 1);
  project(model, &model->output, 1, cpu->normed, false, (rows_t){logits, 0});
  *best = no_candidate();
  for (int i = 0; i < model->shape.tokens; i++)
    *best = better(*best, logits[i], model->shape.first_token + i);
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
