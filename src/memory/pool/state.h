/* The caching pool.
 *
 * Each stream allocates from an arena of its own, where stream order makes reuse safe with no
 * events, and whose lock no other stream touches while all is warm. Each stream of a capture,
 * whoever began it, has another arena, so the graph keeps its addresses. A block that another
 * stream freed or used is held until an event, or the end of a graph, clears it.
 *
 * Everything else happens under the pool's lock, which is taken before any arena's and is given up
 * during a wait or a call to upstream. A miss visits a few arenas, however many there are. */
#ifndef GALOP_MEMORY_POOL_STATE_H
#define GALOP_MEMORY_POOL_STATE_H

#include "base/object.h"
#include "base/wait.h"
#include "device/device.h"
#include "memory/backup.h"
#include "memory/heap.h"
#include "memory/resource.h"

#include <sched.h>
#include <sys/queue.h>

enum { FIRST_BUCKET_BITS = 6, RECENT_BLOCKS = 16 };

typedef struct pool pool_t;
typedef _Atomic(struct arena *) arena_link_t;

/* Arenas are recycled but never freed, so that they can be looked up with no lock. */
typedef struct arena {
  OWN_LINE arena_link_t next_in_bucket;
  _Atomic(const void *) key; /* the stream, or for a graph itself; NULL once it is abandoned */
  OWN_LINE _Atomic bool locked;
  bool has_changed; /* since the pool last counted it, so it is in the pool's `changed` */
  uint64_t live_bytes;
  block_t *newest;      /* a live block that may well be freed next, or NULL */
  uint64_t allocations; /* not beside `live_bytes`, or one wide load of both would stall */
  /* The blocks last freed, by a hash of their size. They are merged only when a request misses. */
  unsigned recent_mask;
  block_t *recent[RECENT_BLOCKS];
  heap_t heap;
  struct arena *next_changed;
  /* These are under the pool's lock. */
  pool_t *pool;
  galop_stream_t *stream; /* a weak reference; NULL while the arena is spare */
  bool for_graph, is_donor;
  const void *captured_handle; /* for a graph, that of its stream */
  TAILQ_ENTRY(arena) in_pool, in_donors;
  uint64_t counted_live_bytes, counted_allocations;
  size_t pins;             /* uses and holds that name it */
  struct use *graph_holds; /* those that last until its graph ends */
  struct range *ranges;
} arena_t;

/* Addresses that belong to an arena: a segment, a reserved range, or a mapping within one. */
typedef struct span {
  char *base;
  size_t bytes;
  arena_t *arena;
} span_t;

typedef struct segment {
  span_t span;
  struct segment *next_returning;
} segment_t;

/* One stream's or graph's claim on a block: a use while the block is live, then a hold. A hold with
 * no block is on idle memory that is about to leave the pool. */
typedef struct use {
  struct use *next;
  arena_t *user, *home;
  block_t *block;
  span_t leaving;
  galop_event_t *event;
  uint64_t number; /* holds are numbered in order */
} use_t;

struct pool {
  galop_object_t header;
  _Atomic bool is_asleep;
  size_t tensor_alignment; /* a page on a CPU, for resource_alloc_tensor; otherwise 0 */
  /* A hash table of arenas by key, which grows. The outgrown ones stay for their last readers. */
  _Atomic(arena_link_t *) buckets;
  _Atomic unsigned bucket_bits;
  arena_link_t first_buckets[1 << FIRST_BUCKET_BITS];
  arena_link_t *tables[64];
  arena_link_t changed; /* a stack, which is pushed with no lock */
  pthread_mutex_t lock;
  galop_resource_t *upstream;
  galop_stream_t *own_stream;    /* for sleep, and for segments, which may outlast their streams */
  segment_t *returning;          /* those that the holder of the lock gives back once it lets go */
  _Atomic size_t upstream_calls; /* under way or, for those segments, due */
  eventcount_t upstream_wakeup;
  size_t page_bytes; /* 0 if memory comes from upstream in segments */
  uint64_t max_bytes, slack_percent;
  bool slack_is_fixed;
  unsigned compactions; /* since the peak or the slack last rose */
  galop_memory_stats_t stats;
  TAILQ_HEAD(, arena) arenas, spares;
  TAILQ_HEAD(, arena) donors; /* those that may have idle memory to give up */
  size_t arena_count;
  span_t **spans; /* the segments or ranges, by address */
  size_t span_count, span_capacity;
  use_t *holds;
  uint64_t holds_made, leaving_bytes;
  uint64_t highest_live_bytes; /* which sets the budget; unlike the peak in `stats`, never reset */
  pthread_mutex_t sleep_lock;  /* taken before `lock`, for the whole of a sleep or a wake */
  uint64_t vacant_bytes;       /* the part of the reserve whose pages sleep has taken */
  backup_t backup;             /* it stays after a wake, since pinning is slower than copying */
  LIST_HEAD(, pin) pins;
  LIST_ENTRY(pool) all;
};

