#include "bootstrap/net_exchange.h"

#include <string.h>

static galop_status_t pass(galop_bootstrap_t *bootstrap, int peer, gate_t gate) {
  return bootstrap_wait(bootstrap, peer, gate.counter, gate.target, NULL, NULL);
}

galop_status_t net_send(galop_bootstrap_t *bootstrap, channel_t *channel, int peer,
                        message_t *message) {
  int rank = bootstrap->root_ranks[peer];
  GALOP_TRY(pass(bootstrap, peer, channel_room(channel, rank)));
  channel_send(channel, rank, message);
  return GALOP_OK;
}

galop_status_t net_receive(galop_bootstrap_t *bootstrap, channel_t *channel, int peer,
                           message_t **out) {
  int rank = bootstrap->root_ranks[peer];
  GALOP_TRY(pass(bootstrap, peer, channel_arrival(channel, rank)));
  *out = channel_take(channel, rank);
  return GALOP_OK;
}

galop_status_t net_flush(galop_bootstrap_t *bootstrap, channel_t *channel, int peer) {
  return pass(bootstrap, peer, channel_delivery(channel, bootstrap->root_ranks[peer]));
}

galop_status_t fail_malformed(int rank, int peer) {
  return GALOP_FAIL(GALOP_ERR_FORMAT, "rank %d got a malformed message from rank %d", rank, peer);
}

galop_status_t message_of_stamp(stamp_t stamp, size_t bytes, message_t **out) {
  GALOP_TRY(message_create(MESSAGE_DATA, NULL, sizeof stamp + bytes, out));
  *(stamp_t *)message_contents(*out) = stamp;
  return GALOP_OK;
}

/* The units of consecutive members, which may wrap round the end of `all`. */
typedef struct run {
  size_t offset, head_bytes, tail_bytes;
} run_t;

static run_t run_of(const gathering_t *g, int size, int first, int members) {
  first %= size;
  int end = MIN(first + members, size);
  return (run_t){(size_t)first * g->unit, (size_t)(end - first) * g->unit,
                 (size_t)(first + members - end) * g->unit};
}

static galop_status_t send_run(galop_bootstrap_t *bootstrap, const gathering_t *g, int peer,
                               run_t run) {
  message_t *message;
  GALOP_TRY(message_of_stamp(g->stamp, run.head_bytes + run.tail_bytes, &message));
  memcpy(mempcpy(after_stamp(message), g->all + run.offset, run.head_bytes), g->all,
         run.tail_bytes);
  galop_status_t status = net_send(bootstrap, g->channel, peer, message);
  message_release(message);
  return status;
}

galop_status_t net_receive_stamped(galop_bootstrap_t *bootstrap, const gathering_t *g, int peer,
                                   size_t bytes, message_t **out) {
  GALOP_TRY(net_receive(bootstrap, g->channel, peer, out));
  const stamp_t *theirs = (const stamp_t *)message_contents(*out);
  size_t got = message_content_bytes(*out);
  if (got >= sizeof *theirs && got + (*out)->landed == sizeof *theirs + bytes &&
      memcmp(theirs, &g->stamp, sizeof *theirs) == 0)
    return GALOP_OK;
  galop_status_t status = got < sizeof *theirs
                              ? fail_malformed(bootstrap->rank, peer)
                              : g->fail_mismatch(bootstrap->rank, &g->stamp, peer, theirs);
  message_release(*out);
  return status;
}

static galop_status_t receive_run(galop_bootstrap_t *bootstrap, const gathering_t *g, int peer,
                                  run_t run) {
  message_t *message;
  GALOP_TRY(net_receive_stamped(bootstrap, g, peer, run.head_bytes + run.tail_bytes, &message));
  const char *from = after_stamp(message);
  memcpy(g->all + run.offset, from, run.head_bytes);
  memcpy(g->all, from + run.head_bytes, run.tail_bytes);
  message_release(message);
  return GALOP_OK;
}

/* Bruck's algorithm: a rank holds the units of those just before it, and twice as many after each
 * step. */
galop_status_t net_all_gather(galop_bootstrap_t *bootstrap, const gathering_t *g) {
  const int rank = bootstrap->rank, size = bootstrap->size;
  for (int held = 1; held < size; held *= 2) {
    int members = MIN(held, size - held), first = size + rank + 1 - members;
    GALOP_TRY(send_run(bootstrap, g, (rank + held) % size, run_of(g, size, first, members)));
    GALOP_TRY(receive_run(bootstrap, g, (rank + size - held) % size,
                          run_of(g, size, first - held, members)));
  }
  for (int held = 1; held < size; held *= 2)
    GALOP_TRY(net_flush(bootstrap, g->channel, (rank + held) % size));
  return GALOP_OK;
}
