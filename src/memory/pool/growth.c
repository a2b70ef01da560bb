/* When the pool grows, and what it gives back first. */
#include "memory/pool/state.h"

#include <inttypes.h>

#define SMALLEST_SEGMENT ((size_t)2 << 20)
#define LARGEST_SHARED_SEGMENT ((size_t)64 << 20)
#define SMALLEST_SLACK ((size_t)8 << 20)

void pool_recount(pool_t *pool) {
  pool->stats.live_bytes = pool->stats.allocations = 0;
  for (arena_t *arena = pool->arenas; arena; arena = arena->next) {
    arena_lock(arena);
    pool->stats.live_bytes += arena->live_bytes;
    pool->stats.allocations += arena->allocations;
    arena_unlock(arena);
  }
  pool->stats.peak_live_bytes = MAX(pool->stats.peak_live_bytes, pool->stats.live_bytes);
}

static bool may_give_up_memory(const arena_t *arena) {
  return arena->stream && (!arena->for_graph || arena_is_abandoned(arena));
}

/* Whether no queued work can still touch the arena's free blocks. It must be locked. */
static bool is_quiet(const arena_t *arena, bool wait) {
  if (arena->for_graph) /* it was closed after its graph's last launch */
    return true;
  galop_event_t *mark = NULL;
  bool done = stream_has_passed(arena->stream, &mark, wait);
  galop_release(mark);
  return done;
}

static void release_segments(arena_t *arena, size_t keep_bytes) {
  pool_t *pool = arena->pool;
  while (pool->stats.reserved_bytes > keep_bytes &&
         !atomic_load(&arena->stream->capturing_thread)) {
    size_t bytes = 0;
    char *segment = heap_remove_segment(&arena->heap, &bytes);
    if (!segment)
      return;
    galop_free(pool->upstream, segment, bytes, arena->stream);
    pool->stats.reserved_bytes -= bytes;
  }
}

typedef enum effort { IF_QUIET, WAITING, WAITING_BUT_SPARING_TOP } effort_t;

static void shrink_arena(arena_t *arena, size_t keep_bytes, effort_t effort) {
  pool_t *pool = arena->pool;
  if (!may_give_up_memory(arena))
    return;
  bool spare_top = effort == WAITING_BUT_SPARING_TOP;
  arena_lock(arena);
  merge_recent(arena);
  if (!pool->page_bytes)
    release_segments(arena, keep_bytes);
  else if (pool->stats.reserved_bytes > keep_bytes && mapping_can_shrink(arena, spare_top) &&
           is_quiet(arena, effort != IF_QUIET))
    mapping_shrink(arena, keep_bytes, spare_top);
  arena_unlock(arena);
  if (arena_is_abandoned(arena))
    arena_retire(arena);
}

void pool_shrink(pool_t *pool, size_t keep_bytes) {
  for (arena_t *arena = pool->arenas; arena; arena = arena->next)
    shrink_arena(arena, keep_bytes, WAITING);
}

/* On success the arena is left locked. */
static block_t *try_take(arena_t *arena, size_t bytes) {
  arena_lock(arena);
  merge_recent(arena);
  block_t *block = heap_take(&arena->heap, bytes);
  if (!block)
    arena_unlock(arena);
  return block;
}

/* The arena must be locked. */
static size_t growth_for(const arena_t *arena, size_t bytes, bool frugal) {
  const pool_t *pool = arena->pool;
  if (!pool->page_bytes) {
    size_t shared = MIN(pool->stats.reserved_bytes / 8, LARGEST_SHARED_SEGMENT);
    return frugal ? bytes : round_up(MAX(bytes, shared), SMALLEST_SEGMENT);
  }
  return mapping_needed(arena, bytes);
}

static galop_status_t add_segment(arena_t *arena, size_t bytes) {
  pool_t *pool = arena->pool;
  void *segment;
  if (!heap_prepare(&arena->heap)) /* first, since giving the segment back may need memory too */
    return FAIL_MEMORY();
  GALOP_TRY(galop_alloc(pool->upstream, bytes, arena->stream, &segment));
  heap_add_segment(&arena->heap, segment, bytes);
  pool->stats.reserved_bytes += bytes;
  return GALOP_OK;
}

/* Mapping piece by piece would otherwise take all the memory there is before it failed. */
static galop_status_t check_capacity(const arena_t *arena, size_t growth) {
  const galop_stream_t *stream = arena->stream;
  uint64_t available, total;
  if (growth < LARGEST_SHARED_SEGMENT)
    return GALOP_OK;
  GALOP_TRY(stream->ops->capacity(stream->device.device_id, &available, &total));
  return growth <= total ? GALOP_OK
                         : GALOP_FAIL(GALOP_ERR_MEMORY, "the device has %" PRIu64 " bytes", total);
}

/* On success the arena is left locked. */
static galop_status_t grow_and_take(arena_t *arena, size_t bytes, bool frugal, block_t **out) {
  pool_t *pool = arena->pool;
  arena_lock(arena);
  size_t growth = growth_for(arena, bytes, frugal);
  galop_status_t status = GALOP_OK;
  if (growth > pool->max_bytes - pool->stats.reserved_bytes)
    status = GALOP_FAIL(GALOP_ERR_MEMORY, "the pool's limit is %" PRIu64 " bytes", pool->max_bytes);
  else if (!pool->page_bytes)
    status = add_segment(arena, growth);
  else if ((status = check_capacity(arena, growth)) == GALOP_OK)
    status = mapping_grow(arena, growth);
  pool->stats.upstream_allocations += status == GALOP_OK;
  pool->stats.peak_reserved_bytes =
      MAX(pool->stats.peak_reserved_bytes, pool->stats.reserved_bytes);
  if (status == GALOP_OK && !(*out = heap_take(&arena->heap, bytes)))
    status = FAIL_MEMORY();
  if (status != GALOP_OK)
    arena_unlock(arena);
  return status;
}

