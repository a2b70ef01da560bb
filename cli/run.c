/* galop run */
#include "run.h"

#include "progress.h"

#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static const char help[] =
    "Usage: galop run MODULE FUNCTION [OPTIONS]\n"
    "Runs a function on every worker. MODULE is a shared library, or the word `builtin`.\n"
    "\n"
    "  --input FILE[:TENSOR][@AXIS]\n"
    "                      an argument: a .npy file or a tensor of a .safetensors file. With\n"
    "                      @AXIS it is split among the workers; without, each gets all of it\n"
    "  --weights PATH      pass every tensor of a file or folder after the inputs, in the order\n"
    "                      that `galop inspect` lists them\n"
    "  --output FILE.npy[@AXIS]\n"
    "                      a result. With @AXIS the workers' results are joined along that axis;\n"
    "                      without, worker 0's is written\n"
    "  --trace FILE.json   write a timeline that Perfetto opens, even if the function fails\n"
    "  --workers N         how many workers (default 1)\n" SESSION_HELP "\n"
    "Example: galop run builtin allreduce_sum --workers 3 --input x.npy@0 --output y.npy@0\n";

enum { OPTION_INPUT = FIRST_OWN_OPTION, OPTION_OUTPUT, OPTION_WEIGHTS, OPTION_TRACE };

typedef struct job {
  arguments_t arguments;
  place_t *inputs, *outputs;
  int input_count, output_count;
  const char *weights, *trace;
  galop_session_t *session;
  galop_value_t *args; /* owned references */
  int32_t arg_count;
  galop_ref_t *module, *function, *results;
} job_t;

static bool exists(const char *path) {
  return access(path, F_OK) == 0;
}

static void take_axis(char *text, place_t *place) {
  char *at = strrchr(text, '@');
  place->has_axis = at && parse_integer(at + 1, INT_MIN, INT_MAX, &place->axis);
  if (place->has_axis)
    *at = 0;
}

/* A file's own name may hold ':' or '@', so the longest reading that exists wins. */
static place_t parse_input(char *text) {
  place_t place = {.path = text};
  if (!exists(text))
    take_axis(text, &place);
  if (exists(text))
    return place;
  for (char *colon = text + strlen(text); colon-- > text;) {
    if (*colon != ':')
      continue;
    *colon = 0;
    if (exists(text)) {
      place.tensor = colon + 1;
      break;
    }
    *colon = ':';
  }
  return place;
}

static const char *take_option(void *context, int option, char *value) {
  job_t *job = context;
  if (!*value)
    return "a path";
  if (option == OPTION_INPUT) {
    job->inputs[job->input_count++] = parse_input(value);
  } else if (option == OPTION_OUTPUT) {
    job->outputs[job->output_count].path = value;
    take_axis(value, &job->outputs[job->output_count++]);
  } else if (option == OPTION_TRACE) {
    job->trace = value;
  } else if (job->weights) {
    return "one path in all";
  } else {
    job->weights = value;
  }
  return NULL;
}

static galop_status_t add_argument(job_t *job, galop_ref_t *weights, const char *name,
                                   galop_value_t axis) {
  if (job->arg_count == GALOP_MAX_ARGUMENTS)
    return GALOP_FAIL(GALOP_ERR_ARGUMENT, "a function takes at most %d tensors",
                      GALOP_MAX_ARGUMENTS);
  galop_value_t args[] = {galop_object(weights), galop_string(name), axis};
  galop_ref_t *tensor;
  GALOP_TRY(call_builtin(job->session, "read_weight", args, 3, &tensor));
  job->args[job->arg_count++] = galop_object(tensor);
  return GALOP_OK;
}

static galop_status_t add_every_tensor(job_t *job, galop_ref_t *weights,
                                       const galop_weights_t *catalog) {
  const galop_weight_info_t *info;
  uint64_t bytes = 0;
  for (size_t i = 0; (info = galop_weights_at(catalog, i)); i++)
    bytes += info->bytes;
  progress_t progress = progress_start("Loading weights", job->session, bytes);
  galop_status_t status = GALOP_OK;
  for (size_t i = 0; status == GALOP_OK && (info = galop_weights_at(catalog, i)); i++) {
    status = add_argument(job, weights, info->name, galop_none());
    if (status == GALOP_OK)
      status = progress_advance(&progress, info->bytes);
  }
  progress_end(&progress);
  return status;
}

