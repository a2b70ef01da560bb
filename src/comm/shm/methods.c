/* Two-shot reductions, and the choice among the methods. */
#include "base/object.h"
#include "comm/shm/pull.h"
#include "comm/shm/step.h"

static void fetch_slice(shm_t *shm, const collective_t *c, span_t slice, const char *from) {
  if (!slice.bytes || !c->recv)
    return;
  if (shm->size == 2 && !writes_past_cache(shm, c))
    copy_by(shm, shm->loops->copy_from_slot, c->recv + slice.offset, from, slice.bytes);
  else
    copy_out(shm, c, slice.offset, from, slice.bytes);
}

/* One round of "two-shot": each rank reduces one slice of `round`, then all fetch the others'. */
static galop_status_t reduce_by_slices(shm_t *shm, const collective_t *c, span_t round) {
  span_t own = slice_of(round, shm->rank, shm->size);
  bool by_outbox = shm->size > 2;
  shm->step++;
  FOR_EACH_PEER(shm, peer) {
    span_t slice = slice_of(round, peer, shm->size);
    if (slice.bytes)
      copy_in(shm, slot_to(shm, peer)->large, c->send + slice.offset, slice.bytes);
    post(shm, peer, &c->signature);
  }
  FOR_EACH_PEER(shm, peer) {
    GALOP_TRY(await(shm, peer, &c->signature));
    shm->inputs[peer] = slot_from(shm, peer)->large;
  }
  shm->step++;
  if (!by_outbox) {
    reduce_in_slot(shm, c, own, slot_to(shm, 1 - shm->rank)->large);
  } else if (own.bytes) {
    shm->inputs[shm->rank] = c->send + own.offset;
    reduce_inputs(shm, c, outbox_of(shm, shm->rank), own.bytes);
  }
  FOR_EACH_PEER(shm, peer)
    post(shm, peer, &c->signature);
  if (by_outbox)
    fetch_slice(shm, c, own, outbox_of(shm, shm->rank));
  FOR_EACH_PEER(shm, peer) {
    GALOP_TRY(await(shm, peer, &c->signature));
    fetch_slice(shm, c, slice_of(round, peer, shm->size),
                by_outbox ? outbox_of(shm, peer) : slot_from(shm, peer)->large);
  }
  return GALOP_OK;
}

galop_status_t shm_create(galop_bootstrap_t *bootstrap, shm_t **out) {
  shm_t *shm;
  GALOP_TRY(transport_create(bootstrap, &shm));
  RETURN_OBJECT(pull_probe(shm), shm, out);
}

/* The second step pays once reading every peer's whole input costs more than a round trip. */
static bool prefers_slices(const shm_t *shm, const collective_t *c) {
  if (c->signature.operation == OP_ALLREDUCE)
    return shm->size > 1 && c->longest >= (shm->size == 2 ? 65536 : shm->size <= 4 ? 8192 : 2048);
  return c->signature.operation == OP_REDUCE && shm->size > 2 && c->longest >= 65536;
}

galop_status_t shm_run(shm_t *shm, const collective_t *c) {
  if (!c->reduces && may_pull(shm, c->longest))
    return move_by_best_method(shm, c);
  if (!prefers_slices(shm, c))
    return shm_move(shm, c);
  size_t limit = (size_t)shm->size * shm->slot_bytes;
  for (size_t done = 0; done < c->longest; done += limit)
    GALOP_TRY(reduce_by_slices(shm, c, (span_t){done, MIN(c->longest - done, limit)}));
  return GALOP_OK;
}
