#include "check.h"

#include <errno.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#define REF galop_object
#define ALL GALOP_ALL_WORKERS

static void assert_no_child_remains(void) {
  assert_int_equal(waitpid(-1, NULL, WNOHANG), -1);
  assert_int_equal(errno, ECHILD);
}

TEST_ON(a_failure_frees_peers_and_the_session_recovers, MODES_AND_DEVICES " gpu-nccl" NETWORKS) {
  galop_session_t *s = open_session(4, 2, 200);
  galop_ref_t *x = ramp(s, 2);
  for (int worker = 0; worker < 4; worker++) {
    assert_ok(galop_session_sync(s, ALL));
    double start = seconds_now();
    probe(s, "fail_on", ARGS(galop_int(worker), REF(x)));
    builtin(s, "allreduce", ARGS(REF(x), galop_int(GALOP_SUM), galop_bool(false), REF(x)));
    char expected[64];
    snprintf(expected, sizeof expected, "worker %d: fail_on: as asked", worker);
    assert_fails(galop_session_sync(s, ALL), GALOP_ERR_FUNCTION, expected);
    assert_true(seconds_now() - start < 1);
    assert_int_equal(galop_session_failed_worker(s), worker);
    assert_ok(galop_session_recover(s));
    assert_int_equal(galop_session_failed_worker(s), -1);
    if (strcmp(test_variant(), "gpu-process") == 0) /* they may have queued it, and left poison */
      x = ramp(s, 2);
    assert_floats(s, x, 3, 30, 31);
    assert_floats(s, builtin(s, "allreduce_sum", ARGS(REF(x), galop_bool(false))), 0, 60, 64);
    assert_floats(s, builtin(s, "allreduce_sum", ARGS(REF(x))), 2, 50, 52);
  }
  assert_ok(galop_session_close(s));
}

TEST_ON(collectives_before_a_failure_still_finish, "thread process gpu-thread" NETWORKS) {
  galop_session_t *s = open_session(4, 2, 200);
  galop_ref_t *x = ramp(s, 2);
  probe(s, "sleep_on", ARGS(galop_int(3), galop_float(0.3)));
  builtin(s, "allreduce", ARGS(REF(x), galop_int(GALOP_SUM), galop_bool(true), REF(x)));
  probe(s, "fail_on", ARGS(galop_int(0)));
  assert_fails(galop_session_sync(s, ALL), GALOP_ERR_FUNCTION, "worker 0");
  assert_ok(galop_session_recover(s));
  assert_floats(s, x, 2, 50, 52);
}

TEST_ON(only_what_depends_on_a_failed_call_fails, MODES NETWORKS) {
  galop_session_t *s = open_session(2, 1, 0);
  galop_ref_t *failed = probe(s, "fail_on", ARGS(galop_int(1)));
  galop_ref_t *dependent = builtin(s, "identity", ARGS(REF(failed)));
  galop_ref_t *independent = builtin(s, "worker_id", NO_ARGS);
  galop_value_t value;
  assert_fails(galop_session_get(s, independent, 1, &value), GALOP_ERR_FUNCTION, "as asked");
  assert_ok(galop_session_recover(s));
  assert_int_equal(int_on(s, independent, 1), 1);
  assert_fails(galop_session_get(s, dependent, 1, &value), GALOP_ERR_FUNCTION,
               "worker 1: depends on a call that failed: as asked");
  assert_ok(galop_session_recover(s));
  probe(s, "fail_silently", NO_ARGS);
  assert_fails(galop_session_close(s), GALOP_ERR_FUNCTION, "returned -1 with no message");
}

TEST_ON(a_killed_worker_is_named_and_nothing_remains,
        "process-idle process-in-collective process-in-copy gpu-process-in-collective") {
  int descriptors = open_descriptors();
  galop_session_options_t options = {.struct_size = sizeof options,
                                     .workers = 3,
                                     .mode = GALOP_MODE_PROCESS,
                                     .device_type = test_device().device_type,
                                     .timeout = 200};
  galop_session_t *s;
  assert_ok(galop_session_create(&options, &s));
  size_t mark = handles_held();
  pid_t victim = (pid_t)int_on(s, probe(s, "pid", NO_ARGS), 1);
  galop_ref_t *x = ramp(s, 1 << 20);
  assert_ok(galop_session_sync(s, ALL));
  double start = seconds_now();
  if (strstr(test_variant(), "idle"))
    kill(victim, SIGKILL);
  else
    probe(s, "signal_on", ARGS(galop_int(1), galop_int(SIGKILL)));
  static float data[1 << 20];
  assert_fails(strstr(test_variant(), "copy")
                   ? galop_session_write(s, x, 1, HOST(data, GALOP_FLOAT32, COUNT_OF(data)))
                   : galop_session_sync(s, ALL),
               GALOP_ERR_PEER_LOST, "was killed by signal 9");
  assert_true(seconds_now() - start < 1 || options.device_type == kDLCUDA);
  assert_int_equal(galop_session_failed_worker(s), 1);
  assert_fails(galop_session_close(s), GALOP_ERR_PEER_LOST, "worker 1 (process");
  assert_no_child_remains();
  release_held_since(mark);
  galop_release(s);
  if (options.device_type == kDLCPU) /* the CUDA driver keeps its own */
    assert_int_equal(open_descriptors(), descriptors);
}