/* Adds the tensor at `place`, or with `all` every tensor there. */
static galop_status_t add_arguments(job_t *job, const place_t *place, bool all) {
  galop_weights_t *catalog; /* opened here too, so that a bad file is reported once and plainly */
  const galop_weight_info_t *info;
  galop_ref_t *weights = NULL;
  galop_value_t path = galop_string(place->path);
  GALOP_TRY(galop_weights_open(place->path, &catalog));
  galop_status_t status = all ? GALOP_OK : galop_weights_find(catalog, place->tensor, &info);
  if (status == GALOP_OK)
    status = call_builtin(job->session, "open_weights", &path, 1, &weights);
  if (status == GALOP_OK && !all)
    status = add_argument(job, weights, place->tensor,
                          place->has_axis ? galop_int(place->axis) : galop_none());
  if (status == GALOP_OK && all)
    status = add_every_tensor(job, weights, catalog);
  galop_release(weights);
  galop_release(catalog);
  return status;
}

static galop_status_t run_function(job_t *job) {
  const char *module = job->arguments.operands[0], *function = job->arguments.operands[1];
  if (strcmp(module, "builtin") != 0)
    GALOP_TRY(galop_session_load(job->session, module, &job->module));
  GALOP_TRY(galop_session_function(job->session, job->module, function, &job->function));
  GALOP_TRY(galop_session_sync(job->session, GALOP_ALL_WORKERS));
  for (int i = 0; i < job->input_count; i++)
    GALOP_TRY(add_arguments(job, &job->inputs[i], false));
  if (job->weights)
    GALOP_TRY(add_arguments(job, &(place_t){.path = job->weights}, true));
  GALOP_TRY(
      galop_session_call(job->session, job->function, job->args, job->arg_count, &job->results));
  GALOP_TRY(galop_session_sync(job->session, GALOP_ALL_WORKERS));
  return deliver_results(job->session, job->results, job->outputs, job->output_count);
}

/* Workers that are stuck or gone cannot hand over their recordings. */
static galop_status_t trace_failure(job_t *job, galop_status_t status) {
  char cause[2048];
  snprintf(cause, sizeof cause, "%s", galop_error_message());
  bool written = status != GALOP_ERR_TIMEOUT && status != GALOP_ERR_PEER_LOST &&
                 galop_session_recover(job->session) == GALOP_OK &&
                 galop_trace_end(job->session, job->trace) == GALOP_OK;
  return GALOP_FAIL(status, "%s%s", cause, written ? "" : " (no trace was written)");
}

static galop_status_t run(job_t *job) {
  GALOP_TRY(galop_session_create(&job->arguments.session, &job->session));
  if (!job->session) /* an MPI rank that has served */
    return GALOP_OK;
  if (job->trace)
    GALOP_TRY(galop_trace_begin(job->session));
  galop_status_t status = run_function(job);
  if (job->trace)
    status = status ? trace_failure(job, status) : galop_trace_end(job->session, job->trace);
  return status == GALOP_OK ? galop_session_close(job->session) : status;
}

static int parse_and_run(int argc, char **argv, job_t *job) {
  static const struct option options[] = {HELP_OPTION,
                                          SESSION_OPTIONS,
                                          {"input", required_argument, NULL, OPTION_INPUT},
                                          {"output", required_argument, NULL, OPTION_OUTPUT},
                                          {"weights", required_argument, NULL, OPTION_WEIGHTS},
                                          {"trace", required_argument, NULL, OPTION_TRACE},
                                          {0}};
  int status = parse_arguments(argc, argv, &(grammar_t){help, options, take_option, .context = job},
                               &job->arguments);
  if (status != KEEP_GOING)
    return status;
  if (job->arguments.operand_count != 2)
    return usage_error("run", "name a module and a function");
  return exit_status(run(job));
}

int command_run(int argc, char **argv) {
  job_t job = {.arguments.session.workers = 1,
               .inputs = calloc((size_t)argc, sizeof(place_t)),
               .outputs = calloc((size_t)argc, sizeof(place_t)),
               .args = calloc(GALOP_MAX_ARGUMENTS, sizeof(galop_value_t))};
  int status = job.inputs && job.outputs && job.args ? parse_and_run(argc, argv, &job)
                                                     : exit_status(FAIL_MEMORY());
  for (int32_t i = 0; i < job.arg_count; i++)
    galop_value_clear(&job.args[i]);
  galop_release(job.results);
  galop_release(job.function);
  galop_release(job.module);
  galop_release(job.session);
  free(job.args);
  free(job.outputs);
  free(job.inputs);
  return status;
}
