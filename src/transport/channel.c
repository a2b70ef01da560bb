#include "transport/channel.h"

#include "base/object.h"

#include <string.h>

/* A channel's traffic with one rank. */
typedef struct peer_state {
  _Atomic uint64_t arrived; /* messages */
  _Atomic uint64_t credit;  /* bytes that the rank has said it took */
  uint64_t taken, taken_bytes, credited_bytes;
  uint64_t sent_bytes, last_send;
  message_t *first, *last;
  const landing_t *landing;
} peer_state_t;

struct channel {
  galop_object_t header;
  network_t *network;
  channel_t *next;
  uint64_t id;
  uint64_t window;
  failure_t failure;
  const int *sharers; /* of the failure */
  int sharer_count;
  _Atomic bool is_untold; /* this rank recorded it, and has yet to tell them */
  peer_state_t peers[];
};

/* So that tiny messages fill the window too. */
static uint64_t weight_of(const message_t *message) {
  return message->bytes + message->lent.size + message->landed + 256;
}

static void reset(channel_t *channel) {
  for (int rank = 0; rank < channel->network->transport->size; rank++) {
    message_release_chain(channel->peers[rank].first);
    channel->peers[rank] = (peer_state_t){0};
  }
}

void channels_reset(network_t *network) {
  for (channel_t *channel = network->channels; channel; channel = channel->next)
    reset(channel);
  message_release_chain(network->early);
  network->early = NULL;
}

static void enqueue(channel_t *channel, message_t *message) {
  if (message_header(message)->kind == MESSAGE_ABORT) {
    const failure_news_t *news = (const failure_news_t *)message_contents(message);
    failure_record(&channel->failure, news->rank, news->position, news->status, news->message,
                   (label_t){""});
    message_release(message);
    return;
  }
  peer_state_t *peer = &channel->peers[message->from];
  message->next = NULL;
  *(peer->first ? &peer->last->next : &peer->first) = message;
  peer->last = message;
  atomic_fetch_add(&peer->arrived, 1);
}

static channel_t *find_channel(const network_t *network, uint64_t id) {
  channel_t *channel = network->channels;
  while (channel && channel->id != id)
    channel = channel->next;
  return channel;
}

void channel_expect(channel_t *channel, int rank, const landing_t *landing) {
  pthread_mutex_lock(&channel->network->lock);
  channel->peers[rank].landing = landing;
  pthread_mutex_unlock(&channel->network->lock);
}

bool channel_offer(void *network, int from, galop_bytes_t head, galop_bytes_t body) {
  message_header_t header;
  if (head.size < sizeof header)
    return false;
  memcpy(&header, head.data, sizeof header);
  const channel_t *channel = find_channel(network, header.channel);
  const peer_state_t *peer = channel ? &channel->peers[from] : NULL;
  return peer && peer->landing && !peer->first && header.kind == MESSAGE_DATA &&
         header.epoch == ((network_t *)network)->epoch &&
         peer->landing->land(peer->landing,
                             (galop_bytes_t){head.data + sizeof header, head.size - sizeof header},
                             body);
}

bool channel_deliver(network_t *network, message_t *message) {
  const message_header_t *header = message_header(message);
  channel_t *channel = find_channel(network, header->channel);
  if (header->kind == MESSAGE_CREDIT) {
    if (channel)
      atomic_store(&channel->peers[message->from].credit, *(uint64_t *)message_contents(message));
    return false;
  }
  if (channel) {
    enqueue(channel, message);
    return true;
  }
  message_t **end = &network->early;
  while (*end)
    end = &(*end)->next;
  *end = message;
  return true;
}

static void adopt_early_messages(channel_t *channel) {
  for (message_t **link = &channel->network->early, *message; (message = *link);) {
    if (message_header(message)->channel != channel->id) {
      link = &message->next;
      continue;
    }
    *link = message->next;
    enqueue(channel, message);
  }
}

failure_t *channel_share_failure(channel_t *channel, const int *ranks, int count) {
  channel->sharers = ranks;
  channel->sharer_count = count;
  return &channel->failure;
}

void channel_announce_failure(channel_t *channel) {
  atomic_store(&channel->is_untold, true);
  atomic_store(&channel->network->has_untold_aborts, true);
}

