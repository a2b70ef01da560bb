/* The copies and sums of a step. Helpers share the large ones. */
#ifndef GALOP_COMM_SHM_WORK_H
#define GALOP_COMM_SHM_WORK_H

#include "comm/shm/transport.h"

#include <string.h>

static inline bool is_helped(const shm_t *shm, size_t bytes) {
  return __builtin_expect(bytes >= shm->helped_bytes, 0);
}

/* How much of that room a step fills. A tensor that fits the rank's own cache is best left there,
 * in steps too short for helpers. */
static inline size_t step_bytes(const shm_t *shm, const collective_t *c, size_t room) {
  return c->longest < 1u << 20 ? MIN(room, shm->lone_bytes) : room;
}

void copy_with_helpers(shm_t *shm, copy_t *copy, char *to, const char *from, size_t bytes);
void reduce_with_helpers(shm_t *shm, const collective_t *c, char *out, size_t bytes);

ALWAYS_INLINE void copy_by(shm_t *shm, copy_t *copy, char *to, const char *from, size_t bytes) {
  if (is_helped(shm, bytes))
    copy_with_helpers(shm, copy, to, from, bytes);
  else
    copy(to, from, bytes);
}

/* Copies into the shared memory. */
static inline void copy_in(shm_t *shm, char *to, const char *from, size_t bytes) {
  if (bytes < LEAST_FILLED_BYTES)
    memcpy(to, from, bytes);
  else
    copy_by(shm, shm->fill_slot, to, from, bytes);
}

/* A reduction in place writes to lines that it has just read, and so has in its cache. */
static inline bool writes_past_cache(const shm_t *shm, const collective_t *c) {
  return outgrows_cache(c->recv_bytes) && shm->streams_stores &&
         !(c->reduces && c->send == c->recv);
}

/* Copies into `recv` at `offset`. */
static inline void copy_out(shm_t *shm, const collective_t *c, size_t offset, const char *from,
                            size_t bytes) {
  if (writes_past_cache(shm, c))
    copy_by(shm, shm->loops->copy_past_cache, c->recv + offset, from, bytes);
  else
    copy_by(shm, copy_plainly, c->recv + offset, from, bytes);
}

static inline void copy_own_part(shm_t *shm, const collective_t *c, size_t done, size_t limit) {
  span_t to = c->to[shm->rank], from = c->from[shm->rank];
  size_t bytes = piece_of(from, done, limit);
  if (bytes && c->send + to.offset != c->recv + from.offset)
    copy_out(shm, c, from.offset + done, c->send + to.offset + done, bytes);
}

/* Combines one input from each rank. */
static inline void reduce_list(const shm_t *shm, const collective_t *c, char *out,
                               const char *const *inputs, size_t bytes) {
  shm->loops->reduce[number_of(c->signature.dtype)](out, inputs, shm->size, bytes,
                                                    c->signature.reduction);
}

/* Combines `shm->inputs`. */
static inline void reduce_inputs(shm_t *shm, const collective_t *c, char *out, size_t bytes) {
  if (is_helped(shm, bytes))
    reduce_with_helpers(shm, c, out, bytes);
  else
    reduce_list(shm, c, out, shm->inputs, bytes);
}

/* The loop that sums into several places at once, or NULL if there is none for this reduction. */
static inline sum_in_slots_t *sum_in_slots_for(const shm_t *shm, const collective_t *c) {
  return c->signature.reduction == GALOP_SUM
             ? shm->loops->sum_in_slots[number_of(c->signature.dtype)]
             : NULL;
}

/* Reduces this rank's `slice` with the peers', which are in the slots that it posts next. The
 * result goes to all of those, and to `recv`. */
void reduce_in_slots(shm_t *shm, const collective_t *c, span_t slice);

#endif
