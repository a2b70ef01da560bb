/* Giving back a pool's pages and keeping its addresses. The state is kept for each mapping, so a
 * sleep or a wake that fails midway can be repeated or reversed. */
#include "memory/pool/range.h"

#include <inttypes.h>
#include <stdlib.h>

/* Copies are awaited in batches, so that unmapping goes on while later ones run. */
#define BATCH_BYTES ((size_t)256 << 20)

typedef struct move {
  span_t memory;
  mapping_t *mapping;
  galop_event_t *copied; /* at the end of a batch */
} move_t;

typedef struct plan {
  pool_t *pool;
  const device_ops_t *ops;
  int id;
  move_t *moves;
  size_t count, bytes;
} plan_t;

static void plan_range(plan_t *plan, range_t *range, bool vacant) {
  for (size_t page = 0; page < range->used_pages; page++) {
    mapping_t *mapping = &range->mapping_at[page];
    span_t memory = mapping_span(range, page);
    if (!mapping->pages || mapping->is_vacant != vacant || (!vacant && is_pinned(memory)))
      continue;
    plan->moves[plan->count++] = (move_t){memory, mapping, NULL};
    plan->bytes += memory.bytes;
  }
}

/* The copies of large mappings give the slower work on small ones time to run behind them. */
static int largest_first(const void *a, const void *b) {
  size_t left = ((const move_t *)a)->memory.bytes, right = ((const move_t *)b)->memory.bytes;
  return (left < right) - (left > right);
}

/* Lists the mappings that are vacant, or those that can become so. */
static galop_status_t plan_moves(pool_t *pool, bool vacant, plan_t *plan) {
  *plan = (plan_t){.pool = pool, .id = pool->upstream->device.device_id};
  GALOP_TRY(device_open(pool->upstream->device, &plan->ops));
  plan->moves = calloc(pool->stats.reserved_bytes / pool->page_bytes + 1, sizeof *plan->moves);
  if (!plan->moves)
    return FAIL_MEMORY();
  for (size_t i = 0; i < pool->span_count; i++)
    plan_range(plan, (range_t *)pool->spans[i], vacant);
  qsort(plan->moves, plan->count, sizeof *plan->moves, largest_first);
  return GALOP_OK;
}

static void plan_destroy(plan_t *plan) {
  for (size_t i = 0; i < plan->count; i++)
    object_discard(plan->moves[i].copied);
  free(plan->moves);
}

static void set_vacant(pool_t *pool, const move_t *move, bool is_vacant) {
  move->mapping->is_vacant = is_vacant;
  pool->vacant_bytes += is_vacant ? move->memory.bytes : -move->memory.bytes;
}

static void set_asleep(pool_t *pool, bool is_asleep) {
  pool->is_asleep = is_asleep;
  for (size_t i = 0; i < pool->span_count; i++) {
    range_t *range = (range_t *)pool->spans[i];
    is_asleep ? asleep_add(&range->sleeping, range->span.base, range->span.bytes)
              : asleep_remove(&range->sleeping);
  }
}

static char *saved_contents(const pool_t *pool, const move_t *move) {
  return pool->backup.base + move->mapping->saved_at * pool->page_bytes;
}

/* This goes past galop_copy, which refuses memory that is asleep. */
static galop_status_t queue_copy(const plan_t *plan, void *to, const void *from, size_t bytes) {
  return plan->ops->copy(plan->id, plan->pool->own_stream->handle, to, from, bytes);
}

/* Waits even after a failure, since the copies use the backup and the mappings. */
static galop_status_t finish_copies(const pool_t *pool, galop_status_t status) {
  char cause[MESSAGE_BYTES] = "";
  text_append(cause, sizeof cause, "%s", galop_error_message());
  bool was_cancellable = wait_set_cancellable(false);
  galop_status_t finished = galop_stream_sync(pool->own_stream, 0);
  wait_set_cancellable(was_cancellable);
  return status == GALOP_OK ? finished : GALOP_FAIL(status, "%s", cause);
}

static galop_status_t queue_saves(plan_t *plan) {
  pool_t *pool = plan->pool;
  for (size_t i = 0, offset = 0, batch = 0; i < plan->count; i++) {
    move_t *move = &plan->moves[i];
    move->mapping->saved_at = (uint32_t)(offset / pool->page_bytes);
    GALOP_TRY(queue_copy(plan, saved_contents(pool, move), move->memory.base, move->memory.bytes));
    offset += move->memory.bytes;
    if (offset - batch >= BATCH_BYTES || i + 1 == plan->count) {
      GALOP_TRY(stream_mark(pool->own_stream, &move->copied));
      batch = offset;
    }
  }
  return GALOP_OK;
}

