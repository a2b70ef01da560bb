/* A run of the command: prompts in, tokens and reports out. */
#include "cli.h"
#include "engine.h"
#include "text.h"

#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <time.h>

typedef struct run {
  const request_t *request;
  galop_session_options_t layout;
  library_t library; /* if the request names one */
  config_t config;
  galop_session_t *session;
  engine_t engine;
  front_end_t front_end;
  FILE *in, *out; /* for ids: the standard ones, or the front end's */
  char *line;     /* of the input */
  size_t line_capacity;
  int32_t *prompt;
  int prompt_length, new_tokens;
  float *logits; /* a row for each new token if they are to be written, and otherwise one */
  size_t logit_rows;
  candidate_t *scratch; /* for sampling */
  char stats[512];      /* of the latest answer, as JSON */
} run_t;

static double now_ms(void) {
  struct timespec time;
  clock_gettime(CLOCK_MONOTONIC, &time);
  return (double)time.tv_sec * 1e3 + (double)time.tv_nsec / 1e6;
}

static galop_status_t resize(void *pointer, size_t count, size_t each) {
  void *resized = reallocarray(*(void **)pointer, count, each);
  if (!resized)
    return GALOP_FAIL(GALOP_ERR_MEMORY, "out of host memory");
  *(void **)pointer = resized;
  return GALOP_OK;
}

static galop_status_t parse_prompt(run_t *run, char *text) {
  const config_t *config = &run->config;
  const char *spaces = " \t\r\n\v\f";
  GALOP_TRY(resize(&run->prompt, strlen(text) / 2 + 1, sizeof *run->prompt));
  for (char *rest, *end, *word = strtok_r(text, spaces, &rest); word;
       word = strtok_r(NULL, spaces, &rest)) {
    long token = strtol(word, &end, 10);
    if (*end || token < 0 || token >= config->vocabulary)
      return GALOP_FAIL(GALOP_ERR_ARGUMENT, "'%.31s' is not a token id below %d", word,
                        config->vocabulary);
    run->prompt[run->prompt_length++] = (int32_t)token;
  }
  if (!run->prompt_length)
    return GALOP_FAIL(GALOP_ERR_ARGUMENT, "the prompt is empty");
  int room = config->max_positions - run->prompt_length + 1; /* the last new token is not read */
  run->new_tokens = run->request->new_tokens;
  if (run->request->stops_when_full)
    run->new_tokens = MAX(1, MIN(run->new_tokens, room));
  if (run->new_tokens > room)
    return GALOP_FAIL(GALOP_ERR_ARGUMENT,
                      "a prompt of %d tokens and %d new ones do not fit the %d positions that the "
                      "model's \"%s\" allows",
                      run->prompt_length, run->new_tokens, config->max_positions,
                      config->positions_key);
  return GALOP_OK;
}

/* Leaves an empty prompt when there are no more turns. */
static galop_status_t read_prompt(run_t *run) {
  bool in_turns = run->request->in_turns;
  run->prompt_length = 0;
  char *line = run->line; /* the analyzer loses sight of memory that getdelim puts in a field */
  size_t capacity = run->line_capacity;
  ssize_t size = getdelim(&line, &capacity, in_turns ? '\n' : 0, run->in);
  run->line = line;
  run->line_capacity = capacity;
  if (ferror(run->in))
    return GALOP_FAIL(GALOP_ERR_SYSTEM, "cannot read the prompt: %s", strerror(errno));
  if (size < 0)
    return in_turns ? GALOP_OK : GALOP_FAIL(GALOP_ERR_ARGUMENT, "the prompt is empty");
  if (strlen(run->line) != (size_t)size)
    return GALOP_FAIL(GALOP_ERR_FORMAT,
                      "the prompt's ids must be UTF-8 text, not UTF-16 or binary");
  return parse_prompt(run, run->line + (strncmp(run->line, "\xef\xbb\xbf", 3) == 0 ? 3 : 0));
}

static galop_status_t flush_output(const run_t *run) {
  if (fflush(run->out) != 0)
    return GALOP_FAIL(GALOP_ERR_SYSTEM, "cannot write to standard output: %s", strerror(errno));
  return GALOP_OK;
}

/* Replaces the likeliest token with a drawn one, if that was asked for, and prints it. */
static galop_status_t emit(run_t *run, int32_t *token) {
  const request_t *request = run->request;
  size_t row = request->logits_path ? run->logit_rows++ : 0;
  if (request->logits_path || request->sampling.temperature > 0)
    GALOP_TRY(engine_logits(&run->engine, run->logits + row * run->config.vocabulary));
  if (request->sampling.temperature > 0)
    *token =
        sample(&request->sampling, run->engine.length, run->logits + row * run->config.vocabulary,
               run->config.vocabulary, run->scratch);
  fprintf(run->out, "%d\n", *token);
  return flush_output(run);
}

static bool ends_text(const run_t *run, int32_t token) {
  for (int i = 0; i < run->config.end_token_count && !run->request->ignore_end; i++)
    if (token == run->config.end_tokens[i])
      return true;
  return false;
}

