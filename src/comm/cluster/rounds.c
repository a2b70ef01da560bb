/* Large collectives. In a round, each rank sends a piece of each span and then takes its own.
 * Pieces are sent from the caller's tensor, and those that are not reduced land in the other. */
#include "comm/cluster/layout.h"

/* What goes to all ranks crosses the network once for each host, to a rank that passes it on. */
static int relay_on(const cluster_t *k, int host, int origin) {
  return k->order[k->starts[host] + origin % (k->starts[host + 1] - k->starts[host])];
}

/* Only an all-to-all in place overwrites a piece with one that may come before it has gone. */
static galop_status_t message_of_piece(const cluster_t *k, const collective_t *c,
                                       galop_bytes_t piece, message_t **out) {
  return c->signature.operation == OP_ALL_TO_ALL && c->send == c->recv
             ? message_create(MESSAGE_DATA, piece.data, piece.size, out)
             : message_of_data(k->bootstrap->network, (galop_bytes_t){"", 0}, piece, out);
}

static galop_status_t send_far(cluster_t *k, const collective_t *c, size_t done) {
  message_t *message = NULL;
  galop_status_t status = GALOP_OK;
  for (int step = 1; step < k->size && status == GALOP_OK; step++) {
    int peer = (k->rank + step) % k->size;
    size_t bytes = piece_of(c->to[peer], done, k->piece);
    if (!bytes || is_near(k, peer) ||
        (c->multicast && peer != relay_on(k, k->host_of[peer], k->rank)))
      continue;
    if (!message || !c->multicast) {
      message_release(message);
      galop_bytes_t piece = {c->send + c->to[peer].offset + done, bytes};
      GALOP_TRY(message_of_piece(k, c, piece, &message));
    }
    status = net_send(k->bootstrap, k->channel, peer, message);
  }
  message_release(message);
  return status;
}

static span_t piece_at(const cluster_t *k, span_t span, size_t done) {
  return (span_t){span.offset + done, piece_of(span, done, k->piece)};
}

static size_t longest_piece(const cluster_t *k, const collective_t *c, size_t done) {
  return MIN(c->longest - done, k->piece);
}

static galop_status_t place_near(cluster_t *k, const collective_t *c, size_t done) {
  for (int i = 0; i < k->near->size; i++) {
    k->near_to[i] = piece_at(k, c->to[near_ranks(k)[i]], done);
    k->near_from[i] = piece_at(k, c->from[near_ranks(k)[i]], done);
  }
  return move_near(k, &c->signature, c->send, c->recv, longest_piece(k, c, done), c->multicast);
}

static bool land(const landing_t *landing, galop_bytes_t head, galop_bytes_t body) {
  const berth_t *berth = (const berth_t *)landing;
  bool fits = !head.size && body.size == berth->bytes;
  if (fits)
    shm_copy_result(berth->shm, berth->to, body.data, body.size, berth->whole);
  return fits;
}

/* The piece that comes to this rank from `peer` by the network, if any. */
static span_t far_piece(const cluster_t *k, const collective_t *c, size_t done, int peer) {
  bool comes =
      !is_near(k, peer) && (!c->multicast || relay_on(k, k->host_of[k->rank], peer) == k->rank);
  return comes ? piece_at(k, c->from[peer], done) : (span_t){0};
}

static void expect_far(cluster_t *k, const collective_t *c, size_t done) {
  /* A piece that is passed on should stay in the cache. */
  size_t whole = c->multicast && k->near->size > 1 ? 0 : c->recv_bytes;
  for (int peer = 0; peer < k->size; peer++) {
    span_t piece = far_piece(k, c, done, peer);
    if (!piece.bytes)
      continue;
    k->berths[peer] = (berth_t){{land}, k->shm, c->recv + piece.offset, piece.bytes, whole};
    if (piece.bytes >= LEAST_LENT_BYTES)
      channel_expect(k->channel, k->bootstrap->root_ranks[peer], &k->berths[peer].landing);
  }
}

static galop_status_t place_far(cluster_t *k, const collective_t *c, size_t done) {
  for (int step = 1; step < k->size; step++) {
    int peer = (k->rank + k->size - step) % k->size;
    message_t *message;
    if (!far_piece(k, c, done, peer).bytes)
      continue;
    GALOP_TRY(net_receive(k->bootstrap, k->channel, peer, &message));
    bool fits = message->landed ||
                land(&k->berths[peer].landing, (galop_bytes_t){0},
                     (galop_bytes_t){message_contents(message), message_content_bytes(message)});
    message_release(message);
    if (!fits)
      return fail_malformed(k->rank, peer);
  }
  return GALOP_OK;
}

