/* The controller: loads the model on the workers, records the step that takes one token through it,
 * and replays that step for every token. */
#include "config.h"
#include "options.h"
#include "progress.h"

#include <errno.h>
#include <inttypes.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

typedef struct run {
  options_t options;
  config_t config;
  int prompt_length, generated;
  bool can_capture;
  galop_tensor_t *tokens; /* the prompt, then negative for the workers to fill */
  galop_tensor_t *all_logits;
  galop_session_t *session;
  galop_ref_t *module, *model, *logits, *read_prompt, *decode;
  double first_token_at, last_token_at;
  int64_t reserved_bytes, growths_at_first_token, growths;
} run_t;

static double now(void) {
  struct timespec time;
  clock_gettime(CLOCK_MONOTONIC, &time);
  return (double)time.tv_sec + (double)time.tv_nsec / 1e9;
}

static galop_status_t read_prompt(run_t *run) {
  if (run->options.prompt_path && !freopen(run->options.prompt_path, "r", stdin))
    return GALOP_FAIL(GALOP_ERR_NOT_FOUND, "cannot open %s: %s", run->options.prompt_path,
                      strerror(errno));
  int64_t room = (int64_t)run->config.max_positions + 1;
  GALOP_TRY(galop_tensor_create(GALOP_INT32, 1, &room, NULL, NULL, &run->tokens));
  for (char word[32], *end; scanf("%31s", word) == 1; run->prompt_length++) {
    long token = strtol(word, &end, 10);
    if (*end || token < 0 || token >= run->config.vocabulary)
      return GALOP_FAIL(GALOP_ERR_ARGUMENT, "'%s' is not a token id below %d", word,
                        run->config.vocabulary);
    if (run->prompt_length < room)
      ((int32_t *)run->tokens->dl.data)[run->prompt_length] = (int32_t)token;
  }
  if (!run->prompt_length)
    return GALOP_FAIL(GALOP_ERR_ARGUMENT, "the prompt is empty");
  if (run->prompt_length + run->options.new_tokens > room)
    return GALOP_FAIL(GALOP_ERR_ARGUMENT,
                      "a prompt of %d tokens and %d new ones do not fit the model's %d positions",
                      run->prompt_length, run->options.new_tokens, run->config.max_positions);
  memset((int32_t *)run->tokens->dl.data + run->prompt_length, 0xff,
         (size_t)run->options.new_tokens * sizeof(int32_t));
  return GALOP_OK;
}

static galop_status_t call(run_t *run, const char *name, const galop_value_t *args, int32_t count,
                           galop_ref_t **out) {
  galop_ref_t *function;
  GALOP_TRY(galop_session_function(run->session, run->module, name, &function));
  galop_status_t status = galop_session_call(run->session, function, args, count, out);
  galop_release(function);
  return status;
}

/* Every stage loads its own layers at the same time. A call for each also keeps a large model
 * within the session's timeout. */
static galop_status_t load_weights(run_t *run, int64_t context) {
  int stages = run->options.session.groups, steps = (run->config.layers - 1) / stages + 1;
  galop_value_t args[] = {galop_string(run->options.folder), galop_int(context)};
  progress_t progress = progress_start("Loading weights", run->session, (uint64_t)steps);
  galop_status_t status = call(run, "load", args, 2, &run->model);
  for (int i = 0; i < steps && status == GALOP_OK; i++) {
    status = call(run, "load_layer", (galop_value_t[]){galop_object(run->model)}, 1, NULL);
    if (status == GALOP_OK) /* to stop at the first layer that is missing */
      status = galop_session_sync(run->session, GALOP_ALL_WORKERS);
    if (status == GALOP_OK)
      status = progress_advance(&progress, 1);
  }
  progress_end(&progress);
  return status;
}