/* Stands in for galop-worker, and runs `action` first in worker 1. */
static galop_status_t start_with_worker_that(const char *action, double timeout) {
  char path[] = "/tmp/galop-worker-XXXXXX";
  int fd = mkstemp(path);
  dprintf(fd, "#!/bin/sh\nif [ $2 = 1 ]; then %s; fi\nexec '%s/../galop-worker' \"$@\"\n", action,
          TEST_FOLDER);
  fchmod(fd, 0700);
  close(fd);
  galop_session_options_t options = {.struct_size = sizeof options,
                                     .workers = 3,
                                     .mode = GALOP_MODE_PROCESS,
                                     .timeout = timeout,
                                     .worker_path = path};
  galop_session_t *session = NULL;
  galop_status_t status = galop_session_create(&options, &session);
  galop_release(session);
  unlink(path);
  return status;
}

TEST(a_start_that_fails_leaves_nothing_and_can_be_retried) {
  int descriptors = open_descriptors();
  assert_fails(start_with_worker_that("kill -9 $$", 200), GALOP_ERR_PEER_LOST,
               "was killed by signal 9 (Killed) while starting");
  assert_fails(start_with_worker_that("kill -STOP $$", 1), GALOP_ERR_TIMEOUT, "has not arrived");
  /* The controller's deadline or a peer's may pass first. */
  assert_true(message_has("worker 1 has not arrived") || message_has("(worker 1) has not arrived"));
  assert_true(message_has("its process is stopped"));
  galop_session_options_t options = {
      .struct_size = sizeof options, .mode = GALOP_MODE_PROCESS, .worker_path = "/nowhere"};
  galop_session_t *session;
  assert_fails(galop_session_create(&options, &session), GALOP_ERR_NOT_FOUND, "/nowhere");
  assert_ok(start_with_worker_that("true", 0));
  assert_no_child_remains();
  assert_int_equal(open_descriptors(), descriptors);
}

TEST_ON(a_stopped_worker_is_named_with_its_call, "process") {
  galop_session_t *s = open_session(3, 1, 2);
  pid_t stopped = (pid_t)int_on(s, probe(s, "pid", NO_ARGS), 2);
  probe(s, "signal_on", ARGS(galop_int(2), galop_int(SIGSTOP)));
  assert_fails(galop_session_sync(s, ALL), GALOP_ERR_TIMEOUT, "has not arrived");
  assert_true(message_has("worker 2") && message_has("latest call is 'signal_on'") &&
              message_has("process is stopped"));
  kill(stopped, SIGCONT);
  assert_ok(galop_session_recover(s));
  assert_floats(s, builtin(s, "allreduce_sum", ARGS(REF(ramp(s, 1)))), 2, 30);
  kill(stopped, SIGSTOP);
  assert_fails(galop_session_close(s), GALOP_ERR_TIMEOUT, "worker 2 has not arrived");
  assert_no_child_remains();
}

TEST_ON(a_slow_worker_is_named_with_its_call, MODES NETWORKS) {
  galop_session_t *s = open_session(3, 1, 2);
  probe(s, "sleep_on", ARGS(galop_int(1), galop_float(3)));
  builtin(s, "barrier", NO_ARGS);
  assert_fails(galop_session_sync(s, ALL), GALOP_ERR_TIMEOUT, "has not arrived");
  assert_true(message_has("worker 1") && message_has("latest call is 'sleep_on'"));
  assert_ok(galop_session_recover(s));
  assert_ok(galop_session_close(s));
}

TEST_ON(a_worker_that_leaves_out_a_collective_is_named_with_its_rank, MODES " openmpi ucx") {
  galop_session_t *s = open_session(4, 2, 1);
  call_on(s, 2, "barrier", ARGS(galop_bool(true)));
  assert_fails(galop_session_sync(s, ALL), GALOP_ERR_TIMEOUT, "rank 1 (worker 3) has not arrived");
  assert_ok(galop_session_recover(s));
  builtin(s, "barrier", ARGS(galop_bool(true)));
  assert_ok(galop_session_close(s));
}

/* They take twice the timeout, on worker 1 alone. */
static void queue_short_calls(galop_session_t *s) {
  for (int i = 0; i < 40; i++)
    probe(s, "sleep_on", ARGS(galop_int(1), galop_float(0.05)));
}

TEST_ON(waiting_behind_a_long_queue_does_not_time_out, MODES " mpich") {
  galop_session_t *s = open_session(2, 1, 1);
  queue_short_calls(s);
  builtin(s, "barrier", NO_ARGS);
  assert_ok(galop_session_close(s));
}

