/* The pool as a resource, with its warm paths.
 *
 * The warmest reuse a recent block and free the newest. They leave all else to tail calls, even a
 * wait for the arena's lock or a note of its change, and so have few registers to save. */
#include "memory/pool/state.h"

#include "base/sized.h"
#include "device/capture.h"

#include <stdlib.h>
#include <unistd.h>

static inline unsigned recent_slot(size_t bytes) {
  return (unsigned)(bytes * UINT64_C(0x9e3779b97f4a7c15) >> 60);
}

static inline bool has_recent(const arena_t *arena, size_t asked) {
  return arena->recent_mask >> recent_slot(asked) & 1;
}

/* The block of that size that was freed last, or NULL. */
static inline block_t *take_recent(arena_t *arena, request_t request) {
  unsigned slot = recent_slot(request.asked);
  block_t *block = arena->recent[slot];
  if (!has_recent(arena, request.asked) || block->bytes != request.bytes ||
      (request.alignment && (uintptr_t)block->address & (request.alignment - 1)))
    return NULL;
  arena->recent_mask &= ~(1u << slot);
  block->retired = false;
  return block;
}

static inline void hand_out(arena_t *arena, block_t *block, size_t asked, void **out) {
  block->asked = asked;
  arena->live_bytes += asked;
  arena->allocations++;
  arena->newest = block;
  *out = block->address;
}

static inline bool is_ordinary(const block_t *block, size_t bytes) {
  return !block->retired && !block->uses && !block->shared && block->asked == bytes;
}

/* Its slot among the recent ones must be empty. */
static inline void take_back(arena_t *arena, block_t *block, size_t asked) {
  unsigned slot = recent_slot(asked);
  block->retired = true;
  arena->recent[slot] = block;
  arena->recent_mask |= 1u << slot;
  arena->live_bytes -= asked;
  arena->newest = NULL;
}

/* NULL also during a capture, which takes the cold path. */
ALWAYS_INLINE arena_t *warm_arena(pool_t *pool, const galop_stream_t *stream) {
  return stream_is_captured(stream) ? NULL : arena_find(pool, stream);
}

ALWAYS_INLINE arena_t *awake_arena(pool_t *pool, const galop_stream_t *stream) {
  arena_t *arena = warm_arena(pool, stream);
  return atomic_load_explicit(&pool->is_asleep, memory_order_relaxed) ? NULL : arena;
}

static inline request_t request_for(size_t bytes, size_t alignment) {
  return (request_t){bytes, alignment ? (bytes + alignment - 1) & -alignment : bytes, alignment};
}

COLD galop_status_t alloc_cold(pool_t *pool, size_t bytes, size_t alignment, galop_stream_t *stream,
                               void **out) {
  request_t request = request_for(bytes, alignment);
  arena_t *arena;
  block_t *block;
  pthread_mutex_lock(&pool->lock);
  galop_status_t status = pool_check_awake(pool);
  if (status == GALOP_OK)
    status = arena_for(pool, stream, &arena);
  if (status == GALOP_OK)
    status = take_after_miss(arena, request, &block);
  if (status == GALOP_OK) {
    hand_out(arena, block, request.asked, out);
    arena_note_change(arena);
    arena_unlock(arena);
  }
  pool_unlock(pool);
  galop_graph_t *graph = status == GALOP_OK ? stream_capture(stream) : NULL;
  if (graph) /* if that fails, a launch in the pool's sleep may only go unrefused */
    graph_note_address(graph, *out);
  return status;
}

NEVER_INLINE galop_status_t alloc_in_arena(arena_t *arena, size_t bytes, size_t alignment,
                                           galop_stream_t *stream, void **out, bool is_locked) {
  request_t request = request_for(bytes, alignment);
  if (!is_locked)
    arena_lock(arena);
  block_t *block = take_recent(arena, request);
  if (!block) {
    merge_recent(arena);
    block = take_from_heap(arena, request);
  }
  if (block) {
    hand_out(arena, block, bytes, out);
    arena_note_change(arena);
  }
  arena_unlock(arena);
  return block ? GALOP_OK : alloc_cold(arena->pool, bytes, alignment, stream, out);
}

