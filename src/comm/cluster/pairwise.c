/* The FIFOs that carry sends and receives: shared memory inside a host, and a channel between. */
#include "comm/cluster/layout.h"

#include <string.h>

/* How each message of the channel begins. */
typedef struct fragment_header {
  signature_t signature;
  int64_t tag;
} fragment_header_t;

static int near_rank_of(const cluster_t *k, int peer) {
  return k->place[peer] - k->starts[k->host_of[peer]];
}

/* What a send must pass next. */
static gate_t gate_of(const cluster_t *k, const host_transfer_t *send) {
  return (send->is_pushed ? channel_delivery : channel_room)(k->pairs,
                                                             k->bootstrap->root_ranks[send->peer]);
}

static galop_status_t push_far(cluster_t *k, host_transfer_t *send) {
  fragment_header_t header = {send->signature, send->tag};
  size_t bytes = MIN(send->bytes - send->moved, fragment_for(k, send->bytes, true));
  message_t *message;
  GALOP_TRY(message_of_data(k->bootstrap->network, (galop_bytes_t){(char *)&header, sizeof header},
                            (galop_bytes_t){bytes ? send->data + send->moved : NULL, bytes},
                            &message));
  channel_send(k->pairs, k->bootstrap->root_ranks[send->peer], message);
  message_release(message);
  send->moved += bytes;
  send->is_pushed = send->moved == send->bytes;
  return GALOP_OK;
}

galop_status_t cluster_push(void *state, host_transfer_t *send, bool *done) {
  cluster_t *k = state;
  bool is_far = !is_near(k, send->peer);
  if (!is_far)
    shm_push(k->shm, near_rank_of(k, send->peer), send);
  else if (!send->is_pushed && gate_is_open(gate_of(k, send)))
    GALOP_TRY(push_far(k, send));
  *done = send->is_pushed && (!is_far || gate_is_open(gate_of(k, send)));
  return GALOP_OK;
}

static fragment_t fragment_in(message_t *message) {
  const fragment_header_t *header = (const fragment_header_t *)message_contents(message);
  return (fragment_t){&header->signature, (int)header->tag, (const char *)(header + 1),
                      message_content_bytes(message) - sizeof *header + message->landed};
}

galop_status_t cluster_peek(void *state, int peer, fragment_t *out) {
  cluster_t *k = state;
  int rank = k->bootstrap->root_ranks[peer];
  if (is_near(k, peer))
    shm_peek(k->shm, near_rank_of(k, peer), out);
  else if (!k->peeked[peer] && gate_is_open(channel_arrival(k->pairs, rank)))
    k->peeked[peer] = channel_take(k->pairs, rank);
  if (!k->peeked[peer])
    return GALOP_OK;
  if (message_content_bytes(k->peeked[peer]) < sizeof(fragment_header_t))
    return fail_malformed(k->rank, peer);
  *out = fragment_in(k->peeked[peer]);
  return GALOP_OK;
}

void cluster_pop(void *state, int peer, char *to, size_t whole) {
  cluster_t *k = state;
  if (is_near(k, peer)) {
    shm_pop(k->shm, near_rank_of(k, peer), to, whole);
    return;
  }
  fragment_t fragment = fragment_in(k->peeked[peer]);
  if (fragment.bytes && !k->peeked[peer]->landed)
    memcpy(to, fragment.data, fragment.bytes);
  message_release(k->peeked[peer]);
  k->peeked[peer] = NULL;
}

typedef struct awaited {
  landing_t landing;
  const host_transfer_t *receive;
} awaited_t;

/* A receive that is awaited is the only one, so the next fragment with its tag is its own. */
static bool land(const landing_t *landing, galop_bytes_t head, galop_bytes_t body) {
  const host_transfer_t *receive = ((const awaited_t *)landing)->receive;
  fragment_header_t header;
  if (head.size != sizeof header || body.size > receive->bytes - receive->moved)
    return false;
  memcpy(&header, head.data, sizeof header);
  if (header.tag != receive->tag ||
      check_sent(0, &receive->signature, receive->peer, &header.signature) != GALOP_OK)
    return false;
  memcpy(receive->data + receive->moved, body.data, body.size);
  return true;
}

galop_status_t cluster_await(void *state, const host_transfer_t *transfer) {
  cluster_t *k = state;
  int peer = transfer->peer, rank = k->bootstrap->root_ranks[peer];
  if (is_near(k, peer))
    return shm_await(k->shm, near_rank_of(k, peer), transfer);
  if (!transfer->sends && k->peeked[peer])
    return GALOP_OK;
  gate_t gate = transfer->sends ? gate_of(k, transfer) : channel_arrival(k->pairs, rank);
  awaited_t awaited = {{land}, transfer};
  bool may_land = !transfer->sends && transfer->bytes - transfer->moved >= LEAST_LENT_BYTES;
  if (may_land)
    channel_expect(k->pairs, rank, &awaited.landing);
  galop_status_t status = bootstrap_wait(k->bootstrap, peer, gate.counter, gate.target, NULL, NULL);
  if (may_land)
    channel_expect(k->pairs, rank, NULL);
  return status;
}
