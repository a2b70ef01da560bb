/* Collectives of two ranks on two hosts. They need no barrier: each rank's first message, which it
 * sends even with no data, shows the other its call. */
#include "comm/cluster/layout.h"

#include <string.h>

typedef struct flow {
  gate_t
      room; /* as it was before the latest piece, or both ranks could wait for the other to take */
  gate_t sent; /* the latest piece */
} flow_t;

static galop_status_t pass(const cluster_t *k, gate_t gate) {
  return bootstrap_wait(k->bootstrap, !k->rank, gate.counter, gate.target, NULL, NULL);
}

static galop_status_t send_piece(cluster_t *k, const collective_t *c, size_t done, flow_t *flow) {
  int peer = !k->rank, in_network = k->bootstrap->root_ranks[peer];
  size_t bytes = piece_of(c->to[peer], done, FRAGMENT_BYTES);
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

/* The call may be in place, so the same piece must have been `sent` before anything is written. */
static galop_status_t take_piece(cluster_t *k, const collective_t *c, size_t done, gate_t sent) {
  int peer = !k->rank;
  size_t bytes = piece_of(c->from[peer], done, FRAGMENT_BYTES);
  message_t *message;
  GALOP_TRY(pass(k, sent));
  if (!bytes && done)
    return GALOP_OK;
  GALOP_TRY(receive_stamped(k, &c->signature, peer, bytes, &message));
  k->inputs[peer] = after_stamp(message);
  if (bytes && c->reduces) {
    k->inputs[k->rank] = c->send + c->to[k->rank].offset + done;
    reduce_received(k, &c->signature, c->recv + c->from[peer].offset + done, bytes);
  } else if (bytes) {
    memcpy(c->recv + c->from[peer].offset + done, k->inputs[peer], bytes);
  }
  message_release(message);
  return GALOP_OK;
}

static void copy_own_piece(const cluster_t *k, const collective_t *c, size_t done) {
  size_t bytes = c->reduces ? 0 : piece_of(c->from[k->rank], done, FRAGMENT_BYTES);
  if (bytes && c->recv + c->from[k->rank].offset != c->send + c->to[k->rank].offset)
    memcpy(c->recv + c->from[k->rank].offset + done, c->send + c->to[k->rank].offset + done, bytes);
}

galop_status_t run_as_pair(cluster_t *k, const collective_t *c) {
  flow_t flow;
  GALOP_TRY(send_piece(k, c, 0, &flow));
  for (size_t done = 0; done == 0 || done < c->longest; done += FRAGMENT_BYTES) {
    gate_t sent = flow.sent;
    GALOP_TRY(send_piece(k, c, done + FRAGMENT_BYTES, &flow));
    copy_own_piece(k, c, done);
    GALOP_TRY(take_piece(k, c, done, sent));
  }
  return GALOP_OK;
}
