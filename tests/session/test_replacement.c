/* Replacing a process worker. tests/faults/test_kills.c kills them at random moments. */
#include "serving.h"

#include <galop/trace.h>

#include <signal.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#define LOST "a value was lost when this worker was replaced"

static char folder[] = "/tmp/galop-replacement-XXXXXX";

static void leave_folder(void) {
  const char *files[] = {"w.npy", "other.npy", "worker", "trace.json", "stay-dead"};
  for (size_t i = 0; i < COUNT_OF(files) && chdir(folder) == 0; i++)
    unlink(files[i]);
  rmdir(folder);
}

static void enter_folder(void) {
  assert_true(mkdtemp(folder) && chdir(folder) == 0);
  atexit(leave_folder);
}

static void crash(galop_session_t *s, int worker) {
  probe(s, "signal_on", ARGS(galop_int(worker), galop_int(SIGKILL)));
}

static void replace(galop_session_t *s) {
  assert_fails(galop_session_sync(s, ALL), GALOP_ERR_PEER_LOST, "killed by signal 9");
  assert_ok(galop_session_recover(s));
  assert_int_equal(galop_session_failed_worker(s), -1);
}

static void assert_lost(galop_session_t *s, galop_ref_t *ref, int worker) {
  assert_fails(galop_session_get(s, ref, worker, &(galop_value_t){0}), GALOP_ERR_STATE, LOST);
}

static galop_ref_t *run(galop_session_t *s, galop_ref_t *program) {
  galop_ref_t *result;
  assert_ok(galop_session_call(s, program, NO_ARGS, &result));
  return until_the_end(result);
}

/* It sums the weights over a communicator, and has the only references to both. */
static galop_ref_t *record_sum(galop_session_t *s, const char *path) {
  size_t mark = handles_held();
  galop_ref_t *slices = read_slices(s, path), *program;
  galop_ref_t *pairs = builtin(s, "split", ARGS(SHAPE(0, 1, 0, 1)));
  assert_ok(galop_program_begin(s, 0, NULL));
  galop_ref_t *sum = builtin(s, "allreduce_sum", ARGS(REF(slices), REF(pairs)));
  assert_ok(galop_program_end(s, sum, GALOP_PROGRAM_GRAPH, &program));
  release_held_since(mark);
  return until_the_end(program);
}

TEST_ON(a_weight_that_was_changed_in_place_is_lost, "process gpu-process") {
  enter_folder();
  save_ramp("w.npy", 8, 0);
  galop_session_t *s = open_session(2, 1, NEVER);
  galop_ref_t *intact = read_slices(s, "w.npy"), *changed = read_slices(s, "w.npy"), *program;
  galop_ref_t *sum = builtin(s, "allreduce_sum", ARGS(REF(intact)));
  builtin(s, "allreduce",
          ARGS(REF(changed), galop_int(GALOP_SUM), galop_bool(false), REF(changed)));
  size_t mark = handles_held();
  galop_ref_t *held = read_slices(s, "w.npy");
  builtin(s, "allreduce", ARGS(REF(held), galop_int(GALOP_SUM), galop_bool(false), REF(held)));
  assert_ok(galop_program_begin(s, 0, NULL));
  assert_ok(galop_program_end(s, builtin(s, "identity", ARGS(REF(held))), 0, &program));
  release_held_since(mark);
  assert_floats(s, run(s, until_the_end(program)), 1, 4, 6, 8, 10);
  assert_floats(s, sum, 1, 4, 6, 8, 10);
  for (int worker = 1; worker >= 0; worker--) {
    crash(s, worker);
    replace(s);
    assert_floats(s, intact, 1, 4, 5, 6, 7);
    assert_lost(s, changed, worker);
    assert_lost(s, program, worker);
  }
}

