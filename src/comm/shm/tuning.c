#include "comm/shm/tuning.h"

#include "base/host.h"
#include "comm/shm/pull.h"
#include "comm/shm/work.h"

#include <math.h>

/* What a way's time is multiplied by, or 0 if it is ruled out. */
typedef float weights_t[WAYS];

static tuning_t *tuning_of(shm_t *shm, const collective_t *c) {
  int size_class = 63 - __builtin_clzll(c->longest / SMALLEST_TUNED);
  return &shm->tunings[c->signature.operation][MIN(size_class, SIZE_CLASSES - 1)];
}

static float cost_of(const tuning_t *tuning, const weights_t weights, way_t way) {
  float cost = weights[way] * tuning->ns_per_byte[way];
  return cost > 0 ? cost : INFINITY;
}

/* The others get a short trial now and then, in turn, in case things have changed: at first soon,
 * then so seldom that trials cost about 1%. A trial lasts until the caches have settled. */
static way_t choose_way(tuning_t *tuning, const weights_t weights, size_t bytes) {
  const unsigned trial_calls = outgrows_cache(bytes) ? 1 : 3;
  way_t best = BY_SLOTS, rival = tuning->on_trial;
  for (way_t way = 0; way < WAYS; way++)
    if (cost_of(tuning, weights, way) < cost_of(tuning, weights, best))
      best = way;
  if (weights[THROUGH_MEMORY] == 0 && weights[BY_PULLING] == 0)
    return BY_SLOTS;
  do
    rival = (rival + 1) % WAYS;
  while (rival == best || weights[rival] == 0);
  float interval = tuning->trials ? 0 : (float)trial_calls;
  if (tuning->ns_per_byte[rival] > 0) {
    float handicap = cost_of(tuning, weights, rival) / cost_of(tuning, weights, best) - 1;
    interval = MIN((float)(tuning->trials * 16 + trial_calls), 32 + 300 * handicap);
  }
  if (!tuning->trial_left && (float)++tuning->since_trial > interval) {
    tuning->trials++;
    tuning->since_trial = 0;
    tuning->trial_left = trial_calls;
    tuning->on_trial = rival;
  }
  if (!tuning->trial_left)
    return best;
  tuning->trial_left--;
  return tuning->on_trial;
}

/* Pulling also slows the sender's next write to its tensor, which no timing of the call can see.
 * That is negligible when the cores share a cache, as a quick step between them shows, or when the
 * lines have left the reader's. */
static galop_status_t weigh_pulling(shm_t *shm, const collective_t *c, float *out) {
  enum { TIMED_STEPS = 3, QUICK_STEP_NS = 150 };
  if (c->longest >= (host_cores_are_grouped() ? 16u : 2u) << 20)
    return GALOP_OK;
  GALOP_TRY(shm_barrier(shm, &c->signature));
  int64_t started_ns = clock_ns();
  for (int step = 0; step < TIMED_STEPS; step++)
    GALOP_TRY(shm_barrier(shm, &c->signature));
  *out = clock_ns() - started_ns < TIMED_STEPS * QUICK_STEP_NS ? 1.0f : 1.3f;
  return GALOP_OK;
}

static galop_status_t move_by(shm_t *shm, const collective_t *c, way_t way) {
  if (way == BY_PULLING)
    return pull_spans(shm, c);
  copy_t *usual = shm->fill_slot;
  shm->fill_slot = way == THROUGH_MEMORY ? shm->loops->copy_past_cache : usual;
  galop_status_t status = shm_move(shm, c);
  shm->fill_slot = usual;
  return status;
}

galop_status_t move_by_best_way(shm_t *shm, const collective_t *c) {
  operation_t operation = c->signature.operation;
  /* In the slots a gather's senders work at once. Pulling would leave all to the root. */
  bool may_pull = shm->can_pull && !c->reduces && !(operation == OP_GATHER && shm->size > 2);
  bool may_bypass = host_cores_are_grouped() && shm->size > 1;
  if (!may_pull && !may_bypass)
    return shm_move(shm, c);
  if (operation == OP_GATHER) { /* the root can do this before the others arrive */
    copy_own_part(shm, c, 0, SIZE_MAX);
    c->from[shm->rank].bytes = 0;
  }
  weights_t weights = {[BY_SLOTS] = 1, [THROUGH_MEMORY] = may_bypass, [BY_PULLING] = may_pull};
  if (may_pull)
    GALOP_TRY(weigh_pulling(shm, c, &weights[BY_PULLING]));
  if (operation == OP_ALL_TO_ALL && c->send == c->recv) /* it overwrites what peers would read */
    weights[BY_PULLING] = 0;
  tuning_t *tuning = tuning_of(shm, c);
  way_t way = shm->rank == 0 ? choose_way(tuning, weights, c->longest) : WAYS - 1;
  while (way > BY_SLOTS && weights[way] == 0)
    way--;
  GALOP_TRY(agree_on_way(shm, c, &way));
  int64_t started_ns = clock_ns();
  GALOP_TRY(move_by(shm, c, way));
  note_cost(&tuning->ns_per_byte[way], (float)(clock_ns() - started_ns + 1) / (float)c->longest);
  return GALOP_OK;
}
