/* Giving idle memory back, a mapping or a segment at a time. That of a busy stream leaves its heap
 * first and is then held, so that nobody waits for a stream with a lock. */
#include "memory/pool/state.h"

#include <stdlib.h>

typedef enum effort { IF_IDLE, EVEN_IF_BUSY, EVEN_IF_BUSY_BUT_SPARING_TOP } effort_t;
typedef enum outcome { SHRANK, DECLINED, HAS_NOTHING } outcome_t;

void return_memory(span_t memory) {
  pool_t *pool = memory.arena->pool;
  pool->stats.reserved_bytes -= memory.bytes;
  pool->page_bytes ? mapping_unmap(memory) : segment_return(memory);
}

static span_t cut_segment(arena_t *arena) {
  span_t segment = {.arena = arena};
  segment.base = heap_remove_segment(&arena->heap, &segment.bytes);
  return segment;
}

static outcome_t shrink_once(arena_t *arena, effort_t effort) {
  bool maps = arena->pool->page_bytes, spare_top = effort == EVEN_IF_BUSY_BUT_SPARING_TOP;
  arena_lock(arena);
  merge_recent(arena);
  if (maps ? !mapping_has_idle(arena, spare_top) : !heap_free_segment(&arena->heap, 0)) {
    arena_unlock(arena);
    return HAS_NOTHING;
  }
  /* A graph's arena was closed after its last launch. */
  bool idle = arena->for_graph || stream_is_idle(arena->stream);
  bool may_wait = !idle && effort != IF_IDLE && !stream_is_out_of_reach(arena->stream);
  use_t *hold = may_wait ? malloc(sizeof *hold) : NULL;
  span_t memory = {0};
  if (idle || hold)
    memory = maps ? mapping_cut(arena, spare_top) : cut_segment(arena);
  arena_unlock(arena);
  if (!memory.base) {
    free(hold);
    return DECLINED;
  }
  hold ? hold_leaving(hold, memory) : return_memory(memory);
  return SHRANK;
}

static bool keeps_more_than(const pool_t *pool, size_t bytes) {
  return pool->stats.reserved_bytes - pool->leaving_bytes > bytes;
}

static outcome_t shrink_arena(arena_t *arena, size_t keep_bytes, effort_t effort) {
  outcome_t outcome = arena_may_give(arena) ? SHRANK : HAS_NOTHING;
  while (outcome == SHRANK && keeps_more_than(arena->pool, keep_bytes))
    outcome = shrink_once(arena, effort);
  return outcome;
}

galop_status_t shrink_for(arena_t *asking, size_t keep_bytes) {
  enum { MOST_PASSED_OVER = 16 };
  pool_t *pool = asking->pool;
  shrink_arena(asking, keep_bytes, EVEN_IF_BUSY_BUT_SPARING_TOP);
  size_t passed_over = 0;
  for (arena_t *donor; passed_over < MIN(pool->arena_count, MOST_PASSED_OVER) &&
                       keeps_more_than(pool, keep_bytes) && (donor = TAILQ_FIRST(&pool->donors));) {
    bool has_more = donor == asking || shrink_arena(donor, keep_bytes, IF_IDLE) != HAS_NOTHING;
    arena_set_donor(donor, false);
    arena_set_donor(donor, has_more); /* at the back */
    passed_over += has_more;
  }
  return asking->pins ? await_holds(pool, asking) : GALOP_OK;
}

galop_status_t shrink_all(pool_t *pool, size_t keep_bytes) {
  galop_status_t status = await_holds(pool, NULL);
  for (arena_t *arena = TAILQ_FIRST(&pool->arenas), *next; arena; arena = next) {
    next = TAILQ_NEXT(arena, in_pool);
    shrink_arena(arena, keep_bytes, status == GALOP_OK ? EVEN_IF_BUSY : IF_IDLE);
    if (arena_is_abandoned(arena))
      arena_retire(arena);
  }
  return status == GALOP_OK ? await_holds(pool, NULL) : status;
}

void sweep_abandoned(pool_t *pool) {
  enum { ARENAS_PER_SWEEP = 8 };
  for (size_t left = MIN(pool->arena_count, ARENAS_PER_SWEEP); left; left--) {
    arena_t *arena = TAILQ_FIRST(&pool->arenas);
    TAILQ_REMOVE(&pool->arenas, arena, in_pool);
    TAILQ_INSERT_TAIL(&pool->arenas, arena, in_pool);
    if (!arena_is_abandoned(arena))
      continue;
    shrink_arena(arena, 0, IF_IDLE);
    arena_retire(arena);
  }
}
