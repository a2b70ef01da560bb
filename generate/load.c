/* Deciding what this worker holds, and reading it. */
#include "formats.h"
#include "model.h"

#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

/* A matrix is read in pieces, so that loading needs little more memory than the weights. */
enum { PIECE_BYTES = 8 << 20 };

#define EMBEDDING "embed_tokens"
#define HEAD "lm_head"

typedef struct loader {
  model_t *model;
  galop_weights_t *weights;
  int layers_loaded;
  char prefix[64]; /* of the names being read */
  bool told_of_unused;
  galop_slice_t heads, kv_heads, mlp, vocabulary;
} loader_t;

/* This worker's slice of one of the checkpoint's matrices. */
typedef struct source {
  const char *part;
  int64_t rows, columns; /* of the whole */
  galop_slice_t slice;
} source_t;

static int length(galop_slice_t slice) {
  return (int)(slice.end - slice.begin);
}

static galop_slice_t scaled(galop_slice_t slice, int axis, int factor) {
  return (galop_slice_t){axis, slice.begin * factor, slice.end * factor};
}

static bool is_float(DLDataType dtype) {
  return galop_dtype_equal(dtype, GALOP_FLOAT32) || galop_dtype_equal(dtype, GALOP_FLOAT16) ||
         galop_dtype_equal(dtype, GALOP_BFLOAT16);
}

/* A name may begin with "model." or not. The error for a missing tensor gives the usual form. */
static galop_status_t look_up(const loader_t *l, const char *part, const char *kind,
                              const galop_weight_info_t **out) {
  char name[128];
  snprintf(name, sizeof name, "model.%s%s.%s", l->prefix, part, kind);
  const char *bare = name + strlen("model.");
  if (galop_weights_find(l->weights, bare, out) != GALOP_OK)
    return strcmp(part, HEAD) == 0 ? GALOP_ERR_NOT_FOUND
                                   : galop_weights_find(l->weights, name, out);
  const galop_weight_info_t *twin;
  if (galop_weights_find(l->weights, name, &twin) == GALOP_OK)
    return GALOP_FAIL(GALOP_ERR_FORMAT, "%s has both '%s' and '%s'", twin->file, name, bare);
  return GALOP_OK;
}

static bool has(const loader_t *l, const char *part, const char *kind) {
  const galop_weight_info_t *info;
  return look_up(l, part, kind, &info) != GALOP_ERR_NOT_FOUND;
}

/* As in transformers, config.json decides which parts a model has, and the user hears of others. */
static void tell_if_unused(loader_t *l, const char *part, const char *kind) {
  const galop_weight_info_t *info;
  if (l->model->worker->id != 0 || l->told_of_unused || look_up(l, part, kind, &info) != GALOP_OK)
    return;
  fprintf(stderr, "galop: '%s' is left out, with any like it: config.json has no such part\n",
          info->name);
  l->told_of_unused = true;
}

/* A vector has 0 columns. */
static galop_status_t find(const loader_t *l, const char *part, const char *kind, int64_t rows,
                           int64_t columns, const galop_weight_info_t **out) {
  GALOP_TRY(look_up(l, part, kind, out));
  const galop_weight_info_t *info = *out;
  if (info->ndim != (columns ? 2 : 1) || info->shape[0] != rows ||
      (columns && info->shape[1] != columns))
    return GALOP_FAIL(GALOP_ERR_FORMAT, "%s: the shape of '%s' is not the one in config.json",
                      info->file, info->name);
  if (!is_float(info->dtype))
    return GALOP_FAIL(GALOP_ERR_FORMAT, "%s: '%s' is %s, not float32, float16 or bfloat16",
                      info->file, info->name, galop_dtype_name(info->dtype));
  return GALOP_OK;
}