static galop_status_t vacate(const plan_t *plan, bool is_saved) {
  for (size_t i = 0, awaited = 0; i < plan->count; i++) {
    const move_t *move = &plan->moves[i];
    for (; is_saved && awaited <= i; awaited++) {
      while (!plan->moves[awaited].copied)
        awaited++;
      GALOP_TRY(galop_event_sync(plan->moves[awaited].copied, 0));
    }
    GALOP_TRY(plan->ops->unmap(plan->id, move->memory.base, move->memory.bytes));
    move->mapping->is_saved = is_saved;
    set_vacant(plan->pool, move, true);
    if (plan->ops == &cpu_device_ops) /* so that an array that still points here reads zeros */
      GALOP_TRY(plan->ops->map(plan->id, move->memory.base, move->memory.bytes));
  }
  return GALOP_OK;
}

static galop_status_t save_and_vacate(plan_t *plan) {
  pool_t *pool = plan->pool;
  GALOP_TRY(pool_open_own_stream(pool));
  GALOP_TRY(backup_reserve(&pool->backup, plan->id, plan->bytes));
  galop_status_t status = queue_saves(plan);
  return finish_copies(pool, status == GALOP_OK ? vacate(plan, true) : status);
}

static galop_status_t fall_asleep(pool_t *pool, bool keep) {
  bool on_cpu = pool->upstream->device.device_type == kDLCPU;
  GALOP_TRY(shrink_all(pool, 0));
  set_asleep(pool, true);
  if (keep && on_cpu)
    return GALOP_OK;
  if (on_cpu)
    unshare_unpinned(pool);
  if (!keep)
    backup_free(&pool->backup);
  plan_t plan;
  galop_status_t status = plan_moves(pool, false, &plan);
  if (status == GALOP_OK)
    status = keep ? save_and_vacate(&plan) : vacate(&plan, false);
  plan_destroy(&plan);
  return status;
}

/* Counts the moves that have got their pages in `*mapped`. */
static galop_status_t map_and_restore(const plan_t *plan, size_t *mapped) {
  while (*mapped < plan->count) {
    const move_t *move = &plan->moves[*mapped];
    GALOP_TRY(plan->ops->map(plan->id, move->memory.base, move->memory.bytes));
    ++*mapped;
    if (move->mapping->is_saved)
      GALOP_TRY(queue_copy(plan, move->memory.base, saved_contents(plan->pool, move),
                           move->memory.bytes));
  }
  return GALOP_OK;
}

static galop_status_t refill(const plan_t *plan) {
  size_t mapped = 0;
  galop_status_t status = finish_copies(plan->pool, map_and_restore(plan, &mapped));
  for (const move_t *move = plan->moves; move < plan->moves + mapped; move++)
    if (status == GALOP_OK)
      set_vacant(plan->pool, move, false);
    else
      plan->ops->unmap(plan->id, move->memory.base, move->memory.bytes);
  return status == GALOP_OK
             ? GALOP_OK
             : GALOP_FAIL(status, "cannot wake a pool that needs %zu bytes of %s: %s", plan->bytes,
                          device_name(plan->pool->upstream->device).text, galop_error_message());
}

static galop_status_t wake_up(pool_t *pool) {
  plan_t plan;
  galop_status_t status = plan_moves(pool, true, &plan);
  if (status == GALOP_OK)
    status = refill(&plan);
  plan_destroy(&plan);
  if (status == GALOP_OK)
    set_asleep(pool, false);
  return status;
}

static galop_status_t sleep_in_turn(pool_t *pool, bool keep) {
  if (pool->is_asleep)
    return GALOP_OK;
  GALOP_TRY(galop_device_sync(pool->upstream->device, 0));
  pthread_mutex_lock(&pool->lock);
  galop_status_t status = fall_asleep(pool, keep);
  if (status != GALOP_OK && !pool->vacant_bytes)
    set_asleep(pool, false);
  pool_unlock(pool);
  return status;
}

galop_status_t pool_sleep(void *self, bool keep) {
  pool_t *pool = self;
  if (!pool->page_bytes)
    return GALOP_FAIL(GALOP_ERR_UNAVAILABLE, "only a pool directly over plain CPU or CUDA memory "
                                             "can sleep, since it maps its own pages");
  pthread_mutex_lock(&pool->sleep_lock);
  galop_status_t status = sleep_in_turn(pool, keep);
  pthread_mutex_unlock(&pool->sleep_lock);
  return status;
}

galop_status_t pool_wake(void *self) {
  pool_t *pool = self;
  pthread_mutex_lock(&pool->sleep_lock);
  pthread_mutex_lock(&pool->lock);
  /* What was freed meanwhile needs no pages. */
  galop_status_t status = pool->is_asleep ? shrink_all(pool, 0) : GALOP_OK;
  if (status == GALOP_OK && pool->is_asleep)
    status = wake_up(pool);
  pool_unlock(pool);
  pthread_mutex_unlock(&pool->sleep_lock);
  return status;
}
