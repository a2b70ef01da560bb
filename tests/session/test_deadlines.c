/* Calls with deadlines of their own, and what counts as progress. */
#include "serving.h"

#define PLOD(steps, sign) ARGS(galop_int(steps), galop_string(sign))

TEST_ON(a_call_may_outlast_the_sessions_timeout_if_it_says_so_or_gets_on, MODES " mpich") {
  galop_session_t *s = open_session(2, 1, 0.8);
  /* Worker 0 goes on to wait in a call that has the session's timeout. */
  submit(s, PROBE, "sleep_on", TIMEOUT(INFINITY), ARGS(galop_int(1), galop_float(1.1)));
  builtin(s, "barrier", NO_ARGS);
  submit(s, SERVING, "plod", NULL, PLOD(22, "report"));
  submit(s, SERVING, "plod", NULL, PLOD(22, "barrier"));
  assert_ok(galop_session_sync(s, ALL));
  submit(s, SERVING, "plod", NULL, PLOD(22, "silence"));
  assert_fails(galop_session_sync(s, ALL), GALOP_ERR_TIMEOUT, "no progress for 0.8 s");
  assert_ok(galop_session_recover(s));
}

TEST_ON(a_calls_short_timeout_passes_under_polls_and_short_waits_too, MODES " openmpi ucx") {
  galop_session_t *s = open_session(2, 1, NEVER);
  for (int polls = 0; polls < 2; polls++) {
    galop_ref_t *slow =
        submit(s, PROBE, "sleep_on", TIMEOUT(0.1), ARGS(galop_int(1), galop_float(0.7)));
    for (bool done = false; polls && !done; sleep_seconds(0.005))
      assert_ok(galop_session_poll(s, slow, ALL, &done));
    galop_status_t status = GALOP_OK;
    for (size_t first = 1; first;)
      status = galop_session_wait(s, &slow, 1, ALL, 0.01, &first);
    assert_fails(status, GALOP_ERR_TIMEOUT, "no progress for 0.1 s: worker 1");
    assert_ok(galop_session_recover(s));
  }
  assert_fails(galop_session_submit(s, function_of(s, NULL, "barrier"), NO_ARGS, TIMEOUT(-1), NULL),
               GALOP_ERR_ARGUMENT, "positive");
}

TEST_ON(a_calls_timeout_covers_its_work_in_the_stream, "gpu-thread gpu-process standin2-process") {
  galop_session_t *s = open_session(1, 1, 2);
  submit(s, PROBE, "hold_stream_on", TIMEOUT(INFINITY), ARGS(galop_int(0), galop_float(4)));
  assert_ok(galop_session_sync(s, ALL));
  submit(s, PROBE, "hold_stream_on", TIMEOUT(0.2), ARGS(galop_int(0), galop_float(1)));
  assert_fails(galop_session_sync(s, ALL), GALOP_ERR_TIMEOUT, "no progress for 0.2 s");
  assert_ok(galop_session_recover(s));
}
