/* A model's memory. */
#include "model.h"

#include <stdlib.h>

static void release_from(model_t *model, size_t first) {
  while (model->owned_count > first)
    galop_release(model->owned[--model->owned_count]);
}

static void destroy_model(void *self) {
  model_t *model = self;
  loader_destroy(model->loader);
  if (model->backend)
    model->backend->close(model);
  release_from(model, 0);
  galop_release(model->logits);
  free(model->owned);
  free(model->layers);
}

const galop_class_t model_class = {"model", destroy_model};

galop_status_t model_alloc(model_t *model, size_t bytes, void *out_pointer) {
  const galop_worker_t *worker = model->worker;
  galop_tensor_t **owned = reallocarray(model->owned, model->owned_count + 1, sizeof(void *));
  if (!owned)
    return GALOP_FAIL(GALOP_ERR_MEMORY, "out of host memory");
  model->owned = owned;
  int64_t length = bytes ? (int64_t)bytes : 1;
  GALOP_TRY(galop_tensor_create(GALOP_UINT8, 1, &length, worker->resource, worker->stream,
                                &owned[model->owned_count]));
  void *data = owned[model->owned_count++]->dl.data;
  if (model->loader)
    model->weight_count = model->owned_count;
  *(void **)out_pointer = data;
  return galop_fill(data, 0, bytes, worker->stream);
}

galop_status_t model_reserve(model_t *model, int context, int chunk_capacity) {
  size_t stream_bytes = (size_t)chunk_capacity * (size_t)model->shape.width * sizeof(float);
  release_from(model, model->weight_count);
  model->shape.context = context;
  model->chunk_capacity = chunk_capacity;
  GALOP_TRY(model_alloc(model, stream_bytes, &model->stream));
  if (model->worker->group_id > 0)
    GALOP_TRY(model_alloc(model, stream_bytes, &model->spare));
  return model->backend->reserve(model);
}
