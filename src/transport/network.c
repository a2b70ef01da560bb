/* Sending. progress.c has the rest. */
#include "transport/network.h"

#include <string.h>

galop_status_t message_create(uint32_t kind, const void *contents, size_t bytes, message_t **out) {
  static buffer_cache_t cache;
  message_t *message = message_new(&cache, sizeof(message_header_t) + bytes);
  if (!message)
    return FAIL_MEMORY();
  *message_header(message) = (message_header_t){.kind = kind};
  if (contents)
    memcpy(message_contents(message), contents, bytes);
  *out = message;
  return GALOP_OK;
}

void network_send(network_t *network, int to, message_t *message) {
  if (atomic_load(&network->page->ranks[to].left))
    return;
  if (message_header(message)->epoch != network->epoch) /* it may be on its way to another rank */
    message_header(message)->epoch = network->epoch;
  network->ranks[to].sent++;
  network_break_on(network, network->transport->send(network->transport, to, message));
}

void network_post(network_t *network, int to, uint32_t kind, const void *contents, size_t bytes) {
  message_t *message = NULL;
  network_break_on(network, message_create(kind, contents, bytes, &message));
  if (message && to != ALL_OTHER_RANKS)
    network_send(network, to, message);
  for (int rank = 0; message && to == ALL_OTHER_RANKS && rank < network->transport->size; rank++)
    if (rank != network->transport->rank)
      network_send(network, rank, message);
  message_release(message);
}

static void tell_failure(network_t *network, const failure_t *failure, bool *told) {
  if (*told || !atomic_load(&failure->written))
    return;
  failure_news_t news = {.position = failure->position,
                         .is_death = failure == &network->page->death,
                         .status = failure->status,
                         .rank = failure->rank,
                         .activity = failure->activity};
  size_t length = strlen(failure->message);
  memcpy(news.message, failure->message, length);
  network_post(network, ALL_OTHER_RANKS, MESSAGE_FAILURE, &news,
               offsetof(failure_news_t, message) + length + 1);
  *told = true;
}

void network_tell_failures(network_t *network) {
  const status_page_t *page = network->page;
  if (!status_page_failed_by(page, NO_FAILURE - 1))
    return;
  tell_failure(network, &page->ranks[network->transport->rank].failure, &network->told_own_failure);
  tell_failure(network, &page->outside, &network->told_outside_failure);
  tell_failure(network, &page->death, &network->told_death);
}

void network_ask(network_t *network, int rank) {
  rank_status_t *member = &network->page->ranks[rank];
  int64_t now = clock_ns(), asked_at = atomic_load(&member->asked_at_ns);
  if (rank == network->transport->rank ||
      (asked_at && (!atomic_load(&member->answered) || now - asked_at < 50 * MILLISECOND)))
    return;
  atomic_store(&member->asked_at_ns, now);
  atomic_store(&member->answered, false);
  pthread_mutex_lock(&network->lock);
  network_post(network, rank, MESSAGE_ASK, NULL, 0);
  pthread_mutex_unlock(&network->lock);
}

void network_flush(network_t *network) {
  if (!network->transport->any_thread && !pthread_equal(network->opener, pthread_self()))
    return;
  pthread_mutex_lock(&network->lock);
  network_tell_failures(network);
  if (network->listener)
    network->listener->speak(network->listener);
  pthread_mutex_unlock(&network->lock);
}