TEST_ON(survivors_keep_their_values_and_the_new_worker_gets_what_files_give,
        "process gpu-process gpu-nccl standin4-nccl") {
  enter_folder();
  save_ramp("w.npy", 8, 0);
  galop_session_t *s = open_session(4, 2, NEVER);
  galop_ref_t *program = record_sum(s, "w.npy"), *x = ramp(s, 2);
  galop_ref_t *remade = submit(s, PROBE, "ramp", FLAGS(GALOP_CALL_RESTORE), ARGS(galop_int(2)));
  galop_ref_t *sent = submit(s, NULL, "worker_id", FLAGS(GALOP_CALL_REPLY), NO_ARGS);
  galop_ref_t *own = probe(s, "make_comm", ARGS(galop_bool(false)));
  submit(s, SERVING, "sum_as_before", NULL, ARGS(REF(ramp(s, 2))));
  assert_floats(s, run(s, program), 3, 8, 10);
  assert_ok(galop_trace_begin(s));
  crash(s, 1);
  galop_ref_t *queued = read_slices(s, "w.npy");
  assert_int_equal(chdir("/"), 0);
  replace(s);

  assert_int_equal(galop_session_replacements(s, 1), 1);
  assert_int_equal(galop_session_replacements(s, 0), 0);
  assert_floats(s, x, 2, 20, 21);
  assert_floats(s, remade, 1, 10, 11);
  assert_floats(s, builtin(s, "allreduce_sum", ARGS(REF(queued), galop_bool(false))), 1, 12, 16);
  galop_ref_t *sum = run(s, program);
  for (int worker = 0; worker < 4; worker++)
    assert_floats(s, sum, worker, 4.0F + (float)(worker % 2 * 4), 6.0F + (float)(worker % 2 * 4));
  submit(s, SERVING, "sum_as_before", NULL, ARGS(REF(remade)));
  assert_floats(s, remade, 0, 10, 12);
  assert_true(chdir(folder) == 0);
  assert_ok(galop_trace_end(s, "trace.json"));

  assert_lost(s, sent, 1);
  builtin(s, "allreduce_sum", ARGS(REF(x)));
  assert_fails(galop_session_sync(s, ALL), GALOP_ERR_STATE, "worker 1: " LOST);
  assert_ok(galop_session_recover(s));
  assert_ok(galop_session_set(s, x, 1, REF(ramp(s, 2))));
  assert_floats(s, builtin(s, "allreduce_sum", ARGS(REF(x))), 0, 10, 12);
  assert_ok(galop_session_set(s, own, 1, galop_bool(false)));
  call_on(s, 0, "barrier", ARGS(REF(own)));
  assert_fails(galop_session_sync(s, ALL), GALOP_ERR_PEER_LOST, "died and been replaced");
  assert_ok(galop_session_recover(s));
  assert_ok(galop_session_close(s));
}

TEST_ON(what_would_come_back_different_is_lost, "process") {
  enter_folder();
  save_ramp("w.npy", 4, 0);
  save_ramp("other.npy", 4, 0);
  galop_session_t *s = open_session(2, 1, NEVER);
  galop_ref_t *changed = read_slices(s, "other.npy"), *written = read_slices(s, "w.npy");
  galop_ref_t *set = read_slices(s, "w.npy"), *programs[3];
  galop_ref_t *held[] = {written, ramp(s, 2), set};
  for (int i = 0; i < 3; i++) {
    assert_ok(galop_program_begin(s, 0, NULL));
    assert_ok(galop_program_end(s, held[i], 0, &programs[i]));
    until_the_end(programs[i]);
  }
  assert_ok(galop_session_write(s, written, 1, HOST(((float[]){7, 7}), GALOP_FLOAT32, 2)));
  assert_ok(galop_session_set(s, set, ALL, galop_int(1)));
  save_ramp("other.npy", 6, 100);
  /* Neither of these may fail again in every recovery. */
  builtin(s, "split", ARGS(SHAPE(0)));
  assert_fails(galop_session_sync(s, ALL), GALOP_ERR_ARGUMENT, "split");
  galop_ref_t *missing = builtin(s, "open_weights", ARGS(galop_string("missing.npy")));
  assert_ok(galop_session_recover(s));
  crash(s, 1);
  replace(s);
  galop_ref_t *lost[] = {changed, written, set, programs[0], programs[1]};
  for (size_t i = 0; i < COUNT_OF(lost); i++)
    assert_lost(s, lost[i], 1);
  assert_fails(galop_session_get(s, missing, 1, &(galop_value_t){0}), GALOP_ERR_NOT_FOUND,
               "missing");
  assert_floats(s, run(s, programs[2]), 1, 2, 3);
}