static galop_status_t pool_alloc(void *self, size_t bytes, galop_stream_t *stream, void **out) {
  pool_t *pool = self;
  stream = stream_or_cpu(stream);
  bytes = round_up(bytes, GALOP_ALIGNMENT);
  arena_t *arena = awake_arena(pool, stream);
  if (!arena)
    return alloc_cold(pool, bytes, 0, stream, out);
  bool is_locked = arena_try_lock(arena);
  block_t *block =
      is_locked && arena->has_changed ? take_recent(arena, request_for(bytes, 0)) : NULL;
  if (!block)
    return alloc_in_arena(arena, bytes, 0, stream, out, is_locked);
  hand_out(arena, block, bytes, out);
  arena_unlock(arena);
  return GALOP_OK;
}

/* For a pool that has a `tensor_alignment`. */
static galop_status_t pool_alloc_pages(void *self, size_t bytes, galop_stream_t *stream,
                                       void **out) {
  if (!is_allocating_tensor)
    return pool_alloc(self, bytes, stream, out);
  pool_t *pool = self;
  stream = stream_or_cpu(stream);
  bytes = round_up(bytes, GALOP_ALIGNMENT);
  arena_t *arena = awake_arena(pool, stream);
  return arena ? alloc_in_arena(arena, bytes, pool->tensor_alignment, stream, out, false)
               : alloc_cold(pool, bytes, pool->tensor_alignment, stream, out);
}

/* On success the block's arena is left locked. */
static galop_status_t find_live(pool_t *pool, void *pointer, arena_t **home, block_t **block) {
  const span_t *span = span_find(pool, pointer);
  if (span) {
    *home = span->arena;
    arena_lock(*home);
    *block = heap_find(&(*home)->heap, pointer);
    if (*block && !(*block)->retired)
      return GALOP_OK;
    arena_unlock(*home);
  }
  return GALOP_FAIL(GALOP_ERR_ARGUMENT, "%p is already free, or is not from this pool", pointer);
}

/* Notes that `stream`, if there is one, uses a block and, unless `bytes` is 0, frees it. */
static galop_status_t use_locked(pool_t *pool, void *pointer, size_t bytes,
                                 galop_stream_t *stream) {
  arena_t *user = NULL, *home;
  block_t *block;
  if (stream)
    GALOP_TRY(arena_for(pool, stream, &user));
  GALOP_TRY(find_live(pool, pointer, &home, &block));
  galop_status_t status = GALOP_OK;
  if (bytes && block->asked != bytes)
    status = GALOP_FAIL(GALOP_ERR_ARGUMENT, "%p is a block of %zu bytes, not %zu", pointer,
                        block->asked, bytes);
  else if (user && user != home)
    status = add_use(home, block, user);
  if (bytes && status == GALOP_OK) {
    home->live_bytes -= bytes;
    home->newest = NULL;
    block_unshare(block);
    hold_block(home, block);
    arena_note_change(home);
  }
  arena_unlock(home);
  return status;
}

static galop_status_t use_cold(pool_t *pool, void *pointer, size_t bytes, galop_stream_t *stream) {
  pthread_mutex_lock(&pool->lock);
  galop_status_t status = use_locked(pool, pointer, bytes, stream);
  pool_unlock(pool);
  return status;
}

NEVER_INLINE galop_status_t free_cold(pool_t *pool, void *pointer, size_t bytes,
                                      galop_stream_t *stream) {
  galop_status_t status = use_cold(pool, pointer, bytes, stream);
  /* With no memory to note the stream's claim, waiting for the stream ends that claim. */
  if (status == GALOP_ERR_MEMORY && !galop_stream_is_captured(stream)) {
    GALOP_TRY(galop_stream_sync(stream, 0));
    return use_cold(pool, pointer, bytes, NULL);
  }
  return status;
}

