/* Recovering from a failure. */
#include "session/controller.h"

static galop_status_t await_all(galop_session_t *session) {
  return session_await(session, GALOP_ALL_WORKERS, session_position(session), UNTIL_HOPELESS);
}

static galop_status_t recover(galop_session_t *session) {
  control_t *control = session->control;
  GALOP_TRY(session_issue(session, ORDER_FOR_ALL(COMMAND_DRAIN), NULL));
  GALOP_TRY(await_all(session));
  galop_value_clear(&control->to_thread);
  galop_value_clear(&control->from_thread);
  pipe_reset(&control->to_worker);
  pipe_reset(&control->from_worker);
  session->cause = NULL;
  if (session->launcher->relay)
    network_start_epoch(session->launcher->relay->network);
  else
    status_page_clear(session->page);
  GALOP_TRY(session_run(session, ORDER_FOR_ALL(COMMAND_RESET)));
  session->is_asleep = false;
  return session_run(session, ORDER_FOR_ALL(COMMAND_RESUME));
}

galop_status_t galop_session_recover(galop_session_t *session) {
  GALOP_TRY(session_check_can_wait(session, GALOP_ALL_WORKERS));
  GALOP_TRY(gate_check(session));
  if (status_page_has_death(session->page))
    return session_status(session);
  GALOP_TRY(await_all(session));
  gate_enter_alone(session);
  galop_status_t status = recover(session);
  gate_leave(session);
  return status;
}

int galop_session_replacements(galop_session_t *session, int worker) {
  return 0;
}