static galop_status_t load_model(run_t *run) {
  char program[PATH_MAX], module[PATH_MAX + 32];
  if (!realpath("/proc/self/exe", program))
    return GALOP_FAIL(GALOP_ERR_SYSTEM, "cannot find this program: %s", strerror(errno));
  snprintf(module, sizeof module, "%.*s/llama-model.so", (int)(strrchr(program, '/') - program),
           program);
  int64_t length = run->prompt_length + run->options.new_tokens;
  GALOP_TRY(galop_session_load(run->session, module, &run->module));
  GALOP_TRY(load_weights(run, length - 1));

  galop_value_t model = galop_object(run->model);
  galop_ref_t *tokens;
  DLTensor prompt = {run->tokens->dl.data, {kDLCPU, 0}, 1, GALOP_INT32, &length, NULL, 0};
  GALOP_TRY(call(run, "logits", &model, 1, &run->logits));
  GALOP_TRY(call(run, "tokens", &model, 1, &tokens));
  galop_status_t status = galop_session_write(run->session, tokens, GALOP_ALL_WORKERS, &prompt);
  galop_release(tokens);
  return status;
}

/* The other back ends pass data through the host, which cannot be captured. */
static galop_status_t ask_about_capture(run_t *run) {
  galop_ref_t *function = NULL, *result = NULL;
  galop_value_t value = galop_none();
  const char *backend = "";
  galop_status_t status;
  if (!(status = galop_session_function(run->session, NULL, "backend", &function)) &&
      !(status = galop_session_call(run->session, function, NULL, 0, &result)) &&
      !(status = galop_session_get(run->session, result, 0, &value)))
    status = galop_unpack(&value, 1, "s", &backend);
  run->can_capture = strcmp(backend, "cuda") == 0 || strcmp(backend, "nccl") == 0;
  galop_value_clear(&value);
  galop_release(result);
  galop_release(function);
  return status;
}

/* The program returns the next position's token. Within the prompt it need not predict that. */
static galop_status_t record_step(run_t *run, bool predicts, galop_ref_t **out) {
  galop_value_t args[2] = {galop_object(run->model)};
  galop_ref_t *token;
  GALOP_TRY(galop_program_begin(run->session, 0, NULL));
  GALOP_TRY(call(run, "embed", args, 1, NULL));
  for (int layer = 0; layer < run->config.layers; layer++) {
    args[1] = galop_int(layer);
    GALOP_TRY(call(run, "layer", args, 2, NULL));
  }
  if (predicts)
    GALOP_TRY(call(run, "predict", args, 1, NULL));
  GALOP_TRY(call(run, "advance", args, 1, &token));
  galop_status_t status =
      galop_program_end(run->session, token, run->can_capture ? GALOP_PROGRAM_GRAPH : 0, out);
  galop_release(token);
  return status;
}

static galop_status_t next_token(run_t *run, int32_t *token) {
  galop_ref_t *result;
  DLTensor host = {.device = {kDLCPU, 0}, .dtype = GALOP_INT32};
  host.data = token;
  GALOP_TRY(galop_session_call(run->session, run->decode, NULL, 0, &result));
  galop_status_t status = galop_session_read(run->session, result, 0, &host);
  galop_release(result);
  return status;
}

static galop_status_t keep_logits(run_t *run) {
  int workers = galop_session_workers(run->session);
  int64_t shape[] = {run->options.new_tokens, run->config.vocabulary};
  if (!run->all_logits)
    GALOP_TRY(galop_tensor_create(GALOP_FLOAT32, 2, shape, NULL, NULL, &run->all_logits));
  float *row = (float *)run->all_logits->dl.data + run->generated * shape[1];
  for (int worker = 0; worker < workers; worker++) {
    galop_slice_t part;
    GALOP_TRY(galop_slice_split(0, shape[1], 1, workers, worker, &part));
    int64_t length = part.end - part.begin;
    DLTensor host = {row + part.begin, {kDLCPU, 0}, 1, GALOP_FLOAT32, &length, NULL, 0};
    GALOP_TRY(galop_session_read(run->session, run->logits, worker, &host));
  }
  return GALOP_OK;
}

