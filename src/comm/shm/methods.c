/* Two-shot reductions, and the choice among the methods. */
#include "base/object.h"
#include "comm/shm/pull.h"
#include "comm/shm/step.h"
#include "comm/shm/tuning.h"

/* Whether the reduced slices go back in the slots that their parts came in. A rank then writes only
 * to lines that it has just read, which spares a third or more of the transfers between cores. It
 * must write its slice once for each peer, though, and a short one is over before prefetching pays.
 */
static bool answers_in_slots(const shm_t *shm, const collective_t *c, span_t round) {
  const size_t smallest_slice = 4096;
  return shm->size == 2 || (c->signature.operation == OP_ALLREDUCE && sum_in_slots_for(shm, c) &&
                            round.bytes >= (size_t)shm->size * smallest_slice);
}

static void fetch_slice(shm_t *shm, const collective_t *c, span_t round, int rank, bool by_outbox) {
  span_t slice = slice_of(round, rank, shm->size);
  if (!slice.bytes || !c->recv)
    return;
  if (by_outbox)
    copy_out(shm, c, slice.offset, outbox_of(shm, rank), slice.bytes);
  else
    copy_by(shm, shm->loops->copy_from_slot, c->recv + slice.offset, slot_from(shm, rank)->large,
            slice.bytes);
}

/* One round of "two-shot": each rank reduces one slice of `round`, then all fetch the others'. */
static galop_status_t reduce_by_slices(shm_t *shm, const collective_t *c, span_t round) {
  span_t own = slice_of(round, shm->rank, shm->size);
  bool by_outbox = !answers_in_slots(shm, c, round);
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
    reduce_in_slots(shm, c, own);
  } else if (own.bytes) {
    shm->inputs[shm->rank] = c->send + own.offset;
    reduce_inputs(shm, c, outbox_of(shm, shm->rank), own.bytes);
  }
  FOR_EACH_PEER(shm, peer)
    post(shm, peer, &c->signature);
  if (by_outbox)
    fetch_slice(shm, c, round, shm->rank, by_outbox);
  FOR_EACH_PEER(shm, peer) {
    GALOP_TRY(await(shm, peer, &c->signature));
    fetch_slice(shm, c, round, peer, by_outbox);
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

/* Tensors of about the size of a core's cache stay in it only if the slots take little of that. */
static size_t round_bytes(const shm_t *shm, const collective_t *c) {
  size_t size = (size_t)shm->size, slice = step_bytes(shm, c, shm->slot_bytes);
  bool just_fits = c->longest > 512 << 10 && c->longest < 2 << 20 && slice <= shm->lone_bytes;
  return just_fits ? MIN(size * slice, MAX(size * (16 << 10), 128 << 10)) : size * slice;
}

galop_status_t shm_run(shm_t *shm, const collective_t *c) {
  if (!prefers_slices(shm, c))
    return c->longest >= SMALLEST_TUNED ? move_by_best_way(shm, c) : shm_move(shm, c);
  size_t limit = round_bytes(shm, c);
  for (size_t done = 0; done < c->longest; done += limit)
    GALOP_TRY(reduce_by_slices(shm, c, (span_t){done, MIN(c->longest - done, limit)}));
  return GALOP_OK;
}