/* Near rank i has taken the piece of rank `first` + i, and all share what they took. */
static galop_status_t relay_from(cluster_t *k, const collective_t *c, size_t done, int first) {
  bool has_any = false;
  for (int i = 0; i < k->near->size; i++) {
    bool relayed = first + i < k->size && !is_near(k, first + i);
    k->near_from[i] = relayed ? piece_at(k, c->from[first + i], done) : (span_t){0};
    has_any |= k->near_from[i].bytes > 0;
  }
  return has_any ? share_near(k, &c->signature, c->recv) : GALOP_OK;
}

static galop_status_t move_round(cluster_t *k, const collective_t *c, size_t done) {
  GALOP_TRY(send_far(k, c, done));
  expect_far(k, c, done);
  GALOP_TRY(place_near(k, c, done));
  GALOP_TRY(place_far(k, c, done));
  for (int first = 0; c->multicast && first < k->size; first += k->near->size)
    GALOP_TRY(relay_from(k, c, done, first));
  return GALOP_OK;
}

static galop_status_t reduce_round(cluster_t *k, const collective_t *c, size_t done) {
  span_t own = piece_at(k, c->from[k->rank], done);
  GALOP_TRY(send_far(k, c, done));
  for (int i = 0; i < k->near->size; i++) {
    int peer = near_ranks(k)[i];
    k->near_to[i] = peer == k->rank ? (span_t){0} : piece_at(k, c->to[peer], done);
    k->near_from[i] = (span_t){(size_t)i * k->piece, peer == k->rank ? 0 : own.bytes};
    k->inputs[peer] = k->inbox + k->near_from[i].offset;
  }
  GALOP_TRY(move_near(k, &c->signature, c->send, k->inbox, longest_piece(k, c, done), false));
  if (!own.bytes)
    return GALOP_OK;
  k->inputs[k->rank] = c->send + c->to[k->rank].offset + done;
  message_t *held = NULL, *message;
  galop_status_t status = GALOP_OK;
  for (int peer = 0; peer < k->size && status == GALOP_OK; peer++) {
    if (is_near(k, peer) || (status = net_receive(k->bootstrap, k->channel, peer, &message)))
      continue;
    k->inputs[peer] = message_contents(message);
    message->next = held;
    held = message;
  }
  if (status == GALOP_OK)
    reduce_received(k, &c->signature, c->recv + own.offset, own.bytes);
  message_release_chain(held);
  return status;
}

/* Each rank reduces one slice of `round`, and sends the result to those that want it. Its next sum
 * needs their next pieces, which they send only once they have this one. */
static galop_status_t reduce_by_slices(cluster_t *k, const collective_t *c, span_t round) {
  span_t own = slice_of(round, k->rank, k->size);
  char *sum = k->inbox + (size_t)k->near->size * k->piece;
  collective_t half = {c->signature, c->send,         sum,
                       .to = k->to,  .from = k->from, .longest = slice_of(round, 0, k->size).bytes};
  for (int peer = 0; peer < k->size; peer++) {
    k->to[peer] = slice_of(round, peer, k->size);
    k->from[peer] = (span_t){0, own.bytes};
  }
  GALOP_TRY(reduce_round(k, &half, 0));
  half.send = sum;
  half.recv = c->recv;
  half.multicast = c->multicast;
  for (int peer = 0; peer < k->size; peer++) {
    k->from[peer] = c->recv_bytes ? k->to[peer] : (span_t){0};
    k->to[peer] = (span_t){0, c->to[peer].bytes ? own.bytes : 0};
  }
  return move_round(k, &half, 0);
}

static galop_status_t run_all_rounds(cluster_t *k, const collective_t *c) {
  bool sliced = c->reduces && c->signature.operation != OP_REDUCE_SCATTER;
  size_t limit = sliced ? (size_t)k->size * k->piece : k->piece;
  for (size_t done = 0; done < c->longest; done += limit) {
    if (sliced)
      GALOP_TRY(reduce_by_slices(k, c, (span_t){done, MIN(c->longest - done, limit)}));
    else
      GALOP_TRY(c->reduces ? reduce_round(k, c, done) : move_round(k, c, done));
  }
  for (int peer = 0; peer < k->size; peer++)
    GALOP_TRY(net_flush(k->bootstrap, k->channel, peer));
  return GALOP_OK;
}

galop_status_t run_rounds(cluster_t *k, const collective_t *c) {
  galop_status_t status = run_all_rounds(k, c);
  if (status == GALOP_OK)
    return GALOP_OK;
  for (int peer = 0; peer < k->size; peer++)
    channel_expect(k->channel, k->bootstrap->root_ranks[peer], NULL);
  cluster_take_back(k);
  return status;
}
