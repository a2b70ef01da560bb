/* Segments from the upstream resource. It may wait for a stream or a whole GPU, or call back into
 * the pool, so it is called with no lock. One thread at a time asks it for memory. */
#include "memory/pool/state.h"

#include <stdlib.h>

static void end_call(pool_t *pool) {
  pool->upstream_calls--;
  eventcount_notify(&pool->upstream_wakeup);
}

void pool_unlock(pool_t *pool) {
  segment_t *segment = pool->returning;
  pool->returning = NULL;
  pthread_mutex_unlock(&pool->lock);
  for (segment_t *next; segment; segment = next) {
    next = segment->next_returning;
    galop_free(pool->upstream, segment->span.base, segment->span.bytes, pool->own_stream);
    free(segment);
    end_call(pool);
  }
}

void segment_return(span_t memory) {
  pool_t *pool = memory.arena->pool;
  segment_t *segment = (segment_t *)span_find(pool, memory.base);
  span_remove(&segment->span);
  segment->next_returning = pool->returning;
  pool->returning = segment;
  pool->upstream_calls++;
}

static galop_status_t wait_for_calls(pool_t *pool, waiter_t *waiter) {
  int64_t timeout_ns;
  GALOP_TRY(timeout_to_ns(0, &timeout_ns));
  while (pool->upstream_calls) {
    if (!waiter_pause(waiter))
      continue;
    GALOP_TRY(wait_check_cancelled());
    if (waiter_elapsed(waiter) > timeout_ns)
      return GALOP_FAIL(GALOP_ERR_TIMEOUT,
                        "a call to the pool's upstream resource has not returned after %.3g s",
                        to_seconds(timeout_ns));
  }
  return GALOP_OK;
}

galop_status_t await_upstream(pool_t *pool) {
  waiter_t waiter = waiter_start(&pool->upstream_wakeup, true);
  while (pool->upstream_calls) {
    pool_unlock(pool);
    galop_status_t status = wait_for_calls(pool, &waiter);
    pthread_mutex_lock(&pool->lock);
    GALOP_TRY(status);
  }
  return GALOP_OK;
}

static galop_status_t call_upstream(span_t *span) {
  const arena_t *arena = span->arena;
  const pool_t *pool = arena->pool;
  /* On a captured stream, the driver's pool would give memory that only that graph may use. */
  galop_stream_t *stream = arena->for_graph ? pool->own_stream : arena->stream;
  if (span->base)
    return galop_free(pool->upstream, span->base, span->bytes, stream);
  GALOP_TRY(galop_alloc(pool->upstream, span->bytes, stream, (void **)&span->base));
  galop_status_t status = arena->for_graph ? galop_stream_sync(stream, 0) : GALOP_OK;
  if (status != GALOP_OK)
    galop_free(pool->upstream, span->base, span->bytes, stream);
  return status;
}

/* Allocates the segment's memory, or frees it if it has some. */
static galop_status_t call_unlocked(span_t *span) {
  arena_t *arena = span->arena;
  pool_t *pool = arena->pool;
  pool->upstream_calls++;
  arena_unlock(arena);
  pool_unlock(pool);
  galop_status_t status = call_upstream(span);
  pthread_mutex_lock(&pool->lock);
  end_call(pool);
  arena_lock(arena);
  return status;
}

static bool has_room_for_segment(arena_t *arena) {
  return spans_make_room(arena->pool) == GALOP_OK && heap_prepare(&arena->heap);
}

galop_status_t pool_open_own_stream(pool_t *pool) {
  DLDevice device = pool->upstream->device;
  return pool->own_stream || device_is_host(device)
             ? GALOP_OK
             : galop_stream_create(stream_device_for(device), &pool->own_stream);
}

galop_status_t segment_add(arena_t *arena, size_t bytes) {
  pool_t *pool = arena->pool;
  GALOP_TRY(pool_open_own_stream(pool));
  /* First, since giving the segment back may need memory too. */
  segment_t *segment = has_room_for_segment(arena) ? malloc(sizeof *segment) : NULL;
  if (!segment)
    return FAIL_MEMORY();
  *segment = (segment_t){.span = {NULL, bytes, arena}};
  galop_status_t status = call_unlocked(&segment->span);
  if (status == GALOP_OK && !has_room_for_segment(arena)) { /* another thread has used it */
    call_unlocked(&segment->span);
    status = FAIL_MEMORY();
  }
  if (status != GALOP_OK) {
    free(segment);
    return status;
  }
  span_add(&segment->span);
  heap_add_segment(&arena->heap, segment->span.base, bytes);
  pool->stats.reserved_bytes += bytes;
  return GALOP_OK;
}
