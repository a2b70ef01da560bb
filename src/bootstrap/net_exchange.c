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

static int member_at(const gathering_t *g, int index) {
  return (index + g->count) % g->count;
}

/* The units of consecutive members, which may wrap round the end of `all`. */
typedef struct run {
  size_t offset, head_bytes, tail_bytes;
} run_t;

static run_t run_of(const gathering_t *g, int first, int members) {
  first %= g->count;
  int end = MIN(first + members, g->count);
  return (run_t){(size_t)first * g->unit, (size_t)(end - first) * g->unit,
                 (size_t)(first + members - end) * g->unit};
}

static galop_status_t send_run(galop_bootstrap_t *bootstrap, const gathering_t *g, int peer,
                               run_t run) {
  message_t *message;
  GALOP_TRY(message_create(MESSAGE_DATA, NULL, sizeof g->stamp + run.head_bytes + run.tail_bytes,
                           &message));
  char *to = mempcpy(message_contents(message), &g->stamp, sizeof g->stamp);
  memcpy(mempcpy(to, g->all + run.offset, run.head_bytes), g->all, run.tail_bytes);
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
  galop_status_t status =
      got < sizeof *theirs
          ? GALOP_FAIL(GALOP_ERR_FORMAT, "rank %d got a malformed message from rank %d",
                       bootstrap->rank, peer)
          : g->fail_mismatch(bootstrap->rank, &g->stamp, peer, theirs);
  message_release(*out);
  return status;
}

static galop_status_t receive_run(galop_bootstrap_t *bootstrap, const gathering_t *g, int peer,
                                  run_t run) {
  message_t *message;
  GALOP_TRY(net_receive_stamped(bootstrap, g, peer, run.head_bytes + run.tail_bytes, &message));
  const char *from = message_contents(message) + sizeof g->stamp;
  memcpy(g->all + run.offset, from, run.head_bytes);
  memcpy(g->all, from + run.head_bytes, run.tail_bytes);
  message_release(message);
  return GALOP_OK;
}

/* Bruck's algorithm: a rank holds the units of those just before it, and twice as many after each
 * step. */
galop_status_t net_all_gather(galop_bootstrap_t *bootstrap, const gathering_t *g) {
  for (int held = 1; held < g->count; held *= 2) {
    int members = MIN(held, g->count - held), first = g->count + g->index + 1 - members;
    GALOP_TRY(send_run(bootstrap, g, member_at(g, g->index + held), run_of(g, first, members)));
    GALOP_TRY(
        receive_run(bootstrap, g, member_at(g, g->index - held), run_of(g, first - held, members)));
  }
  for (int held = 1; held < g->count; held *= 2)
    GALOP_TRY(net_flush(bootstrap, g->channel, member_at(g, g->index + held)));
  return GALOP_OK;
}
