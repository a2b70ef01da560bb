/* The module that workers load: the steps that take one token through the model. */
#include "model.h"

static galop_status_t launch(const model_t *model, int kernel, int blocks, int threads,
                             size_t shared_bytes, const void *argument) {
  galop_launch_t shape = {.struct_size = sizeof shape,
                          .grid = {(uint32_t)blocks},
                          .block = {(uint32_t)threads},
                          .shared_bytes = (uint32_t)shared_bytes};
  return blocks ? galop_kernel_launch(model->kernels[kernel], &shape, (void *[]){(void *)argument},
                                      model->worker->stream)
                : GALOP_OK;
}

static bool on_gpu(const model_t *model) {
  return model->kernels[0] != NULL;
}

static galop_status_t run_linear(const model_t *model, const linear_t *k) {
  enum { PER_BLOCK = LINEAR_THREADS / WARP, MOST_BLOCKS = 2048 };
  int blocks = (linear_outputs(k) + PER_BLOCK - 1) / PER_BLOCK;
  if (on_gpu(model))
    return launch(model, LINEAR, blocks < MOST_BLOCKS ? blocks : MOST_BLOCKS, LINEAR_THREADS,
                  (size_t)k->columns * sizeof(float), k);
  if (blocks)
    cpu_linear(k);
  return GALOP_OK;
}

/* Runs one of the other kernels. */
#define RUN(model, kernel, on_cpu, blocks, threads, argument)                                      \
  (on_gpu(model) ? launch(model, kernel, blocks, threads, 0, argument)                             \
                 : (on_cpu(argument), GALOP_OK))

static galop_status_t join_shares(const model_t *model, galop_comm_t *comm,
                                  const galop_tensor_t *norm) {
  return galop_comm_allreduce_rms_norm(comm, &model->share->dl, &model->residual, &norm->dl,
                                       model->epsilon, &model->normed, model->worker->stream);
}

static galop_status_t unpack_model(const galop_value_t *args, int32_t count, const char *format,
                                   model_t **model, int64_t *number) {
  const galop_value_t *value;
  GALOP_TRY(galop_unpack(args, count, format, &value, number));
  GALOP_TRY(galop_object_cast(value, &model_class, (void **)model));
  return (*model)->loader ? GALOP_FAIL(GALOP_ERR_STATE, "the model is not fully loaded") : GALOP_OK;
}

/* embed(model): starts the token at the current position. */
static galop_status_t embed(void *unused, const galop_value_t *args, int32_t count,
                            galop_value_t *result) {
  model_t *model;
  GALOP_TRY(unpack_model(args, count, "v", &model, NULL));
  GALOP_TRY(RUN(model, EMBED, cpu_embed, 1, 256, &model->embed));
  return join_shares(model, model->worker->world, model->first_norm);
}

/* layer(model, index): does nothing outside the layer's own pipeline stage. */
static galop_status_t layer(void *unused, const galop_value_t *args, int32_t count,
                            galop_value_t *result) {
  model_t *model;
  int64_t index;
  GALOP_TRY(unpack_model(args, count, "vi", &model, &index));
  index -= model->first_layer;
  if (index < 0 || index >= model->layer_count)
    return GALOP_OK;
  const galop_worker_t *w = model->worker;
  const layer_t *own = &model->layers[index];
  int stage_size = galop_comm_size(w->group);
  if (index == 0 && w->group_id > 0)
    GALOP_TRY(galop_comm_recv(w->world, &model->state->dl, w->id - stage_size, w->stream));

  GALOP_TRY(run_linear(model, &own->to_qkv));
  GALOP_TRY(RUN(model, ATTEND, cpu_attend, own->attend.heads, ATTEND_THREADS, &own->attend));
  GALOP_TRY(run_linear(model, &own->from_heads));
  GALOP_TRY(join_shares(model, w->group, own->mlp_norm));
  GALOP_TRY(run_linear(model, &own->to_mlp));
  GALOP_TRY(run_linear(model, &own->from_mlp));
  GALOP_TRY(join_shares(model, w->group, own->next_norm));

  if (index == model->layer_count - 1 && w->group_id < w->groups - 1)
    return galop_comm_send(w->world, &model->state->dl, w->id + stage_size, w->stream);
  return GALOP_OK;
}

/* predict(model): computes this worker's logits, and shares its best with all. */
static galop_status_t predict(void *unused, const galop_value_t *args, int32_t count,
                              galop_value_t *result) {
  model_t *model;
  GALOP_TRY(unpack_model(args, count, "v", &model, NULL));
  const galop_worker_t *w = model->worker;
  if (w->groups > 1)
    GALOP_TRY(
        galop_comm_broadcast(w->world, &model->normed, &model->normed, w->workers - 1, w->stream));
  GALOP_TRY(run_linear(model, &model->to_logits));
  GALOP_TRY(RUN(model, NOMINATE, cpu_nominate, 1, NOMINATE_THREADS, &model->nominate));
  return galop_comm_allgather(w->world, &model->candidate->dl, &model->candidates->dl, NULL,
                              w->stream);
}

/* advance(model): moves to the next position. Returns the tensor that holds its token. */
static galop_status_t advance(void *unused, const galop_value_t *args, int32_t count,
                              galop_value_t *result) {
  model_t *model;
  GALOP_TRY(unpack_model(args, count, "v", &model, NULL));
  *result = galop_object(galop_retain(model->chosen));
  return RUN(model, ADVANCE, advance_position, 1, 1, &model->advance);
}

/* tokens(model) and logits(model): those tensors, for the controller to write and read. */
static galop_status_t tokens(void *unused, const galop_value_t *args, int32_t count,
                             galop_value_t *result) {
  model_t *model;
  GALOP_TRY(unpack_model(args, count, "v", &model, NULL));
  *result = galop_object(galop_retain(model->tokens));
  return GALOP_OK;
}

static galop_status_t logits(void *unused, const galop_value_t *args, int32_t count,
                             galop_value_t *result) {
  model_t *model;
  GALOP_TRY(unpack_model(args, count, "v", &model, NULL));
  *result = galop_object(galop_retain(model->logits));
  return GALOP_OK;
}

/* memory(): a shape of the bytes that this worker's pool holds, and how often it has grown. */
static galop_status_t memory(void *unused, const galop_value_t *args, int32_t count,
                             galop_value_t *result) {
  const galop_worker_t *worker;
  galop_memory_stats_t stats = {.struct_size = sizeof stats};
  GALOP_TRY(galop_worker_current(&worker));
  GALOP_TRY(galop_resource_stats(worker->resource, &stats));
  int64_t figures[] = {(int64_t)stats.peak_reserved_bytes, (int64_t)stats.upstream_allocations};
  return galop_shape_create(figures, 2, result);
}

GALOP_MODULE({"load", model_load}, {"load_layer", model_load_layer}, {"embed", embed},
             {"layer", layer}, {"predict", predict}, {"advance", advance}, {"tokens", tokens},
             {"logits", logits}, {"memory", memory})
