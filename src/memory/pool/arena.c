/* The lives of arenas, and blocks that other streams have a claim on. */
#include "memory/pool/state.h"

#include <stdlib.h>
#include <string.h>

static void close_arena(void *context) {
  arena_t *arena = context;
  pool_t *pool = arena->pool;
  pthread_mutex_lock(&pool->lock);
  atomic_store(&arena->key, NULL);
  clear_holds(pool, false);
  pthread_mutex_unlock(&pool->lock);
  galop_release(pool);
}

static arena_t *spare_arena(pool_t *pool, _Atomic(arena_t *) *bucket) {
  arena_t *arena = atomic_load(bucket);
  while (arena && arena->stream)
    arena = arena->next_in_bucket;
  if (arena)
    return arena;
  arena = aligned_alloc(_Alignof(arena_t), sizeof *arena);
  if (!arena)
    return NULL;
  memset(arena, 0, sizeof *arena);
  arena->pool = pool;
  arena->next = pool->arenas;
  arena->next_in_bucket = atomic_load(bucket);
  pool->arenas = arena;
  atomic_store(bucket, arena);
  return arena;
}

galop_status_t arena_for(pool_t *pool, galop_stream_t *stream, arena_t **out) {
  static const graph_hooks_t hooks = {.release = close_arena};
  const void *key = key_of(stream);
  *out = arena_find(pool, key);
  if (*out)
    return GALOP_OK;
  galop_graph_t *graph = stream_capture(stream);
  arena_t *arena = spare_arena(pool, bucket_of(pool, key));
  if (!arena || (graph && graph_attach(graph, &hooks, arena) != GALOP_OK))
    return FAIL_MEMORY();
  if (graph)
    galop_retain(pool);
  arena->stream = galop_retain(stream);
  arena->for_graph = graph;
  atomic_store(&arena->key, key);
  *out = arena;
  return GALOP_OK;
}

bool arena_is_abandoned(const arena_t *arena) {
  if (arena->for_graph)
    return !atomic_load(&arena->key);
  /* The stream that stands for NULL always has a reference of its own. */
  return object_is_unique(arena->stream);
}

void arena_retire(arena_t *arena) {
  arena_lock(arena);
  bool empty = !arena->heap.taken_count && !arena->heap.levels_in_use;
  arena_unlock(arena);
  if (!empty || arena->pins)
    return;
  mapping_drop_ranges(arena, true);
  atomic_store(&arena->key, NULL);
  galop_release(arena->stream);
  arena->stream = NULL;
}

galop_status_t add_use(arena_t *home, block_t *block, arena_t *user) {
  for (const use_t *use = block->uses; use; use = use->next)
    if (use->user == user)
      return GALOP_OK;
  use_t *use = malloc(sizeof *use);
  if (!use)
    return FAIL_MEMORY();
  *use = (use_t){block->uses, user, home, block, NULL};
  block->uses = use;
  user->pins++;
  return GALOP_OK;
}

void hold_block(arena_t *home, block_t *block) {
  block->retired = true;
  block->holds = 0;
  for (use_t *use; (use = block->uses); block->holds++) {
    block->uses = use->next;
    if (!use->user->for_graph)
      stream_mark(use->user->stream, &use->event); /* if it fails, is_cleared tries again */
    use->next = home->pool->holds;
    home->pool->holds = use;
  }
  if (!block->holds)
    heap_give_back(&home->heap, block);
}

static bool is_cleared(use_t *hold, bool wait) {
  if (hold->user->for_graph)
    return arena_is_abandoned(hold->user);
  return stream_has_passed(hold->user->stream, &hold->event, wait);
}

void clear_holds(pool_t *pool, bool wait) {
  for (use_t **link = &pool->holds, *hold; (hold = *link);) {
    if (!is_cleared(hold, wait)) {
      link = &hold->next;
      continue;
    }
    *link = hold->next;
    arena_lock(hold->home);
    if (--hold->block->holds == 0)
      heap_give_back(&hold->home->heap, hold->block);
    arena_unlock(hold->home);
    hold->user->pins--;
    galop_release(hold->event);
    free(hold);
  }
}
