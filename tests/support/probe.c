/* Worker functions that tests call, most of which misbehave on request. */
#include "functions.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

#define START(...)                                                                                 \
  const galop_worker_t *w;                                                                         \
  GALOP_TRY(galop_worker_current(&w));                                                             \
  GALOP_TRY(galop_unpack(args, count, __VA_ARGS__))

static void pause_for(double seconds) {
  time_t whole = (time_t)seconds;
  nanosleep(&(struct timespec){whole, (long)((seconds - (double)whole) * 1e9)}, NULL);
}

FUNCTION(ramp) {
  int64_t length;
  galop_tensor_t *host, *tensor = NULL;
  START("i", &length);
  GALOP_TRY(galop_tensor_create(GALOP_FLOAT32, 1, &length, NULL, NULL, &host));
  for (int64_t i = 0; i < length; i++) {
    ((float *)host->dl.data)[i] = (float)(10L * w->id + i);
    if (i % 65536 == 65535) /* under ThreadSanitizer, a long one can outlast a test's deadline */
      galop_worker_progress();
  }
  galop_status_t status =
      galop_tensor_create(GALOP_FLOAT32, 1, &length, w->resource, w->stream, &tensor) ||
      galop_tensor_copy(&tensor->dl, &host->dl, w->stream) || galop_stream_sync(w->stream, 0);
  galop_release(host);
  *result = galop_object(tensor);
  return status;
}

/* The others go on to sum `x` in place, if it is given. */
FUNCTION(fail_on) {
  int64_t worker;
  const DLTensor *x = NULL;
  START("i|t", &worker, &x);
  if (w->id != worker)
    return x ? galop_comm_allreduce(w->world, x, x, GALOP_SUM, w->stream) : GALOP_OK;
  pause_for(x ? 0.05 : 0);
  return GALOP_FAIL(GALOP_ERR_FUNCTION, "as asked, on worker %d", w->id);
}

FUNCTION(fail_silently) {
  return -1;
}

FUNCTION(sleep_on) {
  int64_t worker;
  double seconds;
  START("if", &worker, &seconds);
  pause_for(w->id == worker ? seconds : 0);
  return GALOP_OK;
}

static void pause_in_stream(void *microseconds) {
  pause_for((double)(intptr_t)microseconds / 1e6);
}

/* The worker goes on, but its stream falls behind. */
FUNCTION(hold_stream_on) {
  int64_t worker;
  double seconds;
  START("if", &worker, &seconds);
  void *microseconds = (void *)(intptr_t)(seconds * 1e6); // NOLINT(performance-no-int-to-ptr)
  return w->id == worker ? galop_stream_call(w->stream, pause_in_stream, microseconds) : GALOP_OK;
}

/* One worker sends itself a signal while the others wait for it in a barrier. */
FUNCTION(signal_on) {
  int64_t worker, number;
  START("ii", &worker, &number);
  if (w->id == worker) {
    pause_for(0.05);
    raise((int)number);
  }
  return galop_comm_barrier(w->world);
}

/* As Ctrl-Z does, while the others wait for this worker in a barrier. */
FUNCTION(stop_job_on) {
  int64_t worker;
  START("i", &worker);
  if (w->id == worker) {
    pause_for(0.05);
    kill(0, SIGSTOP);
    pause_for(0.1);
  }
  return galop_comm_barrier(w->world);
}

FUNCTION(wait_for_stream) {
  START("");
  return galop_stream_sync(w->stream, 0);
}

/* The last worker ends or stops while the others wait for it in a barrier. */
static galop_status_t lose_last(int signal_number) {
  const galop_worker_t *w;
  GALOP_TRY(galop_worker_current(&w));
  if (w->id == w->workers - 1) {
    pause_for(0.2);
    if (!signal_number)
      exit(0);
    raise(signal_number);
  }
  return galop_comm_barrier(w->world);
}

FUNCTION(last_exits) {
  return lose_last(0);
}

FUNCTION(last_is_killed) {
  return lose_last(SIGKILL);
}

FUNCTION(last_stops) {
  return lose_last(SIGSTOP);
}

/* Worker 0 says so on standard output, and never joins the others' barrier. */
FUNCTION(hang) {
  START("");
  if (w->id != 0)
    return galop_comm_barrier(w->world);
  puts("hanging");
  fflush(stdout);
  pause_for(1000);
  return GALOP_OK;
}

/* From now on, the kernel refuses to let this worker read another's memory. */
FUNCTION(forbid_pulling_on) {
  int64_t worker;
  START("i", &worker);
  struct sock_filter rules[] = {
      BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
      BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_process_vm_readv, 0, 1),
      BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | EPERM),
      BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW)};
  struct sock_fprog filter = {sizeof rules / sizeof *rules, rules};
  *result = galop_int(w->id == worker && prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0 &&
                      prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &filter) == 0);
  return GALOP_OK;
}

FUNCTION(crash) {
  return raise(SIGKILL);
}

FUNCTION(pid) {
  *result = galop_int(getpid());
  return GALOP_OK;
}