void channels_tell_aborts(network_t *network) {
  for (channel_t *channel = network->channels; channel; channel = channel->next) {
    message_t *news = NULL;
    if (atomic_exchange(&channel->is_untold, false))
      network_break_on(network, message_of_failure(MESSAGE_ABORT, &channel->failure, false, &news));
    if (!news)
      continue;
    message_header(news)->channel = channel->id;
    for (int i = 0; i < channel->sharer_count; i++)
      if (channel->sharers[i] != network->transport->rank)
        network_send(network, channel->sharers[i], news);
    message_release(news);
  }
}

static void destroy_channel(void *self) {
  channel_t *channel = self;
  network_t *network = channel->network;
  if (failure_is_written(&channel->failure))
    network_note_failure(network, &channel->failure);
  pthread_mutex_lock(&network->lock);
  if (network_is_usable_here(network))
    network_tell_failures(network);
  channel_t **link = &network->channels;
  while (*link != channel)
    link = &(*link)->next;
  *link = channel->next;
  pthread_mutex_unlock(&network->lock);
  reset(channel);
  galop_release(network);
}

uint64_t channel_new_id(network_t *network) {
  uint64_t number = atomic_fetch_add(&network->channels_made, 1) + UINT64_C(1);
  return (number * (uint64_t)network->transport->size + (uint64_t)network->transport->rank) *
         CHANNEL_USES;
}

galop_status_t channel_create(network_t *network, uint64_t id, channel_t **out) {
  static const galop_class_t channel_class = {"channel", destroy_channel};
  const size_t all_windows = (size_t)16 << 20;
  size_t size = (size_t)network->transport->size;
  channel_t *channel = object_new(&channel_class, sizeof *channel + size * sizeof(peer_state_t));
  if (!channel)
    return FAIL_MEMORY();
  channel->network = galop_retain(network);
  channel->id = id;
  channel->window = all_windows / size;
  pthread_mutex_lock(&network->lock);
  channel->next = network->channels;
  network->channels = channel;
  adopt_early_messages(channel);
  pthread_mutex_unlock(&network->lock);
  *out = channel;
  return GALOP_OK;
}

size_t channel_window(const channel_t *channel) {
  return channel->window;
}

/* Credit comes every half window, so this is open whenever the rank has taken all that it got. */
gate_t channel_room(const channel_t *channel, int rank) {
  const peer_state_t *peer = &channel->peers[rank];
  return (gate_t){&peer->credit, peer->sent_bytes - MIN(peer->sent_bytes, channel->window)};
}

void channel_send(channel_t *channel, int rank, message_t *message) {
  network_t *network = channel->network;
  peer_state_t *peer = &channel->peers[rank];
  if (message_header(message)->channel != channel->id) /* it may be on its way to another rank */
    message_header(message)->channel = channel->id;
  pthread_mutex_lock(&network->lock);
  network_send(network, rank, message);
  peer->sent_bytes += weight_of(message);
  peer->last_send = network->ranks[rank].sent;
  pthread_mutex_unlock(&network->lock);
}

gate_t channel_delivery(const channel_t *channel, int rank) {
  return (gate_t){&channel->network->transport->delivered[rank], channel->peers[rank].last_send};
}

gate_t channel_arrival(const channel_t *channel, int rank) {
  return (gate_t){&channel->peers[rank].arrived, channel->peers[rank].taken + 1};
}

static void give_credit(channel_t *channel, int rank) {
  peer_state_t *peer = &channel->peers[rank];
  message_t *credit;
  if (message_create(MESSAGE_CREDIT, &peer->taken_bytes, sizeof peer->taken_bytes, &credit)) {
    status_page_raise_death(channel->network->page, channel->network->transport->rank,
                            galop_error_message());
    return;
  }
  message_header(credit)->channel = channel->id;
  network_send(channel->network, rank, credit);
  message_release(credit);
  peer->credited_bytes = peer->taken_bytes;
}

message_t *channel_take(channel_t *channel, int rank) {
  peer_state_t *peer = &channel->peers[rank];
  pthread_mutex_lock(&channel->network->lock);
  message_t *message = peer->first;
  peer->first = message->next;
  peer->landing = NULL;
  peer->taken++;
  peer->taken_bytes += weight_of(message);
  if (peer->taken_bytes - peer->credited_bytes >= channel->window / 2)
    give_credit(channel, rank);
  pthread_mutex_unlock(&channel->network->lock);
  return message;
}