typedef struct request {
  size_t asked;     /* what counts as live */
  size_t bytes;     /* of the block */
  size_t alignment; /* 0 if any will do */
} request_t;

static inline block_t *take_from_heap(arena_t *arena, request_t request) {
  return request.alignment ? heap_take_aligned(&arena->heap, request.bytes, request.alignment)
                           : heap_take(&arena->heap, request.bytes);
}

static inline bool arena_try_lock(arena_t *arena) {
  return !atomic_exchange_explicit(&arena->locked, true, memory_order_acquire);
}

static inline void arena_lock(arena_t *arena) {
  for (unsigned tries = 0; !arena_try_lock(arena);)
    while (atomic_load_explicit(&arena->locked, memory_order_relaxed))
      ++tries < 64 ? cpu_relax() : (void)sched_yield();
}

static inline void arena_unlock(arena_t *arena) {
  atomic_store_explicit(&arena->locked, false, memory_order_release);
}

static inline arena_link_t *bucket_of(pool_t *pool, const void *key) {
  /* In this order, since a table is published before its size. */
  unsigned bits = atomic_load_explicit(&pool->bucket_bits, memory_order_acquire);
  arena_link_t *buckets = atomic_load_explicit(&pool->buckets, memory_order_acquire);
  return &buckets[(uintptr_t)key * UINT64_C(0x9e3779b97f4a7c15) >> (64 - bits)];
}

/* The caller's stream keeps its arena from being recycled. Without the pool's lock this may miss an
 * arena that exists. */
static inline arena_t *arena_find(pool_t *pool, const void *key) {
  arena_t *arena = atomic_load_explicit(bucket_of(pool, key), memory_order_acquire);
  while (arena && atomic_load_explicit(&arena->key, memory_order_acquire) != key)
    arena = atomic_load_explicit(&arena->next_in_bucket, memory_order_acquire);
  return arena;
}

void arena_push_changed(arena_t *arena);

/* With the arena locked. Has the pool look at it again. */
static inline void arena_note_change(arena_t *arena) {
  if (__builtin_expect(!arena->has_changed, false))
    arena_push_changed(arena);
}

static inline void merge_recent(arena_t *arena) {
  for (; arena->recent_mask; arena->recent_mask &= arena->recent_mask - 1)
    heap_give_back(&arena->heap, arena->recent[__builtin_ctz(arena->recent_mask)]);
}

static inline galop_status_t pool_check_awake(const pool_t *pool) {
  return pool->is_asleep ? GALOP_FAIL(GALOP_ERR_STATE, "the pool is asleep: wake it first")
                         : GALOP_OK;
}

/* sleep.c */

galop_status_t pool_sleep(void *self, bool keep);
galop_status_t pool_wake(void *self);

/* pin.c, whose list of all pools finds the one that holds an address. */

void pool_enlist(pool_t *pool);
void pool_delist(pool_t *pool);

/* All that follow need the pool's lock, and no arena's unless they say so. */

bool is_pinned(span_t memory);

/* With its arena locked. Takes a block out of shared memory, if it is there. Its contents go. */
void block_unshare(block_t *block);

/* The same for all that have no pin. */
void unshare_unpinned(pool_t *pool);

/* arena.c */

galop_status_t arena_for(pool_t *pool, galop_stream_t *stream, arena_t **out);

