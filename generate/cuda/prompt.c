/* A chunk of a prompt on a GPU: cuBLAS's matrix products, and our kernels between them. */
#include "formats.h"
#include "gpu.h"

#include <sys/param.h>

static galop_status_t alloc_rows(model_t *model, int length, size_t element_bytes, void *out) {
  return model_alloc(model, (size_t)model->chunk_capacity * (size_t)length * element_bytes, out);
}

galop_status_t prompt_reserve(model_t *model) {
  gpu_t *gpu = model->state;
  const shape_t *s = &model->shape;
  const layer_t *layer = model->layers;
  size_t each = format_bytes(s->format);
  GALOP_TRY(alloc_rows(model, 1, sizeof(int32_t), &gpu->tokens));
  GALOP_TRY(alloc_rows(model, pitch_of(s->width), each, &gpu->normed));
  GALOP_TRY(alloc_rows(model, s->heads * head_pitch(s), each, &gpu->queries));
  GALOP_TRY(alloc_rows(model, pitch_of(layer->out.columns), each, &gpu->heads));
  GALOP_TRY(alloc_rows(model, pitch_of(layer->down.columns), each, &gpu->hidden));
  GALOP_TRY(alloc_rows(model, padded_rows(MAX(layer->qkv.rows, layer->gate_up.rows)), sizeof(float),
                       &gpu->product));
  /* cuBLAS loads its kernels when they are first used, so loading ends with a dry run. */
  chunk_t chunk = {0, model->chunk_capacity};
  GALOP_TRY(prompt_attend(model, layer, chunk));
  return prompt_mlp(model, layer, chunk);
}

galop_status_t prompt_embed(model_t *model, const int32_t *tokens, int count, float *out) {
  const gpu_t *gpu = model->state;
  embed_t k = {model->shape, model->embedding, gpu->tokens, NULL};
  k.out = out;
  GALOP_TRY(galop_copy(gpu->tokens, tokens, (size_t)count * sizeof *tokens, model->worker->stream));
  return gpu_launch(model, EMBED, count, &k);
}

/* product = matrix * the stream's norm */
static galop_status_t from_stream(model_t *model, const float *norm, const matrix_t *matrix,
                                  int count) {
  const gpu_t *gpu = model->state;
  GALOP_TRY(gpu_launch(model, RMS_NORM, count,
                       &(norm_t){model->shape, model->stream, norm, gpu->normed}));
  return cublas_multiply(gpu->cublas, model->shape.format, gpu->normed, count, matrix->data,
                         padded_rows(matrix->rows), pitch_of(matrix->columns), false, gpu->product);
}

/* A collective comes next. On a shared GPU its kernels may start only once every worker's products
 * are done: some of cuBLAS's need whole groups of multiprocessors, which waiting kernels would keep
 * from them for ever. */
static galop_status_t to_stream(model_t *model, const matrix_t *matrix, const void *in, int count) {
  const gpu_t *gpu = model->state;
  const galop_worker_t *w = model->worker;
  GALOP_TRY(cublas_multiply(gpu->cublas, model->shape.format, in, count, matrix->data, matrix->rows,
                            pitch_of(matrix->columns), model->shape.keeps_residual, model->stream));
  if (matrix->bias)
    GALOP_TRY(gpu_launch(model, ADD_BIAS, count, &(add_bias_t){*matrix, model->stream}));
  return gpu->decode.comm.shares_gpu ? galop_comm_sync(w->world, w->stream) : GALOP_OK;
}

static galop_status_t attend(const model_t *model, attend_t *k) {
  const gpu_t *gpu = model->state;
  int pitch = head_pitch(&k->shape);
  bool uses_tiles = gpu->abilities.has_mma && k->shape.format != FLOAT32 && pitch <= 128;
  galop_launch_t launch = {.struct_size = sizeof launch,
                           .grid = {k->shape.heads, divide_up(k->count, QUERY_TILE)},
                           .block = {2 * QUERY_TILE},
                           .shared_bytes = uses_tiles ? 2 * KEY_TILE * TILE_ROW(pitch) * 2 : 0};
  GALOP_TRY(gpu_launch(model, STORE_HEADS, k->count, k));
  return galop_kernel_launch(gpu->kernels[ATTEND], &launch, (void *[]){k}, model->worker->stream);
}

galop_status_t prompt_attend(model_t *model, const layer_t *layer, chunk_t chunk) {
  const gpu_t *gpu = model->state;
  GALOP_TRY(from_stream(model, layer->attention_norm, &layer->qkv, chunk.count));
  if (model->shape.heads)
    GALOP_TRY(attend(model, &(attend_t){model->shape, *layer, model->rope, chunk.position,
                                        chunk.count, gpu->product, gpu->queries, gpu->heads}));
  return to_stream(model, &layer->out, gpu->heads, chunk.count);
}

galop_status_t prompt_mlp(model_t *model, const layer_t *layer, chunk_t chunk) {
  const gpu_t *gpu = model->state;
  GALOP_TRY(from_stream(model, layer->mlp_norm, &layer->gate_up, chunk.count));
  GALOP_TRY(
      gpu_launch(model, GATE, chunk.count, &(gate_t){layer->gate_up, gpu->product, gpu->hidden}));
  return to_stream(model, &layer->down, gpu->hidden, chunk.count);
}
