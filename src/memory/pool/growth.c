/* When the pool grows, and when it gives memory back first. */
#include "memory/pool/state.h"

#include <inttypes.h>

#define SMALLEST_SEGMENT ((size_t)2 << 20)
#define LARGEST_SHARED_SEGMENT ((size_t)64 << 20)
#define SMALLEST_SLACK ((size_t)8 << 20)

/* On success the arena is left locked. */
static block_t *try_take(arena_t *arena, request_t request) {
  arena_lock(arena);
  merge_recent(arena);
  block_t *block = take_from_heap(arena, request);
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
static galop_status_t grow_and_take(arena_t *arena, request_t request, bool frugal, block_t **out) {
  pool_t *pool = arena->pool;
  if (pool->upstream_calls) {
    GALOP_TRY(await_upstream(pool));
    if ((*out = try_take(arena, request))) /* another thread may have grown this arena */
      return GALOP_OK;
  }
  GALOP_TRY(pool_check_awake(pool)); /* the lock may have been given up */
  arena_lock(arena);
  size_t growth = growth_for(arena, request.bytes, frugal);
  galop_status_t status = GALOP_OK;
  if (growth > pool->max_bytes - pool->stats.reserved_bytes)
    status = GALOP_FAIL(GALOP_ERR_MEMORY, "the pool's limit is %" PRIu64 " bytes", pool->max_bytes);
  else if (!pool->page_bytes)
    status = segment_add(arena, growth);
  else if ((status = check_capacity(arena, growth)) == GALOP_OK)
    status = mapping_grow(arena, growth);
  arena_note_change(arena);
  pool->stats.upstream_allocations += status == GALOP_OK;
  pool->stats.peak_reserved_bytes =
      MAX(pool->stats.peak_reserved_bytes, pool->stats.reserved_bytes);
  if (status == GALOP_OK && !(*out = take_from_heap(arena, request)))
    status = FAIL_MEMORY();
  if (status != GALOP_OK)
    arena_unlock(arena);
  return status;
}

/* Moving pages costs a wait and some driver calls. A workload that keeps needing it without ever
 * needing more memory is better served by more slack, until it runs warm or the pool
 * holds twice the peak. */
static void note_compaction(pool_t *pool) {
  enum { COMPACTIONS_TOLERATED = 16, MOST_SLACK_PERCENT = 100 };
  if (pool->slack_is_fixed || ++pool->compactions < COMPACTIONS_TOLERATED)
    return;
  pool->compactions = 0;
  pool->slack_percent = MIN(pool->slack_percent + pool->slack_percent / 8, MOST_SLACK_PERCENT);
}

/* Gives back idle memory if growing would take the pool past its slack. */
static galop_status_t make_way(arena_t *arena, size_t bytes) {
  pool_t *pool = arena->pool;
  pool_recount(pool);
  uint64_t peak = MAX(pool->highest_live_bytes, pool->stats.live_bytes + bytes);
  if (peak > pool->highest_live_bytes)
    pool->compactions = 0;
  /* Segments go back only whole, and through calls that may wait for the whole device. */
  uint64_t slack =
      pool->page_bytes || pool->slack_is_fixed ? peak / 100 * pool->slack_percent : peak;
  arena_lock(arena);
  uint64_t budget = peak + MAX(slack, SMALLEST_SLACK), growth = growth_for(arena, bytes, false);
  arena_unlock(arena);
  sweep_abandoned(pool);
  size_t keep_bytes = budget > growth ? budget - growth : 0, before = pool->stats.reserved_bytes;
  if (before <= keep_bytes)
    return GALOP_OK;
  galop_status_t status = shrink_for(arena, keep_bytes);
  if (pool->stats.reserved_bytes < before)
    note_compaction(pool);
  return status == GALOP_ERR_TIMEOUT ? GALOP_OK : status; /* a slow stream only delays the saving */
}

/* Takes a free segment from another stream, behind an event, with no wait on the host. */
static bool adopt_segment(arena_t *arena, arena_t *owner, size_t bytes) {
  galop_event_t *event = NULL;
  arena_lock(arena); /* only the holder of the pool's lock ever takes two */
  arena_lock(owner);
  merge_recent(owner);
  bool adopted = heap_free_segment(&owner->heap, bytes) && heap_prepare(&arena->heap) &&
                 stream_mark(owner->stream, &event) == GALOP_OK &&
                 galop_stream_wait(arena->stream, event) == GALOP_OK;
  if (adopted) {
    char *segment = heap_remove_segment(&owner->heap, &bytes);
    heap_add_segment(&arena->heap, segment, bytes);
    span_find(arena->pool, segment)->arena = arena;
  }
  arena_unlock(owner);
  arena_unlock(arena);
  galop_release(event);
  return adopted;
}

static galop_status_t fail_exhausted(pool_t *pool, size_t bytes) {
  size_t largest = 0;
  pool_recount(pool);
  for (arena_t *arena = TAILQ_FIRST(&pool->arenas); arena; arena = TAILQ_NEXT(arena, in_pool)) {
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

static galop_status_t take_when_short(arena_t *arena, request_t request, block_t **out) {
  pool_t *pool = arena->pool;
  for (arena_t *other = TAILQ_FIRST(&pool->arenas); other && !pool->page_bytes && !arena->for_graph;
       other = TAILQ_NEXT(other, in_pool))
    if (other != arena && arena_may_give(other) && adopt_segment(arena, other, request.bytes))
      break;
  if ((*out = try_take(arena, request)))
    return GALOP_OK;
  GALOP_TRY(await_holds(pool, NULL));
  if ((*out = try_take(arena, request)))
    return GALOP_OK;
  GALOP_TRY(shrink_all(pool, 0));
  galop_status_t status = grow_and_take(arena, request, true, out);
  if (status != GALOP_ERR_MEMORY)
    return status;
  char cause[MESSAGE_BYTES] = "";
  text_append(cause, sizeof cause, "%s", galop_error_message());
  GALOP_TRY(shrink_all(pool, 0)); /* what was mapped before it failed */
  galop_error_set("%s", cause);
  return fail_exhausted(pool, request.asked);
}

galop_status_t take_after_miss(arena_t *arena, request_t request, block_t **out) {
  pool_t *pool = arena->pool;
  clear_holds(pool);
  if ((*out = try_take(arena, request)))
    return GALOP_OK;
  GALOP_TRY(make_way(arena, request.bytes));
  galop_status_t status = grow_and_take(arena, request, false, out);
  if (status == GALOP_ERR_MEMORY)
    status = take_when_short(arena, request, out);
  if (status == GALOP_OK)
    pool_note_live(pool, pool->stats.live_bytes + request.asked);
  return status;
}
