#include "comm/matcher.h"

#include "base/object.h"
#include "bootstrap/net_exchange.h"
#include "tensor/tensor.h"

#include <stdlib.h>
#include <string.h>

TAILQ_HEAD(transfer_list, host_transfer);

typedef struct peer {
  struct transfer_list sends;
  host_transfer_t *incoming; /* what takes the rest of the message that is arriving */
  int wanted;                /* by that many of `receives` */
  uint64_t traffic;
} peer_t;

struct matcher {
  galop_object_t header;
  fragment_ops_t ops;
  void *state;
  int rank, size;
  int first_peer;                /* takes turns, so that a receive from any source starves none */
  int wants_any;                 /* that many of `receives` */
  struct transfer_list receives; /* that have no message yet, oldest first */
  struct transfer_list unexpected, done;
  peer_t peers[];
};

static void empty(void *self) {
  matcher_t *m = self;
  for (host_transfer_t *buffer = TAILQ_FIRST(&m->unexpected), *next; buffer; buffer = next) {
    next = TAILQ_NEXT(buffer, link);
    free(buffer);
  }
  TAILQ_INIT(&m->receives);
  TAILQ_INIT(&m->unexpected);
  TAILQ_INIT(&m->done);
  m->wants_any = 0;
  for (int peer = 0; peer < m->size; peer++) {
    m->peers[peer] = (peer_t){0};
    TAILQ_INIT(&m->peers[peer].sends);
  }
}

void matcher_clear(matcher_t *m) {
  if (m->ops.take_back)
    m->ops.take_back(m->state);
  empty(m);
}

galop_status_t matcher_create(const fragment_ops_t *ops, void *state, int rank, int size,
                              matcher_t **out) {
  static const galop_class_t matcher_class = {"matcher", empty};
  matcher_t *m = object_new(&matcher_class, sizeof *m + (size_t)size * sizeof *m->peers);
  if (!m)
    return FAIL_MEMORY();
  m->ops = *ops;
  m->state = state;
  m->rank = rank;
  m->size = size;
  empty(m);
  *out = m;
  return GALOP_OK;
}

static bool wants(const host_transfer_t *receive, int peer, int tag) {
  return receive->tag == tag && (receive->peer == peer || receive->peer == ANY_RANK);
}

static int *want_count(matcher_t *m, const host_transfer_t *receive) {
  return receive->peer == ANY_RANK ? &m->wants_any : &m->peers[receive->peer].wanted;
}

/* Takes over an unexpected message, which may still be arriving. */
static galop_status_t adopt(matcher_t *m, host_transfer_t *receive, host_transfer_t *buffer) {
  GALOP_TRY(check_sent(m->rank, &receive->signature, buffer->peer, &buffer->signature));
  receive->peer = buffer->peer;
  receive->moved = buffer->moved;
  if (buffer->moved)
    memcpy(receive->data, buffer->data, buffer->moved);
  if (m->peers[buffer->peer].incoming == buffer)
    m->peers[buffer->peer].incoming = receive;
  else
    TAILQ_INSERT_TAIL(&m->done, receive, link);
  TAILQ_REMOVE(&m->unexpected, buffer, link);
  free(buffer);
  return GALOP_OK;
}

galop_status_t matcher_add(matcher_t *m, host_transfer_t *transfer) {
  if (transfer->sends) {
    TAILQ_INSERT_TAIL(&m->peers[transfer->peer].sends, transfer, link);
    return GALOP_OK;
  }
  host_transfer_t *buffer;
  TAILQ_FOREACH(buffer, &m->unexpected, link)
    if (wants(transfer, buffer->peer, buffer->tag))
      return adopt(m, transfer, buffer);
  TAILQ_INSERT_TAIL(&m->receives, transfer, link);
  ++*want_count(m, transfer);
  return GALOP_OK;
}

static galop_status_t make_buffer(matcher_t *m, int peer, const fragment_t *first) {
  size_t bytes = 0;
  if (first->tag != TAG_SIGNAL)
    GALOP_TRY(shape_bytes(first->signature->dtype, 1, &first->signature->count, &bytes));
  host_transfer_t *buffer = malloc(sizeof *buffer + bytes);
  if (!buffer)
    return FAIL_MEMORY();
  *buffer = (host_transfer_t){*first->signature,    peer,  first->tag,
                              (char *)(buffer + 1), bytes, .is_unexpected = true};
  TAILQ_INSERT_TAIL(&m->unexpected, buffer, link);
  m->peers[peer].incoming = buffer;
  return GALOP_OK;
}

/* Sets the peer's `incoming` for a message that begins to arrive. */
static galop_status_t match(matcher_t *m, int peer, const fragment_t *first) {
  host_transfer_t *receive = TAILQ_FIRST(&m->receives);
  while (receive && !wants(receive, peer, first->tag))
    receive = TAILQ_NEXT(receive, link);
  if (!receive)
    return make_buffer(m, peer, first);
  GALOP_TRY(check_sent(m->rank, &receive->signature, peer, first->signature));
  TAILQ_REMOVE(&m->receives, receive, link);
  --*want_count(m, receive);
  receive->peer = peer;
  m->peers[peer].incoming = receive;
  return GALOP_OK;
}

/* A fragment from this rank itself is in no FIFO. */
ALWAYS_INLINE galop_status_t take(matcher_t *m, int peer, const fragment_t *fragment,
                                  host_transfer_t *to) {
  if (fragment->bytes > to->bytes - to->moved)
    return fail_malformed(m->rank, peer);
  if (peer != m->rank)
    m->ops.pop(m->state, peer, fragment->bytes ? to->data + to->moved : NULL, to->bytes);
  else if (fragment->bytes)
    memcpy(to->data, fragment->data, fragment->bytes);
  m->peers[peer].traffic++;
  to->moved += fragment->bytes;
  return GALOP_OK;
}

