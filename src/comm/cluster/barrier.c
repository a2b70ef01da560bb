/* Barriers that check signatures, and the collectives that are small enough to ride on one. */
#include "comm/cluster/layout.h"

#include <string.h>

static galop_status_t fail_mismatch(int rank, const stamp_t *ours, int peer,
                                    const stamp_t *theirs) {
  return fail_disagreement(rank, &(signature_t){.words = {ours->words[0], ours->words[1]}}, peer,
                           &(signature_t){.words = {theirs->words[0], theirs->words[1]}});
}

galop_status_t receive_stamped(cluster_t *k, const signature_t *signature, int peer, size_t bytes,
                               message_t **out) {
  return net_receive_stamped(
      k->bootstrap,
      &(gathering_t){k->channel, .stamp = stamp_of(signature), .fail_mismatch = fail_mismatch},
      peer, bytes, out);
}

static char *unit_of(cluster_t *k, int rank, size_t unit) {
  return k->gathered + (size_t)k->place[rank] * unit;
}

/* Gives every rank the `unit` bytes that each has put in its place in `gathered`. */
static galop_status_t all_gather(cluster_t *k, const signature_t *signature, size_t unit) {
  bool leads = k->near->rank == 0;
  int host = k->host_of[k->rank];
  size_t all = (size_t)k->size * unit;
  for (int i = 0; i < k->near->size; i++) {
    k->near_to[i] = (span_t){0, i == 0 ? unit : 0};
    k->near_from[i] = (span_t){(size_t)i * unit, leads ? unit : 0};
  }
  GALOP_TRY(move_near(k, signature, unit_of(k, k->rank, unit), unit_of(k, k->leaders[host], unit),
                      unit, false));
  if (leads)
    GALOP_TRY(net_all_gather(k->bootstrap,
                             &(gathering_t){k->channel, k->hosts, host, k->leaders, k->starts, unit,
                                            k->gathered, stamp_of(signature), fail_mismatch}));
  for (int i = 0; i < k->near->size; i++) {
    k->near_to[i] = (span_t){0, leads ? all : 0};
    k->near_from[i] = (span_t){0, i == 0 ? all : 0};
  }
  return move_near(k, signature, k->gathered, k->gathered, all, true);
}

galop_status_t cluster_barrier(void *state, const signature_t *signature) {
  return all_gather(state, signature, 0);
}

static galop_status_t run_in_barrier(cluster_t *k, const collective_t *c) {
  if (c->send_bytes)
    memcpy(unit_of(k, k->rank, c->longest), c->send, c->send_bytes);
  GALOP_TRY(all_gather(k, &c->signature, c->longest));
  for (int peer = 0; peer < k->size; peer++) {
    k->inputs[peer] = unit_of(k, peer, c->longest);
    if (!c->reduces && c->from[peer].bytes)
      memcpy(c->recv + c->from[peer].offset, k->inputs[peer], c->from[peer].bytes);
  }
  if (c->reduces && c->recv_bytes)
    reduce_received(k, &c->signature, c->recv, c->recv_bytes);
  return GALOP_OK;
}

galop_status_t cluster_post(galop_comm_t *comm, void *state, const collective_t *calls, int count) {
  cluster_t *k = state;
  const collective_t *c = calls;
  operation_t operation = c->signature.operation;
  if (k->size == 2) {
    galop_status_t status = run_as_pair(k, c);
    if (status != GALOP_OK)
      cluster_take_back(k);
    return status;
  }
  bool sends_one_part = c->multicast || operation == OP_REDUCE || operation == OP_GATHER;
  if (sends_one_part && c->longest <= BARRIER_BYTES / (size_t)k->size)
    return run_in_barrier(k, c);
  if (suits_chain(k, c))
    return run_in_chain(k, c);
  GALOP_TRY(cluster_barrier(k, &c->signature));
  return run_rounds(k, c);
}

/* Every rank compares its list with rank 0's. */
static galop_status_t compare_lists(cluster_t *k, const collective_t *c, const int64_t *counts) {
  int64_t first[GALOP_MAX_RANKS];
  size_t bytes = (size_t)k->size * sizeof *counts;
  for (int peer = 0; peer < k->size; peer++) {
    k->to[peer] = (span_t){0, k->rank == 0 ? bytes : 0};
    k->from[peer] = (span_t){0, peer == 0 ? bytes : 0};
  }
  GALOP_TRY(
      run_rounds(k, &(collective_t){c->signature, (const char *)counts, (char *)first, .to = k->to,
                                    .from = k->from, .longest = bytes, .multicast = true}));
  for (int part = 0; part < k->size; part++)
    if (first[part] != counts[part])
      return fail_counts_differ(part, k->rank, counts[part], 0, first[part]);
  return GALOP_OK;
}

/* Every rank tells every other what it will send it. */
static galop_status_t compare_pairs(cluster_t *k, collective_t *c, const int64_t *counts) {
  struct {
    int64_t count;
    size_t longest;
  } ours[GALOP_MAX_RANKS], theirs[GALOP_MAX_RANKS];
  for (int peer = 0; peer < k->size; peer++) {
    ours[peer].count = counts[peer];
    ours[peer].longest = c->longest;
    k->to[peer] = k->from[peer] = (span_t){(size_t)peer * sizeof *ours, sizeof *ours};
  }
  GALOP_TRY(run_rounds(k, &(collective_t){c->signature, (const char *)ours, (char *)theirs,
                                          .to = k->to, .from = k->from, .longest = sizeof *ours}));
  for (int peer = 0; peer < k->size; peer++) {
    int64_t expected = (int64_t)(c->from[peer].bytes / galop_dtype_size(c->signature.dtype));
    if (theirs[peer].count != expected)
      return fail_count_unexpected(peer, theirs[peer].count, k->rank, expected);
    c->longest = MAX(c->longest, theirs[peer].longest);
  }
  return GALOP_OK;
}

galop_status_t cluster_agree_on_counts(void *state, collective_t *c) {
  cluster_t *k = state;
  GALOP_TRY(cluster_barrier(k, &c->signature));
  return c->signature.operation == OP_ALL_TO_ALL ? compare_pairs(k, c, c->counts)
                                                 : compare_lists(k, c, c->counts);
}
