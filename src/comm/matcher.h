/* Matching sends with receives, on host memory.
 *
 * A message travels as fragments, through a FIFO for each ordered pair of ranks. Its first fragment
 * goes to the oldest receive that wants its sender and tag. If there is none, it stays in the FIFO,
 * which holds up the sender. Only when a receive wants something that may lie behind it is it moved
 * to a buffer, as an unexpected message.
 *
 * Nothing here blocks or locks. */
#ifndef GALOP_COMM_MATCHER_H
#define GALOP_COMM_MATCHER_H

#include "comm/collective.h"

#include <sys/queue.h>

#define TAG_SIGNAL (-1) /* of a message with no data, whatever its signature says */

/* A send or a receive. */
typedef struct host_transfer {
  signature_t signature;
  int peer; /* or ANY_RANK, until a receive is matched */
  int tag;
  char *data;
  size_t bytes, moved;
  bool sends;
  bool is_held;       /* a send whose data is not ready; later ones to its peer wait too */
  bool is_unexpected; /* a buffer of the matcher's own */
  bool is_pushed;     /* all of a send's fragments have been */
  TAILQ_ENTRY(host_transfer) link;
} host_transfer_t;

typedef struct fragment {
  const signature_t *signature; /* of the send */
  int tag;
  const char *data;
  size_t bytes;
} fragment_t;

/* The FIFOs. Only `await` blocks. */
typedef struct fragment_ops {
  /* Sends the next fragment if there is room, and notes that in `moved` and `is_pushed`. `*done`
   * says that all will arrive with no more calls here. */
  galop_status_t (*push)(void *state, host_transfer_t *send, bool *done);
  /* Lends the next fragment from `peer` until `pop`. If there is none, leaves `out` alone. */
  galop_status_t (*peek)(void *state, int peer, fragment_t *out);
  /* Copies its data to `to`, which is part of a message of `whole` bytes, and drops it. */
  void (*pop)(void *state, int peer, char *to, size_t whole);
  /* Waits until `push` or `peek` can go on for a transfer with a named peer. */
  galop_status_t (*await)(void *state, const host_transfer_t *transfer);
  /* Optional. After a failure, returns once no data that was pushed is still being read. */
  void (*take_back)(void *state);
} fragment_ops_t;

static inline host_transfer_t host_transfer_of(const collective_t *c) {
  bool sends = c->signature.operation == OP_SEND;
  return (host_transfer_t){.signature = c->signature,
                           .peer = c->signature.root,
                           .tag = c->tag,
                           .data = sends ? (char *)c->send : c->recv,
                           .bytes = sends ? c->send_bytes : c->recv_bytes,
                           .sends = sends};
}

typedef struct matcher matcher_t;

/* `state` must outlive the result, which is a counted object. */
galop_status_t matcher_create(const fragment_ops_t *ops, void *state, int rank, int size,
                              matcher_t **out);

/* Lends `transfer` until it is taken back or cleared. After any failure, clear the matcher. */
galop_status_t matcher_add(matcher_t *matcher, host_transfer_t *transfer);

/* Moves a fragment to and from each peer, where it can. Sets `*moved` if anything did. */
galop_status_t matcher_poll(matcher_t *matcher, bool *moved);

/* Takes back a transfer that is done, or gives NULL. */
host_transfer_t *matcher_take_done(matcher_t *matcher);

/* Runs the matcher's only transfer, whose peer must be named, to its end. This does block. */
galop_status_t matcher_run_alone(matcher_t *matcher, host_transfer_t *transfer);

/* Counts the fragments that have gone to or come from `peer`. */
uint64_t matcher_traffic(const matcher_t *matcher, int peer);

/* Whether a message from this rank to itself has yet to be received. */
bool matcher_holds_own_message(const matcher_t *matcher);

/* Forgets all transfers and unexpected messages. */
void matcher_clear(matcher_t *matcher);

#endif
