/* A session over a network. Every rank has a control block of its own and runs one worker on it.
 * The relay copies rank 0's commands into the other rings, at the same positions, and brings each
 * worker's progress back. So the controller and the workers run as they do on one host, and a ring
 * always has room, because the controller waits for the slowest worker before it reuses any.
 *
 * Worker 0 ships all pending commands before it runs one. Calls that are issued faster than the
 * network takes them therefore travel in batches. */
#ifndef GALOP_SESSION_RELAY_H
#define GALOP_SESSION_RELAY_H

#include "session/control.h"
#include "session/lobby.h"
#include "session/reports.h"
#include "session/shipping.h"

enum {
  MESSAGE_COMMANDS = MESSAGE_LISTENER,
  MESSAGE_HOST_COMMANDS, /* the same, for a forwarder to pass on */
  MESSAGE_PROGRESS,
  MESSAGE_REQUEST,
  MESSAGE_DECLINED, /* the sender's `declined` */
  MESSAGE_CLOSE,    /* from rank 0, which sets `closing` on the others; contents: `grace_ns` */
  MESSAGE_STOPPED,  /* the answer, once a rank's worker has */
  MESSAGE_MEMBER,   /* from rank 0; contents: member_news_t */
  MESSAGE_CHANGED,  /* sets `has_changed_weight` */
};

typedef struct member_news {
  int64_t rank;
  member_t member; /* which has it from now on */
} member_news_t;

struct relay {
  galop_object_t header;
  listener_t listener;
  region_t *region;
  control_t *control;
  network_t *network;
  galop_bootstrap_t *bootstrap; /* for this rank's worker */
  channel_t *copies;            /* between the controller and the other ranks' workers */
  member_t *members;            /* NULL under MPI */
  lobby_t *lobby;               /* the controller's, unless under MPI */
  int rank, size;
  _Atomic uint64_t position; /* of the next command to ship, or to arrive */
  _Atomic int64_t grace_ns;  /* for stopping, once `closing` is set */
  _Atomic bool stopped[GALOP_MAX_RANKS];
  _Atomic int64_t forwarded_at_ns;
  shipping_t shipping; /* these two are under the network's lock */
  reports_t reports;
};

/* Collective. The control block's settings are left for the caller. */
galop_status_t relay_open_mpi(const void *mpi_comm, int64_t timeout_ns, relay_t **out);

/* Local. The same for a transport that has met `members`. It takes both over, even on failure. */
galop_status_t relay_open_among(transport_t *transport, member_t *members, int64_t timeout_ns,
                                relay_t **out);

/* With the network's lock. */
void relay_note_member(relay_t *relay, const member_news_t *news);

static inline bool relay_is_near(const relay_t *relay, int rank) {
  const network_t *network = relay->network;
  return atomic_load(&network->ranks[rank].host) == atomic_load(&network->ranks[relay->rank].host);
}

/* How long the thread that polls during calls may sleep. That is less for a while after a forwarder
 * notes that its followers need it. */
int64_t relay_rest_ns(const relay_t *relay);
void relay_note_forwarding(relay_t *relay);

/* Tells all that this rank must be replaced, with this thread's message as the reason. */
void relay_give_up(relay_t *relay);

/* For a worker that is about to run the command at `position`. Accepts NULL. */
static inline void relay_ship(relay_t *relay, uint64_t position) {
  while (relay && relay->rank == 0 && position >= atomic_load(&relay->position))
    network_flush(relay->network);
}

/* NULL without a relay. */
static inline poller_t *relay_poller(const relay_t *relay) {
  return relay ? &relay->network->poller : NULL;
}

/* Sends a message to one rank, or to ALL_OTHER_RANKS. */
void relay_say(relay_t *relay, int to, uint32_t kind, const void *contents, size_t bytes);

#endif
