/* Collectives of two ranks on two hosts. They need no barrier: each rank's first message, which it
 * sends even with no data, shows the other its call. */
#include "comm/cluster/layout.h"

#include <string.h>

typedef struct flow {
  gate_t room; /* from before the latest piece, or each rank could wait for the other to take */
  gate_t sent; /* opens when the latest piece has gone */
} flow_t;

static size_t piece_size(const cluster_t *k, const collective_t *c) {
  operation_t operation = c->signature.operation;
  return fragment_for(k, c->longest,
                      operation == OP_BROADCAST || operation == OP_REDUCE ||
                          operation == OP_SCATTER || operation == OP_GATHER);
}

static galop_status_t pass(const cluster_t *k, gate_t gate) {
  return bootstrap_wait(k->bootstrap, !k->rank, gate.counter, gate.target, NULL, NULL);
}

static galop_status_t send_piece(cluster_t *k, const collective_t *c, size_t done, flow_t *flow) {
  int peer = !k->rank, in_network = k->bootstrap->root_ranks[peer];
  size_t bytes = piece_of(c->to[peer], done, piece_size(k, c));
  if (done && !bytes)
    return GALOP_OK;
  if (done)
    GALOP_TRY(pass(k, flow->room));
  stamp_t stamp = stamp_of(&c->signature);
  galop_bytes_t body = {bytes ? c->send + c->to[peer].offset + done : NULL, bytes};
  message_t *message;
  GALOP_TRY(message_of_data(k->bootstrap->network, (galop_bytes_t){(char *)&stamp, sizeof stamp},
                            body, &message));
  flow->room = channel_room(k->channel, in_network);
  channel_send(k->channel, in_network, message);
  flow->sent = channel_delivery(k->channel, in_network);
  message_release(message);
  return GALOP_OK;
}

/* One that comes from the peer. */
typedef struct piece {
  landing_t landing;
  const cluster_t *k;
  const collective_t *c;
  size_t done, bytes;
  gate_t free; /* of a call in place: opens when what it overwrites has been sent */
} piece_t;

static void store(const piece_t *piece, const char *theirs) {
  const collective_t *c = piece->c;
  int rank = piece->k->rank;
  char *to = c->recv + c->from[!rank].offset + piece->done;
  if (!c->reduces) {
    shm_copy_result(piece->k->shm, to, theirs, piece->bytes, c->recv_bytes);
    return;
  }
  const char *ours = c->send + c->to[rank].offset + piece->done;
  piece->k->loops->reduce[number_of(c->signature.dtype)](
      to, (const char *[]){rank ? theirs : ours, rank ? ours : theirs}, 2, piece->bytes,
      c->signature.reduction);
}

static bool land(const landing_t *landing, galop_bytes_t head, galop_bytes_t body) {
  const piece_t *piece = (const piece_t *)landing;
  stamp_t stamp = stamp_of(&piece->c->signature);
  bool fits = gate_is_open(piece->free) && body.size == piece->bytes && head.size == sizeof stamp &&
              memcmp(head.data, &stamp, sizeof stamp) == 0;
  if (fits)
    store(piece, body.data);
  return fits;
}

static galop_status_t take_piece(cluster_t *k, const piece_t *piece) {
  message_t *message;
  GALOP_TRY(pass(k, piece->free));
  GALOP_TRY(receive_stamped(k, &piece->c->signature, !k->rank, piece->bytes, &message));
  if (piece->bytes && !message->landed)
    store(piece, after_stamp(message));
  message_release(message);
  return GALOP_OK;
}

static void copy_own_piece(const cluster_t *k, const collective_t *c, size_t done) {
  size_t bytes = c->reduces ? 0 : piece_of(c->from[k->rank], done, piece_size(k, c));
  if (bytes && c->recv + c->from[k->rank].offset != c->send + c->to[k->rank].offset)
    shm_copy_result(k->shm, c->recv + c->from[k->rank].offset + done,
                    c->send + c->to[k->rank].offset + done, bytes, c->recv_bytes);
}

/* Sends the piece after the one at `done`, and takes the peer's at `done`. */
static galop_status_t exchange(cluster_t *k, const collective_t *c, size_t done, flow_t *flow) {
  int peer = !k->rank, in_network = k->bootstrap->root_ranks[peer];
  piece_t piece = {{land}, k, c, done, piece_of(c->from[peer], done, piece_size(k, c)), flow->sent};
  if (!piece.bytes || !c->to[peer].bytes ||
      c->recv + c->from[peer].offset != c->send + c->to[peer].offset)
    piece.free.target = 0;
  if (piece.bytes >= LEAST_LENT_BYTES)
    channel_expect(k->channel, in_network, &piece.landing);
  galop_status_t status = send_piece(k, c, done + piece_size(k, c), flow);
  copy_own_piece(k, c, done);
  if (status == GALOP_OK && (piece.bytes || !done))
    status = take_piece(k, &piece);
  if (status != GALOP_OK)
    channel_expect(k->channel, in_network, NULL);
  return status;
}

static galop_status_t exchange_all(cluster_t *k, const collective_t *c) {
  flow_t flow;
  GALOP_TRY(send_piece(k, c, 0, &flow));
  for (size_t done = 0; done == 0 || done < c->longest; done += piece_size(k, c))
    GALOP_TRY(exchange(k, c, done, &flow));
  return pass(k, flow.sent);
}

galop_status_t run_as_pair(cluster_t *k, const collective_t *c) {
  galop_status_t status = exchange_all(k, c);
  if (status != GALOP_OK)
    cluster_take_back(k);
  return status;
}
