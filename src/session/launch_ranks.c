/* Workers as the ranks of a network. Each rank runs its worker on a thread. Another thread polls
 * the network now and then, so that a rank hears and answers while its worker is in a long call. */
#include "session/launcher.h"

#include <stdlib.h>

typedef struct rank_launcher {
  launcher_t base;
  launcher_t *own; /* worker 0 */
} rank_launcher_t;

static galop_status_t await_stops(relay_t *relay, int64_t grace_ns) {
  waiter_t waiter =
      waiter_start_polling(relay_poller(relay), &relay->control->controller_wakeup, true);
  for (int rank = 1; rank < relay->size; rank++)
    while (!atomic_load(&relay->stopped[rank]) &&
           !atomic_load(&relay->control->slots[rank].is_dead))
      if (waiter_pause(&waiter) && waiter_elapsed(&waiter) > grace_ns)
        return GALOP_FAIL(GALOP_ERR_TIMEOUT, "worker %d did not stop", rank);
  return GALOP_OK;
}

static galop_status_t doubt_unless(relay_t *relay, galop_status_t status) {
  if (status != GALOP_OK)
    atomic_store(&relay->network->transport->doubtful, true);
  return status;
}

static galop_status_t shut_down(launcher_t *base, int64_t grace_ns) {
  rank_launcher_t *launcher = (rank_launcher_t *)base;
  relay_t *relay = base->relay;
  relay_say(relay, ALL_OTHER_RANKS, MESSAGE_CLOSE, &grace_ns, sizeof grace_ns);
  galop_status_t status =
      launcher->own ? launcher->own->shut_down(launcher->own, grace_ns) : GALOP_OK;
  if (status == GALOP_OK)
    status = await_stops(relay, grace_ns);
  network_stop_thread(relay->network); /* which a communicator may keep beyond the session */
  doubt_unless(relay, status);
  galop_release(relay);
  free(launcher);
  return status;
}

galop_status_t launch_ranks(relay_t *relay, launcher_t **out) {
  rank_launcher_t *launcher = calloc(1, sizeof *launcher);
  if (!launcher)
    return FAIL_MEMORY();
  launcher->base = (launcher_t){shut_down, galop_retain(relay)};
  *out = &launcher->base;
  GALOP_TRY(network_start_thread(relay->network));
  return launch_threads(relay->region, relay, &launcher->own);
}

galop_status_t serve_as_rank(relay_t *relay) {
  control_t *control = relay->control;
  status_page_t *page = control_status_page(control);
  launcher_t *own = NULL;
  bootstrap_abort_on(relay->bootstrap, launch_threads(relay->region, relay, &own));
  while (!atomic_load(&control->closing)) {
    if (wait_check_cancelled() != GALOP_OK)
      status_page_raise_death(page, relay->rank, "a rank that serves was interrupted");
    if (!network_drain(relay->network))
      eventcount_sleep_unless(&control->controller_wakeup, &control->closing, relay_rest_ns(relay));
  }
  if (own)
    GALOP_TRY(doubt_unless(relay, own->shut_down(own, atomic_load(&relay->grace_ns))));
  relay_say(relay, 0, MESSAGE_STOPPED, NULL, 0);
  /* Whatever else went wrong is the controller's to report. */
  return status_page_has_death(page) && page->death.rank == 0
             ? GALOP_FAIL(page->death.status, "%s", page->death.message)
             : GALOP_OK;
}
