/* Workers as the ranks of an MPI job. Each rank runs its worker on a thread. Another thread polls
 * the network now and then, so that a rank hears and answers while its worker is in a long call. */
#include "session/crew.h"

#include <stdlib.h>

typedef struct rank_crew {
  crew_t base;
  crew_t *own; /* worker 0 */
  pthread_t courier;
  bool has_courier;
  _Atomic bool dismissed;
  eventcount_t wakeup;
} rank_crew_t;

static void pump_then_rest(relay_t *relay, eventcount_t *wakeup, const _Atomic bool *done) {
  poller_t *poller = relay_poller(relay);
  while (poller->poll(poller))
    continue;
  eventcount_sleep_unless(wakeup, done, 20 * MILLISECOND);
}

static void *run_courier(void *argument) {
  rank_crew_t *crew = argument;
  while (!atomic_load(&crew->dismissed))
    pump_then_rest(crew->base.relay, &crew->wakeup, &crew->dismissed);
  return NULL;
}

static galop_status_t await_stops(relay_t *relay, int64_t patience_ns) {
  waiter_t waiter =
      waiter_start_polling(relay_poller(relay), &relay->control->controller_wakeup, true);
  for (int rank = 1; rank < relay->size; rank++)
    while (!atomic_load(&relay->stopped[rank]))
      if (waiter_pause(&waiter) && waiter_elapsed(&waiter) > patience_ns)
        return GALOP_FAIL(GALOP_ERR_TIMEOUT, "worker %d did not stop", rank);
  return GALOP_OK;
}

static galop_status_t doubt_unless(relay_t *relay, galop_status_t status) {
  if (status != GALOP_OK)
    atomic_store(&relay->network->transport->doubtful, true);
  return status;
}

static galop_status_t dismiss(crew_t *base, int64_t patience_ns) {
  rank_crew_t *crew = (rank_crew_t *)base;
  relay_t *relay = base->relay;
  relay_say_close(relay, patience_ns);
  galop_status_t status = crew->own ? crew->own->dismiss(crew->own, patience_ns) : GALOP_OK;
  if (status == GALOP_OK)
    status = await_stops(relay, patience_ns);
  atomic_store(&crew->dismissed, true);
  eventcount_wake(&crew->wakeup);
  if (crew->has_courier)
    pthread_join(crew->courier, NULL);
  doubt_unless(relay, status);
  galop_release(relay);
  free(crew);
  return status;
}

galop_status_t crew_start_ranks(relay_t *relay, crew_t **out) {
  rank_crew_t *crew = calloc(1, sizeof *crew);
  if (!crew)
    return FAIL_MEMORY();
  crew->base = (crew_t){dismiss, galop_retain(relay)};
  *out = &crew->base;
  GALOP_TRY(thread_start(&crew->courier, run_courier, crew));
  crew->has_courier = true;
  return crew_start_threads(relay->region, relay, &crew->own);
}

galop_status_t crew_serve_rank(relay_t *relay) {
  control_t *control = relay->control;
  status_page_t *page = control_status_page(control);
  crew_t *own = NULL;
  bootstrap_abort_on(relay->bootstrap, crew_start_threads(relay->region, relay, &own));
  while (!atomic_load(&control->closing)) {
    if (wait_check_cancelled() != GALOP_OK)
      status_page_raise_death(page, relay->rank, "a rank that serves was interrupted");
    pump_then_rest(relay, &control->controller_wakeup, &control->closing);
  }
  if (own)
    GALOP_TRY(doubt_unless(relay, own->dismiss(own, atomic_load(&relay->patience_ns))));
  relay_say_stopped(relay);
  /* Whatever else went wrong is the controller's to report. */
  return status_page_has_death(page) && page->death.rank == 0
             ? GALOP_FAIL(page->death.status, "%s", page->death.message)
             : GALOP_OK;
}