NEVER_INLINE galop_status_t free_in_arena(arena_t *arena, void *pointer, size_t bytes,
                                          galop_stream_t *stream, bool is_locked) {
  if (!is_locked)
    arena_lock(arena);
  block_t *block = heap_find(&arena->heap, pointer);
  bool ordinary = block && is_ordinary(block, bytes);
  if (ordinary) {
    if (has_recent(arena, bytes))
      heap_give_back(&arena->heap, arena->recent[recent_slot(bytes)]);
    take_back(arena, block, bytes);
    arena_note_change(arena);
  }
  arena_unlock(arena);
  return ordinary ? GALOP_OK : free_cold(arena->pool, pointer, bytes, stream);
}

static galop_status_t pool_dealloc(void *self, void *pointer, size_t bytes,
                                   galop_stream_t *stream) {
  pool_t *pool = self;
  stream = stream_or_cpu(stream);
  bytes = round_up(bytes, GALOP_ALIGNMENT);
  arena_t *arena = warm_arena(pool, stream);
  if (!arena)
    return free_cold(pool, pointer, bytes, stream);
  bool is_locked = arena_try_lock(arena);
  block_t *block = is_locked && arena->has_changed ? arena->newest : NULL;
  if (!block || block->address != pointer || !is_ordinary(block, bytes) || has_recent(arena, bytes))
    return free_in_arena(arena, pointer, bytes, stream, is_locked);
  take_back(arena, block, bytes);
  arena_unlock(arena);
  return GALOP_OK;
}

static galop_status_t pool_record_use(void *self, void *pointer, galop_stream_t *stream) {
  return use_cold(self, pointer, 0, stream_or_cpu(stream));
}

static galop_status_t pool_trim(void *self, size_t keep_bytes) {
  pool_t *pool = self;
  pthread_mutex_lock(&pool->lock);
  galop_status_t status = shrink_all(pool, keep_bytes);
  if (!keep_bytes && !pool->is_asleep)
    backup_free(&pool->backup);
  pool_unlock(pool);
  GALOP_TRY(status);
  return galop_resource_trim(pool->upstream, keep_bytes);
}

static galop_memory_stats_t count_up(pool_t *pool) {
  pthread_mutex_lock(&pool->lock);
  pool_recount(pool);
  galop_memory_stats_t stats = pool->stats;
  stats.reserved_bytes -= pool->vacant_bytes;
  pool_unlock(pool);
  return stats;
}

galop_memory_stats_t pool_own_stats(galop_resource_t *resource) {
  return count_up(resource->self);
}

static galop_status_t pool_stats(void *self, galop_memory_stats_t *stats) {
  pool_t *pool = self;
  galop_memory_stats_t upstream = {.struct_size = sizeof upstream};
  GALOP_TRY(galop_resource_stats(pool->upstream, &upstream));
  *stats = count_up(pool);
  stats->stream_ordered = true;
  stats->has_capacity = upstream.has_capacity || pool->max_bytes != UINT64_MAX;
  if (!stats->has_capacity)
    return GALOP_OK;
  uint64_t reach =
      upstream.has_capacity ? stats->reserved_bytes + upstream.available_bytes : UINT64_MAX;
  reach = MIN(reach, pool->max_bytes);
  stats->available_bytes = reach - MIN(reach, stats->live_bytes);
  stats->capacity_bytes =
      MIN(upstream.has_capacity ? upstream.capacity_bytes : UINT64_MAX, pool->max_bytes);
  return GALOP_OK;
}

