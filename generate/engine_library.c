/* Driving a model that is in a compiled library. compiled.c is the workers' side. */
#include "engine.h"

#include "progress.h"

#include <sys/param.h>

enum { LOADING_STEPS = 32 };

/* Only the last stage has logits, and each of its workers has all. */
static int last_stage(const engine_t *e) {
  return e->layout.workers - e->library->shards;
}

static galop_status_t load_parameters(engine_t *e, galop_ref_t *loader, galop_ref_t **out) {
  int steps = MIN(e->library->parameters, LOADING_STEPS);
  galop_ref_t *load;
  GALOP_TRY(galop_session_function(e->session, NULL, "galop.mlc.load", &load));
  progress_t progress = progress_start("Loading weights", e->session, (uint64_t)steps);
  galop_status_t status = GALOP_OK;
  for (int step = 1; step <= steps && status == GALOP_OK; step++) {
    galop_value_t args[] = {galop_object(loader),
                            galop_int((int64_t)e->library->parameters * step / steps)};
    if ((status = galop_session_call(e->session, load, args, 2, NULL)) == GALOP_OK)
      status = progress_advance(&progress, 1);
  }
  progress_end(&progress);
  if (status == GALOP_OK)
    status = galop_session_call(e->session, load, (galop_value_t[]){galop_object(loader)}, 1, out);
  galop_release(load);
  return status;
}

static galop_status_t load(engine_t *e, const char *folder) {
  galop_ref_t *library = NULL, *open = NULL, *loader = NULL, *parameters = NULL;
  GALOP_TRY(galop_session_function(e->session, e->module, "compiled_begin", &e->begin_step));
  GALOP_TRY(galop_session_function(e->session, e->module, "compiled_run", &e->run_step));
  GALOP_TRY(galop_session_function(e->session, e->module, "compiled_end", &e->end_step));
  galop_status_t status = galop_session_load(e->session, e->library->path, &library);
  if (status == GALOP_OK)
    status = galop_session_function(e->session, NULL, "galop.mlc.open", &open);
  if (status == GALOP_OK)
    status = galop_session_call(e->session, open,
                                (galop_value_t[]){galop_string(folder), galop_object(library)}, 2,
                                &loader);
  if (status == GALOP_OK)
    status = load_parameters(e, loader, &parameters);
  galop_value_t args[] = {galop_object(library), galop_object(parameters),
                          galop_int(e->config->vocabulary)};
  if (status == GALOP_OK)
    status = engine_call(e, "compiled_open", args, 3, &e->model);
  void *handles[] = {parameters, loader, open, library};
  for (size_t i = 0; i < sizeof handles / sizeof *handles; i++)
    galop_release(handles[i]);
  return status == GALOP_OK ? galop_session_sync(e->session, GALOP_ALL_WORKERS) : status;
}

static void forget_recording(engine_t *e) {
  galop_release(e->recorded_step);
  e->recorded_step = NULL;
  e->recorded_pages = 0;
}

static galop_status_t reserve(engine_t *e) {
  forget_recording(e);
  e->chunk_capacity = MIN(e->context, e->library->chunk_capacity);
  galop_value_t args[] = {galop_object(e->model), galop_int(e->context),
                          galop_int(e->chunk_capacity)};
  return engine_call(e, "compiled_reserve", args, 3, &e->logits);
}

static galop_status_t record_step(engine_t *e, int pages) {
  galop_ref_t *logits = NULL;
  forget_recording(e);
  GALOP_TRY(galop_program_begin(e->session, 0, NULL));
  GALOP_TRY(galop_session_call(e->session, e->run_step, (galop_value_t[]){galop_object(e->model)},
                               1, &logits));
  galop_status_t status =
      galop_program_end(e->session, logits, GALOP_PROGRAM_GRAPH, &e->recorded_step);
  galop_release(logits);
  e->recorded_pages = pages;
  return status;
}

/* A GPU replays a graph for a single token. TVM's cache packs its tables into one buffer, and a
 * graph holds their places and sizes, which follow from the number of pages that the sequence
 * touches and of those that a sliding window does. The second also changes as a page fills, so
 * that step runs with no graph. So does the first token, which loads the kernels. */
static galop_status_t queue_run(engine_t *e, int count, galop_ref_t **logits) {
  int pages = e->length / PAGE_TOKENS + 1;
  if (e->layout.device_type != kDLCUDA || count > 1 || !e->has_decoded ||
      e->length % PAGE_TOKENS == 0)
    return galop_session_call(e->session, e->run_step, (galop_value_t[]){galop_object(e->model)}, 1,
                              logits);
  if (pages != e->recorded_pages)
    GALOP_TRY(record_step(e, pages));
  return galop_session_call(e->session, e->recorded_step, NULL, 0, logits);
}

/* Reads `count` more tokens. It waits only if `likeliest` is given. */
static galop_status_t step(engine_t *e, int count, int32_t *likeliest) {
  galop_bytes_t tokens = {(char *)(e->cached + e->length), (size_t)count * sizeof *e->cached};
  galop_value_t args[] = {galop_object(e->model),
                          galop_int(e->length),
                          {GALOP_TYPE_BORROWED_BYTES, 0, {.pointer = &tokens}}};
  galop_ref_t *logits;
  GALOP_TRY(galop_session_call(e->session, e->begin_step, args, 3, NULL));
  e->length += count;
  GALOP_TRY(queue_run(e, count, &logits));
  e->has_decoded |= count == 1;
  args[1] = galop_object(logits);
  galop_status_t status = likeliest ? engine_ask(e, e->end_step, args, 2, last_stage(e), likeliest)
                                    : galop_session_call(e->session, e->end_step, args, 2, NULL);
  galop_release(logits);
  return status;
}

static galop_status_t read_tokens(engine_t *e, int end, int32_t *likeliest) {
  int whole_chunks = (end - e->length - 1) / e->chunk_capacity;
  galop_status_t status = GALOP_OK;
  if (whole_chunks) {
    progress_t progress = progress_start("Reading the prompt", e->session, (uint64_t)whole_chunks);
    for (int i = 0; i < whole_chunks && status == GALOP_OK; i++)
      if ((status = step(e, e->chunk_capacity, NULL)) == GALOP_OK)
        status = progress_advance(&progress, 1);
    progress_end(&progress);
  }
  return status == GALOP_OK ? step(e, end - e->length, likeliest) : status;
}

static galop_status_t read_logits(engine_t *e, float *out) {
  int64_t length = e->config->vocabulary;
  DLTensor host = {NULL, {kDLCPU, 0}, 1, GALOP_FLOAT32, &length, NULL, 0};
  host.data = out;
  return galop_session_read(e->session, e->logits, last_stage(e), &host);
}

const engine_ops_t library_engine = {load, reserve, read_tokens, read_logits};
