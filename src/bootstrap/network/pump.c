/* A network's life, and its pump, which takes in parcels and acts on them. */
#include "base/object.h"
#include "bootstrap/network/channel.h"

#include <string.h>

static void hear_failure(network_t *network, int from, const failure_news_t *news) {
  if (news->is_death) {
    network->told_death = true; /* every rank hears of this one */
    board_raise_death(network->board, news->rank, news->message);
  } else if (news->position == 0) {
    network->told_outside_failure = true;
    board_raise_outside(network->board, news->rank, news->status, news->message);
  } else {
    failure_t cause = {.status = news->status, .rank = news->rank, .activity = news->activity};
    cause.activity.text[sizeof cause.activity.text - 1] = 0;
    text_append(cause.message, sizeof cause.message, "%s", news->message);
    board_raise_because(network->board, from, news->position, &cause);
  }
}

static void answer(network_t *network, int to) {
  int rank = network->carrier->rank;
  const member_t *self = &network->board->members[rank];
  answer_t answer;
  memset(&answer, 0, sizeof answer);
  answer.activity = board_activity(network->board, rank);
  answer.position = atomic_load(&self->position);
  answer.calls = atomic_load(&self->calls);
  answer.operations = atomic_load(&self->operations);
  answer.awaited = atomic_load(&self->awaited);
  answer.awaited_name = atomic_load(&self->awaited_name);
  answer.waiting = member_is_waiting(self);
  network_post(network, to, PARCEL_ANSWER, &answer, sizeof answer);
}

static void hear_answer(network_t *network, int rank, const answer_t *answer) {
  member_t *member = &network->board->members[rank];
  board_set_activity(network->board, rank, &answer->activity);
  atomic_store(&member->waited_at_ns, answer->waiting ? clock_ns() : 0);
  atomic_store(&member->position, answer->position);
  atomic_store(&member->calls, answer->calls);
  atomic_store(&member->operations, answer->operations);
  atomic_store(&member->awaited_name, answer->awaited_name);
  atomic_store(&member->awaited, answer->awaited);
  atomic_store(&member->answered, true);
}

static void enter_epoch(network_t *network, uint32_t epoch) {
  network->epoch = epoch;
  network->told_own_failure = network->told_outside_failure = false;
  channels_reset(network);
  board_clear(network->board);
}

void network_start_epoch(network_t *network) {
  pthread_mutex_lock(&network->lock);
  enter_epoch(network, network->epoch + 1);
  pthread_mutex_unlock(&network->lock);
}

static void hear_farewell(network_t *network, int rank) {
  atomic_store(&network->board->members[rank].left, true);
  if (network->listener)
    network->listener->rank_left(network->listener, rank);
}

static void refuse(network_t *network, const parcel_t *parcel) {
  network_break_on(network, GALOP_FAIL(GALOP_ERR_FORMAT,
                                       "rank %d got a malformed parcel of %zu bytes from rank %d",
                                       network->carrier->rank, parcel->bytes, parcel->from));
}

static bool is_sound_news(const network_t *network, const failure_news_t *news, size_t bytes) {
  if (bytes <= offsetof(failure_news_t, message) || bytes > sizeof *news ||
      ((const char *)news)[bytes - 1])
    return false;
  int least_rank = news->position == 0 ? -1 : 0; /* a cancel is nobody's */
  return news->rank >= least_rank && news->rank < network->carrier->size &&
         news->status != GALOP_OK;
}

/* Data is checked by whoever takes it, and the listener's kinds by the listener. */
static bool is_well_formed(const network_t *network, parcel_t *parcel) {
  if (parcel->bytes < sizeof(envelope_t))
    return false;
  size_t bytes = parcel_content_bytes(parcel);
  switch (parcel_envelope(parcel)->kind) {
  case PARCEL_CREDIT: return bytes == sizeof(uint64_t);
  case PARCEL_ASK: return bytes == 0;
  case PARCEL_ANSWER:
    return bytes == sizeof(answer_t) &&
           (unsigned)((const answer_t *)parcel_contents(parcel))->awaited <=
               (unsigned)network->carrier->size;
  case PARCEL_FAILURE:
    return is_sound_news(network, (const failure_news_t *)parcel_contents(parcel), bytes);
  default: return true;
  }
}

/* Returns true if it keeps the parcel. */
static bool open_parcel(network_t *network, parcel_t *parcel) {
  if (!is_well_formed(network, parcel)) {
    refuse(network, parcel);
    return false;
  }
  const envelope_t *envelope = parcel_envelope(parcel);
  if (envelope->epoch > network->epoch)
    enter_epoch(network, envelope->epoch);
  bool stale = envelope->epoch < network->epoch;
  if (envelope->kind == PARCEL_ASK)
    answer(network, parcel->from);
  else if (envelope->kind == PARCEL_ANSWER)
    hear_answer(network, parcel->from, (const answer_t *)parcel_contents(parcel));
  else if (envelope->kind == PARCEL_FAILURE && !stale)
    hear_failure(network, parcel->from, (const failure_news_t *)parcel_contents(parcel));
  else if (envelope->kind >= PARCEL_LISTENER && network->listener &&
           !network->listener->receive(network->listener, parcel))
    refuse(network, parcel);
  else if (envelope->kind <= PARCEL_CREDIT && !stale)
    return channel_deliver(network, parcel);
  return false;
}

static bool receive_one(network_t *network) {
  parcel_t *parcel = NULL;
  network_break_on(network, network->carrier->receive(network->carrier, &parcel));
  if (!parcel)
    return false;
  if (!parcel->bytes)
    hear_farewell(network, parcel->from);
  if (!parcel->bytes || !open_parcel(network, parcel))
    parcel_release(parcel);
  return true;
}

static bool pump_locked(network_t *network) {
  network_tell_failures(network);
  bool moved = receive_one(network);
  return (network->listener && network->listener->speak(network->listener)) || moved;
}

static bool pump(pump_t *base) {
  network_t *network = (network_t *)((char *)base - offsetof(network_t, pump));
  if (pthread_mutex_trylock(&network->lock) != 0)
    return false;
  bool moved = pump_locked(network);
  pthread_mutex_unlock(&network->lock);
  return moved;
}

static void destroy_network(void *self) {
  network_t *network = self;
  network_tell_failures(network);
  channels_reset(network);
  const failure_t *cause = board_cause(network->board);
  if (cause && (cause->status == GALOP_ERR_TIMEOUT || cause->status == GALOP_ERR_PEER_LOST))
    atomic_store(&network->carrier->doubtful, true);
  network->carrier->close(network->carrier);
  pthread_mutex_destroy(&network->lock);
  galop_release(network->region);
}

galop_status_t network_create(carrier_t *carrier, region_t *region, board_t *board,
                              listener_t *listener, network_t **out) {
  static const galop_class_t network_class = {"network", destroy_network};
  network_t *network =
      object_new(&network_class, sizeof *network + (size_t)carrier->size * sizeof *network->ranks);
  if (!network) {
    carrier->close(carrier);
    return FAIL_MEMORY();
  }
  network->pump.take_turn = pump;
  network->carrier = carrier;
  network->region = galop_retain(region);
  network->board = board;
  network->opener = pthread_self();
  network->listener = listener;
  pthread_mutex_init(&network->lock, NULL);
  *out = network;
  return GALOP_OK;
}
