/* What a link keeps for each rank. */
#ifndef GALOP_PLUGINS_UCX_PEER_H
#define GALOP_PLUGINS_UCX_PEER_H

#include "link.h"

#include "base/error.h"
#include "base/wait.h"

#include <string.h>

/* What a card holds. */
typedef struct address {
  uint64_t key[2];
  char of_worker[sizeof(card_t) - 2 * sizeof(uint64_t)];
} address_t;

enum { LETTER, FAREWELL, FAREWELL_HEARD };

typedef struct envelope {
  uint64_t key[2];
  int32_t from;
  uint32_t generation, number, kind;
} envelope_t;

/* A message on its way in or out. */
typedef struct transfer {
  TAILQ_ENTRY(transfer) in_order;
  struct peer *peer;
  message_t *message; /* NULL unless it is a letter */
  bool is_done;
  envelope_t envelope;
  char head[MESSAGE_HEAD_BYTES]; /* of one that lends the rest */
} transfer_t;

TAILQ_HEAD(transfers, transfer);

typedef struct peer {
  link_t *link;
  address_t *address; /* NULL until it is met */
  ucp_ep_h endpoint;
  uint32_t generation, sent;
  uint32_t heard_generation, received;
  struct transfers sending, arriving;
  bool has_failed, has_left, has_heard_farewell;
  bool is_gone, is_reported_gone;
} peer_t;

static inline int rank_of(const peer_t *peer) {
  return (int)(peer - peer->link->peers);
}

static inline void end_transfer(struct transfers *list, transfer_t *transfer) {
  TAILQ_REMOVE(list, transfer, in_order);
  message_release(transfer->message);
  free(transfer);
}

/* outbound.c. A rank that cannot be reached is marked as failed, and later reported as lost. */
galop_status_t peer_connect(peer_t *peer);
galop_status_t peer_post(peer_t *peer, uint32_t kind, message_t *message);

/* Calls off what is being sent, and waits until UCX has let go of it. */
void peer_disconnect(peer_t *peer);

/* inbound.c. UCX's handler of active messages, whose context is the link. */
ucs_status_t link_on_arrival(void *context, const void *header, size_t header_bytes, void *data,
                             size_t bytes, const ucp_am_recv_param_t *how);

#endif
