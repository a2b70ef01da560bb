/* A network's life, and its poller, which takes in messages and acts on them. */
#include "base/object.h"
#include "base/thread.h"
#include "transport/channel.h"

#include <string.h>

static void hear_failure(network_t *network, int from, const failure_news_t *news) {
  if (news->is_death) {
    network->told_death = true; /* every rank hears of this one */
    status_page_raise_death(network->page, news->rank, news->message);
  } else if (news->position == 0) {
    network->told_outside_failure = true;
    status_page_raise_outside(network->page, news->rank, news->status, news->message);
  } else {
    failure_t cause = {.status = news->status, .rank = news->rank, .activity = news->activity};
    cause.activity.text[sizeof cause.activity.text - 1] = 0;
    text_append(cause.message, sizeof cause.message, "%s", news->message);
    status_page_raise_because(network->page, from, news->position, &cause);
  }
}

static void answer(network_t *network, int to) {
  int rank = network->transport->rank;
  const rank_status_t *self = &network->page->ranks[rank];
  answer_t answer;
  memset(&answer, 0, sizeof answer);
  answer.activity = status_page_activity(network->page, rank);
  answer.position = atomic_load(&self->position);
  answer.calls = atomic_load(&self->calls);
  answer.operations = atomic_load(&self->operations);
  answer.awaited = atomic_load(&self->awaited);
  answer.awaited_name = atomic_load(&self->awaited_name);
  answer.waiting = rank_is_waiting(self);
  answer.chain = network->chain;
  network_post(network, to, MESSAGE_ANSWER, &answer, sizeof answer);
}

static void hear_answer(network_t *network, int rank, const answer_t *answer) {
  rank_status_t *member = &network->page->ranks[rank];
  status_page_set_activity(network->page, rank, &answer->activity);
  atomic_store(&member->waited_at_ns, answer->waiting ? clock_ns() : 0);
  if (answer->position >= atomic_load(&member->position)) { /* a report may have overtaken it */
    atomic_store(&member->position, answer->position);
    atomic_store(&member->calls, answer->calls);
    atomic_store(&member->operations, answer->operations);
  }
  atomic_store(&member->awaited_name, answer->awaited_name);
  atomic_store(&member->awaited, answer->awaited);
  network->ranks[rank].chain = answer->chain;
  atomic_store(&member->answered, true);
}

static void enter_epoch(network_t *network, uint32_t epoch) {
  network->epoch = epoch;
  network->told_own_failure = network->told_outside_failure = false;
  channels_reset(network);
  status_page_clear(network->page);
}

void network_start_epoch(network_t *network) {
  enter_epoch(network, network->epoch + 1);
}

void network_replace(network_t *network, int rank, uint32_t generation, const card_t *card) {
  galop_status_t status = network->transport->meet(network->transport, rank, generation, card);
  network->ranks[rank].sent = network->ranks[rank].lent = 0;
  network->told_death = false;
  status_page_forget_rank(network->page, rank);
  status_page_clear(network->page);
  network_break_on(network, status);
}

static void hear_farewell(network_t *network, int rank, bool is_loss) {
  atomic_store(&network->page->ranks[rank].is_lost, is_loss);
  atomic_store(&network->page->ranks[rank].left, true);
  if (network->listener)
    network->listener->rank_left(network->listener, rank);
}

static void refuse(network_t *network, const message_t *message) {
  network_break_on(network, GALOP_FAIL(GALOP_ERR_FORMAT,
                                       "rank %d got a malformed message of %zu bytes from rank %d",
                                       network->transport->rank, message->bytes, message->from));
}

static bool is_sound_news(const network_t *network, const failure_news_t *news, size_t bytes) {
  if (bytes <= offsetof(failure_news_t, message) || bytes > sizeof *news ||
      ((const char *)news)[bytes - 1])
    return false;
  int least_rank = news->position == 0 ? -1 : 0; /* a cancel is nobody's */
  return news->rank >= least_rank && news->rank < network->transport->size &&
         news->status != GALOP_OK;
}

