#include "session/sleep.h"

#include "base/object.h"
#include "session/builtins.h"
#include "session/controller.h"
#include "symmetric/sleep.h"

galop_status_t worker_sleep_step(worker_t *worker, sleep_step_t step) {
  const galop_worker_t *self = &worker->public;
  worker->is_asleep |= step < WAKE_OWN;
  if (!worker->is_asleep)
    return GALOP_OK;
  switch (step) {
  case SLEEP_SYMMETRIC: return symmetric_sleep(self->stream);
  case WAKE_OWN:
    GALOP_TRY(symmetric_wake_own(self->stream));
    return galop_resource_wake(self->resource);
  case WAKE_PEERS:
    GALOP_TRY(symmetric_wake_peers());
    worker->is_asleep = false;
    return GALOP_OK;
  default: return galop_resource_sleep(self->resource, step == SLEEP_POOL_KEEPING);
  }
}

/* A failure is the result, as a status and a message, since it need not fail the session. */
BUILTIN(sleep_step) {
  int64_t step;
  worker_t *worker;
  GALOP_TRY(galop_unpack(args, count, "i", &step));
  REQUIRE(step >= 0 && step <= WAKE_PEERS);
  GALOP_TRY(worker_current(&worker));
  galop_status_t status = worker_sleep_step(worker, (sleep_step_t)step);
  galop_value_t outcome[] = {galop_int(status), galop_string(status ? galop_error_message() : "")};
  return galop_array_create(outcome, LENGTH(outcome), result);
}

static galop_status_t read_outcome(galop_session_t *session, galop_ref_t *outcomes, int worker) {
  galop_value_t value;
  const galop_array_t *outcome;
  int64_t status;
  const char *message;
  GALOP_TRY(galop_session_get(session, outcomes, worker, &value));
  galop_status_t read = galop_unpack(&value, 1, "a", &outcome);
  if (read == GALOP_OK)
    read = galop_unpack(outcome->items, (int32_t)outcome->size, "is", &status, &message);
  if (read == GALOP_OK && status != GALOP_OK)
    read = GALOP_FAIL((galop_status_t)status, "worker %d: %s", worker, message);
  galop_value_clear(&value);
  return read;
}

static galop_status_t take_step(galop_session_t *session, sleep_step_t step) {
  galop_ref_t *function, *outcomes = NULL;
  GALOP_TRY(galop_session_function(session, NULL, "sleep_step", &function));
  galop_status_t status =
      galop_session_call(session, function, (galop_value_t[]){galop_int(step)}, 1, &outcomes);
  if (status == GALOP_OK)
    status = galop_session_sync(session, GALOP_ALL_WORKERS);
  for (int worker = 0; status == GALOP_OK && worker < galop_session_workers(session); worker++)
    status = read_outcome(session, outcomes, worker);
  object_discard(outcomes);
  object_discard(function);
  return status;
}

static galop_status_t put_to_sleep(galop_session_t *session) {
  GALOP_TRY(take_step(session, session->sleep_drops ? SLEEP_POOL_DROPPING : SLEEP_POOL_KEEPING));
  return take_step(session, SLEEP_SYMMETRIC);
}

static galop_status_t wake(galop_session_t *session) {
  GALOP_TRY(take_step(session, WAKE_OWN));
  return take_step(session, WAKE_PEERS);
}

/* If some worker cannot follow, the others turn back. */
static galop_status_t change_state(galop_session_t *session, bool to_sleep) {
  session->is_asleep = false; /* for the steps' own calls */
  galop_status_t status = to_sleep ? put_to_sleep(session) : wake(session);
  if (status == GALOP_OK) {
    session->is_asleep = to_sleep;
    return GALOP_OK;
  }
  char cause[MESSAGE_BYTES] = "";
  text_append(cause, sizeof cause, "%s", galop_error_message());
  galop_status_t undone = to_sleep ? wake(session) : put_to_sleep(session);
  session->is_asleep = !to_sleep || undone != GALOP_OK;
  return GALOP_FAIL(status, "%s", cause);
}

galop_status_t galop_session_sleep(galop_session_t *session, bool keep) {
  GALOP_TRY(galop_session_sync(session, GALOP_ALL_WORKERS));
  if (session->is_asleep)
    return GALOP_OK;
  session->sleep_drops = !keep;
  return change_state(session, true);
}

galop_status_t galop_session_wake(galop_session_t *session) {
  GALOP_TRY(galop_session_sync(session, GALOP_ALL_WORKERS));
  return session->is_asleep ? change_state(session, false) : GALOP_OK;
}
