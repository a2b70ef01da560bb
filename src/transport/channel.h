/* Channels: separate streams of messages over one network, each used by one thread at a time.
 *
 * A sender may be only a window of bytes ahead of its receiver, so the memory that a rank holds for
 * others is bounded. Nothing here blocks: each step has a gate, which the caller awaits in its own
 * way while it runs the network's poller. */
#ifndef GALOP_TRANSPORT_CHANNEL_H
#define GALOP_TRANSPORT_CHANNEL_H

#include "transport/network.h"

typedef struct channel channel_t;

/* What each channel of a bootstrap is for. It goes in the low bits of the bootstrap's id. */
enum { CHANNEL_SETUP, CHANNEL_COLLECTIVES, CHANNEL_PAIRS, CHANNEL_COPIES, CHANNEL_USES };

/* Open once `*counter` has reached `target`. */
typedef struct gate {
  const _Atomic uint64_t *counter;
  uint64_t target;
} gate_t;

static inline bool gate_is_open(gate_t gate) {
  return atomic_load(gate.counter) >= gate.target;
}

/* An id that no other rank makes, with room for a use. */
uint64_t channel_new_id(network_t *network);

/* One that ranks derive from what they all know, and that is none of those. */
static inline uint64_t channel_id_of_hash(uint64_t hash) {
  return hash * CHANNEL_USES | UINT64_C(1) << 63;
}

/* Local. Ranks that give the same id can talk. It is a counted object. */
galop_status_t channel_create(network_t *network, uint64_t id, channel_t **out);

/* Lends a failure that the listed ranks, this one among them, will have in common. The list must
 * outlive the channel. Whoever records the failure then announces it, from any thread. */
failure_t *channel_share_failure(channel_t *channel, const int *ranks, int count);
void channel_announce_failure(channel_t *channel);

/* How many bytes may be on their way to a rank before a send waits for room. */
size_t channel_window(const channel_t *channel);

/* Ranks here are the network's. A send takes a MESSAGE_DATA and keeps its own reference. */
gate_t channel_room(const channel_t *channel, int rank);
void channel_send(channel_t *channel, int rank, message_t *message);

/* Opens when what was sent to `rank` needs no more polling here. */
gate_t channel_delivery(const channel_t *channel, int rank);

/* The caller releases the message. */
gate_t channel_arrival(const channel_t *channel, int rank);
message_t *channel_take(channel_t *channel, int rank);

/* Saves a copy: takes the body of a message_of_data as it arrives. `land` runs on any thread that
 * polls, with the network's lock, and returns false to leave the message whole. */
typedef struct landing landing_t;
struct landing {
  bool (*land)(const landing_t *landing, galop_bytes_t head, galop_bytes_t body);
};

/* For the message that channel_take will give next, if that has yet to come. `landing` is used
 * until that take, or until this is called with NULL. */
void channel_expect(channel_t *channel, int rank, const landing_t *landing);

/* For the network, under its lock. Delivering returns true if the message is kept. */
bool channel_deliver(network_t *network, message_t *message);
bool channel_offer(void *network, int from, galop_bytes_t head, galop_bytes_t body);
void channels_tell_aborts(network_t *network);
void channels_reset(network_t *network);

#endif
