/* Starting the workers' recordings, and collecting them. */
#include "base/trace.h"
#include "session/controller.h"
#include "session/timeline.h"

#include <galop/trace.h>

static galop_status_t order_trace(galop_session_t *session, operand_t step, galop_ref_t **out) {
  GALOP_TRY(session_check_can_wait(session, GALOP_ALL_WORKERS));
  return session_issue(session, ORDER_FOR_ALL(COMMAND_TRACE, .subject = step), out);
}

galop_status_t galop_trace_begin(galop_session_t *session) {
  if (!session)
    return trace_start();
  GALOP_TRY(order_trace(session, TRACE_START, NULL));
  session->is_traced = true;
  return GALOP_OK;
}

static galop_status_t write_own(const char *path) {
  galop_value_t recording;
  GALOP_TRY(trace_copy(&recording));
  galop_status_t status = timeline_write(path, "thread", &recording, 1);
  galop_value_clear(&recording);
  if (status == GALOP_OK)
    trace_stop();
  return status;
}

galop_status_t galop_trace_end(galop_session_t *session, const char *path) {
  REQUIRE(path);
  if (!session)
    return write_own(path);
  if (!session->is_traced)
    return GALOP_FAIL(GALOP_ERR_STATE, "no trace has been begun");
  galop_value_t recordings[GALOP_MAX_RANKS] = {0};
  galop_ref_t *copies;
  int workers = galop_session_workers(session);
  GALOP_TRY(order_trace(session, TRACE_COPY, &copies));
  galop_status_t status = GALOP_OK;
  for (int worker = 0; worker < workers && status == GALOP_OK; worker++)
    status = galop_session_get(session, copies, worker, &recordings[worker]);
  if (status == GALOP_OK)
    status = timeline_write(path, "worker", recordings, workers);
  for (int worker = 0; worker < workers; worker++)
    galop_value_clear(&recordings[worker]);
  galop_release(copies);
  GALOP_TRY(status);
  session->is_traced = false;
  return order_trace(session, TRACE_STOP, NULL);
}
