/* An allreduce for ranks that are placed in blocks, so that rank order is also host order.
 *
 * Each host continues the reduction from where the host before left it, unrounded. The last host
 * rounds it, and the result goes on round the ring. A link thus carries the tensor twice at most,
 * however many ranks there are, and the bits are those of one host.
 *
 * The tensor goes in rounds. A lane is the n-th rank of every host, and takes the n-th slice of
 * each round. A host looks for a round's result only some rounds later, so that all work at once.
 * That lag also bounds what is under way, so no send waits for room. */
#include "comm/cluster/layout.h"

typedef struct chain {
  cluster_t *k;
  const collective_t *c;
  number_t number;
  size_t widening; /* how many times larger a partial result is */
  int host, lanes;
  size_t round_bytes;
} chain_t;

static int lane_on(const chain_t *chain, int host) {
  const cluster_t *k = chain->k;
  return k->starts[(host + k->hosts) % k->hosts] + k->near->rank;
}

static span_t slice_in(const chain_t *chain, size_t round, int lane) {
  size_t done = round * chain->round_bytes;
  span_t whole = {done, MIN(chain->c->longest - done, chain->round_bytes)};
  return lane < chain->lanes ? slice_of(whole, lane, chain->lanes) : (span_t){0};
}

static void pass_on(const chain_t *chain, message_t *message) {
  const cluster_t *k = chain->k;
  channel_send(k->channel, k->bootstrap->root_ranks[lane_on(chain, chain->host + 1)], message);
}

/* Gives this host's ranks every lane's part of a round. `result` is NULL on a rank with none. */
static galop_status_t share_result(const chain_t *chain, size_t round, message_t *result) {
  cluster_t *k = chain->k;
  for (int i = 0; i < k->near->size; i++) {
    k->near_to[i] = (span_t){0, slice_in(chain, round, k->near->rank).bytes};
    k->near_from[i] = slice_in(chain, round, i);
  }
  galop_status_t status = move_near(k, &chain->c->signature, result ? after_stamp(result) : NULL,
                                    chain->c->recv, slice_in(chain, round, 0).bytes, true);
  message_release(result);
  return status;
}

/* Leaves this host's inputs for the lane's slice in `inputs`. */
static galop_status_t gather_inputs(const chain_t *chain, size_t round, span_t own) {
  cluster_t *k = chain->k;
  for (int i = 0; i < k->near->size; i++) {
    bool is_own = i == k->near->rank;
    k->near_to[i] = is_own ? (span_t){0} : slice_in(chain, round, i);
    k->near_from[i] = (span_t){(size_t)i * k->piece, is_own ? 0 : own.bytes};
    k->inputs[i] = is_own ? chain->c->send + own.offset : k->inbox + k->near_from[i].offset;
  }
  return move_near(k, &chain->c->signature, chain->c->send, k->inbox,
                   slice_in(chain, round, 0).bytes, false);
}

static galop_status_t continue_reduction(const chain_t *chain, size_t bytes, message_t **out) {
  cluster_t *k = chain->k;
  const signature_t *signature = &chain->c->signature;
  bool is_last = chain->host == k->hosts - 1;
  message_t *before = NULL;
  if (chain->host > 0)
    GALOP_TRY(receive_stamped(k, signature, lane_on(chain, chain->host - 1),
                              bytes * chain->widening, &before));
  galop_status_t status = message_create(
      MESSAGE_DATA, NULL, sizeof(stamp_t) + bytes * (is_last ? 1 : chain->widening), out);
  if (status == GALOP_OK) {
    *(stamp_t *)message_contents(*out) = stamp_of(signature);
    k->loops->carry[chain->number](
        &(carry_t){after_stamp(*out), before ? after_stamp(before) : NULL, k->inputs, k->near->size,
                   bytes, signature->reduction, is_last ? k->size : 0});
    pass_on(chain, *out);
  }
  message_release(before);
  return status;
}

static galop_status_t reduce_round(const chain_t *chain, size_t round) {
  span_t own = slice_in(chain, round, chain->k->near->rank);
  message_t *made = NULL;
  GALOP_TRY(gather_inputs(chain, round, own));
  if (own.bytes)
    GALOP_TRY(continue_reduction(chain, own.bytes, &made));
  if (chain->host == chain->k->hosts - 1)
    return share_result(chain, round, made);
  message_release(made);
  return GALOP_OK;
}

static galop_status_t take_result(const chain_t *chain, size_t round) {
  cluster_t *k = chain->k;
  size_t bytes = slice_in(chain, round, k->near->rank).bytes;
  message_t *result = NULL;
  if (bytes)
    GALOP_TRY(
        receive_stamped(k, &chain->c->signature, lane_on(chain, chain->host - 1), bytes, &result));
  if (bytes && chain->host < k->hosts - 2)
    pass_on(chain, result);
  return share_result(chain, round, result);
}

bool suits_chain(const cluster_t *k, const collective_t *c) {
  /* Its 2 hops for each host must be worth it, next to the 2 in all that slices take. */
  return c->signature.operation == OP_ALLREDUCE && k->is_in_blocks && k->size > k->hosts &&
         can_carry(number_of(c->signature.dtype), c->signature.reduction) &&
         (k->hosts <= 4 || c->longest >= (size_t)k->hosts << 16);
}

galop_status_t run_in_chain(cluster_t *k, const collective_t *c) {
  const size_t least_slice = 32 << 10, most_slice = 128 << 10;
  chain_t chain = {k, c, number_of(c->signature.dtype), .host = k->host_of[k->rank]};
  chain.widening = carry_widening(chain.number);
  chain.lanes = (int)MIN((size_t)k->fewest_near, (c->longest + least_slice - 1) / least_slice);
  chain.round_bytes = (size_t)chain.lanes * MIN(k->piece, most_slice);
  size_t rounds = (c->longest + chain.round_bytes - 1) / chain.round_bytes, lag = (size_t)k->hosts;
  for (size_t step = 0; step < rounds + lag; step++) {
    if (step < rounds)
      GALOP_TRY(reduce_round(&chain, step));
    if (step >= lag && chain.host < k->hosts - 1)
      GALOP_TRY(take_result(&chain, step - lag));
  }
  return k->near->rank < chain.lanes
             ? net_flush(k->bootstrap, k->channel, lane_on(&chain, chain.host + 1))
             : GALOP_OK;
}
