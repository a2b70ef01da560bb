#include "forward.h"

#include <sys/param.h>

/* Rows of the stream's width, as a tensor that lasts until the end of the caller's block. */
#define ROWS(model, data, count)                                                                   \
  (&(DLTensor){(data), (model)->worker->device, 2, GALOP_FLOAT32,                                  \
               (int64_t[]){(count), (model)->shape.width}, NULL, 0})

static galop_status_t sum(const model_t *model, galop_comm_t *comm, const DLTensor *rows) {
  return galop_comm_allreduce(comm, rows, rows, GALOP_SUM, model->worker->stream);
}

galop_status_t stream_sum(const model_t *model, galop_comm_t *comm, int count) {
  return sum(model, comm, ROWS(model, model->stream, count));
}

galop_status_t stream_receive(const model_t *model, int count) {
  const galop_worker_t *w = model->worker;
  if (!count || w->group_id == 0)
    return GALOP_OK;
  return galop_comm_recv(w->world, ROWS(model, model->stream, count),
                         w->id - galop_comm_size(w->group), w->stream);
}

galop_status_t stream_send(const model_t *model, int count) {
  const galop_worker_t *w = model->worker;
  if (!count || w->group_id == w->groups - 1)
    return GALOP_OK;
  return galop_comm_send(w->world, ROWS(model, model->stream, count),
                         w->id + galop_comm_size(w->group), w->stream);
}

galop_status_t stream_broadcast(const model_t *model) {
  const galop_worker_t *w = model->worker;
  const DLTensor *row = ROWS(model, model->stream, 1);
  return w->groups > 1 ? galop_comm_broadcast(w->world, row, row, w->workers - 1, w->stream)
                       : GALOP_OK;
}

static galop_status_t embed(model_t *model, const int32_t *tokens, int count) {
  float *out = model->worker->group_id == 0 ? model->stream : model->spare;
  GALOP_TRY(model->backend->embed(model, tokens, count, out));
  return sum(model, model->worker->world, ROWS(model, out, count));
}

static galop_status_t run_layer(model_t *model, int index, chunk_t chunk, bool output_is_used) {
  const layer_t *layer = &model->layers[index];
  GALOP_TRY(model->backend->attend(model, layer, chunk));
  if (!output_is_used)
    return GALOP_OK;
  GALOP_TRY(stream_sum(model, model->worker->group, chunk.count));
  GALOP_TRY(model->backend->mlp(model, layer, chunk));
  return stream_sum(model, model->worker->group, chunk.count);
}

/* It is empty if the prompt has no such chunk. */
static chunk_t chunk_at(prompt_t prompt, int index) {
  int position = prompt.begin + index * prompt.chunk_size;
  return (chunk_t){position, index < 0 ? 0 : MAX(0, MIN(prompt.chunk_size, prompt.end - position))};
}

galop_status_t forward_prompt(model_t *model, prompt_t prompt, int tick, int step, int steps,
                              const int32_t *tokens) {
  int index = tick - model->worker->group_id;
  chunk_t entering = chunk_at(prompt, tick), own = chunk_at(prompt, index);
  if (step == 0) {
    config_rope(&model->config, prompt.end + 1, &model->rope); /* forward_token reads one more */
    if (entering.count)
      GALOP_TRY(embed(model, tokens, entering.count));
  }
  if (own.count && step < model->layer_count)
    GALOP_TRY(run_layer(model, step, own, model->first_layer + step < model->config.layers - 1));
  if (step < steps - 1)
    return GALOP_OK;
  GALOP_TRY(stream_send(model, own.count));
  return stream_receive(model, chunk_at(prompt, index + 1).count);
}

static galop_status_t decode(model_t *model, int32_t token, int position, candidate_t *best) {
  GALOP_TRY(embed(model, &token, 1));
  GALOP_TRY(stream_receive(model, 1));
  for (int i = 0; i < model->layer_count; i++)
    GALOP_TRY(run_layer(model, i, (chunk_t){position, 1}, true));
  GALOP_TRY(stream_send(model, 1));
  GALOP_TRY(stream_broadcast(model));
  return model->backend->predict(model, best);
}

galop_status_t forward_token(model_t *model, int32_t token, int position, int32_t *next) {
  const galop_worker_t *w = model->worker;
  candidate_t all[GALOP_MAX_RANKS], best = no_candidate();
  config_rope(&model->config, position + 1, &model->rope);
  GALOP_TRY((model->backend->decode ? model->backend->decode : decode)(model, token, position,
                                                                       &all[w->id]));
  int64_t own_bytes = sizeof *all, all_bytes = own_bytes * w->workers;
  DLTensor send = {&all[w->id], {kDLCPU, 0}, 1, GALOP_UINT8, &own_bytes, NULL, 0};
  DLTensor recv = {all, {kDLCPU, 0}, 1, GALOP_UINT8, &all_bytes, NULL, 0};
  GALOP_TRY(galop_comm_allgather(w->world, &send, &recv, NULL, NULL));
  for (int id = 0; id < w->workers; id++)
    best = better(best, all[id].logit, all[id].token);
  if (!isfinite(best.logit))
    return GALOP_FAIL(GALOP_ERR_FORMAT,
                      "the logit of token %d after position %d is not finite: the checkpoint holds "
                      "a NaN or an infinity, or its type overflows",
                      best.token, position);
  *next = best.token;
  return GALOP_OK;
}
