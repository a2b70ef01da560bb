/* The cost of a call, queued behind others or waited for. */
#include "benchmarks.h"

#include <inttypes.h>

typedef struct calls {
  galop_session_t *session;
  galop_ref_t *identity, *last;
  int count;
  bool sync_each;
  int64_t sent;
} calls_t;

static galop_status_t run_batch(void *context) {
  calls_t *calls = context;
  for (int i = 0; i < calls->count; i++) {
    galop_value_t number = galop_int(++calls->sent);
    galop_release(calls->last);
    calls->last = NULL;
    GALOP_TRY(galop_session_call(calls->session, calls->identity, &number, 1, &calls->last));
    if (calls->sync_each)
      GALOP_TRY(galop_session_sync(calls->session, GALOP_ALL_WORKERS));
  }
  return galop_session_sync(calls->session, GALOP_ALL_WORKERS);
}

static galop_status_t measure(bench_t *bench, calls_t *calls, const char *name) {
  timing_t timing;
  GALOP_TRY(time_batches(run_batch, calls, calls->count, &timing));
  for (int worker = 0; worker < galop_session_workers(bench->session); worker++) {
    galop_value_t got;
    GALOP_TRY(galop_session_get(bench->session, calls->last, worker, &got));
    if (got.as.integer != calls->sent)
      return GALOP_FAIL(GALOP_ERR_MISMATCH, "worker %d returned %" PRId64 " for %" PRId64, worker,
                        got.as.integer, calls->sent);
  }
  report_timing(bench, "dispatch", name, timing);
  return GALOP_OK;
}

galop_status_t bench_dispatch(bench_t *bench) {
  calls_t calls = {.session = bench->session, .count = 100000};
  GALOP_TRY(galop_session_function(bench->session, NULL, "identity", &calls.identity));
  report_heading(bench);
  galop_status_t status = measure(bench, &calls, "pipelined call");
  calls.count = 5000;
  calls.sync_each = true;
  if (status == GALOP_OK)
    status = measure(bench, &calls, "call plus sync");
  galop_release(calls.last);
  galop_release(calls.identity);
  return status;
}
