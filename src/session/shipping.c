#include "session/relay.h"

#define LONG_CALL_NS (5 * MILLISECOND)

static uint64_t known_position(const relay_t *relay, int rank) {
  return atomic_load(&relay->network->page->ranks[rank].position);
}

/* Where the batch that starts at `start` ends. It does not wrap. */
static uint64_t end_of_batch(ring_t *ring, uint64_t start, uint64_t limit) {
  uint64_t end = start;
  for (const command_t *command;
       end < limit && end - start < FRAGMENT_BYTES && (command = ring_peek(ring, end));) {
    end += command->bytes;
    if (end % RING_BYTES == 0)
      break;
  }
  return end;
}

static void post_batch(relay_t *relay, int to, uint32_t kind, uint64_t start, uint64_t end) {
  network_post(relay->network, to, kind, ring_at(&relay->control->ring, start), end - start);
}

/* The ring still holds whatever a living rank has not run. */
static void send_again(relay_t *relay, int rank) {
  uint64_t start = MAX(known_position(relay, rank), RING_START), end;
  if (atomic_load(&relay->network->page->ranks[rank].left))
    return;
  for (; (end = end_of_batch(&relay->control->ring, start, atomic_load(&relay->position))) > start;
       start = end)
    post_batch(relay, rank, MESSAGE_COMMANDS, start, end);
}

static bool must_be_direct(const relay_t *relay) {
  return relay->shipping.is_recovering || status_page_has_failed(relay->network->page);
}

static void stop_forwarding(relay_t *relay) {
  relay->shipping.forwards = false;
  for (int rank = 1; rank < relay->size; rank++)
    send_again(relay, rank);
}

static bool all_have_reached(const relay_t *relay, uint64_t position) {
  for (int rank = 1; rank < relay->size; rank++)
    if (known_position(relay, rank) < position)
      return false;
  return true;
}

static bool holds_up(const relay_t *relay, int forwarder, int follower, uint64_t start) {
  return known_position(relay, follower) == start && known_position(relay, forwarder) < start &&
         clock_ns() - relay->reports.ranks[forwarder].moved_at_ns > LONG_CALL_NS;
}

static void post_to_hosts(relay_t *relay, uint64_t start, uint64_t end) {
  int near_forwarder = 0;
  for (int rank = 1; rank < relay->size; rank++) {
    int host = atomic_load(&relay->network->ranks[rank].host);
    if (!host && !near_forwarder)
      near_forwarder = rank;
    int forwarder = host ? host : near_forwarder;
    if (rank == forwarder)
      post_batch(relay, rank, MESSAGE_HOST_COMMANDS, start, end);
    else if (holds_up(relay, forwarder, rank, start))
      post_batch(relay, rank, MESSAGE_COMMANDS, start, end);
  }
}

bool shipping_send(relay_t *relay) {
  uint64_t start = atomic_load(&relay->position);
  uint64_t end = end_of_batch(&relay->control->ring, start, UINT64_MAX);
  /* After the peek, since a cancel must reach the calls that followed it. */
  bool is_direct = must_be_direct(relay);
  if (is_direct)
    network_tell_failures(relay->network);
  if (is_direct && relay->shipping.forwards)
    stop_forwarding(relay);
  if (end == start)
    return false;
  if (!is_direct && !relay->shipping.forwards)
    relay->shipping.forwards = all_have_reached(relay, start);
  if (relay->shipping.forwards)
    post_to_hosts(relay, start, end);
  else
    post_batch(relay, ALL_OTHER_RANKS, MESSAGE_COMMANDS, start, end);
  atomic_store(&relay->position, end);
  return true;
}

void shipping_bypass_forwarders(relay_t *relay) {
  pthread_mutex_lock(&relay->network->lock);
  if (relay->shipping.forwards)
    stop_forwarding(relay);
  pthread_mutex_unlock(&relay->network->lock);
}

void shipping_set_recovering(relay_t *relay, bool is_recovering) {
  if (!relay)
    return;
  pthread_mutex_lock(&relay->network->lock);
  relay->shipping.is_recovering = is_recovering;
  pthread_mutex_unlock(&relay->network->lock);
}

static void forward(relay_t *relay, message_t *message) {
  relay->reports.has_followers = false;
  for (int rank = relay->rank + 1; rank < relay->size; rank++)
    if (relay_is_near(relay, rank)) {
      network_send(relay->network, rank, message);
      relay->reports.has_followers = true;
    }
  if (relay->reports.has_followers)
    relay_note_forwarding(relay);
}

static void publish(relay_t *relay, const char *commands, size_t bytes) {
  shipping_t *shipping = &relay->shipping;
  uint64_t position = atomic_load(&relay->position);
  if (shipping->is_garbled)
    return;
  shipping->is_garbled =
      validate_and_publish(&shipping->validator, commands, bytes, &relay->control->ring,
                           known_position(relay, relay->rank), &position) != GALOP_OK;
  atomic_store(&relay->position, position);
  if (shipping->is_garbled) {
    galop_error_set("worker %d: %s", relay->rank, galop_error_message());
    status_page_raise_death(relay->network->page, relay->rank, galop_error_message());
  }
}

bool shipping_receive(relay_t *relay, message_t *message) {
  const command_t *first = (const command_t *)message_contents(message);
  size_t bytes = message_content_bytes(message);
  uint64_t position = atomic_load(&relay->position);
  if (bytes < sizeof *first || first->position > position ||
      (position - first->position) % CACHE_LINE)
    return false;
  size_t known = MIN(position - first->position, bytes);
  bool is_for_host = message_header(message)->kind == MESSAGE_HOST_COMMANDS;
  if (message->from == 0 && is_for_host)
    forward(relay, message);
  if (message->from == 0 && !is_for_host)
    reports_go_alone(relay);
  else if (known < bytes)
    relay->reports.to = message->from;
  publish(relay, (const char *)first + known, bytes - known);
  return true;
}
