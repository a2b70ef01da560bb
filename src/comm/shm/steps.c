/* Barriers, and collectives that send each span straight to its rank. */
#include "comm/shm/step.h"

#include <string.h>

galop_status_t shm_barrier(shm_t *shm, const signature_t *signature) {
  shm->step++;
  FOR_EACH_PEER(shm, peer)
    post(shm, peer, signature);
  let_posts_land();
  FOR_EACH_PEER(shm, peer)
    GALOP_TRY(await(shm, peer, signature));
  return GALOP_OK;
}

galop_status_t shm_agree_on_counts(shm_t *shm, collective_t *c) {
  const int64_t *counts = c->counts;
  int64_t element = (int64_t)galop_dtype_size(c->signature.dtype);
  memcpy(shm->links[shm->rank].outboxes[(shm->step + 1) % 2], counts,
         (size_t)shm->size * sizeof *counts);
  GALOP_TRY(shm_barrier(shm, &c->signature));
  for (int peer = 0; peer < shm->size; peer++) {
    const int64_t *theirs = (const int64_t *)outbox_of(shm, peer);
    int64_t expected = (int64_t)c->from[peer].bytes / element;
    if (c->signature.operation == OP_ALL_TO_ALL && theirs[shm->rank] != expected)
      return fail_count_unexpected(peer, theirs[shm->rank], shm->rank, expected);
    for (int part = 0; part < shm->size; part++) {
      if (c->signature.operation != OP_ALL_TO_ALL && theirs[part] != counts[part])
        return fail_counts_differ(part, shm->rank, counts[part], peer, theirs[part]);
      c->longest = MAX(c->longest, (size_t)(theirs[part] * element));
    }
  }
  return GALOP_OK;
}

/* An outbox spares a copy for each further peer, but its lines cross between cores once more than a
 * slot's. That pays only where one rank sends, or the slots are short. */
static inline bool uses_outbox(const shm_t *shm, const collective_t *c) {
  return c->multicast && shm->size > 2 && (c->signature.operation == OP_BROADCAST || shm->size > 8);
}

/* Data that fits beside the header stays there. */
static inline bool goes_by_outbox(const shm_t *shm, const collective_t *c, size_t bytes) {
  return bytes > INLINE_BYTES && uses_outbox(shm, c);
}

static inline const char *payload_from(const shm_t *shm, int peer, const collective_t *c,
                                       size_t bytes) {
  return goes_by_outbox(shm, c, bytes) ? outbox_of(shm, peer)
                                       : slot_payload(slot_from(shm, peer), bytes);
}

ALWAYS_INLINE void post_spans(shm_t *shm, const collective_t *c, size_t done, size_t limit) {
  size_t own = piece_of(c->to[shm->rank], done, limit);
  bool by_outbox = goes_by_outbox(shm, c, own);
  if (by_outbox)
    copy_in(shm, outbox_of(shm, shm->rank), c->send + c->to[shm->rank].offset + done, own);
  FOR_EACH_PEER(shm, peer) {
    size_t bytes = piece_of(c->to[peer], done, limit);
    if (bytes && !by_outbox)
      copy_in(shm, slot_payload(slot_to(shm, peer), bytes), c->send + c->to[peer].offset + done,
              bytes);
    post(shm, peer, &c->signature);
  }
}

static inline galop_status_t await_inputs(shm_t *shm, const collective_t *c, size_t bytes,
                                          const char **inputs) {
  FOR_EACH_PEER(shm, peer) {
    GALOP_TRY(await(shm, peer, &c->signature));
    inputs[peer] = payload_from(shm, peer, c, bytes);
  }
  return GALOP_OK;
}

static inline galop_status_t reduce_spans(shm_t *shm, const collective_t *c, size_t done,
                                          size_t limit) {
  size_t bytes = piece_of(c->from[shm->rank], done, limit);
  GALOP_TRY(await_inputs(shm, c, bytes, shm->inputs));
  if (bytes) {
    shm->inputs[shm->rank] = c->send + c->to[shm->rank].offset + done;
    reduce_inputs(shm, c, c->recv + done, bytes);
  }
  return GALOP_OK;
}

static inline galop_status_t place_spans(shm_t *shm, const collective_t *c, size_t done,
                                         size_t limit) {
  copy_own_part(shm, c, done, limit);
  FOR_EACH_PEER(shm, peer) {
    GALOP_TRY(await(shm, peer, &c->signature));
    size_t bytes = piece_of(c->from[peer], done, limit);
    if (bytes)
      copy_out(shm, c, c->from[peer].offset + done, payload_from(shm, peer, c, bytes), bytes);
  }
  return GALOP_OK;
}

/* As an allreduce, this is "one-shot". */
galop_status_t shm_move(shm_t *shm, const collective_t *c) {
  size_t limit = step_bytes(shm, c, uses_outbox(shm, c) ? shm->outbox_bytes : shm->slot_bytes);
  size_t done = 0;
  do {
    shm->step++;
    post_spans(shm, c, done, limit);
    let_posts_land();
    GALOP_TRY(c->reduces ? reduce_spans(shm, c, done, limit) : place_spans(shm, c, done, limit));
    done += limit;
  } while (done < c->longest);
  return GALOP_OK;
}

size_t shm_most_shown(const shm_t *shm) {
  return MIN(shm->slot_bytes, shm->lone_bytes);
}

galop_status_t shm_show(shm_t *shm, const collective_t *c, size_t done, const char **inputs) {
  span_t own = c->to[shm->rank];
  size_t bytes = piece_of(own, done, shm_most_shown(shm));
  shm->step++;
  post_spans(shm, c, done, shm_most_shown(shm));
  let_posts_land();
  inputs[shm->rank] = bytes ? c->send + own.offset + done : NULL;
  return await_inputs(shm, c, bytes, inputs);
}
