/* The GPU back end: its kernels, and the memory of its matrices and cache. */
#include "formats.h"
#include "gpu.h"

#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/param.h>

extern const char generate_image[], generate_image_end[]; /* kernels.cu, embedded by the build */

/* A process's workers share one module: two copies of the code would overflow the instruction cache
 * that a GPU's multiprocessors share. */
static struct {
  pthread_mutex_t lock;
  galop_module_t *module;
  int users;
} shared = {.lock = PTHREAD_MUTEX_INITIALIZER};

static galop_status_t take_module(gpu_t *gpu) {
  size_t bytes = (uintptr_t)generate_image_end - (uintptr_t)generate_image;
  pthread_mutex_lock(&shared.lock);
  galop_status_t status =
      shared.users ? GALOP_OK : galop_cuda_module_create(generate_image, bytes, &shared.module);
  if (status == GALOP_OK) {
    gpu->module = galop_retain(shared.module);
    shared.users++;
  }
  pthread_mutex_unlock(&shared.lock);
  return status;
}

static void return_module(const gpu_t *gpu) {
  pthread_mutex_lock(&shared.lock);
  if (gpu->module && --shared.users == 0)
    galop_release(shared.module);
  pthread_mutex_unlock(&shared.lock);
  galop_release(gpu->module);
}

galop_status_t gpu_launch(const model_t *model, kernel_id_t id, int blocks, const void *argument) {
  const gpu_t *gpu = model->state;
  galop_launch_t launch = {.struct_size = sizeof launch, .grid = {blocks}, .block = {THREADS}};
  return galop_kernel_launch(gpu->kernels[id], &launch, (void *[]){(void *)argument},
                             model->worker->stream);
}

static galop_status_t load_kernels(const model_t *model, gpu_t *gpu) {
  static const char *const names[KERNELS] = {"place",    "embed",       "rms_norm", "gate",
                                             "add_bias", "store_heads", "attend",   "decode"};
  static const char *const formats[] = {"float32", "float16", "bfloat16"};
  const galop_worker_t *w = model->worker;
  for (int id = 0; id < KERNELS; id++) {
    char name[64];
    int length = snprintf(name, sizeof name, "%s_%s", names[id], formats[model->shape.format]);
    if (id == ATTEND)
      snprintf(name + length, sizeof name - (size_t)length, "_%d", head_pitch(&model->shape));
    GALOP_TRY(galop_module_kernel(gpu->module, name, &gpu->kernels[id]));
    GALOP_TRY(galop_kernel_preload(gpu->kernels[id], w->device));
  }
  void *abilities;
  GALOP_TRY(galop_cuda_module_global(gpu->module, "abilities", sizeof gpu->abilities, w->device,
                                     &abilities));
  GALOP_TRY(galop_copy(&gpu->abilities, abilities, sizeof gpu->abilities, w->stream));
  return galop_stream_sync(w->stream, 0);
}

static galop_status_t open_gpu(model_t *model) {
  gpu_t *gpu = model->state = calloc(1, sizeof *gpu);
  if (!gpu)
    return GALOP_FAIL(GALOP_ERR_MEMORY, "out of host memory");
  GALOP_TRY(take_module(gpu));
  GALOP_TRY(load_kernels(model, gpu));
  GALOP_TRY(cublas_open(model->worker->stream, &gpu->cublas));
  return decode_open(model);
}

static void close_gpu(model_t *model) {
  gpu_t *gpu = model->state;
  if (!gpu)
    return;
  galop_release(gpu->candidates); /* first, as this waits for the kernels */
  galop_release(gpu->device_comm);
  galop_release(gpu->cublas);
  for (int id = 0; id < KERNELS; id++)
    galop_release(gpu->kernels[id]);
  return_module(gpu);
  free(gpu);
}

static size_t matrix_bytes(const model_t *model, const matrix_t *matrix) {
  return (size_t)padded_rows(matrix->rows) * (size_t)pitch_of(matrix->columns) *
         format_bytes(model->shape.format);
}

static galop_status_t place(model_t *model, const matrix_t *matrix, int first_row,
                            const DLTensor *rows) {
  place_t k = {*matrix, rows->data, format_of(rows->dtype), first_row, (int)rows->shape[0]};
  return gpu_launch(model, PLACE, MIN(k.rows, 4096), &k);
}

static galop_status_t reserve(model_t *model) {
  const shape_t *s = &model->shape;
  size_t entry_bytes = 2 * (size_t)head_pitch(s) * format_bytes(s->format);
  for (int i = 0; i < model->layer_count; i++)
    GALOP_TRY(model_alloc(model, entry_bytes * (size_t)s->kv_heads * (size_t)s->context,
                          &model->layers[i].cache));
  GALOP_TRY(decode_reserve(model));
  return prompt_reserve(model);
}

const backend_t cuda_backend = {.open = open_gpu,
                                .close = close_gpu,
                                .matrix_bytes = matrix_bytes,
                                .place = place,
                                .reserve = reserve,
                                .embed = prompt_embed,
                                .attend = prompt_attend,
                                .mlp = prompt_mlp,
                                .decode = decode_token};
