/* Sending. pump.c has the rest. */
#include "bootstrap/network/network.h"

#include <string.h>

galop_status_t parcel_create(uint32_t kind, const void *contents, size_t bytes, parcel_t **out) {
  static shelf_t shelf;
  parcel_t *parcel = parcel_new(&shelf, sizeof(envelope_t) + bytes);
  if (!parcel)
    return FAIL_MEMORY();
  *parcel_envelope(parcel) = (envelope_t){.kind = kind};
  if (contents)
    memcpy(parcel_contents(parcel), contents, bytes);
  *out = parcel;
  return GALOP_OK;
}

void network_send(network_t *network, int to, parcel_t *parcel) {
  if (atomic_load(&network->board->members[to].left))
    return;
  if (parcel_envelope(parcel)->epoch != network->epoch) /* it may be on its way to another rank */
    parcel_envelope(parcel)->epoch = network->epoch;
  network->ranks[to].sent++;
  network_break_on(network, network->carrier->send(network->carrier, to, parcel));
}

void network_post(network_t *network, int to, uint32_t kind, const void *contents, size_t bytes) {
  parcel_t *parcel = NULL;
  network_break_on(network, parcel_create(kind, contents, bytes, &parcel));
  if (parcel && to != ALL_OTHER_RANKS)
    network_send(network, to, parcel);
  for (int rank = 0; parcel && to == ALL_OTHER_RANKS && rank < network->carrier->size; rank++)
    if (rank != network->carrier->rank)
      network_send(network, rank, parcel);
  parcel_release(parcel);
}

static void tell_failure(network_t *network, const failure_t *failure, bool *told) {
  if (*told || !atomic_load(&failure->written))
    return;
  failure_news_t news = {.position = failure->position,
                         .is_death = failure == &network->board->death,
                         .status = failure->status,
                         .rank = failure->rank,
                         .activity = failure->activity};
  size_t length = strlen(failure->message);
  memcpy(news.message, failure->message, length);
  network_post(network, ALL_OTHER_RANKS, PARCEL_FAILURE, &news,
               offsetof(failure_news_t, message) + length + 1);
  *told = true;
}

void network_tell_failures(network_t *network) {
  const board_t *board = network->board;
  if (!board_failed_by(board, NO_FAILURE - 1))
    return;
  tell_failure(network, &board->members[network->carrier->rank].failure,
               &network->told_own_failure);
  tell_failure(network, &board->outside, &network->told_outside_failure);
  tell_failure(network, &board->death, &network->told_death);
}

void network_ask(network_t *network, int rank) {
  member_t *member = &network->board->members[rank];
  int64_t now = clock_ns(), asked_at = atomic_load(&member->asked_at_ns);
  if (rank == network->carrier->rank ||
      (asked_at && (!atomic_load(&member->answered) || now - asked_at < 50 * MILLISECOND)))
    return;
  atomic_store(&member->asked_at_ns, now);
  atomic_store(&member->answered, false);
  pthread_mutex_lock(&network->lock);
  network_post(network, rank, PARCEL_ASK, NULL, 0);
  pthread_mutex_unlock(&network->lock);
}

void network_flush(network_t *network) {
  if (!network->carrier->any_thread && !pthread_equal(network->opener, pthread_self()))
    return;
  pthread_mutex_lock(&network->lock);
  network_tell_failures(network);
  if (network->listener)
    network->listener->speak(network->listener);
  pthread_mutex_unlock(&network->lock);
}