/* A fragment from this rank itself is a whole send. */
static galop_status_t deliver(matcher_t *m, int peer, const fragment_t *fragment) {
  peer_t *from = &m->peers[peer];
  if (!from->incoming)
    GALOP_TRY(match(m, peer, fragment));
  host_transfer_t *to = from->incoming;
  GALOP_TRY(take(m, peer, fragment, to));
  if (to->moved < to->bytes)
    return GALOP_OK;
  from->incoming = NULL;
  if (!to->is_unexpected)
    TAILQ_INSERT_TAIL(&m->done, to, link);
  return GALOP_OK;
}

static galop_status_t receive_from(matcher_t *m, int peer) {
  const peer_t *from = &m->peers[peer];
  bool is_wanted =
      from->wanted || m->wants_any || (from->incoming && !from->incoming->is_unexpected);
  fragment_t fragment = {0};
  if (is_wanted && peer != m->rank)
    GALOP_TRY(m->ops.peek(m->state, peer, &fragment));
  return fragment.signature ? deliver(m, peer, &fragment) : GALOP_OK;
}

static galop_status_t send_to(matcher_t *m, int peer) {
  peer_t *to = &m->peers[peer];
  host_transfer_t *send = TAILQ_FIRST(&to->sends);
  if (!send || send->is_held)
    return GALOP_OK;
  size_t before = send->moved;
  bool done = true;
  GALOP_TRY(
      peer == m->rank
          ? deliver(m, peer, &(fragment_t){&send->signature, send->tag, send->data, send->bytes})
          : m->ops.push(m->state, send, &done));
  to->traffic += done || send->moved != before;
  if (done) {
    TAILQ_REMOVE(&to->sends, send, link);
    TAILQ_INSERT_TAIL(&m->done, send, link);
  }
  return GALOP_OK;
}

galop_status_t matcher_poll(matcher_t *m, bool *moved) {
  bool wanted_any = m->wants_any;
  for (int step = 0, first = m->first_peer; step < m->size; step++) {
    int peer = (first + step) % m->size;
    uint64_t before = m->peers[peer].traffic;
    GALOP_TRY(send_to(m, peer));
    GALOP_TRY(receive_from(m, peer));
    *moved |= m->peers[peer].traffic != before;
    if (wanted_any && !m->wants_any) {
      m->first_peer = peer + 1;
      wanted_any = false;
    }
  }
  return GALOP_OK;
}

host_transfer_t *matcher_take_done(matcher_t *m) {
  host_transfer_t *transfer = TAILQ_FIRST(&m->done);
  if (transfer)
    TAILQ_REMOVE(&m->done, transfer, link);
  return transfer;
}

static galop_status_t run_to_end(matcher_t *m, host_transfer_t *transfer) {
  int peer = transfer->peer;
  GALOP_TRY(matcher_add(m, transfer));
  while (!matcher_take_done(m)) {
    if (!transfer->sends && peer == m->rank)
      return GALOP_FAIL(GALOP_ERR_ARGUMENT, "rank %d is its own peer, and has sent itself nothing",
                        peer);
    if (peer != m->rank)
      GALOP_TRY(m->ops.await(m->state, transfer));
    GALOP_TRY(transfer->sends ? send_to(m, peer) : receive_from(m, peer));
  }
  return GALOP_OK;
}

/* The usual blocking calls go past the lists, which would double the time of a small one. */

static galop_status_t send_directly(matcher_t *m, host_transfer_t *send) {
  for (bool done;;) {
    GALOP_TRY(m->ops.push(m->state, send, &done));
    if (done)
      return GALOP_OK;
    GALOP_TRY(m->ops.await(m->state, send));
  }
}

static galop_status_t receive_directly(matcher_t *m, host_transfer_t *receive) {
  for (int peer = receive->peer;;) {
    fragment_t fragment = {0};
    GALOP_TRY(m->ops.await(m->state, receive));
    GALOP_TRY(m->ops.peek(m->state, peer, &fragment));
    if (!fragment.signature)
      continue;
    if (!receive->moved && fragment.tag != receive->tag)
      return run_to_end(m, receive);
    if (!receive->moved)
      GALOP_TRY(check_sent(m->rank, &receive->signature, peer, fragment.signature));
    GALOP_TRY(take(m, peer, &fragment, receive));
    if (receive->moved == receive->bytes)
      return GALOP_OK;
  }
}

galop_status_t matcher_run_alone(matcher_t *m, host_transfer_t *transfer) {
  bool is_direct = transfer->peer != m->rank && (transfer->sends || TAILQ_EMPTY(&m->unexpected));
  galop_status_t status = !is_direct        ? run_to_end(m, transfer)
                          : transfer->sends ? send_directly(m, transfer)
                                            : receive_directly(m, transfer);
  if (status != GALOP_OK)
    matcher_clear(m);
  return status;
}

uint64_t matcher_traffic(const matcher_t *m, int peer) {
  return m->peers[peer].traffic;
}

bool matcher_holds_own_message(const matcher_t *m) {
  const host_transfer_t *buffer = TAILQ_FIRST(&m->unexpected);
  while (buffer && buffer->peer != m->rank)
    buffer = TAILQ_NEXT(buffer, link);
  return buffer || !TAILQ_EMPTY(&m->peers[m->rank].sends);
}