TEST_ON(a_long_program_of_short_calls_does_not_time_out, "thread openmpi ucx") {
  galop_session_t *s = open_session(2, 1, 1);
  galop_ref_t *program;
  assert_ok(galop_program_begin(s, 0, NULL));
  queue_short_calls(s);
  builtin(s, "barrier", NO_ARGS);
  assert_ok(galop_program_end(s, NULL, 0, &program));
  assert_ok(galop_session_call(s, until_the_end(program), NO_ARGS, NULL));
  assert_ok(galop_session_close(s));
}

TEST_ON(time_that_the_whole_job_spends_stopped_does_not_count, MODES) {
  pid_t job = fork();
  if (job == 0) {
    setpgid(0, 0);
    galop_session_t *s = open_session(2, 1, 1);
    probe(s, "stop_job_on", ARGS(galop_int(1)));
    assert_ok(galop_session_close(s));
    _exit(0);
  }
  int how;
  assert_true(waitpid(job, &how, WUNTRACED) == job && WIFSTOPPED(how));
  sleep_seconds(1.5);
  kill(-job, SIGCONT);
  assert_true(waitpid(job, &how, 0) == job && how == 0);
}

TEST_ON(a_wait_for_a_stream_has_the_sessions_timeout_and_ends_on_a_cancel,
        "gpu-thread gpu-process") {
  galop_session_t *s = open_session(1, 1, 3);
  probe(s, "hold_stream_on", ARGS(galop_int(0), galop_float(4)));
  probe(s, "wait_for_stream", NO_ARGS);
  assert_fails(galop_session_sync(s, ALL), GALOP_ERR_TIMEOUT, "has not finished after 3 s");
  assert_ok(galop_session_recover(s));
  probe(s, "hold_stream_on", ARGS(galop_int(0), galop_float(2)));
  galop_ref_t *waited = probe(s, "wait_for_stream", NO_ARGS);
  sleep_seconds(0.5);
  galop_session_cancel(s);
  assert_ok(galop_session_recover(s));
  assert_fails(galop_session_get(s, waited, 0, &(galop_value_t){0}), GALOP_ERR_CANCELLED,
               "cancelled");
}

static void *cancel_soon(void *session) {
  sleep_seconds(0.1);
  galop_session_cancel(session);
  return NULL;
}

TEST_ON(another_thread_can_cancel_a_wait, MODES NETWORKS) {
  galop_session_t *s = open_session(2, 1, 200);
  pthread_t thread;
  call_on(s, 0, "barrier", NO_ARGS);
  probe(s, "tally", NO_ARGS);
  pthread_create(&thread, NULL, cancel_soon, s);
  assert_fails(galop_session_sync(s, ALL), GALOP_ERR_CANCELLED, "cancelled");
  pthread_join(thread, NULL);
  assert_ok(galop_session_recover(s));
  assert_int_equal(int_on(s, probe(s, "tally", NO_ARGS), 0), 1); /* the first was skipped */
}

TEST_ON(closing_does_not_wait_for_a_stuck_worker, MODES) {
  galop_session_t *s = open_session(2, 1, 1);
  probe(s, "sleep_on", ARGS(galop_int(1), galop_float(test_uses_processes() ? 1000 : 3)));
  double start = seconds_now();
  assert_fails(galop_session_close(s), GALOP_ERR_TIMEOUT, "worker 1");
  assert_true(seconds_now() - start < 2.8);
  assert_no_child_remains();
  sleep_seconds(test_uses_processes() ? 0 : 2); /* the thread then cleans up alone */
}

static double cpu_seconds(pid_t pid) {
  clockid_t clock;
  struct timespec used = {0};
  assert_int_equal(clock_getcpuclockid(pid, &clock), 0);
  clock_gettime(clock, &used);
  return (double)used.tv_sec + (double)used.tv_nsec / 1e9;
}

TEST_ON(an_idle_session_uses_under_one_percent_of_a_core, MODES NETWORKS) {
  enum { WORKERS = 4 };
  galop_session_t *s = open_session(WORKERS, 1, 0);
  galop_ref_t *pid = probe(s, "pid", NO_ARGS);
  pid_t pids[WORKERS + 1] = {getpid()};
  int count = test_uses_processes() ? WORKERS + 1 : 1;
  for (int i = 1; i < count; i++)
    pids[i] = (pid_t)int_on(s, pid, i - 1);
  assert_ok(galop_session_sync(s, ALL));
  sleep_seconds(0.2);
  double used = 0;
  for (int i = 0; i < count; i++)
    used -= cpu_seconds(pids[i]);
  sleep_seconds(2);
  for (int i = 0; i < count; i++)
    used += cpu_seconds(pids[i]);
  assert_true(used < (test_spans_hosts() ? 0.02 * count : 0.02)); /* each rank must poll */
}