/* Reads a slice of a vector to the device, as float32. */
static galop_status_t read_floats(const loader_t *l, const galop_weight_info_t *info,
                                  galop_slice_t slice, float *to) {
  galop_stream_t *stream = l->model->worker->stream;
  galop_tensor_t *stored, *floats = NULL;
  GALOP_TRY(galop_weights_read(l->weights, info->name, &slice, NULL, NULL, &stored));
  galop_status_t status =
      galop_tensor_create(GALOP_FLOAT32, 1, stored->dl.shape, NULL, NULL, &floats);
  for (int i = 0; status == GALOP_OK && i < length(slice); i++)
    ((float *)floats->dl.data)[i] = widen(format_of(info->dtype), stored->dl.data, (size_t)i);
  if (status == GALOP_OK && length(slice) &&
      !(status = galop_copy(to, floats->dl.data, galop_tensor_bytes(&floats->dl), stream)))
    status = galop_stream_sync(stream, 0);
  galop_release(floats);
  galop_release(stored);
  return status;
}

static galop_status_t read_norm(const loader_t *l, const char *part, int count, float **out) {
  const galop_weight_info_t *info;
  GALOP_TRY(find(l, part, "weight", count, 0, &info));
  GALOP_TRY(model_alloc(l->model, (size_t)count * sizeof(float), out));
  return read_floats(l, info, (galop_slice_t){0, 0, count}, *out);
}

static galop_status_t place(const loader_t *l, const galop_weight_info_t *info, galop_slice_t slice,
                            const matrix_t *to, int first_row) {
  const galop_worker_t *worker = l->model->worker;
  galop_tensor_t *rows;
  if (!length(slice))
    return GALOP_OK;
  GALOP_TRY(
      galop_weights_read(l->weights, info->name, &slice, worker->resource, worker->stream, &rows));
  galop_status_t status = l->model->backend->place(l->model, to, first_row, &rows->dl);
  galop_release(rows);
  return status;
}

static int64_t rows_per_piece(const galop_weight_info_t *info) {
  return MAX(1, PIECE_BYTES / (info->shape[1] * (int64_t)galop_dtype_size(info->dtype)));
}

static galop_status_t read_source(loader_t *l, const source_t *source, bool has_bias,
                                  const matrix_t *to, int first_row) {
  const galop_weight_info_t *info;
  galop_slice_t rows = source->slice;
  GALOP_TRY(find(l, source->part, "weight", source->rows, source->columns, &info));
  if (rows.axis == 1) {
    GALOP_TRY(place(l, info, source->slice, to, 0));
    rows = (galop_slice_t){0, 0, source->rows};
  } else {
    int64_t step = rows_per_piece(info);
    for (int64_t row = rows.begin; row < rows.end; row += step)
      GALOP_TRY(place(l, info, (galop_slice_t){0, row, MIN(row + step, rows.end)}, to,
                      first_row + (int)(row - rows.begin)));
  }
  if (!has_bias)
    tell_if_unused(l, source->part, "bias");
  if (!has_bias || !has(l, source->part, "bias")) /* one that is missing stays zero */
    return GALOP_OK;
  GALOP_TRY(find(l, source->part, "bias", source->rows, 0, &info));
  return read_floats(l, info, rows, to->bias + first_row);
}

/* Stacks the sources' slices of rows, or takes one source's slice of columns. */
static galop_status_t read_matrix(loader_t *l, const source_t *sources, int count, bool has_bias,
                                  matrix_t *out) {
  model_t *model = l->model;
  const galop_weight_info_t *info;
  for (const source_t *source = sources; source < sources + count; source++) {
    GALOP_TRY(find(l, source->part, "weight", source->rows, source->columns, &info));
    out->rows += source->slice.axis == 0 ? length(source->slice) : (int)source->rows;
    out->columns = source->slice.axis == 1 ? length(source->slice) : (int)source->columns;
  }
  GALOP_TRY(model_alloc(model, model->backend->matrix_bytes(model, out), &out->data));
  if (has_bias)
    GALOP_TRY(model_alloc(model, (size_t)out->rows * sizeof(float), &out->bias));
  for (int i = 0, row = 0; i < count; row += length(sources[i++].slice))
    GALOP_TRY(read_source(l, &sources[i], has_bias, out, row));
  return GALOP_OK;
}

