/* Around a failure: its first cause, the calls before it, and all that recovery resets. */
#include "check.h"

#include <stdlib.h>
#include <unistd.h>

#define REF galop_object
#define ALL GALOP_ALL_WORKERS
#define NEVER 1000 /* a timeout that no case outlasts */

/* Worker 0 has begun whatever comes next by the time that worker 1 fails. */
static void fail_late_on_worker_1(galop_session_t *s) {
  probe(s, "sleep_on", ARGS(galop_int(1), galop_float(0.2)));
  probe(s, "fail_on", ARGS(galop_int(1)));
}

static void recover_from_worker_1(galop_session_t *s) {
  assert_fails(galop_session_sync(s, ALL), GALOP_ERR_FUNCTION, "worker 1: fail_on: as asked");
  assert_int_equal(galop_session_failed_worker(s), 1);
  assert_ok(galop_session_recover(s));
}

static void assert_stays_in_step(galop_session_t *s, galop_ref_t *comm) {
  galop_ref_t *abandoned = ramp(s, 2), *x = builtin(s, "allreduce_sum", ARGS(REF(abandoned)));
  fail_late_on_worker_1(s);
  builtin(s, "allreduce_sum", ARGS(REF(abandoned), REF(comm)));
  recover_from_worker_1(s);
  galop_ref_t *sum = builtin(s, "allreduce_sum", ARGS(REF(x), REF(comm)));
  for (int worker = 0; worker < 2; worker++)
    assert_floats(s, sum, worker, 20, 24);
}

TEST_ON(a_communicator_from_the_sessions_bootstrap_recovers,
        MODES_AND_DEVICES " gpu-nccl" NETWORKS) {
  galop_session_t *s = open_session(2, 1, NEVER);
  assert_stays_in_step(s, probe(s, "make_comm", ARGS(galop_bool(false))));
}

TEST_ON(a_communicator_from_another_bootstrap_recovers, MODES_AND_DEVICES NETWORKS) {
  galop_session_t *s = open_session(2, 1, NEVER);
  assert_stays_in_step(s, probe(s, "make_comm", ARGS(galop_bool(true))));
}

static void assert_heap_recovers(galop_session_t *s, galop_ref_t *heap) {
  fail_late_on_worker_1(s);
  builtin(s, "symmetric_empty", ARGS(REF(heap), SHAPE(5), galop_dtype(GALOP_FLOAT32)));
  recover_from_worker_1(s);
  galop_ref_t *x =
      builtin(s, "symmetric_empty", ARGS(REF(heap), SHAPE(2), galop_dtype(GALOP_FLOAT32)));
  assert_ok(galop_session_write(s, x, ALL, HOST(((float[]){1, 2}), GALOP_FLOAT32, 2)));
  assert_floats(s, builtin(s, "allreduce_sum", ARGS(REF(x))), 1, 2, 4);
}

TEST_ON(a_heap_recovers_after_its_communicator_has_gone, MODES_AND_DEVICES) {
  galop_session_t *s = open_session(2, 1, NEVER);
  galop_ref_t *comm = builtin(s, "split", ARGS(SHAPE(0, 0)));
  galop_ref_t *heap = builtin(s, "symmetric_heap", ARGS(REF(comm)));
  assert_ok(galop_session_set(s, comm, ALL, galop_none()));
  assert_heap_recovers(s, heap);
}

TEST_ON(a_heap_from_another_bootstrap_recovers, MODES) {
  galop_session_t *s = open_session(2, 1, NEVER);
  assert_heap_recovers(s, probe(s, "make_heap", NO_ARGS));
}

TEST_ON(a_communicator_that_one_worker_has_dropped_does_not_hinder_recovery, MODES " gpu-nccl") {
  galop_session_t *s = open_session(2, 1, NEVER);
  assert_ok(galop_session_set(s, builtin(s, "split", ARGS(SHAPE(0, 0))), 0, galop_none()));
  fail_late_on_worker_1(s);
  recover_from_worker_1(s);
}

/* Worker 2 waits for worker 0 in turn. The cause is still worker 1's. */
TEST_ON(a_transfer_whose_other_half_is_abandoned_is_given_up,
        MODES_AND_DEVICES NETWORKS " openmpi-apart") {
  galop_session_t *s = open_session(3, 1, NEVER);
  galop_ref_t *x = ramp(s, 1 << 21);
  const char *halves[] = {"send_to_worker", "recv_from_worker"};
  for (int first = 0; first < 2; first++) {
    call_on(s, 0, halves[first], ARGS(REF(x), galop_int(1)));
    call_on(s, 2, "recv_from_worker", ARGS(REF(x), galop_int(0)));
    call_on(s, 0, "send_to_worker", ARGS(REF(x), galop_int(2)));
    probe(s, "fail_on", ARGS(galop_int(1)));
    call_on(s, 1, halves[!first], ARGS(REF(x), galop_int(0)));
    recover_from_worker_1(s);
    assert_floats(s, builtin(s, "allreduce_sum", ARGS(REF(ramp(s, 1)))), 0, 30);
  }
}

TEST_ON(every_wait_reports_the_earliest_call_that_failed, MODES NETWORKS) {
  galop_session_t *s = open_session(2, 1, NEVER);
  fail_late_on_worker_1(s);
  probe(s, "fail_on", ARGS(galop_int(0)));
  assert_fails(galop_session_sync(s, 0), GALOP_ERR_FUNCTION, "worker 1: fail_on: as asked");
  galop_session_cancel(s);
  recover_from_worker_1(s);
}

TEST_ON(closing_after_a_failure_finishes_the_other_calls, MODES NETWORKS) {
  galop_session_t *s = open_session(2, 1, NEVER);
  char path[] = "/tmp/galop-calls-XXXXXX";
  int fd = mkstemp(path);
  probe(s, "sleep_on", ARGS(galop_int(1), galop_float(0.2)));
  probe(s, "append_to", ARGS(galop_string(path)));
  probe(s, "fail_on", ARGS(galop_int(0)));
  probe(s, "sleep_on", ARGS(galop_int(1), galop_float(0.7)));
  probe(s, "append_to", ARGS(galop_string(path)));
  assert_fails(galop_session_close(s), GALOP_ERR_FUNCTION, "worker 0: fail_on: as asked");
  unlink(path);
  assert_int_equal(lseek(fd, 0, SEEK_END), 4);
  close(fd);
}
