/* Whole sessions asleep. */
#include "../stand_in/stand_in.h"
#include "check.h"

#include <string.h>

#define REF galop_object

static void assert_asleep(galop_session_t *s, galop_ref_t *x) {
  float values[2] = {0};
  assert_fails(galop_session_empty(s, GALOP_FLOAT32, 0, NULL, &(galop_ref_t *){NULL}),
               GALOP_ERR_STATE, "asleep");
  assert_fails(galop_session_read(s, x, 0, HOST(values, GALOP_FLOAT32, 2)), GALOP_ERR_STATE,
               "asleep");
  assert_fails(galop_session_write(s, x, 0, HOST(values, GALOP_FLOAT32, 2)), GALOP_ERR_STATE,
               "asleep");
  assert_ok(galop_session_sync(s, GALOP_ALL_WORKERS));
}

TEST_ON(a_graph_with_collectives_replays_after_waking, MODES_AND_DEVICES " openmpi") {
  galop_session_t *s = open_session(3, 1, 30);
  galop_ref_t *x = ramp(s, 2), *large = ramp(s, 1 << 20), *program;
  assert_ok(galop_program_begin(s, 0, NULL));
  probe(s, "tally", NO_ARGS);
  builtin(s, "allreduce_sum", ARGS(REF(large)));
  galop_ref_t *sum = builtin(s, "allreduce_sum", ARGS(REF(x)));
  assert_ok(galop_program_end(s, sum, GALOP_PROGRAM_GRAPH, &program));
  until_the_end(program);
  for (int round = 0; round < 3; round++) {
    bool keep = round != 1;
    assert_ok(galop_session_call(s, program, NO_ARGS, &sum));
    assert_floats(s, until_the_end(sum), 2, 30, 33);
    assert_ok(galop_session_sleep(s, keep));
    assert_ok(galop_session_sleep(s, keep));
    assert_asleep(s, x);
    assert_ok(galop_session_wake(s));
    assert_ok(galop_session_wake(s));
    for (int worker = 0; !keep && worker < 3; worker++)
      assert_ok(galop_session_write(
          s, x, worker,
          HOST(((float[]){10.F * (float)worker, 10.F * (float)worker + 1}), GALOP_FLOAT32, 2)));
  }
  assert_floats(s, builtin(s, "allreduce_sum", ARGS(REF(x))), 0, 30, 33);
  if (test_device().device_type == kDLCUDA) /* it was captured once */
    assert_int_equal(int_on(s, probe(s, "tally", NO_ARGS), 0), 2);
  assert_ok(galop_session_sleep(s, true));
  assert_ok(galop_session_close(s));
}

static galop_ref_t *symmetric_floats(galop_session_t *s) {
  galop_ref_t *heap = builtin(s, "symmetric_heap", NO_ARGS);
  galop_ref_t *x =
      builtin(s, "symmetric_empty", ARGS(REF(heap), SHAPE(2), galop_dtype(GALOP_FLOAT32)));
  assert_ok(
      galop_session_write(s, x, GALOP_ALL_WORKERS, HOST(((float[]){1, 2}), GALOP_FLOAT32, 2)));
  return x;
}

TEST_ON(symmetric_memory_keeps_its_contents,
        "gpu-thread gpu-process standin4-thread standin4-process") {
  galop_session_t *s = open_session(3, 1, 30);
  galop_ref_t *x = symmetric_floats(s);
  assert_ok(galop_session_sleep(s, false));
  if (stand_in_gpus() && !test_uses_processes())
    assert_int_equal(DRIVER(stand_in_count)("cuMemUnmap", ANY_GPU),
                     DRIVER(stand_in_count)("cuMemMap", ANY_GPU));
  assert_ok(galop_session_wake(s));
  assert_floats(s, x, 1, 1, 2);
}

static int gpu_1_is_full(const char *call, int gpu) {
  enum { OUT_OF_MEMORY = 2 };
  return gpu == 1 && strcmp(call, "cuMemCreate") == 0 ? OUT_OF_MEMORY : 0;
}

TEST_ON(a_wake_with_too_little_memory_can_be_tried_again, "standin4-thread") {
  galop_session_t *s = open_session(3, 1, 30);
  galop_ref_t *x = ramp(s, 2), *symmetric = symmetric_floats(s);
  assert_ok(galop_session_sleep(s, true));
  long pages = DRIVER(stand_in_alive)("pages");
  DRIVER(stand_in_intercept)(gpu_1_is_full);
  assert_fails(galop_session_wake(s), GALOP_ERR_MEMORY, "worker 1");
  DRIVER(stand_in_intercept)(NULL);
  assert_int_equal(DRIVER(stand_in_alive)("pages"), pages);
  assert_asleep(s, x);
  assert_ok(galop_session_wake(s));
  assert_floats(s, x, 2, 20, 21);
  assert_floats(s, symmetric, 2, 1, 2);
}

TEST_ON(recovering_wakes_it, "thread gpu-process standin4-process") {
  galop_session_t *s = open_session(2, 1, 30);
  galop_ref_t *x = ramp(s, 2);
  assert_ok(galop_session_sleep(s, true));
  galop_session_cancel(s);
  assert_fails(galop_session_wake(s), GALOP_ERR_CANCELLED, "cancelled");
  assert_ok(galop_session_recover(s));
  assert_floats(s, x, 1, 10, 11);
}

TEST_ON(a_worker_whose_pool_cannot_sleep_keeps_all_awake, "thread") {
  galop_resource_t *counted;
  assert_ok(galop_statistics_create(open_plain_resource(), &counted));
  assert_ok(galop_default_resource_set(CPU, until_the_end(counted)));
  galop_session_t *s = open_session(2, 1, 30);
  assert_ok(galop_default_resource_set(CPU, NULL));
  assert_fails(galop_session_sleep(s, true), GALOP_ERR_UNAVAILABLE, "worker 0: only a pool");
  assert_floats(s, ramp(s, 2), 1, 10, 11);
}
