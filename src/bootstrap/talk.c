#include "bootstrap/talk.h"

#include <string.h>

static galop_status_t pass(galop_bootstrap_t *bootstrap, int peer, gate_t gate) {
  return bootstrap_wait(bootstrap, peer, gate.counter, gate.target, NULL, NULL);
}

galop_status_t talk_send(galop_bootstrap_t *bootstrap, channel_t *channel, int peer,
                         parcel_t *parcel) {
  int rank = bootstrap->board_ranks[peer];
  GALOP_TRY(pass(bootstrap, peer, channel_room(channel, rank)));
  channel_send(channel, rank, parcel);
  return GALOP_OK;
}

galop_status_t talk_receive(galop_bootstrap_t *bootstrap, channel_t *channel, int peer,
                            parcel_t **out) {
  int rank = bootstrap->board_ranks[peer];
  GALOP_TRY(pass(bootstrap, peer, channel_arrival(channel, rank)));
  *out = channel_take(channel, rank);
  return GALOP_OK;
}

galop_status_t talk_finish(galop_bootstrap_t *bootstrap, channel_t *channel, int peer) {
  return pass(bootstrap, peer, channel_delivery(channel, bootstrap->board_ranks[peer]));
}

static int member_at(const gathering_t *g, int index) {
  index = (index + g->count) % g->count;
  return g->members ? g->members[index] : index;
}

static size_t offset_of(const gathering_t *g, int index) {
  return (size_t)(g->starts ? g->starts[index] : index) * g->unit;
}

/* The units of consecutive members, which may wrap round the end of `all`. */
typedef struct run {
  size_t offset, head_bytes, tail_bytes;
} run_t;

static run_t run_of(const gathering_t *g, int first, int members) {
  first %= g->count;
  int end = MIN(first + members, g->count);
  return (run_t){offset_of(g, first), offset_of(g, end) - offset_of(g, first),
                 offset_of(g, first + members - end)};
}

static galop_status_t send_run(galop_bootstrap_t *bootstrap, const gathering_t *g, int peer,
                               run_t run) {
  parcel_t *parcel;
  GALOP_TRY(
      parcel_create(PARCEL_DATA, NULL, sizeof g->stamp + run.head_bytes + run.tail_bytes, &parcel));
  char *to = mempcpy(parcel_contents(parcel), &g->stamp, sizeof g->stamp);
  memcpy(mempcpy(to, g->all + run.offset, run.head_bytes), g->all, run.tail_bytes);
  galop_status_t status = talk_send(bootstrap, g->channel, peer, parcel);
  parcel_release(parcel);
  return status;
}

static galop_status_t receive_run(galop_bootstrap_t *bootstrap, const gathering_t *g, int peer,
                                  run_t run) {
  parcel_t *parcel;
  GALOP_TRY(talk_receive(bootstrap, g->channel, peer, &parcel));
  const stamp_t *theirs = (const stamp_t *)parcel_contents(parcel);
  const char *from = (const char *)(theirs + 1);
  galop_status_t status = GALOP_OK;
  if (parcel_content_bytes(parcel) < sizeof *theirs) {
    status = GALOP_FAIL(GALOP_ERR_FORMAT, "rank %d got a malformed parcel from rank %d",
                        bootstrap->rank, peer);
  } else if (parcel_content_bytes(parcel) != sizeof *theirs + run.head_bytes + run.tail_bytes ||
             memcmp(theirs, &g->stamp, sizeof *theirs) != 0) {
    status = g->fail_mismatch(bootstrap->rank, &g->stamp, peer, theirs);
  } else {
    memcpy(g->all + run.offset, from, run.head_bytes);
    memcpy(g->all, from + run.head_bytes, run.tail_bytes);
  }
  parcel_release(parcel);
  return status;
}

/* Bruck's algorithm: what a rank holds doubles with each step. */
galop_status_t talk_gather(galop_bootstrap_t *bootstrap, const gathering_t *g) {
  for (int held = 1; held < g->count; held *= 2) {
    int members = MIN(held, g->count - held);
    GALOP_TRY(send_run(bootstrap, g, member_at(g, g->index - held), run_of(g, g->index, members)));
    GALOP_TRY(receive_run(bootstrap, g, member_at(g, g->index + held),
                          run_of(g, g->index + held, members)));
  }
  for (int held = 1; held < g->count; held *= 2)
    GALOP_TRY(talk_finish(bootstrap, g->channel, member_at(g, g->index - held)));
  return GALOP_OK;
}
