/* The stand-in driver catches what it should, and Galop's GPU paths run on it. */
#include "ranks.h"

#if GALOP_WITH_CUDA
#include "stand_in.h"

#include <cuda.h>
#include <signal.h>
#include <sys/wait.h>
#include <unistd.h>

static galop_stream_t *stream_on(int gpu) {
  use_gpu_of_rank(gpu);
  return open_stream();
}

static void make_current(int gpu) {
  CUcontext context;
  assert_int_equal(DRIVER(cuDevicePrimaryCtxRetain)(&context, gpu), 0);
  assert_int_equal(DRIVER(cuCtxSetCurrent)(context), 0);
}

static void assert_faults(void (*mistake)(void)) {
  int status;
  pid_t child = fork();
  if (!child) {
    mistake();
    _exit(0);
  }
  waitpid(child, &status, 0);
  assert_true(WIFSIGNALED(status) && WTERMSIG(status) == SIGABRT);
}

static void fill_from_another_gpu(void) {
  galop_stream_t *first = stream_on(0);
  char *memory = take(open_plain_resource(), 64, first);
  galop_stream_t *second = stream_on(1);
  assert_ok(galop_fill(memory, 1, 64, second));
  assert_ok(galop_stream_sync(second, 0));
}

static void use_after_an_unordered_free(void) {
  galop_resource_t *pool;
  _Atomic bool open = false;
  galop_stream_t *user = stream_on(0), *freer = stream_on(0);
  assert_ok(galop_driver_pool_create(test_device(), NULL, &pool));
  char *memory = take(pool, 64, freer);
  close_gate(user, &open);
  assert_ok(galop_fill(memory, 1, 64, user));
  assert_ok(galop_free(pool, memory, 64, freer));
  assert_ok(galop_stream_sync(freer, 0));
  open = true;
  assert_ok(galop_stream_sync(user, 0));
}

TEST_ON(forbidden_accesses_end_the_process, "standin2") {
  assert_faults(fill_from_another_gpu);
  assert_faults(use_after_an_unordered_free);
}

TEST_ON(handles_belong_to_their_context, "standin2") {
  CUstream stream = galop_stream_handle(stream_on(0));
  make_current(1);
  assert_int_equal(DRIVER(cuStreamQuery)(stream), CUDA_ERROR_INVALID_HANDLE);
  make_current(0);
  assert_int_equal(DRIVER(cuStreamQuery)(stream), CUDA_SUCCESS);
}

TEST_ON(a_stream_waits_for_a_value_in_a_graph_too, "standin2") {
  galop_stream_t *stream = stream_on(1);
  char *memory = take(open_plain_resource(), 64, stream);
  _Atomic uint32_t *flag;
  galop_graph_t *graph;
  make_current(1);
  assert_int_equal(DRIVER(cuMemHostAlloc)((void **)&flag, sizeof *flag, 0), 0);
  assert_ok(galop_graph_begin(stream));
  assert_int_equal(DRIVER(cuStreamWaitValue32)(galop_stream_handle(stream), (uintptr_t)flag, 7,
                                               CU_STREAM_WAIT_VALUE_EQ),
                   0);
  assert_ok(galop_fill(memory, 5, 64, stream));
  assert_ok(galop_graph_end(stream, &graph));
  assert_filled(memory, 0, 64, stream);
  assert_ok(galop_graph_launch(until_the_end(graph), stream));
  assert_fails(galop_stream_sync(stream, 0.02), GALOP_ERR_TIMEOUT, "cuda:1");
  *flag = 7;
  assert_filled(memory, 5, 64, stream);
}

TEST_ON(an_allocation_spoils_a_strict_capture, "standin2") {
  CUstream stream = galop_stream_handle(stream_on(0));
  CUdeviceptr address;
  CUgraph graph;
  make_current(0);
  assert_int_equal(DRIVER(cuStreamBeginCapture)(stream, CU_STREAM_CAPTURE_MODE_GLOBAL), 0);
  assert_int_equal(DRIVER(cuMemAlloc)(&address, 8), CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
  assert_int_equal(DRIVER(cuStreamEndCapture)(stream, &graph),
                   CUDA_ERROR_STREAM_CAPTURE_INVALIDATED);
}

TEST_ON(a_session_uses_each_gpu_and_leaves_nothing, "standin2 standin4 standin8 standin4-process") {
  int gpus = stand_in_gpus();
  galop_session_t *session = open_session(gpus, 1, 20);
  const int64_t counts[] = {16, 1 << 19};
  for (size_t i = 0; i < COUNT_OF(counts); i++) {
    galop_ref_t *x = ramp(session, counts[i]);
    builtin(session, "allreduce",
            ARGS(galop_object(x), galop_int(GALOP_SUM), galop_bool(false), galop_object(x)));
  }
  assert_ok(galop_session_sync(session, 0));
  release_held_since(0);
  for (int gpu = 0; gpu < gpus && !test_uses_processes(); gpu++)
    assert_true(DRIVER(stand_in_count)("cuLaunchKernelEx", gpu) >= 2);
  assert_int_equal(DRIVER(stand_in_alive)("stream"), 0);
}
#endif