TEST_ON(a_worker_that_keeps_dying_is_given_up, "process") {
  galop_session_t *s = open_session(2, 1, NEVER);
  galop_ref_t *id = function_of(s, NULL, "worker_id");
  for (int i = 0; i < 6; i++) {
    crash(s, 1);
    replace(s);
    if (i == 0) /* which starts the count again */
      assert_int_equal(int_on(s, run(s, id), 1), 1);
  }
  crash(s, 1);
  for (int i = 0; i < 2; i++)
    assert_fails(galop_session_recover(s), GALOP_ERR_PEER_LOST,
                 "worker 1 keeps dying, and is given up after 5 replacements in a row: worker 1 (");
  assert_fails(galop_session_close(s), GALOP_ERR_PEER_LOST, "killed by signal 9");
}

TEST(a_replacement_that_cannot_start_is_an_error) {
  enter_folder();
  FILE *script = fopen("worker", "we");
  fprintf(script,
          "#!/bin/sh\n[ -e %s/stay-dead ] && exit $CODE\nexec '%s/../galop-worker' \"$@\"\n",
          folder, TEST_FOLDER);
  assert_true(fclose(script) == 0 && chmod("worker", 0700) == 0);
  galop_session_options_t options = {.struct_size = sizeof options,
                                     .workers = 2,
                                     .mode = GALOP_MODE_PROCESS,
                                     .worker_path = "worker",
                                     .max_replacements = 3};
  galop_session_t *s;
  setenv("CODE", "7", 1);
  assert_ok(galop_session_create(&options, &s));
  setenv("CODE", "8", 1);
  crash(until_the_end(s), 0);
  assert_int_equal(chmod("worker", 0600), 0);
  assert_fails(galop_session_recover(s), GALOP_ERR_SYSTEM, "cannot start worker 0");
  assert_int_equal(chmod("worker", 0700), 0);
  assert_ok(galop_session_recover(s));
  builtin(s, "barrier", NO_ARGS);
  assert_ok(galop_session_sync(s, ALL));
  save_ramp("stay-dead", 0, 0);
  crash(s, 0);
  assert_fails(galop_session_recover(s), GALOP_ERR_PEER_LOST, "keeps dying");
  assert_true(message_has("exited with status 7 while starting"));
  assert_int_equal(galop_session_replacements(s, ALL), 5);
}

TEST_ON(a_worker_whose_kernel_faults_is_replaced, "gpu-process standin4-nccl") {
  enter_folder();
  save_ramp("w.npy", 8, 0);
  galop_session_t *s = open_session(4, 1, NEVER);
  galop_ref_t *program = record_sum(s, "w.npy"), *x = ramp(s, 2);
  assert_floats(s, run(s, program), 0, 4, 6);
  submit(s, SERVING, "fault_on", NULL,
         ARGS(galop_int(2), galop_string(TEST_FOLDER "/kernels.ptx")));
  run(s, program);
  assert_fails(galop_session_sync(s, ALL), GALOP_ERR_DEVICE, "worker 2");
  assert_ok(galop_session_recover(s));
  assert_int_equal(galop_session_replacements(s, ALL), 1);
  assert_floats(s, run(s, program), 2, 4, 6);
  assert_floats(s, x, 3, 30, 31);
  assert_lost(s, x, 2);
  assert_ok(galop_session_close(s));
}

TEST_ON(a_worker_that_dies_asleep_is_replaced, "process gpu-process standin2-process") {
  galop_session_t *s = open_session(2, 1, NEVER);
  galop_ref_t *heap = builtin(s, "symmetric_heap", NO_ARGS), *x = ramp(s, 2);
  builtin(s, "symmetric_empty", ARGS(REF(heap), SHAPE(2), galop_dtype(GALOP_FLOAT32)));
  pid_t victim = (pid_t)int_on(s, probe(s, "pid", NO_ARGS), 1);
  assert_ok(galop_session_sleep(s, true));
  kill(victim, SIGKILL);
  replace(s);
  assert_floats(s, x, 0, 0, 1);
  assert_floats(s, ramp(s, 2), 1, 10, 11);
  assert_ok(galop_session_close(s));
}
