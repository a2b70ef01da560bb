/* The controller's waits, and the errors that end them. */
#include "base/log.h"
#include "session/controller.h"

#include <string.h>

/* Whether the workers go on to the end of the queue after `cause`. */
static bool workers_go_on(const galop_session_t *session, const failure_t *cause) {
  return cause && cause->position >= RING_START && cause->status != GALOP_ERR_TIMEOUT &&
         !status_page_failed_by(session->page, 0);
}

/* A slower worker may yet fail in an earlier call. So the first cause is known only once all have
 * reached the failed one, and from then on it is kept. */
static const failure_t *settle_cause(galop_session_t *session) {
  const failure_t *cause = status_page_cause(session->page);
  if (!session->cause && workers_go_on(session, cause))
    session_await(session, GALOP_ALL_WORKERS, cause->position, UNTIL_STOPPED);
  if (!session->cause || status_page_has_death(session->page))
    session->cause = status_page_cause(session->page);
  return session->cause;
}

bool session_finish_queue(galop_session_t *session) {
  return workers_go_on(session, session->cause) &&
         session_issue(session, &(order_t){.kind = COMMAND_DRAIN}, NULL) == GALOP_OK &&
         session_await(session, GALOP_ALL_WORKERS, session->position, UNTIL_STOPPED) == GALOP_OK;
}

