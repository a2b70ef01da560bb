/* Deciding what this worker holds, and reading it. */
#include "model.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

typedef struct loader {
  model_t *model;
  const galop_worker_t *worker;
  galop_weights_t *weights;
  config_t config;
  int context, layers_loaded;
  char prefix[64]; /* of the names being read */
  galop_slice_t heads, kv_heads, mlp, vocabulary;
  attend_t attend; /* what all layers share */
  float *qkv, *hidden;
} loader_t;

static int length(galop_slice_t slice) {
  return (int)(slice.end - slice.begin);
}

static galop_slice_t scaled(galop_slice_t slice, int axis, int factor) {
  return (galop_slice_t){axis, slice.begin * factor, slice.end * factor};
}

static galop_status_t own(model_t *model, galop_tensor_t *tensor) {
  galop_tensor_t **grown = reallocarray(model->owned, model->owned_count + 1, sizeof(void *));
  if (!grown) {
    galop_release(tensor);
    return GALOP_FAIL(GALOP_ERR_MEMORY, "out of host memory");
  }
  model->owned = grown;
  grown[model->owned_count++] = tensor;
  return GALOP_OK;
}

static galop_status_t make_tensor(loader_t *l, DLDataType dtype, int64_t count,
                                  galop_tensor_t **out) {
  GALOP_TRY(galop_tensor_create(dtype, 1, &count, l->worker->resource, l->worker->stream, out));
  return own(l->model, *out);
}

static galop_status_t make_floats(loader_t *l, int64_t count, float **out) {
  galop_tensor_t *tensor;
  GALOP_TRY(make_tensor(l, GALOP_FLOAT32, count > 0 ? count : 1, &tensor));
  *out = tensor->dl.data;
  return GALOP_OK;
}

/* A vector has 0 columns. */
static galop_status_t read_weight(loader_t *l, const char *part, const char *kind, int64_t rows,
                                  int64_t columns, const galop_slice_t *slice, weight_t *out) {
  char name[128];
  const galop_weight_info_t *info;
  snprintf(name, sizeof name, "%s%s.%s", l->prefix, part, kind);
  GALOP_TRY(galop_weights_find(l->weights, name, &info));
  if (info->ndim != (columns ? 2 : 1) || info->shape[0] != rows ||
      (columns && info->shape[1] != columns))
    return GALOP_FAIL(GALOP_ERR_FORMAT, "%s: the shape of '%s' is not the one in config.json",
                      info->file, name);
  const DLDataType formats[] = {
      [FLOAT32] = GALOP_FLOAT32, [FLOAT16] = GALOP_FLOAT16, [BFLOAT16] = GALOP_BFLOAT16};
  for (out->format = FLOAT32; !galop_dtype_equal(info->dtype, formats[out->format]); out->format++)
    if (out->format == BFLOAT16)
      return GALOP_FAIL(GALOP_ERR_FORMAT, "%s: '%s' is %s, not float32, float16 or bfloat16",
                        info->file, name, galop_dtype_name(info->dtype));
  galop_tensor_t *tensor;
  GALOP_TRY(
      galop_weights_read(l->weights, name, slice, l->worker->resource, l->worker->stream, &tensor));
  out->data = tensor->dl.data;
  return own(l->model, tensor);
}

/* Some of the rows of a matrix that takes the whole residual stream. */
static galop_status_t read_rows(loader_t *l, const char *part, int64_t all_rows, galop_slice_t rows,
                                bool has_bias, matrix_t *out) {
  out->rows = length(rows);
  GALOP_TRY(read_weight(l, part, "weight", all_rows, l->config.width, &rows, &out->weight));
  return has_bias ? read_weight(l, part, "bias", all_rows, 0, &rows, &out->bias) : GALOP_OK;
}

static galop_status_t read_norm(loader_t *l, const char *part, galop_tensor_t **out) {
  GALOP_TRY(read_weight(l, part, "weight", l->config.width, 0, NULL, &(weight_t){0}));
  *out = l->model->owned[l->model->owned_count - 1];
  return GALOP_OK;
}

