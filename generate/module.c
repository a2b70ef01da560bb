/* The module that workers load. engine_own.c calls these in the order of this file. */
#include "compiled.h"
#include "forward.h"

#include <string.h>
#include <sys/param.h>

static galop_status_t as_model(const galop_value_t *value, model_t **model) {
  return galop_object_cast(value, &model_class, (void **)model);
}

/* load(folder): a model with no layers yet. */
static galop_status_t load(void *unused, const galop_value_t *args, int32_t count,
                           galop_value_t *result) {
  const char *folder;
  model_t *model;
  GALOP_TRY(galop_unpack(args, count, "s", &folder));
  GALOP_TRY(galop_object_create(&model_class, sizeof *model, (void **)&model));
  *result = galop_object(model);
  GALOP_TRY(galop_worker_current(&model->worker));
  return model_load(folder, model);
}

/* load_layer(model) */
static galop_status_t load_layer(void *unused, const galop_value_t *args, int32_t count,
                                 galop_value_t *result) {
  const galop_value_t *value;
  model_t *model;
  GALOP_TRY(galop_unpack(args, count, "v", &value));
  GALOP_TRY(as_model(value, &model));
  return model_load_layer(model);
}

/* reserve(model, context, chunk_capacity): gives the tensor of this worker's logits. */
static galop_status_t reserve(void *unused, const galop_value_t *args, int32_t count,
                              galop_value_t *result) {
  const galop_value_t *value;
  model_t *model;
  int64_t context, chunk_capacity;
  GALOP_TRY(galop_unpack(args, count, "vii", &value, &context, &chunk_capacity));
  GALOP_TRY(as_model(value, &model));
  *result = galop_object(galop_retain(model->logits));
  return model_reserve(model, (int)context, (int)chunk_capacity);
}

/* prompt(model, begin, end, chunk_size, tick, step, steps, tokens) */
static galop_status_t prompt(void *unused, const galop_value_t *args, int32_t count,
                             galop_value_t *result) {
  const galop_value_t *value;
  model_t *model;
  int64_t begin, end, chunk_size, tick, step, steps;
  galop_bytes_t tokens = {0};
  GALOP_TRY(galop_unpack(args, count, "viiiiii?y", &value, &begin, &end, &chunk_size, &tick, &step,
                         &steps, &tokens));
  GALOP_TRY(as_model(value, &model));
  int32_t aligned[MAX_CHUNK];
  if (tokens.size)
    memcpy(aligned, tokens.data, MIN(tokens.size, sizeof aligned));
  return forward_prompt(model, (prompt_t){(int)begin, (int)end, (int)chunk_size}, (int)tick,
                        (int)step, (int)steps, aligned);
}

/* token(model, token, position): gives the likeliest token to follow. */
static galop_status_t token(void *unused, const galop_value_t *args, int32_t count,
                            galop_value_t *result) {
  const galop_value_t *value;
  model_t *model;
  int64_t id, position;
  int32_t next;
  GALOP_TRY(galop_unpack(args, count, "vii", &value, &id, &position));
  GALOP_TRY(as_model(value, &model));
  GALOP_TRY(forward_token(model, (int32_t)id, (int)position, &next));
  *result = galop_int(next);
  return GALOP_OK;
}

/* memory(): a shape of the most bytes that this worker's pool has held, and its growths. */
static galop_status_t memory(void *unused, const galop_value_t *args, int32_t count,
                             galop_value_t *result) {
  const galop_worker_t *worker;
  galop_memory_stats_t stats = {.struct_size = sizeof stats};
  GALOP_TRY(galop_worker_current(&worker));
  GALOP_TRY(galop_resource_stats(worker->resource, &stats));
  int64_t figures[] = {(int64_t)stats.peak_reserved_bytes, (int64_t)stats.upstream_allocations};
  return galop_shape_create(figures, 2, result);
}

GALOP_MODULE({"load", load}, {"load_layer", load_layer}, {"reserve", reserve}, {"prompt", prompt},
             {"token", token}, {"memory", memory}, {"compiled_open", compiled_open},
             {"compiled_reserve", compiled_reserve}, {"compiled_begin", compiled_begin},
             {"compiled_run", compiled_run}, {"compiled_end", compiled_end})