/* Moving pages costs a wait and some driver calls. A workload that keeps needing it without ever
 * needing more memory is better served by more slack, until it runs warm. */
static void note_compaction(pool_t *pool) {
  enum { COMPACTIONS_TOLERATED = 16 };
  if (pool->slack_is_fixed || ++pool->compactions < COMPACTIONS_TOLERATED)
    return;
  pool->compactions = 0;
  pool->slack_percent += pool->slack_percent / 8;
}

/* Gives back idle memory if growing would take the pool past its slack. */
static void make_way(arena_t *arena, size_t bytes) {
  pool_t *pool = arena->pool;
  pool_recount(pool);
  uint64_t peak = MAX(pool->stats.peak_live_bytes, pool->stats.live_bytes + bytes);
  if (peak > pool->stats.peak_live_bytes)
    pool->compactions = 0;
  /* Segments go back only whole, and through calls that may wait for the whole device. */
  uint64_t slack =
      pool->page_bytes || pool->slack_is_fixed ? peak / 100 * pool->slack_percent : peak;
  arena_lock(arena);
  uint64_t budget = peak + MAX(slack, SMALLEST_SLACK), growth = growth_for(arena, bytes, false);
  arena_unlock(arena);
  size_t keep_bytes = budget > growth ? budget - growth : 0, before = pool->stats.reserved_bytes;
  for (arena_t *other = pool->arenas; other; other = other->next)
    if (other != arena && other->stream && arena_is_abandoned(other))
      shrink_arena(other, 0, IF_QUIET);
  if (pool->stats.reserved_bytes <= keep_bytes)
    return;
  shrink_arena(arena, keep_bytes, WAITING_BUT_SPARING_TOP);
  for (arena_t *other = pool->arenas; other; other = other->next)
    if (other != arena)
      shrink_arena(other, keep_bytes, IF_QUIET);
  if (pool->stats.reserved_bytes < before)
    note_compaction(pool);
}

/* Takes a free segment from another stream, behind an event, with no wait on the host. */
static bool adopt_segment(arena_t *arena, arena_t *owner, size_t bytes) {
  galop_event_t *event = NULL;
  arena_lock(owner);
  merge_recent(owner);
  char *segment = heap_remove_segment(&owner->heap, &bytes);
  bool ordered = segment && stream_mark(owner->stream, &event) == GALOP_OK &&
                 galop_stream_wait(arena->stream, event) == GALOP_OK;
  if (segment && !ordered) /* this cannot fail, as its record is still spare */
    heap_add_segment(&owner->heap, segment, bytes);
  arena_unlock(owner);
  galop_release(event);
  if (!ordered)
    return false;
  arena_lock(arena);
  bool added = heap_add_segment(&arena->heap, segment, bytes);
  arena_unlock(arena);
  if (!added) {
    galop_free(arena->pool->upstream, segment, bytes, arena->stream);
    arena->pool->stats.reserved_bytes -= bytes;
  }
  return added;
}

static galop_status_t fail_exhausted(pool_t *pool, size_t bytes) {
  size_t largest = 0;
  pool_recount(pool);
  for (arena_t *arena = pool->arenas; arena; arena = arena->next) {
    arena_lock(arena);
    largest = MAX(largest, heap_largest_free(&arena->heap));
    arena_unlock(arena);
  }
  return GALOP_FAIL(GALOP_ERR_MEMORY,
                    "out of memory on %s: %zu bytes requested, %" PRIu64 " live, %" PRIu64
                    " cached, %zu in the largest free block (%s)",
                    device_name(pool->upstream->device).text, bytes, pool->stats.live_bytes,
                    pool->stats.reserved_bytes - pool->stats.live_bytes, largest,
                    galop_error_message());
}

static galop_status_t take_when_short(arena_t *arena, size_t bytes, block_t **out) {
  pool_t *pool = arena->pool;
  for (arena_t *other = pool->arenas; other && !pool->page_bytes && !arena->for_graph;
       other = other->next)
    if (other != arena && may_give_up_memory(other) && adopt_segment(arena, other, bytes))
      break;
  if ((*out = try_take(arena, bytes)))
    return GALOP_OK;
  clear_holds(pool, true);
  if ((*out = try_take(arena, bytes)))
    return GALOP_OK;
  pool_shrink(pool, 0);
  galop_status_t status = grow_and_take(arena, bytes, true, out);
  if (status != GALOP_ERR_MEMORY)
    return status;
  char cause[MESSAGE_BYTES] = "";
  text_append(cause, sizeof cause, "%s", galop_error_message());
  pool_shrink(pool, 0); /* what was mapped before it failed */
  galop_error_set("%s", cause);
  return fail_exhausted(pool, bytes);
}

galop_status_t take_after_miss(arena_t *arena, size_t bytes, block_t **out) {
  pool_t *pool = arena->pool;
  clear_holds(pool, false);
  if ((*out = try_take(arena, bytes)))
    return GALOP_OK;
  make_way(arena, bytes);
  galop_status_t status = grow_and_take(arena, bytes, false, out);
  if (status == GALOP_ERR_MEMORY)
    status = take_when_short(arena, bytes, out);
  if (status == GALOP_OK)
    pool->stats.peak_live_bytes = MAX(pool->stats.peak_live_bytes, pool->stats.live_bytes + bytes);
  return status;
}