/* Whether nothing can allocate from it again. */
bool arena_is_abandoned(const arena_t *arena);

/* A live graph keeps even its free blocks. */
static inline bool arena_may_give(const arena_t *arena) {
  return !arena->for_graph || arena_is_abandoned(arena);
}

/* Makes an abandoned arena spare, if it is empty. */
void arena_retire(arena_t *arena);

void arena_set_donor(arena_t *arena, bool is_donor);

static inline void pool_note_live(pool_t *pool, uint64_t bytes) {
  pool->stats.peak_live_bytes = MAX(pool->stats.peak_live_bytes, bytes);
  pool->highest_live_bytes = MAX(pool->highest_live_bytes, bytes);
}

/* Brings the pool's figures and its donors up to date. */
void pool_recount(pool_t *pool);

/* The list of segments or ranges, whose records are the caller's. Make room before each add. */
galop_status_t spans_make_room(pool_t *pool);
void span_add(span_t *span);
void span_remove(const span_t *span);

/* The segment or range that holds `address`, or NULL. */
span_t *span_find(const pool_t *pool, const void *address);

/* hold.c */

/* With `home` locked. Notes that `user` uses a live block. */
galop_status_t add_use(arena_t *home, block_t *block, arena_t *user);

/* With `home` locked. Frees a block that has uses, once they are over. */
void hold_block(arena_t *home, block_t *block);

/* Gives back memory that has left its arena's heap, once the arena's stream has done its present
 * work. Takes over `hold`, which is from malloc. */
void hold_leaving(use_t *hold, span_t memory);

/* Ends the holds that are over. */
void clear_holds(pool_t *pool);

/* The same after the end of the arena's graph. */
void clear_graph_holds(arena_t *arena);

/* Waits until the present holds of streams are over, or only those on the memory that is leaving
 * `only`. Gives up the pool's lock meanwhile. */
galop_status_t await_holds(pool_t *pool, const arena_t *only);

/* shrink.c */

/* Gives back memory that has left its arena's heap, and that no work can touch. */
void return_memory(span_t memory);

/* Gives back what `asking` and idle streams can spare, until the pool has only `keep_bytes`. Waits
 * for the stream of `asking` alone, and gives up the pool's lock meanwhile. */
galop_status_t shrink_for(arena_t *asking, size_t keep_bytes);

/* The same with all arenas, waiting for all streams. */
galop_status_t shrink_all(pool_t *pool, size_t keep_bytes);

/* Looks at the next few arenas in turn, and empties those that are abandoned. */
void sweep_abandoned(pool_t *pool);

/* upstream.c */

/* The way to give up the pool's lock. It then gives back the segments that have left the pool. */
void pool_unlock(pool_t *pool);

/* Makes `own_stream`, unless the memory is the host's. */
galop_status_t pool_open_own_stream(pool_t *pool);

/* Has pool_unlock give back a segment that has left its arena's heap. */
void segment_return(span_t memory);

/* Waits until no call to upstream is under way or due. Gives up the pool's lock meanwhile. */
galop_status_t await_upstream(pool_t *pool);

/* After that, with the arena locked. Gives up both locks meanwhile. */
galop_status_t segment_add(arena_t *arena, size_t bytes);

/* growth.c */

/* Finds memory for a request that missed. On success the arena is left locked. */
galop_status_t take_after_miss(arena_t *arena, request_t request, block_t **out);

/* mapping.c. The arena must be locked for the first four. */

/* How much must be mapped for a free block of `bytes`. */
size_t mapping_needed(const arena_t *arena, size_t bytes);
galop_status_t mapping_grow(arena_t *arena, size_t bytes);

/* Whether a mapping lies wholly in a free block. `spare_top` leaves out the block that growth
 * extends. */
bool mapping_has_idle(const arena_t *arena, bool spare_top);

/* Takes such a mapping out of the heap. Its base is NULL when host memory is short. */
span_t mapping_cut(arena_t *arena, bool spare_top);

void mapping_unmap(span_t mapping);

/* Forgets an arena's ranges, and leaks those that still hold pages. */
void mapping_drop_ranges(arena_t *arena);

#endif
