#include "session/relay.h"

#include <string.h>

#define BUSY_PERIOD_NS (5 * MILLISECOND)
#define LONGEST_HOLD_NS MILLISECOND

static void hold(relay_t *relay, const report_t *report) {
  reports_t *reports = &relay->reports;
  if (!reports->held)
    reports->held_since_ns = clock_ns();
  reports->held += !reports->ranks[report->rank].is_held;
  reports->ranks[report->rank].is_held = true;
  reports->ranks[report->rank].latest = *report;
}

/* At once when the worker has run out of commands, and otherwise now and then. */
static bool report_own(relay_t *relay) {
  reports_t *reports = &relay->reports;
  const rank_status_t *self = &relay->network->page->ranks[relay->rank];
  const worker_slot_t *slot = &relay->control->slots[relay->rank];
  report_t now = {.rank = (uint64_t)relay->rank, .position = atomic_load(&self->position)};
  now.calls = atomic_load(&self->calls);
  now.operations = atomic_load(&self->operations);
  now.timeout_ns = atomic_load(&slot->timeout_ns);
  for (int i = 0; i < 2; i++)
    now.declined[i] = atomic_load(&slot->declined[i]);
  now.activity = status_page_activity(relay->network->page, relay->rank);
  if (memcmp(&now, &reports->own, sizeof now) == 0)
    return false;
  int64_t now_ns = clock_ns();
  if (now.position != atomic_load(&relay->position) && now_ns - reports->own_at_ns < BUSY_PERIOD_NS)
    return false;
  bool has_failed = status_page_has_failed(relay->network->page);
  network_tell_failures(relay->network); /* or a failed call would seem to have succeeded */
  if (reports->has_followers && !has_failed)
    hold(relay, &now);
  else
    network_post(relay->network, has_failed ? 0 : reports->to, MESSAGE_PROGRESS, &now, sizeof now);
  reports->own = now;
  reports->own_at_ns = now_ns;
  return true;
}

static bool host_is_idle(const relay_t *relay) {
  for (int rank = relay->rank; rank < relay->size; rank++)
    if (relay_is_near(relay, rank) &&
        relay->reports.ranks[rank].latest.position != atomic_load(&relay->position))
      return false;
  return true;
}

static bool send_held(relay_t *relay) {
  reports_t *reports = &relay->reports;
  if (!reports->held ||
      (clock_ns() - reports->held_since_ns < LONGEST_HOLD_NS && !host_is_idle(relay)))
    return false;
  message_t *message = NULL;
  network_break_on(
      relay->network,
      message_create(MESSAGE_PROGRESS, NULL, (size_t)reports->held * sizeof(report_t), &message));
  if (!message)
    return false;
  report_t *next = (report_t *)message_contents(message);
  for (int rank = 0; rank < relay->size; rank++) {
    if (reports->ranks[rank].is_held)
      *next++ = reports->ranks[rank].latest;
    reports->ranks[rank].is_held = false;
  }
  reports->held = 0;
  network_send(relay->network, 0, message);
  message_release(message);
  return true;
}

bool reports_send(relay_t *relay) {
  bool has_reported = report_own(relay);
  return send_held(relay) || has_reported;
}

void reports_go_alone(relay_t *relay) {
  reports_t *reports = &relay->reports;
  if (reports->to || reports->has_followers)
    reports->own = (report_t){0};
  reports->to = 0;
  reports->has_followers = false;
}

/* One that a forwarder has held may be older than what is known. */
static void note_progress(relay_t *relay, const report_t *report) {
  rank_status_t *status = &relay->network->page->ranks[report->rank];
  worker_slot_t *slot = &relay->control->slots[report->rank];
  uint64_t known = atomic_load(&status->position);
  if (report->position < known ||
      (report->position == known && report->calls < atomic_load(&status->calls)))
    return;
  if (report->position > known)
    relay->reports.ranks[report->rank].moved_at_ns = clock_ns();
  slot_note_declined(slot, report->declined);
  status_page_set_activity(relay->network->page, (int)report->rank, &report->activity);
  atomic_store(&status->calls, report->calls);
  atomic_store(&status->operations, report->operations);
  atomic_store(&status->position, report->position);
  atomic_store(&slot->timeout_ns, MIN(MAX(report->timeout_ns, 0), INT64_MAX / 4));
}

bool reports_receive(relay_t *relay, message_t *message) {
  const report_t *reports = (const report_t *)message_contents(message);
  size_t count = message_content_bytes(message) / sizeof *reports;
  if (!count || message_content_bytes(message) % sizeof *reports)
    return false;
  for (const report_t *report = reports; report < reports + count; report++) {
    bool is_own = report->rank == (uint64_t)message->from;
    if (report->rank >= (uint64_t)relay->size || (!is_own && !report->rank))
      return false;
    if (relay->rank)
      hold(relay, report);
    else if (is_own || relay->shipping.forwards) /* else it may be of a replaced process */
      note_progress(relay, report);
  }
  if (relay->rank)
    relay_note_forwarding(relay);
  else
    eventcount_notify(&relay->control->controller_wakeup);
  return true;
}