static galop_status_t answer(run_t *run) {
  const request_t *request = run->request;
  engine_t *engine = &run->engine;
  size_t rows = request->logits_path ? run->logit_rows + (size_t)run->new_tokens : 1;
  GALOP_TRY(resize(&run->logits, rows, (size_t)run->config.vocabulary * sizeof(float)));
  GALOP_TRY(engine_reserve(engine, run->prompt_length + run->new_tokens - 1));

  int read, generated = 1;
  int32_t token;
  int64_t reserved_bytes, cold_growths, growths;
  double started = now_ms();
  GALOP_TRY(engine_start(engine, run->prompt, run->prompt_length, &read, &token));
  double prompt_ms = now_ms() - started;
  GALOP_TRY(emit(run, &token));
  GALOP_TRY(engine_memory(engine, &reserved_bytes, &cold_growths));

  for (started = now_ms(); generated < run->new_tokens && !ends_text(run, token); generated++) {
    GALOP_TRY(engine_append(engine, token, &token));
    GALOP_TRY(emit(run, &token));
  }
  double ms_per_token = generated > 1 ? (now_ms() - started) / (generated - 1) : 0;
  GALOP_TRY(engine_memory(engine, &reserved_bytes, &growths));
  char seed[48] = "";
  if (request->sampling.temperature > 0)
    snprintf(seed, sizeof seed, ", \"seed\": %" PRIu64, request->sampling.seed);
  snprintf(run->stats, sizeof run->stats,
           "{\"prompt_tokens\": %d, \"prompt_ms\": %f, \"new_tokens\": %d, \"ms_per_token\": %f, "
           "\"ended\": %s, \"reserved_bytes\": %" PRId64 ", \"warm_growths\": %" PRId64 "%s}\n",
           read, prompt_ms, generated, ms_per_token, ends_text(run, token) ? "true" : "false",
           reserved_bytes, growths - cold_growths, seed);
  return GALOP_OK;
}

static galop_status_t write_reports(const run_t *run) {
  const request_t *request = run->request;
  int64_t shape[] = {(int64_t)run->logit_rows, run->config.vocabulary};
  DLTensor logits = {run->logits, {kDLCPU, 0}, 2, GALOP_FLOAT32, shape, NULL, 0};
  galop_file_t files[2];
  size_t count = 0;
  if (request->logits_path)
    files[count++] = (galop_file_t){.path = request->logits_path, .tensor = &logits};
  if (request->stats_path && *run->stats)
    files[count++] = (galop_file_t){request->stats_path, NULL, {run->stats, strlen(run->stats)}};
  GALOP_TRY(galop_files_write(files, count));
  return request->trace_path ? galop_trace_end(run->session, request->trace_path) : GALOP_OK;
}

static galop_status_t read_config(run_t *run, const char *folder) {
  if (!run->request->library_path)
    return config_read(folder, &run->config);
  GALOP_TRY(config_read_tokens(folder, &run->config));
  run->config.max_positions = run->library.max_positions;
  run->config.positions_key = run->library.positions_key;
  return GALOP_OK;
}

static galop_status_t prepare(run_t *run) {
  const request_t *request = run->request;
  const char *folder = request->model;
  if (!request->takes_ids) {
    GALOP_TRY(front_end_start(request, &run->front_end));
    folder = run->front_end.folder;
    run->in = run->front_end.from;
    run->out = run->front_end.to;
  }
  if (request->input_path && !freopen(request->input_path, "r", stdin))
    return GALOP_FAIL(GALOP_ERR_NOT_FOUND, "cannot open %s: %s", request->input_path,
                      strerror(errno));
  GALOP_TRY(read_config(run, folder));
  GALOP_TRY(resize(&run->scratch, (size_t)run->config.vocabulary, sizeof *run->scratch));
  if (!request->in_turns) /* before the slow part, in case it is refused */
    GALOP_TRY(read_prompt(run));
  if (!request->takes_ids)
    GALOP_TRY(front_end_fetch_weights(&run->front_end));
  if (request->trace_path)
    GALOP_TRY(galop_trace_begin(run->session));
  GALOP_TRY(engine_open(run->session, &run->layout, folder, &run->config,
                        request->library_path ? &run->library : NULL, &run->engine));
  return request->takes_ids ? GALOP_OK : front_end_proceed(&run->front_end);
}

static galop_status_t run_all(run_t *run) {
  const request_t *request = run->request;
  if (request->library_path) {
    GALOP_TRY(library_read(request->library_path, &run->library));
    GALOP_TRY(library_choose_layout(&run->library, &run->layout));
  }
  GALOP_TRY(galop_session_create(&run->layout, &run->session));
  if (!run->session) /* an MPI rank that has served */
    return GALOP_OK;
  GALOP_TRY(prepare(run));
  if (!request->in_turns)
    GALOP_TRY(answer(run));
  while (request->in_turns) {
    GALOP_TRY(read_prompt(run));
    if (!run->prompt_length)
      break;
    GALOP_TRY(answer(run));
    fputs(run->stats, run->out);
    GALOP_TRY(flush_output(run));
  }
  GALOP_TRY(write_reports(run));
  return galop_session_close(run->session);
}

int generate(const request_t *request) {
  run_t run = {.request = request, .layout = request->session, .in = stdin, .out = stdout};
  galop_status_t status = run_all(&run);
  char cause[1024];
  snprintf(cause, sizeof cause, "%s", galop_error_message());
  engine_close(&run.engine);
  galop_release(run.session);
  void *buffers[] = {run.line, run.prompt, run.logits, run.scratch};
  for (size_t i = 0; i < sizeof buffers / sizeof *buffers; i++)
    free(buffers[i]);
  if (!front_end_finish(&run.front_end))
    return EXIT_FAILED;
  return exit_status(status == GALOP_OK ? GALOP_OK : GALOP_FAIL(status, "%s", cause));
}
