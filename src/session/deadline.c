/* The session's deadline: what counts as progress, which timeout holds, and who is late. */
#include "base/log.h"
#include "session/controller.h"

static bool waits_for_peers(const galop_session_t *session, int worker) {
  return rank_is_waiting(&session->page->ranks[worker]);
}

/* Whether it has calls left, and is alive to run them. */
static bool is_busy(const galop_session_t *session, int worker) {
  return position_of(session, worker) < session_position(session) &&
         !atomic_load(&session->control->slots[worker].is_dead);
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
  if (peer >= 0 && position_of(session, peer) >= session_position(session))
    text_append(text, MESSAGE_BYTES,
                ", and rank %d (worker %d) has not arrived, though it has run all its calls",
                atomic_load(&member->awaited_name), peer);
}

/* Names those that hold the others up first. */
static galop_status_t time_out(galop_session_t *session, int awaited, int64_t timeout_ns) {
  const settings_t *settings = &session->control->settings;
  char text[MESSAGE_BYTES] = "";
  text_append(text, sizeof text, "no progress for %.3g s", to_seconds(timeout_ns));
  int blamed = -1;
  for (int waiting = 0; waiting < 2; waiting++)
    for (int worker = 0; worker < settings->workers; worker++) {
      if (!is_busy(session, worker) || waits_for_peers(session, worker) != waiting)
        continue;
      text_append(text, sizeof text, blamed < 0 ? ": " : "; ");
      describe_late_worker(session, worker, text);
      describe_absent_peer(session, worker, text);
      blamed = blamed < 0 ? worker : blamed;
    }
  if (blamed < 0 && awaited >= 0)
    text_append(text, sizeof text, ": worker %d has run all its calls, but %s", awaited,
                settings->device_type == kDLCUDA ? "its stream is busy or it does not answer"
                                                 : "does not answer");
  log_line(LOG_ERROR, "%s", text);
  status_page_raise_outside(session->page, blamed < 0 ? awaited : blamed, GALOP_ERR_TIMEOUT, text);
  return GALOP_FAIL(GALOP_ERR_TIMEOUT, "%s", text);
}

static uint64_t count_progress(const galop_session_t *session) {
  uint64_t progress = 0;
  for (int worker = 0; worker < galop_session_workers(session); worker++) {
    const rank_status_t *status = &session->page->ranks[worker];
    progress += position_of(session, worker) + atomic_load(&status->calls) +
                atomic_load(&status->operations);
  }
  return progress;
}

/* The own timeout, or 0, of the earliest call that holds the session up. A worker that only waits
 * for its peers does not, unless all do. */
static int64_t own_timeout_ns(const galop_session_t *session) {
  for (int waiting = 0; waiting < 2; waiting++) {
    uint64_t earliest = session_position(session);
    int found = -1;
    for (int worker = 0; worker < galop_session_workers(session); worker++) {
      uint64_t position = position_of(session, worker);
      if (position < earliest && is_busy(session, worker) &&
          waits_for_peers(session, worker) == waiting) {
        earliest = position;
        found = worker;
      }
    }
    if (found >= 0)
      return atomic_load(&session->control->slots[found].timeout_ns);
  }
  return 0;
}

galop_status_t deadline_check(galop_session_t *session, deadline_t *deadline, int awaited) {
  const settings_t *settings = &session->control->settings;
  /* First, since a worker shows its progress before it leaves a call's timeout. */
  int64_t own_ns = own_timeout_ns(session);
  if (deadline->is_recovering && own_ns < settings->timeout_ns)
    own_ns = 0;
  int64_t timeout_ns = own_ns ? own_ns : settings->timeout_ns;
  uint64_t progress = count_progress(session);
  if (progress != deadline->progress)
    deadline->since_progress = (stopwatch_t){0};
  deadline->progress = progress;
  /* A GPU worker's own deadline gives the better message, so it gets time to pass. */
  int64_t grace_ns = settings->device_type == kDLCUDA && !own_ns ? 3 * SECOND / 2 : 0;
  int64_t stalled_ns = stopwatch_read(&deadline->since_progress);
  int64_t left_ns = timeout_ns + grace_ns - stalled_ns;
  relay_t *relay = session->launcher->relay;
  if (relay && stalled_ns > MIN(timeout_ns / 8, SECOND))
    shipping_bypass_forwarders(relay);
  for (int worker = 0; relay && left_ns < ASK_AHEAD_NS && worker < settings->workers; worker++)
    network_ask(relay->network, worker);
  return left_ns < 0 ? time_out(session, awaited, timeout_ns) : GALOP_OK;
}
