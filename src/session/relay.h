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
#include "session/validation.h"

enum {
  MESSAGE_COMMANDS = MESSAGE_LISTENER,
  MESSAGE_PROGRESS,
  MESSAGE_REQUEST,
  MESSAGE_DECLINED, /* the sender's `declined` */
  MESSAGE_CLOSE,    /* from rank 0, which sets `closing` on the others; contents: `grace_ns` */
  MESSAGE_STOPPED,  /* the answer, once a rank's worker has */
};

typedef struct relay {
  galop_object_t header;
  listener_t listener;
  region_t *region;
  control_t *control;
  network_t *network;
  galop_bootstrap_t *bootstrap; /* for this rank's worker */
  channel_t *copies;            /* between the controller and the other ranks' workers */
  int rank, size;
  _Atomic uint64_t position; /* of the next command to ship, or to arrive */
  _Atomic int64_t grace_ns;  /* for stopping, once `closing` is set */
  _Atomic bool stopped[GALOP_MAX_RANKS];
  validator_t validator;
  bool is_garbled; /* a command was refused, so no later one may run */

  struct report {
    uint64_t position, calls, operations;
    int64_t timeout_ns;
    label_t activity;
  } reported;
  int64_t reported_at_ns;
} relay_t;

/* Collective. The control block's settings are left for the caller. */
galop_status_t relay_open(const void *mpi_comm, int64_t timeout_ns, relay_t **out);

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