/* The norm that comes before a layer, or after the last. */
static galop_status_t read_norm_before(loader_t *l, int layer, galop_tensor_t **out) {
  char part[64] = "model.norm";
  if (layer < l->config.layers)
    snprintf(part, sizeof part, "model.layers.%d.input_layernorm", layer);
  *l->prefix = 0;
  return read_norm(l, part, out);
}

static linear_t from_normed(const loader_t *l, linear_mode_t mode, float *to) {
  linear_t linear = {
      .columns = l->config.width, .mode = mode, .in = galop_tensor_data(&l->model->normed)};
  linear.out = to;
  return linear;
}

/* Some of the columns of a matrix whose product joins the residual stream. Only the group's first
 * worker adds the bias. */
static galop_status_t end_in_share(loader_t *l, const char *part, int64_t all_columns,
                                   galop_slice_t columns, bool has_bias, const float *from,
                                   linear_t *out) {
  bool first = galop_comm_rank(l->worker->group) == 0;
  int width = l->config.width;
  *out = (linear_t){.matrices[0].rows = width,
                    .columns = length(columns),
                    .mode = STACK,
                    .in = from,
                    .out = l->model->share->dl.data};
  GALOP_TRY(read_weight(l, part, "weight", width, all_columns, &columns, &out->matrices[0].weight));
  return has_bias && first ? read_weight(l, part, "bias", width, 0, NULL, &out->matrices[0].bias)
                           : GALOP_OK;
}

static galop_status_t load_attention(loader_t *l, layer_t *layer) {
  const config_t *c = &l->config;
  int64_t all_q = (int64_t)c->heads * c->head_dim, all_kv = (int64_t)c->kv_heads * c->head_dim;
  galop_slice_t q = scaled(l->heads, 0, c->head_dim), kv = scaled(l->kv_heads, 0, c->head_dim);
  matrix_t *m = layer->to_qkv.matrices;
  layer->to_qkv = from_normed(l, STACK, l->qkv);
  GALOP_TRY(read_rows(l, "self_attn.q_proj", all_q, q, c->attention_bias, &m[0]));
  GALOP_TRY(read_rows(l, "self_attn.k_proj", all_kv, kv, c->attention_bias, &m[1]));
  GALOP_TRY(read_rows(l, "self_attn.v_proj", all_kv, kv, c->attention_bias, &m[2]));
  layer->attend = l->attend;
  GALOP_TRY(make_floats(l, (int64_t)length(kv) * l->context, &layer->attend.keys));
  GALOP_TRY(make_floats(l, (int64_t)length(kv) * l->context, &layer->attend.values));
  return end_in_share(l, "self_attn.o_proj", all_q, scaled(q, 1, 1), c->attention_bias,
                      l->attend.out, &layer->from_heads);
}

static galop_status_t load_mlp(loader_t *l, layer_t *layer) {
  const config_t *c = &l->config;
  matrix_t *m = layer->to_mlp.matrices;
  layer->to_mlp = from_normed(l, GATE, l->hidden);
  GALOP_TRY(read_norm(l, "post_attention_layernorm", &layer->mlp_norm));
  GALOP_TRY(read_rows(l, "mlp.gate_proj", c->mlp_width, l->mlp, c->mlp_bias, &m[0]));
  GALOP_TRY(read_rows(l, "mlp.up_proj", c->mlp_width, l->mlp, c->mlp_bias, &m[1]));
  return end_in_share(l, "mlp.down_proj", c->mlp_width, scaled(l->mlp, 1, 1), c->mlp_bias,
                      l->hidden, &layer->from_mlp);
}

static galop_status_t divide_work(loader_t *l) {
  const config_t *c = &l->config;
  const galop_worker_t *worker = l->worker;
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
  l->model->first_layer = (int)layers.begin;
  l->model->layer_count = length(layers);
  l->attend = (attend_t){.heads = length(l->heads),
                         .kv_heads = length(l->kv_heads),
                         .head_dim = c->head_dim,
                         .context = l->context,
                         .heads_per_kv = per_kv,
                         .head_offset = (int)(l->heads.begin % per_kv)};
  return GALOP_OK;
}