static galop_status_t pool_reset_peaks(void *self) {
  pool_t *pool = self;
  pthread_mutex_lock(&pool->lock);
  pool_recount(pool);
  pool->stats.peak_live_bytes = pool->stats.live_bytes;
  pool->stats.peak_reserved_bytes = pool->stats.reserved_bytes;
  pool_unlock(pool);
  return GALOP_OK;
}

/* Memory is leaked if someone may still use it: around a block that was never freed, or of a stream
 * that is stuck. */
static void destroy_pool(void *self) {
  pool_t *pool = self;
  pool_delist(pool);
  bool cancellable = wait_set_cancellable(false);
  pthread_mutex_lock(&pool->lock);
  shrink_all(pool, 0);
  pool_unlock(pool);
  wait_set_cancellable(cancellable);
  for (use_t *hold; (hold = pool->holds); free(hold)) {
    pool->holds = hold->next;
    galop_release(hold->event);
  }
  TAILQ_CONCAT(&pool->arenas, &pool->spares, in_pool);
  for (arena_t *arena = TAILQ_FIRST(&pool->arenas), *next; arena; arena = next) {
    next = TAILQ_NEXT(arena, in_pool);
    mapping_drop_ranges(arena);
    heap_destroy(&arena->heap);
    if (arena->stream)
      stream_release_weak(arena->stream);
    free(arena);
  }
  while (pool->span_count)
    free(pool->spans[--pool->span_count]);
  free(pool->spans);
  for (size_t i = 0; i < LENGTH(pool->tables); i++)
    free(pool->tables[i]);
  backup_free(&pool->backup);
  galop_release(pool->own_stream);
  galop_release(pool->upstream);
  pthread_mutex_destroy(&pool->sleep_lock);
  pthread_mutex_destroy(&pool->lock);
}

galop_status_t galop_pool_create(galop_resource_t *upstream, const galop_pool_options_t *options,
                                 galop_resource_t **out) {
  enum { DEFAULT_SLACK_PERCENT = 8, LARGEST_SLACK_PERCENT = 100000 };
  static const galop_class_t pool_class = {"pool", destroy_pool};
  galop_resource_ops_t ops = {sizeof ops, pool_alloc,      pool_dealloc,    galop_release,
                              pool_trim,  pool_stats,      pool_record_use, pool_sleep,
                              pool_wake,  pool_reset_peaks};
  REQUIRE(upstream && out);
  galop_pool_options_t chosen;
  GALOP_TRY(sized_struct_read(&chosen, sizeof chosen, options));
  pool_t *pool = object_new(&pool_class, sizeof *pool);
  if (!pool)
    return FAIL_MEMORY();
  pthread_mutex_init(&pool->lock, NULL);
  pthread_mutex_init(&pool->sleep_lock, NULL);
  pool->buckets = pool->first_buckets;
  pool->bucket_bits = FIRST_BUCKET_BITS;
  TAILQ_INIT(&pool->arenas);
  TAILQ_INIT(&pool->spares);
  TAILQ_INIT(&pool->donors);
  pool->upstream = galop_retain(upstream);
  pool->max_bytes = chosen.max_bytes ? chosen.max_bytes : UINT64_MAX;
  pool->slack_is_fixed = chosen.slack_percent;
  pool->slack_percent = chosen.slack_percent ? MIN(chosen.slack_percent, LARGEST_SLACK_PERCENT)
                                             : DEFAULT_SLACK_PERCENT;
  const device_ops_t *device;
  DLDeviceType type = upstream->device.device_type;
  if (upstream->is_plain && (type == kDLCPU || type == kDLCUDA) &&
      device_open(upstream->device, &device) == GALOP_OK)
    pool->page_bytes = device->page_bytes(upstream->device.device_id);
  if (type == kDLCPU && upstream->is_over_plain) {
    pool->tensor_alignment = (size_t)sysconf(_SC_PAGESIZE);
    ops.alloc = pool_alloc_pages;
  }
  pool_enlist(pool);
  return resource_create_over(upstream->device, &ops, pool, GALOP_OK, out);
}