static galop_status_t load_attention(loader_t *l, layer_t *layer) {
  const config_t *c = &l->model->config;
  int64_t all_q = (int64_t)c->heads * c->head_dim, all_kv = (int64_t)c->kv_heads * c->head_dim;
  galop_slice_t q = scaled(l->heads, 0, c->head_dim), kv = scaled(l->kv_heads, 0, c->head_dim);
  const source_t qkv[] = {{"self_attn.q_proj", all_q, c->width, q},
                          {"self_attn.k_proj", all_kv, c->width, kv},
                          {"self_attn.v_proj", all_kv, c->width, kv}};
  const source_t out = {"self_attn.o_proj", c->width, all_q, scaled(q, 1, 1)};
  layer->window = c->windows[l->model->first_layer + l->layers_loaded];
  if (c->head_norms) {
    GALOP_TRY(read_norm(l, "self_attn.q_norm", c->head_dim, &layer->query_norm));
    GALOP_TRY(read_norm(l, "self_attn.k_norm", c->head_dim, &layer->key_norm));
  } else {
    tell_if_unused(l, "self_attn.q_norm", "weight");
  }
  GALOP_TRY(read_norm(l, "input_layernorm", c->width, &layer->attention_norm));
  GALOP_TRY(read_matrix(l, qkv, 3, c->qkv_bias, &layer->qkv));
  return read_matrix(l, &out, 1, c->out_bias && l->model->shape.keeps_residual, &layer->out);
}

static galop_status_t load_mlp(loader_t *l, layer_t *layer) {
  const config_t *c = &l->model->config;
  const source_t gate_up[] = {{"mlp.gate_proj", c->mlp_width, c->width, l->mlp},
                              {"mlp.up_proj", c->mlp_width, c->width, l->mlp}};
  const source_t down = {"mlp.down_proj", c->width, c->mlp_width, scaled(l->mlp, 1, 1)};
  layer->gate_up.gated = true;
  GALOP_TRY(read_norm(l, "post_attention_layernorm", c->width, &layer->mlp_norm));
  GALOP_TRY(read_matrix(l, gate_up, 2, c->mlp_bias, &layer->gate_up));
  return read_matrix(l, &down, 1, c->mlp_bias && l->model->shape.keeps_residual, &layer->down);
}

/* Compares this worker's rows of the embedding and the head. */
static galop_status_t compare_tables(const loader_t *l, bool *same) {
  const config_t *c = &l->model->config;
  const galop_weight_info_t *embedding, *head;
  GALOP_TRY(find(l, EMBEDDING, "weight", c->vocabulary, c->width, &embedding));
  GALOP_TRY(find(l, HEAD, "weight", c->vocabulary, c->width, &head));
  *same = galop_dtype_equal(embedding->dtype, head->dtype);
  galop_status_t status = GALOP_OK;
  int64_t step = rows_per_piece(head), end = l->vocabulary.end;
  for (int64_t row = l->vocabulary.begin; *same && row < end; row += step) {
    galop_slice_t rows = {0, row, MIN(row + step, end)};
    galop_tensor_t *a = NULL, *b = NULL;
    *same = !(status = galop_weights_read(l->weights, embedding->name, &rows, NULL, NULL, &a)) &&
            !(status = galop_weights_read(l->weights, head->name, &rows, NULL, NULL, &b)) &&
            memcmp(a->dl.data, b->dl.data, galop_tensor_bytes(&a->dl)) == 0;
    galop_release(a);
    galop_release(b);
  }
  return status;
}

/* Of tied tables, a file may keep either or both. If it has two that differ, both count. */
static galop_status_t load_vocabulary(loader_t *l) {
  model_t *m = l->model;
  const config_t *c = &m->config;
  source_t table = {EMBEDDING, c->vocabulary, c->width, l->vocabulary};
  bool tied = c->tied_embeddings;
  if (tied && has(l, HEAD, "weight")) {
    if (has(l, EMBEDDING, "weight"))
      GALOP_TRY(compare_tables(l, &tied));
    else
      table.part = HEAD;
  }
  GALOP_TRY(read_matrix(l, &table, 1, false, &m->embedding));
  table.part = HEAD;
  if (tied)
    m->output = m->embedding;
  else
    GALOP_TRY(read_matrix(l, &table, 1, false, &m->output));
  GALOP_TRY(read_norm(l, "norm", c->width, &m->final_norm));
  return galop_tensor_create(GALOP_FLOAT32, 1, &(int64_t){m->shape.tokens}, m->worker->resource,
                             m->worker->stream, &m->logits);
}