static galop_status_t make_rotation(loader_t *l) {
  size_t dim = (size_t)l->config.head_dim, count = (size_t)l->context * dim;
  float *on_device;
  GALOP_TRY(make_floats(l, (int64_t)count, &on_device));
  float *table = malloc(count * sizeof *table);
  if (!table)
    return GALOP_FAIL(GALOP_ERR_MEMORY, "out of host memory");
  for (size_t position = 0; position < (size_t)l->context; position++)
    for (size_t i = 0; i < dim / 2; i++) {
      float angle = (float)position * l->config.rope_frequencies[i];
      table[position * dim + i] = cosf(angle);
      table[position * dim + dim / 2 + i] = sinf(angle);
    }
  galop_status_t status = galop_copy(on_device, table, count * sizeof *table, l->worker->stream);
  if (status == GALOP_OK)
    status = galop_stream_sync(l->worker->stream, 0);
  free(table);
  l->attend.rotation = on_device;
  return status;
}

static galop_status_t make_buffers(loader_t *l) {
  model_t *m = l->model;
  attend_t *attend = &l->attend;
  galop_tensor_t *position;
  GALOP_TRY(make_tensor(l, GALOP_FLOAT32, l->config.width, &m->share));
  GALOP_TRY(make_tensor(l, GALOP_FLOAT32, 2L * l->config.width, &m->state));
  m->residual = m->normed = m->share->dl;
  m->residual.data = m->normed.data = m->state->dl.data;
  m->normed.byte_offset = galop_tensor_bytes(&m->residual);
  m->epsilon = l->config.norm_epsilon;
  GALOP_TRY(make_tensor(l, GALOP_FLOAT32, length(l->vocabulary), &m->logits));
  GALOP_TRY(make_tensor(l, GALOP_INT32, l->context + 1, &m->tokens));
  GALOP_TRY(make_tensor(l, GALOP_INT32, 1, &m->chosen));
  GALOP_TRY(make_tensor(l, GALOP_INT32, 1, &position));
  GALOP_TRY(make_tensor(l, GALOP_UINT8, sizeof(candidate_t), &m->candidate));
  GALOP_TRY(make_tensor(l, GALOP_UINT8, l->worker->workers * (int64_t)sizeof(candidate_t),
                        &m->candidates));
  GALOP_TRY(make_floats(l, length(l->mlp), &l->hidden));
  GALOP_TRY(make_floats(l, (attend->heads + 2L * attend->kv_heads) * attend->head_dim, &l->qkv));
  GALOP_TRY(make_floats(l, (int64_t)attend->heads * attend->head_dim, &attend->out));
  GALOP_TRY(make_floats(l, l->context, &attend->scores));
  GALOP_TRY(galop_fill(position->dl.data, 0, sizeof(int32_t), l->worker->stream));
  GALOP_TRY(galop_fill(m->candidates->dl.data, 0, galop_tensor_bytes(&m->candidates->dl),
                       l->worker->stream));
  attend->qkv = l->qkv;
  attend->position = position->dl.data;
  m->advance = (advance_t){m->candidates->dl.data, l->worker->workers, m->tokens->dl.data,
                           position->dl.data, m->chosen->dl.data};
  return make_rotation(l);
}

static galop_status_t load_ends(loader_t *l) {
  model_t *m = l->model;
  int first_row = (int)l->vocabulary.begin, all_rows = l->config.vocabulary;
  matrix_t table = {0}, *output = &m->to_logits.matrices[0];
  GALOP_TRY(read_rows(l, "model.embed_tokens", all_rows, l->vocabulary, false, &table));
  m->embed = (embed_t){table.weight,      first_row,           table.rows,        l->config.width,
                       m->advance.tokens, m->advance.position, m->share->dl.data, m->residual.data};
  m->nominate = (nominate_t){m->logits->dl.data, first_row, table.rows, m->candidate->dl.data};
  GALOP_TRY(read_norm_before(l, 0, &m->first_norm));
  m->to_logits = from_normed(l, STACK, m->logits->dl.data);
  *output = table;
  return l->config.tied_embeddings
             ? GALOP_OK
             : read_rows(l, "lm_head", all_rows, l->vocabulary, false, output);
}

