/* Where a cluster's ranks are, and its scratch memory. */
#ifndef GALOP_COMM_CLUSTER_LAYOUT_H
#define GALOP_COMM_CLUSTER_LAYOUT_H

#include "bootstrap/net_exchange.h"
#include "comm/cluster/cluster.h"
#include "comm/reduce.h"

/* The most that a barrier carries, for all ranks together. */
#define BARRIER_BYTES ((size_t)64 << 10)

/* With its headers, this just fits the 64 KiB that Linux's TCP handles as one packet. A little more
 * would cost a second packet. */
#define PACKET_BYTES ((size_t)127 << 9)
_Static_assert(4 * PACKET_BYTES <= FRAGMENT_BYTES, "a fragment that is copied is cached");

/* Where a piece from another host goes. */
typedef struct berth {
  landing_t landing;
  const shm_t *shm;
  char *to;
  size_t bytes, whole; /* as in shm_copy_result */
} berth_t;

struct cluster {
  galop_object_t header;
  galop_bootstrap_t *bootstrap;
  galop_bootstrap_t *near; /* the ranks of this host */
  shm_t *shm;              /* among those */
  channel_t *channel, *pairs;
  const cpu_loops_t *loops;
  int rank, size, hosts;
  int fewest_near;     /* ranks on any host */
  bool is_in_blocks;   /* each host has consecutive ranks */
  size_t piece;        /* the most bytes between two ranks in one round */
  size_t most_packets; /* in a fragment */

  int order[GALOP_MAX_RANKS];      /* the ranks, host by host */
  int place[GALOP_MAX_RANKS];      /* of each rank in that order */
  int host_of[GALOP_MAX_RANKS];    /* each rank */
  int starts[GALOP_MAX_RANKS + 1]; /* of each host in the order */

  /* What a barrier gathers: a unit for each rank, from this host backwards. */
  char gathered[BARRIER_BYTES];
  int units_before[GALOP_MAX_RANKS + 1]; /* those of the host that is so many back */
  char *inbox;                           /* a piece from each near rank, then one for their sum */
  span_t near_to[GALOP_MAX_HOST_RANKS], near_from[GALOP_MAX_HOST_RANKS];
  span_t to[GALOP_MAX_RANKS], from[GALOP_MAX_RANKS];
  const char *inputs[GALOP_MAX_RANKS];
  berth_t berths[GALOP_MAX_RANKS];
  message_t *peeked[GALOP_MAX_RANKS]; /* from `pairs`, and not popped yet */
};

/* How much of a span goes in one message between two ranks. Where data goes only one way, short
 * spans go in small ones, so that the sender and receiver work at once. Both ways, a span should
 * take at least two. */
static inline size_t fragment_for(const cluster_t *k, size_t span_bytes, bool is_one_way) {
  size_t packets = span_bytes / PACKET_BYTES;
  if (is_one_way)
    return PACKET_BYTES * MIN(MAX(packets / 8, 1), k->most_packets);
  if (packets >= 2 * k->most_packets)
    return PACKET_BYTES * k->most_packets;
  return PACKET_BYTES * (span_bytes > FRAGMENT_BYTES ? 4 : 2);
}

static inline bool is_near(const cluster_t *k, int peer) {
  return k->host_of[peer] == k->host_of[k->rank];
}

/* The ranks of this host, in the order of `near`. */
static inline const int *near_ranks(const cluster_t *k) {
  return k->order + k->starts[k->host_of[k->rank]];
}

/* A lane is the n-th rank of every host. This is the one of this rank's lane on `host`, which is
 * counted round the ring. */
static inline int lane_on(const cluster_t *k, int host) {
  return k->order[k->starts[(host + k->hosts) % k->hosts] + k->near->rank];
}

/* Moves `near_to` and `near_from` among this host's ranks. `longest` is the same on all. */
galop_status_t move_near(cluster_t *k, const signature_t *signature, const char *send, char *recv,
                         size_t longest, bool multicast);

/* Gives each rank's span of `data`, which `near_from` names, to the host's others. */
galop_status_t share_near(cluster_t *k, const signature_t *signature, char *data);

/* Combines `inputs` in rank order. */
static inline void reduce_received(const cluster_t *k, const signature_t *signature, char *out,
                                   size_t bytes) {
  k->loops->reduce[number_of(signature->dtype)](out, k->inputs, k->size, bytes,
                                                signature->reduction);
}

static inline stamp_t stamp_of(const signature_t *signature) {
  return (stamp_t){{signature->words[0], signature->words[1]}};
}

/* Takes a message from `peer`, which must have the call's stamp and then `bytes`. */
galop_status_t receive_stamped(cluster_t *k, const signature_t *signature, int peer, size_t bytes,
                               message_t **out);

/* For a collective in which each rank sends one part, and all of those fit `gathered`. */
galop_status_t run_in_barrier(cluster_t *k, const collective_t *collective);

/* These two need no barrier. A rank that begins one instead finds the wrong stamp, or shows it. */
galop_status_t run_as_pair(cluster_t *k, const collective_t *collective);
galop_status_t run_in_chain(cluster_t *k, const collective_t *collective);
bool suits_chain(const cluster_t *k, const collective_t *collective);

/* Runs a collective in rounds, after its barrier. */
galop_status_t run_rounds(cluster_t *k, const collective_t *collective);

#endif
