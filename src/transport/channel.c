#include "transport/channel.h"

#include "base/object.h"

#include <string.h>

/* A channel's traffic with one rank. */
typedef struct lane {
  _Atomic uint64_t arrived; /* messages */
  _Atomic uint64_t credit;  /* bytes that the rank has said it took */
  uint64_t taken, taken_bytes, credited_bytes;
  uint64_t sent_bytes, last_send;
  message_t *first, *last;
} lane_t;

struct channel {
  galop_object_t header;
  network_t *network;
  channel_t *next;
  uint64_t id;
  uint64_t window;
  lane_t lanes[];
};

/* So that tiny messages fill the window too. */
static uint64_t weight_of(const message_t *message) {
  return message->bytes + 256;
}

static void reset(channel_t *channel) {
  for (int rank = 0; rank < channel->network->transport->size; rank++) {
    message_release_chain(channel->lanes[rank].first);
    channel->lanes[rank] = (lane_t){0};
  }
}

void channels_reset(network_t *network) {
  for (channel_t *channel = network->channels; channel; channel = channel->next)
    reset(channel);
  message_release_chain(network->early);
  network->early = NULL;
}

static void enqueue(channel_t *channel, message_t *message) {
  lane_t *lane = &channel->lanes[message->from];
  message->next = NULL;
  *(lane->first ? &lane->last->next : &lane->first) = message;
  lane->last = message;
  atomic_fetch_add(&lane->arrived, 1);
}

bool channel_deliver(network_t *network, message_t *message) {
  const message_header_t *header = message_header(message);
  channel_t *channel = network->channels;
  while (channel && channel->id != header->channel)
    channel = channel->next;
  if (header->kind == MESSAGE_CREDIT) {
    if (channel)
      atomic_store(&channel->lanes[message->from].credit, *(uint64_t *)message_contents(message));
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

static void destroy_channel(void *self) {
  channel_t *channel = self;
  network_t *network = channel->network;
  pthread_mutex_lock(&network->lock);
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
  channel_t *channel = object_new(&channel_class, sizeof *channel + size * sizeof(lane_t));
  if (!channel)
    return FAIL_MEMORY();
  channel->network = galop_retain(network);
  channel->id = id;
  channel->window = MIN(all_windows / size, 4 * FRAGMENT_BYTES);
  pthread_mutex_lock(&network->lock);
  channel->next = network->channels;
  network->channels = channel;
  adopt_early_messages(channel);
  pthread_mutex_unlock(&network->lock);
  *out = channel;
  return GALOP_OK;
}

/* Credit comes every half window, so this is open whenever the rank has taken all that it got. */
gate_t channel_room(const channel_t *channel, int rank) {
  const lane_t *lane = &channel->lanes[rank];
  return (gate_t){&lane->credit, lane->sent_bytes - MIN(lane->sent_bytes, channel->window)};
}

void channel_send(channel_t *channel, int rank, message_t *message) {
  network_t *network = channel->network;
  lane_t *lane = &channel->lanes[rank];
  if (message_header(message)->channel != channel->id) /* it may be on its way to another rank */
    message_header(message)->channel = channel->id;
  pthread_mutex_lock(&network->lock);
  network_send(network, rank, message);
  lane->sent_bytes += weight_of(message);
  lane->last_send = network->ranks[rank].sent;
  pthread_mutex_unlock(&network->lock);
}

gate_t channel_delivery(const channel_t *channel, int rank) {
  return (gate_t){&channel->network->transport->delivered[rank], channel->lanes[rank].last_send};
}

gate_t channel_arrival(const channel_t *channel, int rank) {
  return (gate_t){&channel->lanes[rank].arrived, channel->lanes[rank].taken + 1};
}

static void give_credit(channel_t *channel, int rank) {
  lane_t *lane = &channel->lanes[rank];
  message_t *credit;
  if (message_create(MESSAGE_CREDIT, &lane->taken_bytes, sizeof lane->taken_bytes, &credit)) {
    status_page_raise_death(channel->network->page, channel->network->transport->rank,
                            galop_error_message());
    return;
  }
  message_header(credit)->channel = channel->id;
  network_send(channel->network, rank, credit);
  message_release(credit);
  lane->credited_bytes = lane->taken_bytes;
}

message_t *channel_take(channel_t *channel, int rank) {
  lane_t *lane = &channel->lanes[rank];
  pthread_mutex_lock(&channel->network->lock);
  message_t *message = lane->first;
  lane->first = message->next;
  lane->taken++;
  lane->taken_bytes += weight_of(message);
  if (lane->taken_bytes - lane->credited_bytes >= channel->window / 2)
    give_credit(channel, rank);
  pthread_mutex_unlock(&channel->network->lock);
  return message;
}