/* Data is checked by whoever takes it, and the listener's kinds by the listener. */
static bool is_well_formed(const network_t *network, message_t *message) {
  if (message->bytes < sizeof(message_header_t))
    return false;
  size_t bytes = message_content_bytes(message);
  switch (message_header(message)->kind) {
  case MESSAGE_CREDIT: return bytes == sizeof(uint64_t);
  case MESSAGE_ASK: return bytes == 0;
  case MESSAGE_ANSWER:
    return bytes == sizeof(answer_t) &&
           ((const answer_t *)message_contents(message))->chain.length <= LONGEST_CHAIN &&
           (unsigned)((const answer_t *)message_contents(message))->awaited <=
               (unsigned)network->transport->size;
  case MESSAGE_ABORT:
  case MESSAGE_FAILURE:
    return is_sound_news(network, (const failure_news_t *)message_contents(message), bytes);
  default: return true;
  }
}

/* Returns true if it keeps the message. */
static bool open_message(network_t *network, message_t *message) {
  if (!is_well_formed(network, message)) {
    refuse(network, message);
    return false;
  }
  const message_header_t *header = message_header(message);
  if (header->epoch > network->epoch)
    enter_epoch(network, header->epoch);
  bool stale = header->epoch < network->epoch;
  if (header->kind == MESSAGE_ASK)
    answer(network, message->from);
  else if (header->kind == MESSAGE_ANSWER)
    hear_answer(network, message->from, (const answer_t *)message_contents(message));
  else if (header->kind == MESSAGE_FAILURE && !stale)
    hear_failure(network, message->from, (const failure_news_t *)message_contents(message));
  else if (header->kind >= MESSAGE_LISTENER && network->listener &&
           !network->listener->receive(network->listener, message))
    refuse(network, message);
  else if (header->kind <= MESSAGE_CREDIT && !stale)
    return channel_deliver(network, message);
  return false;
}

static bool receive_one(network_t *network) {
  message_t *message = NULL;
  network_break_on(network, network->transport->receive(network->transport, &message));
  if (!message)
    return false;
  if (!message->bytes)
    hear_farewell(network, message->from, message->is_loss);
  if (!message->bytes || !open_message(network, message))
    message_release(message);
  return true;
}

static bool poll_locked(network_t *network) {
  network_tell_failures(network);
  bool moved = receive_one(network);
  return (network->listener && network->listener->speak(network->listener)) || moved;
}

static bool poll_network(poller_t *base) {
  network_t *network = (network_t *)((char *)base - offsetof(network_t, poller));
  if (pthread_mutex_trylock(&network->lock) != 0)
    return false;
  bool moved = poll_locked(network);
  pthread_mutex_unlock(&network->lock);
  return moved;
}

bool network_drain(network_t *network) {
  enum { MOST_MESSAGES = 16 };
  int taken = 0;
  while (taken < MOST_MESSAGES && network_is_usable_here(network) && poll_network(&network->poller))
    taken++;
  return taken;
}

static void *poll_now_and_then(void *self) {
  network_t *network = self;
  while (!atomic_load(&network->is_ending))
    if (!network_drain(network))
      eventcount_sleep_unless(&network->thread_wakeup, &network->is_ending, POLLING_PERIOD_NS);
  return NULL;
}

galop_status_t network_start_thread(network_t *network) {
  GALOP_TRY(thread_start(&network->thread, poll_now_and_then, network));
  network->has_thread = true;
  return GALOP_OK;
}

void network_stop_thread(network_t *network) {
  atomic_store(&network->is_ending, true);
  eventcount_wake(&network->thread_wakeup);
  if (network->has_thread)
    pthread_join(network->thread, NULL);
  network->has_thread = false;
}

static void destroy_network(void *self) {
  network_t *network = self;
  network_stop_thread(network);
  network_tell_failures(network);
  channels_reset(network);
  network_note_failure(network, status_page_cause(network->page));
  network->transport->close(network->transport);
  pthread_mutex_destroy(&network->lock);
  galop_release(network->region);
}

galop_status_t network_create(transport_t *transport, region_t *region, status_page_t *page,
                              listener_t *listener, network_t **out) {
  static const galop_class_t network_class = {"network", destroy_network};
  network_t *network = object_new(&network_class, sizeof *network + (size_t)transport->size *
                                                                        sizeof *network->ranks);
  if (!network) {
    transport->close(transport);
    return FAIL_MEMORY();
  }
  network->poller.poll = poll_network;
  network->transport = transport;
  transport->offer = channel_offer;
  transport->user = network;
  network->region = galop_retain(region);
  network->page = page;
  network->opener = pthread_self();
  network->listener = listener;
  pthread_mutex_init(&network->lock, NULL);
  *out = network;
  return GALOP_OK;
}
