/* The controller's waits, and the errors that end them. */
#include "session/controller.h"

#include <string.h>

bool workers_go_on(const galop_session_t *session, const failure_t *cause) {
  return cause && cause->position >= RING_START && cause->status != GALOP_ERR_TIMEOUT &&
         !status_page_failed_by(session->page, 0);
}

/* A peer may trip over a dying process before that can be reaped. A worker that leaves the failed
 * call is not dying, and one that stays in it for long is only busy. */
static void await_hidden_death(galop_session_t *session, const failure_t *cause) {
  galop_status_t status = cause->status;
  if (!replaces_workers(&session->control->settings) ||
      (status != GALOP_ERR_PEER_LOST && status != GALOP_ERR_NOT_FOUND &&
       status != GALOP_ERR_SYSTEM))
    return;
  waiter_t waiter = {0};
  for (int worker = 0; worker < galop_session_workers(session); worker++)
    while (position_of(session, worker) == cause->position && waiter_elapsed(&waiter) < SECOND &&
           !status_page_failed_by(session->page, 0))
      waiter_pause(&waiter);
}

/* A slower worker may yet fail in an earlier call. So the first cause is known only once all have
 * reached the failed one, and from then on it is kept. */
static const failure_t *settle_cause(galop_session_t *session) {
  const failure_t *cause = status_page_cause(session->page);
  if (!session->cause && workers_go_on(session, cause)) {
    session_await(session, GALOP_ALL_WORKERS, cause->position, UNTIL_STOPPED);
    await_hidden_death(session, cause);
  }
  if (!session->cause || status_page_has_death(session->page))
    session->cause = status_page_cause(session->page);
  return session->cause;
}

bool session_finish_queue(galop_session_t *session) {
  return workers_go_on(session, session->cause) &&
         session_issue(session, ORDER_FOR_ALL(COMMAND_DRAIN), NULL) == GALOP_OK &&
         session_await(session, GALOP_ALL_WORKERS, session_position(session), UNTIL_STOPPED) ==
             GALOP_OK;
}

galop_status_t session_status(galop_session_t *session) {
  const failure_t *cause = status_page_has_failed(session->page) ? settle_cause(session) : NULL;
  if (!cause)
    return GALOP_OK;
  if (cause->position == 0)
    return GALOP_FAIL(cause->status, "%s", cause->message);
  const char *call = cause->activity.text;
  size_t length = strlen(call);
  bool named =
      !length || (strncmp(cause->message, call, length) == 0 && cause->message[length] == ':');
  return GALOP_FAIL(cause->status, "worker %d: %s%s%s", cause->rank, named ? "" : call,
                    named ? "" : ": ", cause->message);
}

void galop_session_cancel(galop_session_t *session) {
  if (!session)
    return;
  int saved = errno; /* for signal handlers */
  atomic_fetch_add(&session->cancels, 1);
  status_page_raise_outside(session->page, -1, GALOP_ERR_CANCELLED, "the session was cancelled");
  eventcount_wake(&session->control->controller_wakeup);
  errno = saved;
}

static void heed_interrupt(galop_session_t *session) {
  if (wait_check_cancelled() != GALOP_OK)
    galop_session_cancel(session);
}

wait_state_t session_wait_state(const galop_session_t *session, until_t until) {
  return (wait_state_t){until, atomic_load(&session->cancels),
                        .deadline.is_recovering = until == UNTIL_HOPELESS};
}

waiter_t session_waiter(galop_session_t *session) {
  control_t *control = session->control;
  waiter_t waiter = waiter_start_polling(relay_poller(session->launcher->relay),
                                         &control->controller_wakeup, control->settings.crowded);
  if (control->settings.crowded) /* a worker needs the core */
    waiter.yield_ns = 50 * MICROSECOND;
  return waiter;
}

/* Sleepers lower the worker's mark to what they wait for. It lifts the mark and wakes them all. */
void session_ask_to_wake(galop_session_t *session, const waiter_t *waiter, goal_t goal) {
  if (!waiter->epoch)
    return;
  _Atomic uint64_t *mark = &session->control->slots[goal.worker].wake_controller_at;
  uint64_t known = atomic_load(mark);
  while (goal.position < known && !atomic_compare_exchange_weak(mark, &known, goal.position))
    continue;
}

bool session_pause(galop_session_t *session, waiter_t *waiter, goal_t goal) {
  session_ask_to_wake(session, waiter, goal);
  if (!waiter_pause(waiter))
    return false;
  heed_interrupt(session);
  return true;
}

static bool failure_ends_wait(const galop_session_t *session, int worker, until_t until) {
  const status_page_t *page = session->page;
  switch (until) {
  case UNTIL_ANY_FAILURE: return true;
  case UNTIL_STOPPED: return status_page_failed_by(page, 0);
  case UNTIL_UNSERVED: return !control_serves(session->control, worker);
  default: return status_page_has_death(page) && session->control->settings.mode == GALOP_MODE_MPI;
  }
}

galop_status_t session_look_for_trouble(galop_session_t *session, int worker, wait_state_t *state) {
  heed_interrupt(session);
  if (failure_ends_wait(session, worker, state->until))
    GALOP_TRY(session_status(session));
  if (state->until == UNTIL_HOPELESS && atomic_load(&session->cancels) != state->cancels)
    return GALOP_FAIL(GALOP_ERR_CANCELLED, "the session was cancelled");
  return deadline_check(session, &state->deadline, worker);
}

static bool is_behind(const galop_session_t *session, goal_t goal, until_t until) {
  const worker_slot_t *slot = &session->control->slots[goal.worker];
  return position_of(session, goal.worker) < goal.position &&
         !(until == UNTIL_HOPELESS &&
           (atomic_load(&slot->is_dead) || atomic_load(&slot->is_broken)));
}

galop_status_t session_await(galop_session_t *session, int worker, uint64_t position,
                             until_t until) {
  wait_state_t state = session_wait_state(session, until);
  bool all = worker == GALOP_ALL_WORKERS;
  for (int id = all ? 0 : worker; id < (all ? galop_session_workers(session) : worker + 1); id++)
    for (waiter_t waiter = session_waiter(session);
         is_behind(session, (goal_t){id, position}, until);) {
      session_ask_to_wake(session, &waiter, (goal_t){id, position});
      if (waiter_pause(&waiter))
        GALOP_TRY(session_look_for_trouble(session, id, &state));
    }
  return until == UNTIL_ANY_FAILURE ? session_status(session) : GALOP_OK;
}

static galop_status_t fail_recording(void) {
  return GALOP_FAIL(GALOP_ERR_STATE, "nothing may wait while a program is being recorded");
}

galop_status_t session_check_worker(const galop_session_t *session, int worker) {
  if (!session)
    return GALOP_FAIL(GALOP_ERR_ARGUMENT, "the session is NULL");
  if (worker < GALOP_ALL_WORKERS || worker >= galop_session_workers(session))
    return GALOP_FAIL(GALOP_ERR_ARGUMENT, "there is no worker %d among %d", worker,
                      galop_session_workers(session));
  return pthread_equal(session->recorder, pthread_self()) ? fail_recording() : GALOP_OK;
}

galop_status_t session_check_can_wait(const galop_session_t *session, int worker) {
  GALOP_TRY(session_check_worker(session, worker));
  if (!session->launcher)
    return FAIL_CLOSED();
  return session->recording ? fail_recording() : GALOP_OK;
}
