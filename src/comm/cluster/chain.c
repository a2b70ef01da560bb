/* An allreduce for ranks that are placed in blocks, so that rank order is also host order.
 *
 * Each host continues the reduction from where the host before left it, unrounded. The last host
 * rounds it, and the result goes on round the ring. A link thus carries the tensor twice at most,
 * however many ranks there are, and the bits are those of one host.
 *
 * The tensor goes in rounds, and the n-th lane takes the n-th slice of each. A host looks for a
 * round's result only some rounds later, so that all work at once. That lag also bounds what is
 * under way, so no send waits for room. */
#include "comm/cluster/layout.h"

typedef struct chain {
  cluster_t *k;
  const collective_t *c;
  number_t number;
  size_t widening; /* how many times larger a partial result is */
  int host, lanes;
  size_t round_bytes;
  bool is_last;
  bool fans_out; /* the last host sends the result to all others, to spare a small one the hops */
} chain_t;

static span_t slice_in(const chain_t *chain, size_t round, int lane) {
  size_t done = round * chain->round_bytes;
  span_t whole = {done, MIN(chain->c->longest - done, chain->round_bytes)};
  return lane < chain->lanes ? slice_of(whole, lane, chain->lanes) : (span_t){0};
}

static void send_to(const cluster_t *k, int host, message_t *message) {
  channel_send(k->channel, k->bootstrap->root_ranks[lane_on(k, host)], message);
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

/* Takes the lane's partial result from the host before, and makes room for this host's. */
static galop_status_t open_messages(const chain_t *chain, size_t bytes, message_t **before,
                                    message_t **made) {
  cluster_t *k = chain->k;
  const signature_t *signature = &chain->c->signature;
  message_t *got = NULL;
  if (chain->host > 0)
    GALOP_TRY(
        receive_stamped(k, signature, lane_on(k, chain->host - 1), bytes * chain->widening, &got));
  *before = got;
  return message_of_stamp(stamp_of(signature), bytes * (chain->is_last ? 1 : chain->widening),
                          made);
}

/* Adds this host's inputs for the lane's slice, straight from the shared memory. The caller
 * releases the messages, which stay NULL on a rank with no slice. */
static galop_status_t continue_reduction(const chain_t *chain, size_t round, message_t **before,
                                         message_t **made) {
  cluster_t *k = chain->k;
  const collective_t shown = {chain->c->signature, chain->c->send, .to = k->near_to};
  const size_t step = shm_most_shown(k->shm), widening = chain->is_last ? 1 : chain->widening;
  for (int i = 0; i < k->near->size; i++)
    k->near_to[i] = slice_in(chain, round, i);
  span_t own = k->near_to[k->near->rank];
  for (size_t done = 0; done < k->near_to[0].bytes; done += step) {
    GALOP_TRY(shm_show(k->shm, &shown, done, k->inputs));
    if (done >= own.bytes)
      continue;
    if (!done)
      GALOP_TRY(open_messages(chain, own.bytes, before, made));
    k->loops->carry[chain->number](&(carry_t){
        after_stamp(*made) + done * widening,
        *before ? after_stamp(*before) + done * chain->widening : NULL, k->inputs, k->near->size,
        piece_of(own, done, step), shown.signature.reduction, chain->is_last ? k->size : 0});
  }
  return GALOP_OK;
}

/* How many of the next hosts this one sends to. */
static int reach_of(const chain_t *chain) {
  return chain->is_last && chain->fans_out ? chain->k->hosts - 1 : 1;
}

static galop_status_t reduce_round(const chain_t *chain, size_t round) {
  message_t *before = NULL, *made = NULL;
  galop_status_t status = continue_reduction(chain, round, &before, &made);
  for (int ahead = 1; status == GALOP_OK && made && ahead <= reach_of(chain); ahead++)
    send_to(chain->k, chain->host + ahead, made);
  message_release(before);
  if (status == GALOP_OK && chain->is_last)
    return share_result(chain, round, made);
  message_release(made);
  return status;
}

static galop_status_t take_result(const chain_t *chain, size_t round) {
  cluster_t *k = chain->k;
  size_t bytes = slice_in(chain, round, k->near->rank).bytes;
  int from = chain->fans_out ? k->hosts - 1 : chain->host - 1;
  message_t *result = NULL;
  if (bytes)
    GALOP_TRY(receive_stamped(k, &chain->c->signature, lane_on(k, from), bytes, &result));
  if (bytes && !chain->fans_out && chain->host < k->hosts - 2)
    send_to(k, chain->host + 1, result);
  return share_result(chain, round, result);
}

bool suits_chain(const cluster_t *k, const collective_t *c) {
  /* Its 2 hops for each host must be worth it, next to the 2 in all that slices take. */
  return c->signature.operation == OP_ALLREDUCE && k->is_in_blocks && k->size > k->hosts &&
         can_carry(number_of(c->signature.dtype), c->signature.reduction) &&
         (k->hosts <= 4 || c->longest >= (size_t)k->hosts << 16);
}

galop_status_t run_in_chain(cluster_t *k, const collective_t *c) {
  const size_t least_slice = 1 << 10, most_slice = 2 * PACKET_BYTES, most_fanned_out = 64 << 10;
  chain_t chain = {k, c, number_of(c->signature.dtype), .host = k->host_of[k->rank]};
  chain.widening = carry_widening(chain.number);
  chain.lanes = (int)MIN((size_t)k->fewest_near, divide_up(c->longest, least_slice));
  chain.round_bytes = (size_t)chain.lanes * MIN(k->piece, most_slice);
  chain.is_last = chain.host == k->hosts - 1;
  chain.fans_out = c->longest <= most_fanned_out;
  size_t rounds = divide_up(c->longest, chain.round_bytes), lag = (size_t)k->hosts;
  for (size_t step = 0; step < rounds + lag; step++) {
    if (step < rounds)
      GALOP_TRY(reduce_round(&chain, step));
    if (step >= lag && !chain.is_last)
      GALOP_TRY(take_result(&chain, step - lag));
  }
  for (int ahead = 1; k->near->rank < chain.lanes && ahead <= reach_of(&chain); ahead++)
    GALOP_TRY(net_flush(k->bootstrap, k->channel, lane_on(k, chain.host + ahead)));
  return GALOP_OK;
}
