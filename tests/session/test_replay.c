#include "check.h"

#define REF galop_object

static galop_ref_t *begin_with_parameter(galop_session_t *session) {
  galop_ref_t *parameter;
  assert_ok(galop_program_begin(session, 1, &parameter));
  return until_the_end(parameter);
}

static galop_ref_t *end(galop_session_t *session, galop_ref_t *result, unsigned flags) {
  galop_ref_t *program;
  assert_ok(galop_program_end(session, result, flags, &program));
  return until_the_end(program);
}

static galop_ref_t *replay(galop_session_t *session, galop_ref_t *program, galop_value_t argument) {
  galop_ref_t *result;
  assert_ok(galop_session_call(session, program, &argument, 1, &result));
  return until_the_end(result);
}

TEST_ON(a_program_takes_parameters_constants_and_outer_values, MODES NETWORKS) {
  galop_session_t *s = open_session(2, 1, 0);
  galop_ref_t *id = builtin(s, "worker_id", NO_ARGS), *x = begin_with_parameter(s);
  galop_ref_t *shifted = probe(s, "add", ARGS(REF(x), galop_int(100)));
  probe(s, "tally", NO_ARGS);
  galop_ref_t *program = end(s, probe(s, "add", ARGS(REF(shifted), REF(id))), 0);
  assert_ok(galop_session_set(s, id, GALOP_ALL_WORKERS, galop_int(-5)));
  assert_int_equal(int_on(s, replay(s, program, galop_int(5)), 1), 106);
  assert_int_equal(int_on(s, replay(s, program, galop_int(7)), 0), 107);
  assert_int_equal(int_on(s, probe(s, "tally", NO_ARGS), 0), 3);

  galop_ref_t *y = begin_with_parameter(s);
  galop_ref_t *twice = end(s, replay(s, program, REF(replay(s, program, REF(y)))), 0);
  assert_int_equal(int_on(s, replay(s, twice, galop_int(0)), 1), 202);
}

TEST_ON(a_replay_frees_each_value_after_its_last_use, "thread") {
  galop_session_t *s = open_session(1, 1, 0);
  galop_ref_t *x = begin_with_parameter(s);
  for (int i = 0; i < 10; i++)
    x = builtin(s, "allreduce_sum", ARGS(REF(x)));
  galop_ref_t *live = probe(s, "live_bytes", NO_ARGS);
  builtin(s, "identity", ARGS(REF(x)));
  galop_ref_t *program = end(s, live, 0);
  assert_int_equal(int_on(s, replay(s, program, REF(ramp(s, 256))), 0), 2 * 1024);
}

TEST_ON(a_graph_replays_collectives_and_allocations_with_new_inputs,
        MODES_AND_DEVICES " gpu-nccl" NETWORKS) {
  bool on_gpu = test_device().device_type == kDLCUDA;
  int rounds = on_gpu && test_uses_processes() ? 10 : 1000;
  galop_session_t *s = open_session(3, 1, 30);
  galop_ref_t *inputs[] = {ramp(s, 2), ramp(s, 2)}, *x = begin_with_parameter(s);
  probe(s, "tally", NO_ARGS);
  galop_ref_t *sum = builtin(s, "allreduce_sum", ARGS(REF(x)));
  galop_ref_t *program = end(s, builtin(s, "allreduce_sum", ARGS(REF(sum))), GALOP_PROGRAM_GRAPH);
  for (int round = 0; round < rounds; round++) {
    float values[] = {(float)round, 1};
    galop_ref_t *input = inputs[round % 2];
    assert_ok(galop_session_write(s, input, GALOP_ALL_WORKERS, HOST(values, GALOP_FLOAT32, 2)));
    probe(s, "sleep_on", ARGS(galop_int(round % 3), galop_float(0.0002)));
    assert_floats(s, replay(s, program, REF(input)), (round + 1) % 3, 9 * values[0], 9);
  }
  /* On a GPU, host code ran only at the two captures. */
  assert_int_equal(int_on(s, probe(s, "tally", NO_ARGS), 0), on_gpu ? 3 : rounds + 1);
  assert_ok(galop_session_close(s));
}

TEST_ON(a_failed_step_is_named_and_the_program_runs_again, "thread process gpu-thread" NETWORKS) {
  galop_session_t *s = open_session(2, 1, 30);
  galop_ref_t *x = ramp(s, 2), *worker = begin_with_parameter(s);
  probe(s, "fail_on", ARGS(REF(worker), REF(x)));
  galop_ref_t *program = end(s, x, GALOP_PROGRAM_GRAPH);
  replay(s, program, galop_int(1));
  assert_fails(galop_session_sync(s, GALOP_ALL_WORKERS), GALOP_ERR_FUNCTION,
               "worker 1: fail_on: as asked");
  assert_ok(galop_session_recover(s));
  assert_floats(s, replay(s, program, galop_int(-1)), 0, 10, 12);
  assert_ok(galop_session_call(s, program, NO_ARGS, NULL));
  assert_fails(galop_session_sync(s, 0), GALOP_ERR_ARGUMENT, "program: takes 1 arguments, got 0");
}

TEST(a_recording_refuses_waits_and_its_references_expire) {
  galop_session_t *s = open_session(1, 1, 0);
  galop_ref_t *x = begin_with_parameter(s), *none;
  assert_fails(galop_session_sync(s, 0), GALOP_ERR_STATE, "being recorded");
  assert_fails(galop_program_begin(s, 0, NULL), GALOP_ERR_STATE, "already");
  galop_ref_t *program = end(s, x, 0);
  assert_fails(galop_session_call(s, program, ARGS(REF(x)), NULL), GALOP_ERR_STATE, "recorded");
  assert_fails(galop_program_end(s, NULL, 0, &none), GALOP_ERR_STATE, "no program");
  assert_int_equal(int_on(s, replay(s, program, galop_int(4)), 0), 4);
}
