/* The caching pool.
 *
 * Each stream allocates from an arena of its own, where stream order makes reuse safe with no
 * events, and whose lock no other stream touches while all is warm. A graph's capture counts as a
 * stream, so the graph keeps its addresses. A block that another stream freed or used is held until
 * an event, or the end of a graph, clears it.
 *
 * Everything else happens under the pool's lock, which is taken before any arena's. */
#ifndef GALOP_MEMORY_POOL_STATE_H
#define GALOP_MEMORY_POOL_STATE_H

#include "base/object.h"
#include "base/wait.h"
#include "device/device.h"
#include "memory/heap.h"
#include "memory/resource.h"

#include <sched.h>

enum { BUCKETS = 64, RECENT_BLOCKS = 16 };

typedef struct pool pool_t;

/* Arenas are recycled but never freed, so that they can be looked up with no lock. */
typedef struct arena {
  OWN_LINE struct arena *next_in_bucket, *next;
  _Atomic(const void *) key; /* the stream, or the graph; NULL once nothing may allocate here */
  OWN_LINE _Atomic bool locked;
  uint64_t live_bytes, allocations;
  /* The blocks last freed, by a hash of their size. They are merged only when a request misses. */
  unsigned recent_mask;
  block_t *recent[RECENT_BLOCKS];
  heap_t heap;
  /* These are under the pool's lock. */
  pool_t *pool;
  galop_stream_t *stream; /* NULL while the arena is spare */
  bool for_graph;
  size_t pins; /* uses and holds that name it */
  struct range *ranges;
} arena_t;

/* One stream's or graph's claim on a block: a use while the block is live, then a hold. */
typedef struct use {
  struct use *next;
  arena_t *user, *home;
  block_t *block;
  galop_event_t *event;
} use_t;

struct pool {
  galop_object_t header;
  _Atomic(arena_t *) buckets[BUCKETS];
  pthread_mutex_t lock;
  galop_resource_t *upstream;
  size_t page_bytes; /* 0 if memory comes from upstream in segments */
  uint64_t max_bytes, slack_percent;
  bool slack_is_fixed;
  unsigned compactions; /* since the peak or the slack last rose */
  galop_memory_stats_t stats;
  arena_t *arenas;
  use_t *holds;
};

static inline void arena_lock(arena_t *arena) {
  for (unsigned tries = 0; atomic_exchange_explicit(&arena->locked, true, memory_order_acquire);)
    while (atomic_load_explicit(&arena->locked, memory_order_relaxed))
      ++tries < 64 ? cpu_relax() : (void)sched_yield();
}

static inline void arena_unlock(arena_t *arena) {
  atomic_store_explicit(&arena->locked, false, memory_order_release);
}

static inline const void *key_of(const galop_stream_t *stream) {
  const galop_graph_t *graph = atomic_load_explicit(&stream->capturing_thread, memory_order_relaxed)
                                   ? stream_capture(stream)
                                   : NULL;
  return graph ? (const void *)graph : stream;
}

static inline _Atomic(arena_t *) *bucket_of(pool_t *pool, const void *key) {
  return &pool->buckets[(uintptr_t)key * UINT64_C(0x9e3779b97f4a7c15) >> 58];
}

/* The caller's stream or capture keeps its arena from being recycled. */
static inline arena_t *arena_find(pool_t *pool, const void *key) {
  arena_t *arena = atomic_load_explicit(bucket_of(pool, key), memory_order_acquire);
  while (arena && atomic_load_explicit(&arena->key, memory_order_acquire) != key)
    arena = arena->next_in_bucket;
  return arena;
}

static inline void merge_recent(arena_t *arena) {
  for (; arena->recent_mask; arena->recent_mask &= arena->recent_mask - 1)
    heap_give_back(&arena->heap, arena->recent[__builtin_ctz(arena->recent_mask)]);
}

/* All that follow need the pool's lock, and no arena's unless they say so. */

galop_status_t arena_for(pool_t *pool, galop_stream_t *stream, arena_t **out);

/* Whether nothing can allocate from it again. */
bool arena_is_abandoned(const arena_t *arena);

/* Makes an abandoned arena spare, if it is empty. */
void arena_retire(arena_t *arena);

/* With `home` locked. Notes that `user` uses a live block. */
galop_status_t add_use(arena_t *home, block_t *block, arena_t *user);

/* With `home` locked. Frees a block that has uses, once they are over. */
void hold_block(arena_t *home, block_t *block);

void clear_holds(pool_t *pool, bool wait);

/* Finds memory for a request that missed. On success the arena is left locked. */
galop_status_t take_after_miss(arena_t *arena, size_t bytes, block_t **out);

void pool_shrink(pool_t *pool, size_t keep_bytes);

/* Adds up the arenas' figures into the pool's. */
void pool_recount(pool_t *pool);

/* With the arena locked. */

/* How much must be mapped for a free block of `bytes`. */
size_t mapping_needed(const arena_t *arena, size_t bytes);
galop_status_t mapping_grow(arena_t *arena, size_t bytes);

/* Whether mapping_shrink could free anything. `spare_top` keeps the block that growth extends. */
bool mapping_can_shrink(const arena_t *arena, bool spare_top);

/* Unmaps idle pages until the pool has only `keep_bytes`. The arena's work must be done. */
void mapping_shrink(arena_t *arena, size_t keep_bytes, bool spare_top);

/* Gives back the addresses that hold no pages; with `all`, forgets the others too. */
void mapping_drop_ranges(arena_t *arena, bool all);

#endif
