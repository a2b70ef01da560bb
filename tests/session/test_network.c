/* Replacing the workers of a GALOP_MODE_NETWORK session. tests/hosts has real networks. */
#include "across_hosts.h"
#include "serving.h"

#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define LOST "a value was lost when this worker was replaced"

static char weights[] = "/tmp/galop-network-XXXXXX.npy";

static void remove_weights(void) {
  unlink(weights);
}

static galop_ref_t *load_ramp(galop_session_t *s, int count) {
  if (strstr(weights, "XXXXXX")) {
    assert_int_equal(close(mkstemps(weights, 4)), 0);
    atexit(remove_weights);
    save_ramp(weights, count, 0);
  }
  return read_slices(s, weights);
}

static void signal_worker(galop_session_t *s, int worker, int number) {
  probe(s, "signal_on", ARGS(galop_int(worker), galop_int(number)));
}

static galop_ref_t *sum_of(galop_session_t *s, galop_ref_t *x) {
  return builtin(s, "allreduce_sum", ARGS(REF(x)));
}

TEST_ON(a_spare_takes_the_place_of_a_killed_worker_on_any_host, "ucx") {
  galop_session_t *s = open_session(4, 1, 60);
  galop_ref_t *slices = load_ramp(s, 8), *x = ramp(s, 2), *program, *result;
  assert_ok(galop_program_begin(s, 0, NULL));
  assert_ok(galop_program_end(s, sum_of(s, slices), 0, &program));
  until_the_end(program);
  const int victims[] = {2, 1, 2}, new_hosts[] = {7, 1, 0};
  for (size_t i = 0; i < COUNT_OF(victims); i++) {
    invite_worker(new_hosts[i]);
    signal_worker(s, victims[i], SIGKILL);
    sum_of(s, slices);
    assert_fails(galop_session_sync(s, ALL), GALOP_ERR_PEER_LOST, "has ended, or its host");
    assert_int_equal(galop_session_failed_worker(s), victims[i]);
    assert_ok(galop_session_recover(s));
    assert_ok(galop_session_call(s, program, NO_ARGS, &result));
    for (int worker = 0; worker < 4; worker++)
      assert_floats(s, result, worker, 12, 16);
    galop_release(result);
    assert_floats(s, x, 3, 30, 31);
    assert_fails(galop_session_get(s, x, victims[i], &(galop_value_t){0}), GALOP_ERR_STATE, LOST);
  }
  assert_int_equal(galop_session_replacements(s, 2), 2);
  assert_ok(galop_session_close(s));
}

/* Workers 4 to 7 are the second host. */
TEST_ON(the_followers_of_a_lost_forwarder_miss_no_call, "ucx-fours-killed ucx-fours-stopped") {
  bool is_killed = strstr(test_variant(), "killed");
  galop_session_t *s = open_session(8, 1, is_killed ? 60 : 5);
  galop_ref_t *slices = load_ramp(s, 16), *pids = probe(s, "pid", NO_ARGS);
  galop_ref_t *make = function_of(s, PROBE, "ramp"), *x;
  pid_t forwarder = (pid_t)int_on(s, pids, 4);
  invite_worker(1);
  assert_ok(galop_session_sync(s, ALL));
  assert_int_equal(kill(forwarder, SIGSTOP), 0);
  assert_ok(galop_session_call(s, make, ARGS(galop_int(2)), &x));
  until_the_end(x);
  assert_floats(s, x, 3, 30, 31); /* so the call has been shipped */
  assert_true(!is_killed || kill(forwarder, SIGKILL) == 0);
  assert_fails(galop_session_sync(s, ALL), is_killed ? GALOP_ERR_PEER_LOST : GALOP_ERR_TIMEOUT,
               "worker 4");
  assert_null(strstr(galop_error_message(), "worker 5"));
  assert_int_equal(galop_session_failed_worker(s), 4);
  assert_ok(galop_session_recover(s));
  assert_int_equal(galop_session_replacements(s, ALL), 1);
  assert_floats(s, sum_of(s, slices), 7, 56, 64);
  assert_true(is_killed || kill(forwarder, SIGKILL) == 0);
  assert_ok(galop_session_close(s));
}

TEST_ON(a_forwarder_can_be_killed_at_any_point_in_a_stream_of_calls, "ucx-fours") {
  galop_session_t *s = open_session(8, 1, 60);
  galop_ref_t *slices = load_ramp(s, 16), *pid = function_of(s, PROBE, "pid");
  /* Each spare goes to the first host, so the second's next worker takes over the forwarding. */
  const int victims[] = {4, 1, 5, 6};
  for (size_t i = 0; i < COUNT_OF(victims); i++) {
    pid_t victim = (pid_t)int_on(s, probe(s, "pid", NO_ARGS), victims[i]);
    invite_worker(0);
    for (size_t call = 0; call < 2000; call++) {
      assert_true(call != 1 + 600 * i || kill(victim, SIGKILL) == 0);
      if (galop_session_call(s, pid, NO_ARGS, NULL) != GALOP_OK ||
          (call % 50 == 0 && galop_session_sync(s, victims[i] + 1) != GALOP_OK))
        break;
    }
    assert_fails(galop_session_sync(s, ALL), GALOP_ERR_PEER_LOST, "has ended");
    assert_int_equal(galop_session_failed_worker(s), victims[i]);
    assert_ok(galop_session_recover(s));
    for (int worker = 0; worker < 8; worker++)
      assert_floats(s, sum_of(s, slices), worker, 56, 64);
  }
  assert_ok(galop_session_close(s));
}

