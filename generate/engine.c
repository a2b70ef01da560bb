#include "engine.h"

#include "progress.h"

#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <unistd.h>

/* Tokens in a chunk: enough to keep matrix products efficient, and no more, for memory's sake. */
enum { CPU_CHUNK = 256, GPU_CHUNK = MAX_CHUNK, CHUNKS_PER_STAGE = 4 };

static int divide_up(int count, int each) {
  return (count + each - 1) / each;
}

static galop_status_t call(engine_t *e, const char *name, const galop_value_t *args, int32_t count,
                           galop_ref_t **out) {
  galop_ref_t *function;
  GALOP_TRY(galop_session_function(e->session, e->module, name, &function));
  galop_status_t status = galop_session_call(e->session, function, args, count, out);
  galop_release(function);
  return status;
}

void installed_path(const char *name, char path[PATH_MAX]) {
  Dl_info library;
  dladdr(galop_version(), &library);
  int folder = (int)(strrchr(library.dli_fname, '/') - library.dli_fname);
  snprintf(path, PATH_MAX, "%.*s/%s", folder, library.dli_fname, name);
  if (access(path, F_OK) != 0)
    snprintf(path, PATH_MAX, "%.*s/galop/%s", folder, library.dli_fname, name);
}

static galop_status_t load_module(engine_t *e) {
  char path[PATH_MAX];
  installed_path("galop-generate.so", path);
  GALOP_TRY(galop_session_load(e->session, path, &e->module));
  GALOP_TRY(galop_session_function(e->session, e->module, "prompt", &e->read_prompt));
  return galop_session_function(e->session, e->module, "token", &e->read_token);
}

/* Loading and prompts take a call for each, which keeps a large model within the timeout. */
static int layers_per_stage(const engine_t *e) {
  return divide_up(e->config->layers, e->layout.groups);
}

galop_status_t engine_open(galop_session_t *session, const galop_session_options_t *layout,
                           const char *folder, const config_t *config, engine_t *e) {
  *e = (engine_t){.session = session, .layout = *layout, .config = config};
  e->layout.groups = MAX(layout->groups, 1);
  GALOP_TRY(load_module(e));
  progress_t progress = progress_start("Loading weights", session, (uint64_t)layers_per_stage(e));
  galop_status_t status = call(e, "load", (galop_value_t[]){galop_string(folder)}, 1, &e->model);
  for (int i = 0; i < layers_per_stage(e) && status == GALOP_OK; i++)
    if (!(status = call(e, "load_layer", (galop_value_t[]){galop_object(e->model)}, 1, NULL)) &&
        !(status = galop_session_sync(session, GALOP_ALL_WORKERS))) /* to stop at a missing one */
      status = progress_advance(&progress, 1);
  progress_end(&progress);
  return status;
}

void engine_close(engine_t *e) {
  void *handles[] = {e->logits, e->model, e->read_token, e->read_prompt, e->module};
  for (size_t i = 0; i < sizeof handles / sizeof *handles; i++)
    galop_release(handles[i]);
  free(e->cached);
}

galop_status_t engine_reserve(engine_t *e, int length) {
  if (length <= e->context)
    return GALOP_OK;
  int context = MAX(length, (int)MIN(2L * e->context, e->config->max_positions));
  galop_release(e->logits);
  free(e->cached);
  e->logits = NULL;
  e->length = 0;
  e->context = context;
  e->chunk_capacity = MIN(context, e->layout.device_type == kDLCUDA ? GPU_CHUNK : CPU_CHUNK);
  if (!(e->cached = calloc((size_t)context, sizeof *e->cached)))
    return GALOP_FAIL(GALOP_ERR_MEMORY, "out of host memory");
  galop_value_t args[] = {galop_object(e->model), galop_int(context), galop_int(e->chunk_capacity)};
  GALOP_TRY(call(e, "reserve", args, 3, &e->logits));
  return galop_session_sync(e->session, GALOP_ALL_WORKERS);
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

/* Some kinds of RoPE change with the sequence's length, and the keys in the cache then go stale. */
static bool rope_is_unchanged(const config_t *config, int length) {
  rope_t first = {0}, now = {0};
  config_rope(config, 1, &first);
  config_rope(config, length, &now);
  for (int i = 0; i < config->head_dim / 2; i++)
    if (first.frequencies[i] != now.frequencies[i])
      return false;
  return first.scale == now.scale;
}

galop_status_t engine_start(engine_t *e, const int32_t *tokens, int count, int *read,
                            int32_t *likeliest) {
  int kept = 0;
  if (rope_is_unchanged(e->config, MAX(count, e->length)))
    while (kept < MIN(e->length, count - 1) && e->cached[kept] == tokens[kept])
      kept++;
  e->length = kept;
  *read = count - kept;
  memcpy(e->cached, tokens, (size_t)count * sizeof *tokens);
  GALOP_TRY(read_until(e, count - 1));
  return engine_append(e, tokens[count - 1], likeliest);
}

galop_status_t engine_append(engine_t *e, int32_t token, int32_t *likeliest) {
  galop_value_t args[] = {galop_object(e->model), galop_int(token), galop_int(e->length)}, value;
  galop_ref_t *result;
  e->cached[e->length++] = token;
  GALOP_TRY(galop_session_call(e->session, e->read_token, args, 3, &result));
  galop_status_t status = galop_session_get(e->session, result, 0, &value);
  galop_release(result);
  if (status == GALOP_OK)
    *likeliest = (int32_t)value.as.integer;
  return status;
}

galop_status_t engine_logits(engine_t *e, float *out) {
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

galop_status_t engine_memory(engine_t *e, int64_t *reserved_bytes, int64_t *growths) {
  galop_ref_t *memory = NULL;
  galop_status_t status = call(e, "memory", NULL, 0, &memory);
  *reserved_bytes = *growths = 0;
  for (int id = 0; id < galop_session_workers(e->session) && status == GALOP_OK; id++) {
    galop_value_t figures;
    if ((status = galop_session_get(e->session, memory, id, &figures)) != GALOP_OK)
      break;
    *reserved_bytes += ((galop_shape_t *)figures.as.pointer)->dims[0];
    *growths += ((galop_shape_t *)figures.as.pointer)->dims[1];
    galop_value_clear(&figures);
  }
  galop_release(memory);
  return status;
}