static galop_status_t measure_memory(run_t *run, int64_t *growths) {
  galop_ref_t *memory = NULL;
  galop_status_t status = call(run, "memory", NULL, 0, &memory);
  run->reserved_bytes = 0;
  for (int id = 0; id < galop_session_workers(run->session) && status == GALOP_OK; id++) {
    galop_value_t figures;
    status = galop_session_get(run->session, memory, id, &figures);
    if (status != GALOP_OK)
      break;
    run->reserved_bytes += ((galop_shape_t *)figures.as.pointer)->dims[0];
    *growths += ((galop_shape_t *)figures.as.pointer)->dims[1];
    galop_value_clear(&figures);
  }
  galop_release(memory);
  return status;
}

static bool ends_text(const run_t *run, int32_t token) {
  for (int i = 0; i < run->config.end_token_count && !run->options.ignore_end; i++)
    if (token == run->config.end_tokens[i])
      return true;
  return false;
}

static galop_status_t generate(run_t *run) {
  for (int i = 1; i < run->prompt_length; i++)
    GALOP_TRY(galop_session_call(run->session, run->read_prompt, NULL, 0, NULL));
  for (bool ended = false; run->generated < run->options.new_tokens && !ended; run->generated++) {
    int32_t token = -1;
    GALOP_TRY(next_token(run, &token));
    if (printf("%d\n", token) < 0 || fflush(stdout) != 0)
      return GALOP_FAIL(GALOP_ERR_SYSTEM, "cannot write to standard output: %s", strerror(errno));
    if (run->options.logits_path)
      GALOP_TRY(keep_logits(run));
    if (run->generated == 0) {
      GALOP_TRY(measure_memory(run, &run->growths_at_first_token));
      run->first_token_at = now();
    }
    run->last_token_at = now();
    ended = ends_text(run, token);
  }
  return measure_memory(run, &run->growths);
}

static galop_status_t write_reports(const run_t *run) {
  if (run->all_logits) {
    DLTensor filled = run->all_logits->dl;
    filled.shape = (int64_t[]){run->generated, run->config.vocabulary};
    GALOP_TRY(galop_npy_write(run->options.logits_path, &filled));
  }
  if (run->options.trace_path)
    GALOP_TRY(galop_trace_end(run->session, run->options.trace_path));
  if (!run->options.stats_path)
    return GALOP_OK;
  double seconds = run->last_token_at - run->first_token_at;
  FILE *file = fopen(run->options.stats_path, "w");
  if (file)
    fprintf(file,
            "{\"ms_per_token\": %f, \"reserved_bytes\": %" PRId64 ", \"warm_growths\": %" PRId64
            "}\n",
            run->generated > 1 ? 1e3 * seconds / (run->generated - 1) : 0, run->reserved_bytes,
            run->growths - run->growths_at_first_token);
  if (!file || fclose(file) != 0)
    return GALOP_FAIL(GALOP_ERR_SYSTEM, "cannot write %s: %s", run->options.stats_path,
                      strerror(errno));
  return GALOP_OK;
}

static galop_status_t run_all(run_t *run) {
  GALOP_TRY(galop_session_create(&run->options.session, &run->session));
  if (!run->session) /* an MPI rank that has served */
    return GALOP_OK;
  GALOP_TRY(config_read(run->options.folder, &run->config));
  GALOP_TRY(read_prompt(run));
  if (run->options.trace_path)
    GALOP_TRY(galop_trace_begin(run->session));
  GALOP_TRY(load_model(run));
  GALOP_TRY(ask_about_capture(run));
  GALOP_TRY(record_step(run, false, &run->read_prompt));
  GALOP_TRY(record_step(run, true, &run->decode));
  GALOP_TRY(generate(run));
  GALOP_TRY(write_reports(run));
  return galop_session_close(run->session);
}

int main(int argc, char **argv) {
  run_t run = {.options = parse_options(argc, argv)};
  galop_status_t status = run_all(&run);
  if (status != GALOP_OK)
    fprintf(stderr, "llama: %s\n", galop_error_message());
  void *handles[] = {run.decode, run.read_prompt, run.logits,     run.model,
                     run.module, run.session,     run.all_logits, run.tokens};
  for (size_t i = 0; i < sizeof handles / sizeof *handles; i++)
    galop_release(handles[i]);
  return status != GALOP_OK;
}
