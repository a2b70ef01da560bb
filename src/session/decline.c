/* Declined calls. A worker that left out a call alone would leave its peers in that call's
 * collectives, or pair those with its next. So it waits to see that all decline.
 *
 * A peer that agrees cannot get two declines ahead, since it needs this worker for the next. So
 * each shows its last two, in turn. */
#include "session/worker.h"

static bool peer_declines(worker_t *worker, int peer, size_t turn) {
  const rank_status_t *status = &worker->page->ranks[peer];
  waiter_t waiter = waiter_start_polling(relay_poller(worker->relay), NULL, true);
  for (;; waiter_pause(&waiter)) {
    if (worker->relay)
      network_ask(worker->relay->network, peer);
    uint64_t position = atomic_load(&status->position);
    bool has_taken_it = position > worker->position ||
                        (position == worker->position && atomic_load(&status->awaited));
    if (atomic_load(&worker->control->slots[peer].declined[turn]) == worker->position)
      return true;
    if (has_taken_it || status_page_failed_by(worker->page, worker->position) ||
        atomic_load(&worker->control->closing))
      return false;
  }
}

bool all_workers_decline(worker_t *worker) {
  _Atomic uint64_t *declined = worker->slot->declined;
  size_t turn = worker->declines++ % 2;
  atomic_store(&declined[turn], worker->position);
  if (worker->relay)
    relay_say(worker->relay, ALL_OTHER_RANKS, MESSAGE_DECLINED,
              (uint64_t[]){declined[0], declined[1]}, 2 * sizeof(uint64_t));
  for (int peer = 0; peer < worker->public.workers; peer++)
    if (!peer_declines(worker, peer, turn))
      return false;
  return true;
}
