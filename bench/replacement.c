/* replacement cpu|cuda MIB: how soon a session of four processes serves again once one has died,
 * against the time that a session of one takes to start and to load as much.
 *
 * Each worker reads MIB of 64 tensors. Serving is a sum of the last one over the workers, checked.
 */
#include "samples.h"

#include <signal.h>
#include <string.h>
#include <unistd.h>

enum { WORKERS = 4, TENSORS = 64, TURNS = 5 };

typedef struct model {
  galop_session_t *session;
  galop_ref_t *sum, *slices[TENSORS];
} model_t;

static DLDeviceType device;
static size_t elements; /* of one slice */

/* A safetensors file in which every element is 1. */
static void write_checkpoint(char *path, int workers) {
  char header[TENSORS * 128] = "";
  size_t count = elements * (size_t)workers, bytes = count * sizeof(int32_t);
  uint64_t length = 0;
  for (size_t i = 0; i < TENSORS; i++)
    length += (size_t)snprintf(
        header + length, sizeof header - length,
        "%c\"%zu\":{\"dtype\":\"I32\",\"shape\":[%zu],\"data_offsets\":[%zu,%zu]}%s", i ? ',' : '{',
        i, count, i * bytes, (i + 1) * bytes, i == TENSORS - 1 ? "}" : "");
  int32_t *ones = malloc(bytes);
  FILE *file = fdopen(mkstemps(path, (int)strlen(".safetensors")), "w");
  must(ones && file, "making a checkpoint");
  for (size_t i = 0; i < count; i++)
    ones[i] = 1;
  fwrite(&length, sizeof length, 1, file);
  fputs(header, file);
  for (int i = 0; i < TENSORS; i++)
    fwrite(ones, 1, bytes, file);
  MUST(fclose(file));
  free(ones);
}

static void load(model_t *model, const char *path, int workers) {
  galop_session_options_t options = {.struct_size = sizeof options,
                                     .workers = workers,
                                     .mode = GALOP_MODE_PROCESS,
                                     .device_type = device,
                                     .worker_path = "/proc/self/exe"};
  galop_ref_t *open, *read, *weights;
  MUST(galop_session_create(&options, &model->session));
  galop_session_t *s = model->session;
  MUST(galop_session_function(s, NULL, "open_weights", &open));
  MUST(galop_session_function(s, NULL, "read_weight", &read));
  MUST(galop_session_function(s, NULL, "allreduce_sum", &model->sum));
  MUST(galop_session_call(s, open, (galop_value_t[]){galop_string(path)}, 1, &weights));
  for (int i = 0; i < TENSORS; i++) {
    char name[8];
    snprintf(name, sizeof name, "%d", i);
    galop_value_t args[] = {galop_object(weights), galop_string(name), galop_int(0)};
    MUST(galop_session_call(s, read, args, 3, &model->slices[i]));
  }
  galop_release(weights);
  galop_release(read);
  galop_release(open);
}

/* Gives the time at which the result had come. */
static double serve(const model_t *model) {
  galop_value_t last = galop_object(model->slices[TENSORS - 1]), got;
  galop_ref_t *sum;
  int workers = galop_session_workers(model->session);
  MUST(galop_session_call(model->session, model->sum, &last, 1, &sum));
  MUST(galop_session_sync(model->session, GALOP_ALL_WORKERS));
  double end = now_us();
  MUST(galop_session_get(model->session, sum, workers - 1, &got));
  must(((int32_t *)((galop_tensor_t *)got.as.pointer)->dl.data)[elements - 1] == workers,
       "the sum");
  galop_value_clear(&got);
  galop_release(sum);
  return end;
}

static void unload(model_t *model) {
  for (int i = 0; i < TENSORS; i++)
    galop_release(model->slices[i]);
  galop_release(model->sum);
  MUST(galop_session_close(model->session));
  galop_release(model->session);
}

/* This program is its own worker, and so can give it a function. */
static galop_status_t own_pid(void *context, const galop_value_t *args, int32_t count,
                              galop_value_t *result) {
  *result = galop_int(getpid());
  return GALOP_OK;
}

static int work(int argc, char **argv) {
  galop_function_t *function;
  MUST(galop_function_create("pid", own_pid, NULL, NULL, &function));
  MUST(galop_function_register("pid", function));
  galop_release(function);
  return galop_worker_serve(argc, argv);
}

static pid_t pid_of(galop_session_t *session, int worker) {
  galop_ref_t *function, *pids;
  galop_value_t pid;
  MUST(galop_session_function(session, NULL, "pid", &function));
  MUST(galop_session_call(session, function, NULL, 0, &pids));
  MUST(galop_session_get(session, pids, worker, &pid));
  galop_release(pids);
  galop_release(function);
  return (pid_t)pid.as.integer;
}

int main(int argc, char **argv) {
  must(argc == 3, "usage: replacement cpu|cuda MIB");
  if (*argv[1] == '-')
    return work(argc, argv);
  device = strcmp(argv[1], "cuda") == 0 ? kDLCUDA : kDLCPU;
  elements = (strtoul(argv[2], NULL, 10) << 20) / TENSORS / sizeof(int32_t);
  char whole[] = "/tmp/galop-whole-XXXXXX.safetensors",
       part[] = "/tmp/galop-part-XXXXXX.safetensors";
  write_checkpoint(whole, WORKERS);
  write_checkpoint(part, 1);
  model_t served, alone;
  load(&served, whole, WORKERS);
  serve(&served);
  double samples[SIDES][ROUNDS];
  for (int turn = 0; turn < TURNS; turn++) {
    pid_t victim = pid_of(served.session, turn % WORKERS);
    MUST(kill(victim, SIGKILL));
    while (galop_session_sync(served.session, GALOP_ALL_WORKERS) == GALOP_OK)
      continue;
    double noticed = now_us();
    MUST(galop_session_recover(served.session));
    samples[OURS][turn] = (serve(&served) - noticed) / 1e3;
    double start = now_us();
    load(&alone, part, 1);
    samples[PEER][turn] = (serve(&alone) - start) / 1e3;
    unload(&alone);
  }
  unload(&served);
  unlink(whole);
  unlink(part);
  char label[64];
  snprintf(label, sizeof label, "replacing 1 of %d workers, %s, %s MiB each", WORKERS, argv[1],
           argv[2]);
  print_rounds("dispatch_replacement", label, samples, TURNS);
  return 0;
}
