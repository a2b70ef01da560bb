/* The parallel loops of compiled CPU code. TVM gives each calling thread a pool of its own, but
 * sizes it for the whole host and pins every pool to the same cores, so workers would fight. */
#include "threads.h"

#include "frame.h"

#include <dlfcn.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>

static __typeof__(threads_launch) *their_launch;

void threads_start(void) {
  *(void **)&their_launch = dlsym(tvm.library, "TVMBackendParallelLaunch");
}

/* TVM takes cores as an array of their numbers in text. */
static galop_status_t name_cores(const cpu_set_t *cores, galop_value_t *out) {
  char names[CPU_SETSIZE][8];
  galop_value_t items[CPU_SETSIZE];
  size_t count = 0;
  for (int core = 0; core < CPU_SETSIZE; core++)
    if (CPU_ISSET((size_t)core, cores)) {
      snprintf(names[count], sizeof *names, "%d", core);
      items[count] = galop_string(names[count]);
      count++;
    }
  return galop_array_create(items, count, out);
}

/* Gives this worker's pool its share of the cores that the worker may use, and pins nothing. */
static galop_status_t take_share(const galop_worker_t *worker) {
  const int threads_share_the_cores = -3;
  cpu_set_t allowed;
  galop_value_t cores, nothing;
  if (getenv("TVM_NUM_THREADS") || getenv("OMP_NUM_THREADS") ||
      sched_getaffinity(0, sizeof allowed, &allowed) != 0)
    return GALOP_OK;
  galop_device_info_t cpu = {.struct_size = sizeof cpu};
  GALOP_TRY(galop_device_describe((DLDevice){kDLCPU, 0}, &cpu));
  int threads = cpu.processors / worker->workers;
  GALOP_TRY(name_cores(&allowed, &cores));
  galop_status_t status = runtime_call_global(
      "runtime.config_threadpool",
      ARGS(galop_int(threads_share_the_cores), galop_int(threads ? threads : 1), cores), &nothing);
  galop_value_clear(&cores);
  sched_setaffinity(0, sizeof allowed, &allowed); /* a new pool first sets it to TVM's liking */
  return status;
}

int threads_launch(void *body, void *data, int tasks) {
  static _Thread_local bool has_share;
  const frame_t *frame = frame_innermost();
  if (frame && frame->worker && !has_share) {
    galop_status_t status = take_share(frame->worker);
    if (status != GALOP_OK)
      return runtime_raise(status, "a parallel loop");
    has_share = true;
  }
  return their_launch(body, data, tasks);
}