/* That of the checkpoint's matrices, or float32 if they differ. */
static format_t common_format(const galop_weights_t *weights) {
  unsigned seen = 0;
  const galop_weight_info_t *info;
  for (size_t i = 0; (info = galop_weights_at(weights, i)); i++)
    if (info->ndim == 2 && is_float(info->dtype))
      seen |= 1u << format_of(info->dtype);
  return seen == 1u << FLOAT16 ? FLOAT16 : seen == 1u << BFLOAT16 ? BFLOAT16 : FLOAT32;
}

static galop_status_t divide_work(loader_t *l) {
  model_t *model = l->model;
  const config_t *c = &model->config;
  const galop_worker_t *worker = model->worker;
  int rank = galop_comm_rank(worker->group), size = galop_comm_size(worker->group);
  galop_slice_t layers;
  if (worker->groups > c->layers)
    return GALOP_FAIL(GALOP_ERR_ARGUMENT, "%d layers cannot fill %d pipeline stages", c->layers,
                      worker->groups);
  GALOP_TRY(galop_slice_split(0, c->layers, 1, worker->groups, worker->group_id, &layers));
  GALOP_TRY(galop_slice_split(0, c->heads, 1, size, rank, &l->heads));
  GALOP_TRY(galop_slice_split(0, c->mlp_width, c->mlp_width % 16 ? 1 : 16, size, rank, &l->mlp));
  GALOP_TRY(galop_slice_split(0, c->vocabulary, 1, worker->workers, worker->id, &l->vocabulary));
  /* A key-value head whose queries are on two workers is held by both. */
  int per_kv = c->heads / c->kv_heads;
  if (length(l->heads))
    l->kv_heads = (galop_slice_t){0, l->heads.begin / per_kv, (l->heads.end - 1) / per_kv + 1};
  model->first_layer = (int)layers.begin;
  model->layer_count = length(layers);
  model->shape = (shape_t){.format = common_format(l->weights),
                           .width = c->width,
                           .mlp_width = length(l->mlp),
                           .heads = length(l->heads),
                           .kv_heads = length(l->kv_heads),
                           .head_dim = c->head_dim,
                           .heads_per_kv = per_kv,
                           .head_offset = (int)(l->heads.begin % per_kv),
                           .first_token = (int)l->vocabulary.begin,
                           .tokens = length(l->vocabulary),
                           .epsilon = c->norm_epsilon,
                           .keeps_residual = rank == 0};
  return GALOP_OK;
}

void loader_destroy(loader_t *loader) {
  if (loader)
    galop_release(loader->weights);
  free(loader);
}

galop_status_t model_load(const char *folder, model_t *model) {
  loader_t *l = model->loader = calloc(1, sizeof *l);
  if (!l)
    return GALOP_FAIL(GALOP_ERR_MEMORY, "out of host memory");
  l->model = model;
  GALOP_TRY(config_read(folder, &model->config));
  char path[PATH_MAX];
  const char *file = model->config.weights_file;
  snprintf(path, sizeof path, "%s%s%s", folder, *file ? "/" : "", file);
  GALOP_TRY(galop_weights_open(path, &l->weights));
  GALOP_TRY(divide_work(l));
  model->layers = calloc((size_t)model->layer_count, sizeof(layer_t));
  if (!model->layers)
    return GALOP_FAIL(GALOP_ERR_MEMORY, "out of host memory");
  model->backend = model->worker->device.device_type == kDLCUDA ? &cuda_backend : &cpu_backend;
  GALOP_TRY(model->backend->open(model));
  return load_vocabulary(l);
}

galop_status_t model_load_layer(model_t *model) {
  loader_t *l = model->loader;
  if (!l)
    return GALOP_OK;
  layer_t *layer = &model->layers[l->layers_loaded];
  snprintf(l->prefix, sizeof l->prefix, "layers.%d.", model->first_layer + l->layers_loaded);
  GALOP_TRY(load_attention(l, layer));
  GALOP_TRY(load_mlp(l, layer));
  if (++l->layers_loaded == model->layer_count) {
    loader_destroy(l);
    model->loader = NULL;
  }
  return GALOP_OK;
}