static galop_status_t load_kernels(model_t *model) {
#if WITH_CUDA
  static const char *const names[KERNELS] = {"embed", "linear", "attend", "nominate", "advance"};
  extern const char llama_image[], llama_image_end[]; /* kernels.cu, embedded by the build */
  galop_module_t *module;
  GALOP_TRY(galop_cuda_module_create(llama_image,
                                     (uintptr_t)llama_image_end - (uintptr_t)llama_image, &module));
  galop_status_t status = GALOP_OK;
  for (int i = 0; i < KERNELS && status == GALOP_OK; i++) {
    status = galop_module_kernel(module, names[i], &model->kernels[i]);
    if (status == GALOP_OK)
      status = galop_kernel_preload(model->kernels[i], model->worker->device);
  }
  galop_release(module);
  return status;
#else
  return GALOP_FAIL(GALOP_ERR_UNAVAILABLE, "this model was built without CUDA");
#endif
}

static galop_status_t load(loader_t *l, const char *folder) {
  model_t *model = l->model;
  GALOP_TRY(config_read(folder, &l->config));
  GALOP_TRY(galop_weights_open(folder, &l->weights));
  GALOP_TRY(divide_work(l));
  GALOP_TRY(make_buffers(l));
  GALOP_TRY(load_ends(l));
  model->layers = calloc((size_t)model->layer_count, sizeof(layer_t));
  return model->layers ? GALOP_OK : GALOP_FAIL(GALOP_ERR_MEMORY, "out of host memory");
}

static void drop_loader(model_t *model) {
  if (model->loader)
    galop_release(model->loader->weights);
  free(model->loader);
  model->loader = NULL;
}

static void destroy_model(void *self) {
  model_t *model = self;
  drop_loader(model);
  for (size_t i = 0; i < model->owned_count; i++)
    galop_release(model->owned[i]);
  for (int i = 0; i < KERNELS; i++)
    galop_release(model->kernels[i]);
  free(model->owned);
  free(model->layers);
}

const galop_class_t model_class = {"model", destroy_model};

galop_status_t model_load(void *unused, const galop_value_t *args, int32_t count,
                          galop_value_t *result) {
  const char *folder;
  int64_t context;
  const galop_worker_t *worker;
  model_t *model;
  GALOP_TRY(galop_unpack(args, count, "si", &folder, &context));
  if (context < 1 || context >= INT32_MAX)
    return GALOP_FAIL(GALOP_ERR_ARGUMENT, "cannot hold %" PRId64 " positions", context);
  GALOP_TRY(galop_worker_current(&worker));
  GALOP_TRY(galop_object_create(&model_class, sizeof *model, (void **)&model));
  *result = galop_object(model);
  model->worker = worker;
  model->loader = malloc(sizeof *model->loader);
  if (!model->loader)
    return GALOP_FAIL(GALOP_ERR_MEMORY, "out of host memory");
  *model->loader = (loader_t){.model = model, .worker = worker, .context = (int)context};
  return load(model->loader, folder);
}

galop_status_t model_load_layer(void *unused, const galop_value_t *args, int32_t count,
                                galop_value_t *result) {
  const galop_value_t *value;
  model_t *model;
  GALOP_TRY(galop_unpack(args, count, "v", &value));
  GALOP_TRY(galop_object_cast(value, &model_class, (void **)&model));
  loader_t *l = model->loader;
  if (!l)
    return GALOP_OK;
  int index = model->first_layer + l->layers_loaded;
  layer_t *layer = &model->layers[l->layers_loaded];
  snprintf(l->prefix, sizeof l->prefix, "model.layers.%d.", index);
  GALOP_TRY(load_attention(l, layer));
  GALOP_TRY(load_mlp(l, layer));
  GALOP_TRY(read_norm_before(l, index + 1, &layer->next_norm));
  if (++l->layers_loaded < model->layer_count)
    return GALOP_OK;
  drop_loader(model);
  return model->worker->device.device_type == kDLCUDA ? load_kernels(model) : GALOP_OK;
}
