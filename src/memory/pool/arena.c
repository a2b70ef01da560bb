/* The lives of arenas, and the pool's ways to find one without looking at all. */
#include "memory/pool/state.h"

#include "base/list.h"

#include <stdlib.h>
#include <string.h>

static void enter_bucket(arena_t *arena, const void *key) {
  arena_link_t *bucket = bucket_of(arena->pool, key);
  arena->key = key;
  arena->next_in_bucket = *bucket;
  *bucket = arena;
}

static void leave_bucket(arena_t *arena) {
  if (!arena->key)
    return;
  arena_link_t *link = bucket_of(arena->pool, arena->key);
  while (*link != arena)
    link = &(*link)->next_in_bucket;
  *link = arena->next_in_bucket;
  arena->key = NULL;
}

/* If memory is short, the chains just grow longer. */
static void grow_table(pool_t *pool) {
  unsigned bits = pool->bucket_bits + 2;
  pool->tables[bits] = calloc((size_t)1 << bits, sizeof(arena_link_t));
  if (!pool->tables[bits])
    return;
  pool->buckets = pool->tables[bits];
  pool->bucket_bits = bits;
  for (arena_t *arena = TAILQ_FIRST(&pool->arenas); arena; arena = TAILQ_NEXT(arena, in_pool))
    if (arena->key)
      enter_bucket(arena, arena->key);
}

static void close_arena(void *context) {
  arena_t *arena = context;
  pool_t *pool = arena->pool;
  pthread_mutex_lock(&pool->lock);
  leave_bucket(arena);
  arena_set_donor(arena, true);
  clear_graph_holds(arena);
  pool_unlock(pool);
  galop_release(pool);
}

/* The first of the spares, which is made if there is none. */
static arena_t *spare_arena(pool_t *pool) {
  arena_t *arena = TAILQ_FIRST(&pool->spares);
  if (arena || !(arena = aligned_alloc(_Alignof(arena_t), sizeof *arena)))
    return arena;
  memset(arena, 0, sizeof *arena);
  arena->pool = pool;
  TAILQ_INSERT_HEAD(&pool->spares, arena, in_pool);
  return arena;
}

typedef struct graph_key {
  const pool_t *pool;
  const void *stream_handle;
} graph_key_t;

static bool has_graph_key(const void *context, const void *wanted) {
  const arena_t *arena = context;
  const graph_key_t *key = wanted;
  return arena->pool == key->pool && arena->captured_handle == key->stream_handle;
}

galop_status_t arena_for(pool_t *pool, galop_stream_t *stream, arena_t **out) {
  static const graph_hooks_t hooks = {.release = close_arena};
  galop_graph_t *graph;
  GALOP_TRY(stream_capturing_graph(stream, &graph));
  *out = graph ? graph_find(graph, &hooks, has_graph_key, &(graph_key_t){pool, stream->handle})
               : arena_find(pool, stream);
  if (*out)
    return GALOP_OK;
  sweep_abandoned(pool);
  arena_t *arena = spare_arena(pool);
  if (!arena)
    return FAIL_MEMORY();
  if (graph) {
    arena->captured_handle = stream->handle;
    GALOP_TRY(graph_attach(graph, &hooks, arena));
    galop_retain(pool);
  }
  if (++pool->arena_count >> pool->bucket_bits)
    grow_table(pool);
  arena->stream = stream_retain_weak(stream);
  arena->for_graph = graph;
  TAILQ_REMOVE(&pool->spares, arena, in_pool);
  TAILQ_INSERT_TAIL(&pool->arenas, arena, in_pool);
  enter_bucket(arena, graph ? (void *)arena : stream);
  *out = arena;
  return GALOP_OK;
}

bool arena_is_abandoned(const arena_t *arena) {
  return arena->for_graph ? !arena->key : arena->stream->has_ended;
}

void arena_retire(arena_t *arena) {
  pool_t *pool = arena->pool;
  arena_lock(arena);
  bool empty = !arena->heap.taken_count && !arena->heap.levels_in_use;
  arena_unlock(arena);
  if (!empty || arena->pins)
    return;
  leave_bucket(arena);
  arena_set_donor(arena, false);
  stream_release_weak(arena->stream);
  arena->stream = NULL;
  pool->arena_count--;
  TAILQ_REMOVE(&pool->arenas, arena, in_pool);
  TAILQ_INSERT_HEAD(&pool->spares, arena, in_pool);
}

void arena_set_donor(arena_t *arena, bool is_donor) {
  if (is_donor && !arena->is_donor)
    TAILQ_INSERT_TAIL(&arena->pool->donors, arena, in_donors);
  else if (!is_donor && arena->is_donor)
    TAILQ_REMOVE(&arena->pool->donors, arena, in_donors);
  arena->is_donor = is_donor;
}

void arena_push_changed(arena_t *arena) {
  arena_link_t *top = &arena->pool->changed;
  arena->has_changed = true;
  arena->next_changed = *top;
  while (!atomic_compare_exchange_weak(top, &arena->next_changed, arena))
    continue;
}

void pool_recount(pool_t *pool) {
  for (arena_t *arena = atomic_exchange(&pool->changed, NULL), *next; arena; arena = next) {
    arena_lock(arena);
    next = arena->next_changed;
    arena->has_changed = false;
    pool->stats.live_bytes += arena->live_bytes - arena->counted_live_bytes;
    pool->stats.allocations += arena->allocations - arena->counted_allocations;
    arena->counted_live_bytes = arena->live_bytes;
    arena->counted_allocations = arena->allocations;
    arena_unlock(arena);
    arena_set_donor(arena, arena->stream);
  }
  pool_note_live(pool, pool->stats.live_bytes);
}

/* How many spans start at or below `address`. */
static size_t spans_up_to(const pool_t *pool, const void *address) {
  size_t low = 0, high = pool->span_count;
  while (low < high) {
    size_t middle = (low + high) / 2;
    if ((uintptr_t)pool->spans[middle]->base <= (uintptr_t)address)
      low = middle + 1;
    else
      high = middle;
  }
  return low;
}

galop_status_t spans_make_room(pool_t *pool) {
  TRY_MAKE_ROOM(pool->spans, pool->span_count, pool->span_capacity);
  return GALOP_OK;
}

void span_add(span_t *span) {
  pool_t *pool = span->arena->pool;
  size_t at = spans_up_to(pool, span->base);
  memmove(pool->spans + at + 1, pool->spans + at, (pool->span_count++ - at) * sizeof(span_t *));
  pool->spans[at] = span;
}

void span_remove(const span_t *span) {
  pool_t *pool = span->arena->pool;
  size_t next = spans_up_to(pool, span->base);
  memmove(pool->spans + next - 1, pool->spans + next,
          (pool->span_count-- - next) * sizeof(span_t *));
}

span_t *span_find(const pool_t *pool, const void *address) {
  size_t next = spans_up_to(pool, address);
  span_t *span = next ? pool->spans[next - 1] : NULL;
  return span && (uintptr_t)address - (uintptr_t)span->base < span->bytes ? span : NULL;
}