FUNCTION(core) {
  cpu_set_t cores;
  sched_getaffinity(0, sizeof cores, &cores);
  *result = galop_int(CPU_COUNT(&cores) == 1 ? sched_getcpu() : -1);
  return GALOP_OK;
}

FUNCTION(add) {
  int64_t a, b;
  START("ii", &a, &b);
  *result = galop_int(a + b);
  return GALOP_OK;
}

/* How often this worker has run it. */
FUNCTION(tally) {
  static _Thread_local int64_t calls;
  *result = galop_int(++calls);
  return GALOP_OK;
}

FUNCTION(live_bytes) {
  galop_memory_stats_t stats = {.struct_size = sizeof stats};
  START("");
  GALOP_TRY(galop_resource_stats(w->resource, &stats));
  *result = galop_int((int64_t)stats.live_bytes);
  return GALOP_OK;
}

/* Calls a function on one worker only. */
FUNCTION(only_on) {
  const galop_worker_t *w;
  GALOP_TRY(galop_worker_current(&w));
  if (w->id != args[0].as.integer)
    return GALOP_OK;
  return galop_function_call(args[1].as.pointer, args + 2, count - 2, result);
}

/* Driver calls that wait for every running kernel, made while the peers are in a collective. */
FUNCTION(load_and_free_on) {
  int64_t worker;
  const char *path;
  START("is", &worker, &path);
  if (w->id != worker)
    return GALOP_OK;
  pause_for(0.02);
  galop_module_t *module = NULL;
  galop_kernel_t *kernel = NULL;
  galop_tensor_t *plain = NULL;
  galop_status_t status =
      galop_module_load(path, &module) || galop_module_kernel(module, "scale", &kernel) ||
      galop_kernel_preload(kernel, w->device) ||
      galop_tensor_create(GALOP_UINT8, 1, (int64_t[]){1 << 22}, NULL, w->stream, &plain);
  galop_release(plain);
  galop_release(kernel);
  galop_release(module);
  return status;
}

static galop_status_t gather_by_world(void *context, const void *send, size_t bytes, void *recv) {
  const galop_worker_t *w = context;
  int64_t part = (int64_t)bytes, whole = part * w->workers;
  DLTensor from = {(void *)send, {kDLCPU, 0}, 1, GALOP_UINT8, &part, NULL, 0};
  DLTensor to = {recv, {kDLCPU, 0}, 1, GALOP_UINT8, &whole, NULL, 0};
  return galop_comm_allgather(w->world, &from, &to, NULL, NULL);
}

/* A communicator of all workers, from the session's bootstrap or from a new one. */
FUNCTION(make_comm) {
  bool anew;
  START("b", &anew);
  galop_bootstrap_t *bootstrap = NULL;
  galop_comm_t *comm = NULL;
  if (anew)
    GALOP_TRY(galop_bootstrap_create(w->id, w->workers, gather_by_world, (void *)w, 0, &bootstrap));
  galop_comm_options_t options = {sizeof options, w->device, galop_comm_backend(w->world)};
  galop_status_t status =
      galop_comm_create(anew ? bootstrap : galop_comm_bootstrap(w->world), &options, &comm);
  galop_release(bootstrap);
  *result = galop_object(comm);
  return status;
}

/* A heap of all workers, from a new bootstrap. */
FUNCTION(make_heap) {
  START("");
  galop_bootstrap_t *bootstrap;
  galop_symmetric_heap_t *heap = NULL;
  GALOP_TRY(galop_bootstrap_create(w->id, w->workers, gather_by_world, (void *)w, 0, &bootstrap));
  galop_status_t status = galop_symmetric_heap_create(bootstrap, w->device, &heap);
  galop_release(bootstrap);
  *result = galop_object(heap);
  return status;
}

/* Adds one byte to a file. */
FUNCTION(append_to) {
  const char *path;
  START("s", &path);
  FILE *file = fopen(path, "a");
  if (!file)
    return GALOP_FAIL(GALOP_ERR_NOT_FOUND, "cannot open %s", path);
  fputc('.', file);
  return fclose(file);
}

FUNCTION(descriptors) {
  int64_t open = 0;
  for (int fd = 0; fd < 1024; fd++)
    open += fcntl(fd, F_GETFD) >= 0;
  *result = galop_int(open);
  return GALOP_OK;
}

GALOP_MODULE({"stop_job_on", stop_job_on}, {"wait_for_stream", wait_for_stream},
             {"make_comm", make_comm}, {"make_heap", make_heap}, {"append_to", append_to},
             {"descriptors", descriptors}, {"ramp", ramp}, {"fail_on", fail_on},
             {"fail_silently", fail_silently}, {"sleep_on", sleep_on},
             {"hold_stream_on", hold_stream_on}, {"signal_on", signal_on}, {"hang", hang},
             {"crash", crash}, {"last_exits", last_exits}, {"last_is_killed", last_is_killed},
             {"last_stops", last_stops}, {"forbid_pulling_on", forbid_pulling_on}, {"pid", pid},
             {"core", core}, {"add", add}, {"tally", tally}, {"live_bytes", live_bytes},
             {"only_on", only_on}, {"load_and_free_on", load_and_free_on})
