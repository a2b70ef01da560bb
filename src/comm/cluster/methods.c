/* The choice among a cluster's methods, and the agreement on uneven counts that comes before it. */
#include "comm/cluster/layout.h"

/* Between two hosts the chain has only one hop more, and sends one sum in place of all inputs. */
static bool suits_barrier(const cluster_t *k, const collective_t *c) {
  operation_t operation = c->signature.operation;
  size_t most = k->hosts == 2 && suits_chain(k, c) ? BARRIER_BYTES / 4 : BARRIER_BYTES;
  return (c->multicast || operation == OP_REDUCE || operation == OP_GATHER) &&
         c->longest <= most / (size_t)k->size;
}

galop_status_t cluster_post(galop_comm_t *comm, void *state, const collective_t *calls, int count) {
  cluster_t *k = state;
  const collective_t *c = calls;
  if (k->size == 2)
    return run_as_pair(k, c);
  if (suits_barrier(k, c))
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