TEST_ON(followers_go_on_while_their_forwarder_is_in_a_call, "ucx-fours") {
  galop_session_t *s = open_session(8, 1, NEVER);
  galop_ref_t *make = function_of(s, PROBE, "ramp"), *x;
  pid_t forwarder = (pid_t)int_on(s, probe(s, "pid", NO_ARGS), 4);
  galop_ref_t *nap = submit(s, PROBE, "sleep_on", NULL, ARGS(galop_int(4), galop_float(NEVER)));
  for (int call = 0; call < 300; call++) {
    assert_ok(galop_session_call(s, make, ARGS(galop_int(2)), &x));
    assert_floats(s, x, 5 + call % 3, (float)(50 + call % 3 * 10), (float)(51 + call % 3 * 10));
    galop_release(x);
  }
  bool is_done;
  assert_ok(galop_session_poll(s, nap, 4, &is_done));
  assert_false(is_done);
  assert_int_equal(kill(forwarder, SIGKILL), 0);
  assert_fails(galop_session_sync(s, ALL), GALOP_ERR_PEER_LOST, "worker 4");
}

TEST_ON(with_too_few_spares_a_recovery_fails_and_can_be_tried_again, "ucx-apart") {
  galop_session_t *s = open_session(4, 1, 3);
  galop_ref_t *slices = load_ramp(s, 8), *pids = probe(s, "pid", NO_ARGS);
  pid_t victims[] = {(pid_t)int_on(s, pids, 1), (pid_t)int_on(s, pids, 3)};
  assert_true(kill(victims[0], SIGKILL) == 0 && kill(victims[1], SIGKILL) == 0);
  assert_fails(galop_session_sync(s, ALL), GALOP_ERR_PEER_LOST, "has ended");
  invite_worker(5);
  assert_fails(galop_session_recover(s), GALOP_ERR_TIMEOUT,
               "worker 1 is lost, and no other has taken its place: 0 of 1 workers have come");
  assert_fails(galop_session_sync(s, ALL), GALOP_ERR_PEER_LOST, "worker 1");
  invite_worker(5);
  assert_ok(galop_session_recover(s));
  assert_floats(s, sum_of(s, slices), 3, 12, 16);
  assert_ok(galop_session_close(s));
}

TEST_ON(a_weight_that_only_a_far_worker_audits_is_lost_if_it_has_changed, "ucx-apart") {
  galop_session_t *s = open_session(4, 2, 60);
  galop_ref_t *intact = load_ramp(s, 8), *changed = load_ramp(s, 8);
  sum_of(s, intact);
  builtin(s, "allreduce", ARGS(REF(changed), galop_int(GALOP_SUM), galop_bool(true), REF(changed)));
  assert_floats(s, changed, 3, 10, 12);
  invite_worker(3);
  signal_worker(s, 3, SIGKILL);
  assert_fails(galop_session_sync(s, ALL), GALOP_ERR_PEER_LOST, "worker 3");
  assert_ok(galop_session_recover(s));
  assert_floats(s, intact, 3, 6, 7);
  assert_fails(galop_session_get(s, changed, 3, &(galop_value_t){0}), GALOP_ERR_STATE, LOST);
}

TEST_ON(a_worker_that_was_given_up_disturbs_nothing_when_it_wakes, "ucx-apart") {
  galop_session_t *s = open_session(3, 1, 3);
  galop_ref_t *slices = load_ramp(s, 6), *large = ramp(s, 4 << 20);
  pid_t sleeper = (pid_t)int_on(s, probe(s, "pid", NO_ARGS), 1);
  invite_worker(1);
  signal_worker(s, 1, SIGSTOP);
  sum_of(s, large);
  assert_fails(galop_session_sync(s, ALL), GALOP_ERR_TIMEOUT, "worker 1");
  assert_ok(galop_session_recover(s));
  assert_int_equal(kill(sleeper, SIGCONT), 0);
  for (double start = seconds_now(); seconds_now() < start + 1; sleep_seconds(0.02))
    assert_floats(s, sum_of(s, slices), 1, 6, 9);
  assert_int_equal(galop_session_replacements(s, ALL), 1);
  assert_ok(galop_session_close(s));
}

TEST_ON(bad_options_are_refused_before_anything_listens, "ucx") {
  static const struct {
    const char *address, *secret, *complaint;
  } cases[] = {{"127.0.0.1:1", "short", "a secret of 16 to"},
               {NULL, "sixteen characters", "must be HOST:PORT"},
               {":29500", "sixteen characters", "must be HOST:PORT"},
               {"127.0.0.1", "sixteen characters", "must be HOST:PORT"},
               {"127.0.0.1:65536", "sixteen characters", "must be HOST:PORT"}};
  galop_session_t *s;
  galop_session_options_t options = {.struct_size = sizeof options, .address = "127.0.0.1:1"};
  assert_fails(galop_session_create(&options, &s), GALOP_ERR_ARGUMENT, "only for GALOP_MODE_NETW");
  options.mode = GALOP_MODE_NETWORK;
  for (size_t i = 0; i < COUNT_OF(cases); i++) {
    options.address = cases[i].address;
    options.secret = cases[i].secret;
    assert_fails(galop_session_create(&options, &s), GALOP_ERR_ARGUMENT, cases[i].complaint);
  }
}