galop_status_t session_status(galop_session_t *session) {
  const failure_t *cause =
      status_page_failed_by(session->page, NO_FAILURE - 1) ? settle_cause(session) : NULL;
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

static uint64_t position_of(const galop_session_t *session, int worker) {
  return atomic_load_explicit(&session->page->ranks[worker].position, memory_order_acquire);
}

static bool waits_for_peers(const galop_session_t *session, int worker) {
  return rank_is_waiting(&session->page->ranks[worker]);
}

static void describe_late_worker(const galop_session_t *session, int worker, char *text) {
  label_t call = status_page_activity(session->page, worker);
  const char *diagnosis = status_page_diagnose(session->page, worker);
  text_append(text, MESSAGE_BYTES, "worker %d ", worker);
  text_append(text, MESSAGE_BYTES,
              waits_for_peers(session, worker) ? "is waiting for its peers" : "has not arrived");
  if (!position_of(session, worker))
    text_append(text, MESSAGE_BYTES, ", and is still starting");
  else if (*call.text)
    text_append(text, MESSAGE_BYTES, ", its latest call is '%s'", call.text);
  if (diagnosis)
    text_append(text, MESSAGE_BYTES, ", %s", diagnosis);
}

/* A peer that has run the whole queue is not late itself, but has left out its part. */
static void describe_absent_peer(const galop_session_t *session, int worker, char *text) {
  const rank_status_t *member = &session->page->ranks[worker];
  int peer = atomic_load(&member->awaited) - 1;
  if (peer >= 0 && position_of(session, peer) >= session->position)
    text_append(text, MESSAGE_BYTES,
                ", and rank %d (worker %d) has not arrived, though it has run all its calls",
                atomic_load(&member->awaited_name), peer);
}

/* Names those that hold the others up first. */
static galop_status_t time_out(galop_session_t *session, int awaited) {
  const settings_t *settings = &session->control->settings;
  char text[MESSAGE_BYTES] = "";
  text_append(text, sizeof text, "no progress for %.3g s", to_seconds(settings->timeout_ns));
  int blamed = -1;
  for (int waiting = 0; waiting < 2; waiting++)
    for (int worker = 0; worker < settings->workers; worker++) {
      if (position_of(session, worker) >= session->position ||
          waits_for_peers(session, worker) != waiting)
        continue;
      text_append(text, sizeof text, blamed < 0 ? ": " : "; ");
      describe_late_worker(session, worker, text);
      describe_absent_peer(session, worker, text);
      blamed = blamed < 0 ? worker : blamed;
    }
  log_line(LOG_ERROR, "%s", text);
  status_page_raise_outside(session->page, blamed < 0 ? awaited : blamed, GALOP_ERR_TIMEOUT, text);
  return GALOP_FAIL(GALOP_ERR_TIMEOUT, "%s", text);
}

typedef struct vigil {
  patience_t patience;
  unsigned cancels;
  uint64_t progress; /* the sum of the workers' positions and calls */
  stopwatch_t since_progress;
} vigil_t;

static galop_status_t look_for_trouble(galop_session_t *session, int worker, vigil_t *vigil) {
  const settings_t *settings = &session->control->settings;
  if (wait_check_cancelled() != GALOP_OK)
    galop_session_cancel(session);
  if (vigil->patience == UNTIL_ANY_FAILURE || status_page_has_death(session->page) ||
      (vigil->patience == UNTIL_STOPPED && status_page_failed_by(session->page, 0)))
    GALOP_TRY(session_status(session));
  if (vigil->patience == UNTIL_HOPELESS && atomic_load(&session->cancels) != vigil->cancels)
    return GALOP_FAIL(GALOP_ERR_CANCELLED, "the session was cancelled");
  uint64_t progress = 0;
  for (int other = 0; other < settings->workers; other++)
    progress += position_of(session, other) + atomic_load(&session->page->ranks[other].calls);
  if (progress != vigil->progress)
    vigil->since_progress = (stopwatch_t){0};
  vigil->progress = progress;
  /* A GPU worker's own deadline gives the better message, so it gets time to pass. */
  int64_t grace_ns = settings->device_type == kDLCUDA ? 3 * SECOND / 2 : 0;
  int64_t left_ns = settings->timeout_ns + grace_ns - stopwatch_read(&vigil->since_progress);
  const relay_t *relay = session->launcher->relay;
  for (int other = 0; relay && left_ns < ASK_AHEAD_NS && other < settings->workers; other++)
    network_ask(relay->network, other);
  return left_ns < 0 ? time_out(session, worker) : GALOP_OK;
}

static galop_status_t await_counter(galop_session_t *session, int worker,
                                    const _Atomic uint64_t *counter, uint64_t target,
                                    vigil_t *vigil) {
  control_t *control = session->control;
  waiter_t waiter = waiter_start_polling(relay_poller(session->launcher->relay),
                                         &control->controller_wakeup, control->settings.crowded);
  if (control->settings.crowded) /* a worker needs the core */
    waiter.yield_ns = 50 * MICROSECOND;
  while (atomic_load_explicit(counter, memory_order_acquire) < target)
    if (waiter_pause(&waiter))
      GALOP_TRY(look_for_trouble(session, worker, vigil));
  return GALOP_OK;
}

galop_status_t session_await_counter(galop_session_t *session, int worker,
                                     const _Atomic uint64_t *counter, uint64_t target) {
  return await_counter(session, worker, counter, target, &(vigil_t){.patience = UNTIL_ANY_FAILURE});
}

galop_status_t session_await(galop_session_t *session, int worker, uint64_t position,
                             patience_t patience) {
  control_t *control = session->control;
  vigil_t vigil = {.patience = patience, .cancels = atomic_load(&session->cancels)};
  bool all = worker == GALOP_ALL_WORKERS;
  atomic_store_explicit(&control->wake_controller_at, position, memory_order_relaxed);
  for (int id = all ? 0 : worker; id < (all ? control->settings.workers : worker + 1); id++)
    GALOP_TRY(await_counter(session, id, &session->page->ranks[id].position, position, &vigil));
  if (all)
    session->read_position = position;
  return patience == UNTIL_ANY_FAILURE ? session_status(session) : GALOP_OK;
}

galop_status_t session_check_can_wait(const galop_session_t *session, int worker) {
  if (!session)
    return GALOP_FAIL(GALOP_ERR_ARGUMENT, "the session is NULL");
  if (!session->launcher)
    return GALOP_FAIL(GALOP_ERR_STATE, "the session is closed");
  if (session->recording)
    return GALOP_FAIL(GALOP_ERR_STATE, "nothing may wait while a program is being recorded");
  if (worker < GALOP_ALL_WORKERS || worker >= session->control->settings.workers)
    return GALOP_FAIL(GALOP_ERR_ARGUMENT, "there is no worker %d among %d", worker,
                      session->control->settings.workers);
  return GALOP_OK;
}
