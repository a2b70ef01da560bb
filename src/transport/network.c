/* Sending. progress.c has the rest. */
#include "transport/channel.h"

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

galop_status_t message_of_data(const network_t *network, galop_bytes_t head, galop_bytes_t body,
                               message_t **out) {
  bool lends = network_lends_data(network) && body.size >= LEAST_LENT_BYTES;
  GALOP_TRY(message_create(MESSAGE_DATA, NULL, head.size + (lends ? 0 : body.size), out));
  char *rest = mempcpy(message_contents(*out), head.data, head.size);
  if (lends)
    (*out)->lent = body;
  else if (body.size)
    memcpy(rest, body.data, body.size);
  return GALOP_OK;
}

void network_cut(network_t *network, int rank) {
  pthread_mutex_lock(&network->lock);
  network->transport->cut(network->transport, rank);
  pthread_mutex_unlock(&network->lock);
}

void network_take_back(network_t *network, const int *ranks, int count) {
  stopwatch_t stalled = {0}; /* for all, since ranks of one host are lost together */
  for (const int *rank = ranks; rank < ranks + count; rank++) {
    pthread_mutex_lock(&network->lock);
    uint64_t lent = network->ranks[*rank].lent;
    pthread_mutex_unlock(&network->lock);
    const _Atomic uint64_t *delivered = &network->transport->delivered[*rank];
    waiter_t waiter = waiter_start_polling(&network->poller, NULL, true);
    for (uint64_t seen = *delivered; seen < lent; seen = *delivered) {
      waiter_pause(&waiter);
      if (*delivered != seen)
        stalled = (stopwatch_t){0};
      else if (stopwatch_read(&stalled) > 2 * SECOND && waiter_elapsed(&waiter) > 100 * MILLISECOND)
        network_cut(network, *rank);
    }
  }
}

void network_send(network_t *network, int to, message_t *message) {
  if (atomic_load(&network->page->ranks[to].left))
    return;
  if (message_header(message)->epoch != network->epoch) /* it may be on its way to another rank */
    message_header(message)->epoch = network->epoch;
  network->ranks[to].sent++;
  if (message->lent.size)
    network->ranks[to].lent = network->ranks[to].sent;
  network_break_on(network, network->transport->send(network->transport, to, message));
}

/* Accepts NULL. */
static void send_and_release(network_t *network, int to, message_t *message) {
  if (message && to != ALL_OTHER_RANKS)
    network_send(network, to, message);
  for (int rank = 0; message && to == ALL_OTHER_RANKS && rank < network->transport->size; rank++)
    if (rank != network->transport->rank)
      network_send(network, rank, message);
  message_release(message);
}

void network_post(network_t *network, int to, uint32_t kind, const void *contents, size_t bytes) {
  message_t *message = NULL;
  network_break_on(network, message_create(kind, contents, bytes, &message));
  send_and_release(network, to, message);
}

galop_status_t message_of_failure(uint32_t kind, const failure_t *failure, bool is_death,
                                  message_t **out) {
  failure_news_t news = {.position = failure->position,
                         .is_death = is_death,
                         .status = failure->status,
                         .rank = failure->rank,
                         .activity = failure->activity};
  size_t length = strlen(failure->message);
  memcpy(news.message, failure->message, length);
  return message_create(kind, &news, offsetof(failure_news_t, message) + length + 1, out);
}

static void tell_failure(network_t *network, const failure_t *failure, bool *told) {
  if (*told || !failure_is_written(failure))
    return;
  message_t *news = NULL;
  network_break_on(network, message_of_failure(MESSAGE_FAILURE, failure,
                                               failure == &network->page->death, &news));
  send_and_release(network, ALL_OTHER_RANKS, news);
  *told = true;
}

void network_tell_failures(network_t *network) {
  const status_page_t *page = network->page;
  if (atomic_load(&network->has_untold_aborts) &&
      atomic_exchange(&network->has_untold_aborts, false))
    channels_tell_aborts(network);
  if (!status_page_has_failed(page))
    return;
  if (page->supervised)
    tell_failure(network, &page->ranks[network->transport->rank].failure,
                 &network->told_own_failure);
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

bool network_finds_silent(network_t *network, int rank, int64_t timeout_ns) {
  int64_t patience_ns = MIN(timeout_ns, 5 * SECOND);
  const rank_status_t *member = &network->page->ranks[rank];
  if (rank == network->transport->rank)
    return false;
  network_ask(network, rank);
  waiter_t waiter = waiter_start_polling(&network->poller, NULL, true);
  for (; !atomic_load(&member->answered) && !atomic_load(&member->left); waiter_pause(&waiter))
    if (clock_ns() - atomic_load(&member->asked_at_ns) > patience_ns &&
        waiter_elapsed(&waiter) > MILLISECOND)
      return true;
  return false;
}

bool network_is_usable_here(const network_t *network) {
  return network->transport->any_thread || pthread_equal(network->opener, pthread_self());
}

void network_flush(network_t *network) {
  if (!network_is_usable_here(network))
    return;
  pthread_mutex_lock(&network->lock);
  network_tell_failures(network);
  if (network->listener)
    network->listener->speak(network->listener);
  pthread_mutex_unlock(&network->lock);
}
