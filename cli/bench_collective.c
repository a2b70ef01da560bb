/* The cost of a collective, replayed many times in one program. */
#include "benchmarks.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

typedef enum source { FROM_NOBODY, FROM_ALL, FROM_FIRST, FROM_EACH } source_t;
typedef enum target { TO_ALL, TO_FIRST, TO_LAST } target_t;

typedef struct collective {
  const char *name;
  bool send_parted, recv_parted; /* has a part for each rank */
  source_t source;               /* summed over all, the first rank's, or rank p's in part p */
  target_t target;
  int bus_factor; /* nccl-tests multiplies by this times (n - 1) / n; 0 leaves the rate as it is */
} collective_t;

static const collective_t collectives[] = {
    {"barrier", false, false, FROM_NOBODY, TO_ALL, 0},
    {"allreduce", false, false, FROM_ALL, TO_ALL, 2},
    {"reduce", false, false, FROM_ALL, TO_FIRST, 0},
    {"reduce_scatter", true, false, FROM_ALL, TO_ALL, 1},
    {"allgather", false, true, FROM_EACH, TO_ALL, 1},
    {"broadcast", false, false, FROM_FIRST, TO_ALL, 0},
    {"scatter", true, false, FROM_FIRST, TO_ALL, 1},
    {"gather", false, true, FROM_EACH, TO_FIRST, 1},
    {"all_to_all", true, true, FROM_EACH, TO_ALL, 1},
    {"send_recv", false, false, FROM_FIRST, TO_LAST, 0},
};

static const collective_t *find_collective(const char *name) {
  for (size_t i = 0; i < sizeof collectives / sizeof *collectives; i++)
    if (strcmp(name, collectives[i].name) == 0)
      return &collectives[i];
  return NULL;
}

bool is_collective(const char *name) {
  return find_collective(name) != NULL;
}

typedef struct trial {
  const collective_t *collective;
  galop_session_t *session;
  int workers, ranks; /* `ranks` in each group */
  int64_t part;       /* elements */
  int repeats;
  char method[64];
  galop_tensor_t *host_send, *host_recv;
  galop_ref_t *function, *send, *recv, *program;
} trial_t;

/* Small whole numbers, so that sums are exact. */
static float input_at(int worker, int64_t index) {
  return (float)(index % 251 + 3 * worker + 1);
}

static float expected_at(const trial_t *trial, int worker, int64_t index) {
  const collective_t *collective = trial->collective;
  int rank = worker % trial->ranks, first = worker - rank;
  int64_t at = index % trial->part + (collective->send_parted ? rank * trial->part : 0);
  if (collective->source != FROM_ALL)
    return input_at(first + (int)(index / trial->part), at);
  float sum = 0;
  for (int peer = 0; peer < trial->ranks; peer++)
    sum += input_at(first + peer, at);
  return sum;
}

static galop_status_t make_tensor(trial_t *trial, bool parted, galop_tensor_t **host,
                                  galop_ref_t **remote) {
  int64_t count = trial->part * (parted ? trial->ranks : 1);
  GALOP_TRY(galop_tensor_create(GALOP_FLOAT32, 1, &count, NULL, NULL, host));
  GALOP_TRY(galop_fill((*host)->dl.data, 0, galop_tensor_bytes(&(*host)->dl), NULL));
  GALOP_TRY(galop_session_empty(trial->session, GALOP_FLOAT32, 1, &count, remote));
  return galop_session_write(trial->session, *remote, GALOP_ALL_WORKERS, &(*host)->dl);
}

static galop_status_t prepare(trial_t *trial) {
  GALOP_TRY(make_tensor(trial, trial->collective->send_parted, &trial->host_send, &trial->send));
  GALOP_TRY(make_tensor(trial, trial->collective->recv_parted, &trial->host_recv, &trial->recv));
  const DLTensor *send = &trial->host_send->dl;
  for (int worker = 0; worker < trial->workers; worker++) {
    for (int64_t i = 0; i < send->shape[0]; i++)
      ((float *)send->data)[i] = input_at(worker, i);
    GALOP_TRY(galop_session_write(trial->session, trial->send, worker, send));
  }
  return galop_session_function(trial->session, NULL, trial->collective->name, &trial->function);
}

static galop_status_t record(trial_t *trial, unsigned flags) {
  const collective_t *collective = trial->collective;
  galop_value_t args[5];
  int32_t count = 0;
  if (collective->source != FROM_NOBODY)
    args[count++] = galop_object(trial->send);
  if (collective->source == FROM_ALL)
    args[count++] = galop_int(GALOP_SUM);
  args[count++] = galop_bool(true);
  if (collective->source != FROM_NOBODY)
    args[count++] = galop_object(trial->recv);
  if (collective->target == TO_LAST) {
    args[count++] = galop_int(0);
    args[count++] = galop_int(trial->ranks - 1);
  }
  GALOP_TRY(galop_program_begin(trial->session, 0, NULL));
  for (int i = 0; i < trial->repeats; i++)
    GALOP_TRY(galop_session_call(trial->session, trial->function, args, count, NULL));
  return galop_program_end(trial->session, NULL, flags, &trial->program);
}

static galop_status_t run_batch(void *context) {
  const trial_t *trial = context;
  GALOP_TRY(galop_session_call(trial->session, trial->program, NULL, 0, NULL));
  return galop_session_sync(trial->session, GALOP_ALL_WORKERS);
}

