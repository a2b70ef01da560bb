/* Finding out from any thread whether calls are done, and waiting until they are. */
#include "session/controller.h"

#include <math.h>

/* The gates that this thread is in. A signal's handler or a finalizer, run from a wait, may use a
 * session too, but would deadlock in the gate of the same one. */
static _Thread_local struct {
  const galop_session_t *sessions[8];
  size_t count;
} entered;

galop_status_t gate_check(const galop_session_t *session) {
  bool is_in = entered.count == LENGTH(entered.sessions);
  for (size_t i = 0; i < entered.count; i++)
    is_in |= entered.sessions[i] == session;
  return is_in ? GALOP_FAIL(GALOP_ERR_STATE, "the session is in use by an outer call") : GALOP_OK;
}

static galop_status_t admit(galop_session_t *session) {
  entered.sessions[entered.count++] = session;
  if (session->launcher)
    return GALOP_OK;
  gate_leave(session);
  return FAIL_CLOSED();
}

galop_status_t gate_enter(galop_session_t *session) {
  GALOP_TRY(gate_check(session));
  pthread_rwlock_rdlock(&session->gate);
  return admit(session);
}

void gate_enter_alone(galop_session_t *session) {
  pthread_rwlock_wrlock(&session->gate);
  admit(session);
}

void gate_leave(galop_session_t *session) {
  entered.count--;
  pthread_rwlock_unlock(&session->gate);
}

static bool has_reached(const galop_session_t *session, goal_t goal, goal_t *next) {
  bool all = goal.worker == GALOP_ALL_WORKERS;
  int end = all ? galop_session_workers(session) : goal.worker + 1;
  for (*next = (goal_t){all ? 0 : goal.worker, goal.position}; next->worker < end; next->worker++)
    if (position_of(session, next->worker) < goal.position)
      return false;
  return true;
}

static bool has_failed_before(const galop_session_t *session, uint64_t position) {
  return status_page_failed_by(session->page, position - 1);
}

bool session_is_done(galop_session_t *session, goal_t goal, goal_t *next) {
  bool reached = has_reached(session, goal, next);
  if (!has_failed_before(session, goal.position))
    return reached;
  /* Not before session_status can tell the first cause without waiting. */
  const failure_t *cause = status_page_cause(session->page);
  return session->cause || !workers_go_on(session, cause) ||
         has_reached(session, (goal_t){GALOP_ALL_WORKERS, cause->position}, next);
}

/* An interrupt or a timeout fails the session, which makes every call done. */
void session_await_done(galop_session_t *session, goal_t goal) {
  deadline_t deadline = {0};
  goal_t next;
  for (waiter_t waiter = session_waiter(session); !session_is_done(session, goal, &next);)
    if (session_pause(session, &waiter, next))
      deadline_check(session, &deadline, next.worker);
}

/* A loop of polls or of short waits must time out as one long wait would. */
static void keep_polled_deadline(galop_session_t *session, int worker) {
  pthread_mutex_lock(&session->lock);
  deadline_check(session, &session->polled_deadline, worker);
  pthread_mutex_unlock(&session->lock);
}

static bool await_done_within(galop_session_t *session, goal_t goal, double seconds) {
  int64_t began_ns = clock_ns();
  goal_t next;
  for (waiter_t waiter = session_waiter(session); !session_is_done(session, goal, &next);) {
    double left = seconds - to_seconds(clock_ns() - began_ns);
    if (left < to_seconds(waiter.nap_ns))
      waiter.nap_ns = MAX((int64_t)(left * (double)SECOND), 1);
    if (session_pause(session, &waiter, next) || left <= 0)
      keep_polled_deadline(session, next.worker);
    if (left <= 0)
      return session_is_done(session, goal, &next);
  }
  return true;
}

galop_status_t galop_session_poll(galop_session_t *session, galop_ref_t *ref, int worker,
                                  bool *done) {
  REQUIRE(done);
  GALOP_TRY(session_check_worker(session, worker));
  GALOP_TRY(ref_check_has_value(session, ref));
  GALOP_TRY(gate_check(session));
  *done = false;
  if (pthread_rwlock_tryrdlock(&session->gate) != 0) /* it does not wait for a recovery */
    return GALOP_OK;
  GALOP_TRY(admit(session));
  goal_t next;
  poller_t *network = relay_poller(session->launcher->relay);
  while (network && network->poll(network))
    continue;
  *done = session_is_done(session, (goal_t){worker, ref->made_at}, &next);
  if (!*done)
    keep_polled_deadline(session, next.worker);
  gate_leave(session);
  return GALOP_OK;
}

galop_status_t galop_session_wait(galop_session_t *session, galop_ref_t *const *refs, size_t count,
                                  int worker, double seconds, size_t *first) {
  REQUIRE(refs && count && seconds >= 0);
  GALOP_TRY(session_check_worker(session, worker));
  size_t earliest = 0; /* calls finish in order */
  for (size_t i = 0; i < count; i++) {
    GALOP_TRY(ref_check_has_value(session, refs[i]));
    earliest = refs[i]->made_at < refs[earliest]->made_at ? i : earliest;
  }
  goal_t goal = {worker, refs[earliest]->made_at};
  GALOP_TRY(gate_enter(session));
  bool done = true;
  if (isinf(seconds))
    session_await_done(session, goal);
  else
    done = await_done_within(session, goal, seconds);
  galop_status_t status =
      done && has_failed_before(session, goal.position) ? session_status(session) : GALOP_OK;
  gate_leave(session);
  if (first)
    *first = done ? earliest : count;
  return done ? session_end_wait(session, status) : status;
}
