/* Driving a model on Galop's own kernels. module.c is the workers' side. */
#include "engine.h"

#include "progress.h"

#include <sys/param.h>

/* Tokens in a chunk: enough to keep matrix products efficient, and no more, for memory's sake. */
enum { CPU_CHUNK = 256, GPU_CHUNK = MAX_CHUNK, CHUNKS_PER_STAGE = 4 };

static int divide_up(int count, int each) {
  return (count + each - 1) / each;
}

/* Loading and prompts take a call for each, which keeps a large model within the timeout. */
static int layers_per_stage(const engine_t *e) {
  return divide_up(e->config->layers, e->layout.groups);
}

static galop_status_t load(engine_t *e, const char *folder) {
  GALOP_TRY(galop_session_function(e->session, e->module, "prompt", &e->read_prompt));
  GALOP_TRY(galop_session_function(e->session, e->module, "token", &e->read_token));
  progress_t progress =
      progress_start("Loading weights", e->session, (uint64_t)layers_per_stage(e));
  galop_status_t status =
      engine_call(e, "load", (galop_value_t[]){galop_string(folder)}, 1, &e->model);
  for (int i = 0; i < layers_per_stage(e) && status == GALOP_OK; i++)
    if (!(status =
              engine_call(e, "load_layer", (galop_value_t[]){galop_object(e->model)}, 1, NULL)) &&
        !(status =
              galop_session_sync(e->session, GALOP_ALL_WORKERS))) /* to stop at a missing one */
      status = progress_advance(&progress, 1);
  progress_end(&progress);
  return status;
}

static galop_status_t reserve(engine_t *e) {
  e->chunk_capacity = MIN(e->context, e->layout.device_type == kDLCUDA ? GPU_CHUNK : CPU_CHUNK);
  galop_value_t args[] = {galop_object(e->model), galop_int(e->context),
                          galop_int(e->chunk_capacity)};
  return engine_call(e, "reserve", args, 3, &e->logits);
}

/* Equal chunks, and enough of them that stages are rarely idle, unless that makes them tiny. */
static int chunk_size(const engine_t *e, int count) {
  int size = e->chunk_capacity, stages = e->layout.groups;
  if (stages > 1)
    size = MIN(size, MAX(divide_up(count, CHUNKS_PER_STAGE * stages), CPU_CHUNK / 4));
  return divide_up(count, divide_up(count, size));
}

static galop_status_t queue_tick(engine_t *e, int end, int size, int tick) {
  int first = MIN(e->length + tick * size, end), steps = layers_per_stage(e);
  galop_value_t tokens;
  GALOP_TRY(galop_bytes_create((char *)(e->cached + first),
                               (size_t)MIN(size, end - first) * sizeof *e->cached, &tokens));
  galop_status_t status = GALOP_OK;
  for (int step = 0; step < steps && status == GALOP_OK; step++) {
    galop_value_t args[] = {galop_object(e->model), galop_int(e->length),
                            galop_int(end),         galop_int(size),
                            galop_int(tick),        galop_int(step),
                            galop_int(steps),       step ? galop_none() : tokens};
    status = galop_session_call(e->session, e->read_prompt, args, 8, NULL);
  }
  galop_value_clear(&tokens);
  return status;
}

/* Queues the reading of the cached tokens from `length` up to `end`. */
static galop_status_t read_until(engine_t *e, int end) {
  if (end == e->length)
    return GALOP_OK;
  int size = chunk_size(e, end - e->length);
  int ticks = divide_up(end - e->length, size) + e->layout.groups - 1;
  bool is_long = end - e->length > e->chunk_capacity;
  progress_t progress = progress_start("Reading the prompt", e->session, is_long ? ticks : 0);
  galop_status_t status = GALOP_OK;
  for (int tick = 0; tick < ticks && status == GALOP_OK; tick++)
    if (!(status = queue_tick(e, end, size, tick)))
      status = progress_advance(&progress, 1);
  progress_end(&progress);
  e->length = end;
  return status;
}

static galop_status_t read_tokens(engine_t *e, int end, int32_t *likeliest) {
  GALOP_TRY(read_until(e, end - 1));
  galop_value_t args[] = {galop_object(e->model), galop_int(e->cached[end - 1]),
                          galop_int(end - 1)};
  e->length = end;
  return engine_ask(e, e->read_token, args, 3, 0, likeliest);
}

static galop_status_t read_logits(engine_t *e, float *out) {
  int workers = galop_session_workers(e->session);
  for (int worker = 0; worker < workers; worker++) {
    galop_slice_t part;
    GALOP_TRY(galop_slice_split(0, e->config->vocabulary, 1, workers, worker, &part));
    int64_t length = part.end - part.begin;
    DLTensor host = {NULL, {kDLCPU, 0}, 1, GALOP_FLOAT32, &length, NULL, 0};
    host.data = out + part.begin;
    GALOP_TRY(galop_session_read(e->session, e->logits, worker, &host));
  }
  return GALOP_OK;
}

const engine_ops_t own_engine = {load, reserve, read_tokens, read_logits};