static galop_status_t check(const trial_t *trial) {
  const DLTensor *recv = &trial->host_recv->dl;
  target_t target = trial->collective->target;
  for (int worker = 0; worker < trial->workers; worker++) {
    if (target != TO_ALL && worker % trial->ranks != (target == TO_FIRST ? 0 : trial->ranks - 1))
      continue;
    GALOP_TRY(galop_session_read(trial->session, trial->recv, worker, recv));
    for (int64_t i = 0; i < recv->shape[0]; i++)
      if (((float *)recv->data)[i] != expected_at(trial, worker, i))
        return GALOP_FAIL(GALOP_ERR_MISMATCH, "%s is wrong on worker %d at element %" PRId64,
                          trial->collective->name, worker, i);
  }
  return GALOP_OK;
}

static void report(const bench_t *bench, const trial_t *trial, int64_t bytes, timing_t timing) {
  int factor = trial->collective->bus_factor;
  double rate = (double)bytes / timing.median_us / 1e3;
  double bus_rate = factor ? rate * factor * (trial->ranks - 1) / trial->ranks : rate;
  if (bench->rows)
    json_object_array_add(bench->rows,
                          JSON_RECORD({"name", json_text(trial->collective->name)},
                                      {"bytes", json_object_new_int64(bytes)},
                                      {"time_us", json_object_new_double(timing.median_us)},
                                      {"spread", json_object_new_double(timing.spread)},
                                      {"algbw_gb_s", json_object_new_double(rate)},
                                      {"busbw_gb_s", json_object_new_double(bus_rate)},
                                      {"method", json_text(trial->method)}));
  else
    printf("%12" PRId64 " %12.2f %7.0f%% %13.2f %13.2f  %s\n", bytes, timing.median_us,
           100 * timing.spread, rate, bus_rate, trial->method);
}

/* Asks for the back end and algorithm. What passes through the host cannot be captured. */
static galop_status_t ask_method(trial_t *trial, bool *can_capture) {
  const collective_t *collective = trial->collective;
  galop_ref_t *ref;
  galop_value_t value = galop_none();
  galop_value_t args[] = {galop_string(collective->target == TO_LAST ? "send" : collective->name),
                          galop_dtype(GALOP_FLOAT32), galop_int(trial->part), galop_none(),
                          galop_bool(true)};
  const char *text = "";
  GALOP_TRY(call_builtin(trial->session, "explain", args, 5, &ref));
  galop_status_t status = galop_session_get(trial->session, ref, 0, &value);
  if (status == GALOP_OK)
    status = galop_unpack(&value, 1, "s", &text);
  snprintf(trial->method, sizeof trial->method, "%.*s", (int)strcspn(text, ":"), text);
  *can_capture = !strstr(trial->method, "the host");
  galop_value_clear(&value);
  galop_release(ref);
  return status;
}

/* Processes that share a GPU do, at milliseconds a turn. */
static bool take_turns(const bench_t *bench) {
  int gpus = 0;
  galop_device_count(kDLCUDA, &gpus);
  return bench->arguments.session.mode != GALOP_MODE_THREAD &&
         gpus < galop_session_workers(bench->session);
}

static galop_status_t run_trial(const bench_t *bench, trial_t *trial, int64_t bytes) {
  const galop_session_options_t *options = &bench->arguments.session;
  bool on_gpu_alone = false;
  if (trial->collective->source != FROM_NOBODY)
    GALOP_TRY(ask_method(trial, &on_gpu_alone));
  int64_t most = options->device_type != kDLCUDA ? (options->mode >= GALOP_MODE_MPI ? 1000 : 20000)
                 : take_turns(bench)             ? 4
                                                 : 200;
  int64_t repeats = (64 << 20) / (bytes + 1) + 1;
  trial->repeats = (int)(repeats < most ? repeats : most);
  timing_t timing;
  GALOP_TRY(prepare(trial));
  GALOP_TRY(record(trial, on_gpu_alone ? GALOP_PROGRAM_GRAPH : 0));
  GALOP_TRY(time_batches(run_batch, trial, trial->repeats, &timing));
  GALOP_TRY(check(trial));
  report(bench, trial, bytes, timing);
  return GALOP_OK;
}

galop_status_t bench_collective(bench_t *bench, const char *name) {
  const galop_session_options_t *options = &bench->arguments.session;
  const collective_t *collective = find_collective(name);
  int workers = galop_session_workers(bench->session);
  int ranks = workers / (options->groups ? options->groups : 1);
  int64_t part_bytes =
      (int64_t)sizeof(float) * (collective->send_parted || collective->recv_parted ? ranks : 1);
  if (!bench->rows)
    printf("%12s %12s %8s %13s %13s  %s\n", "size (B)", "time (us)", "spread", "algbw (GB/s)",
           "busbw (GB/s)", "method");
  galop_status_t status = GALOP_OK;
  for (int64_t size = bench->min_bytes, last = -1; size <= bench->max_bytes && !status; size *= 4) {
    int64_t part = collective->source == FROM_NOBODY ? 0 : (size + part_bytes - 1) / part_bytes;
    if (part == last)
      continue;
    last = part;
    trial_t trial = {collective, bench->session, workers, ranks, .part = part};
    status = run_trial(bench, &trial, part * part_bytes);
    void *handles[] = {trial.program,  trial.recv,      trial.send,
                       trial.function, trial.host_recv, trial.host_send};
    for (size_t i = 0; i < sizeof handles / sizeof *handles; i++)
      galop_release(handles[i]);
  }
  return status;
}
