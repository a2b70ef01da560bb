/* Finding the pool and the block behind an address, and describing them to another process. */
#include "memory/export.h"
#include "memory/pool/range.h"
#include "memory/shared_pages.h"

struct pin {
  galop_object_t header;
  pool_t *pool;
  const device_ops_t *ops;
  export_layout_t layout;
  const shared_pages_t *shared; /* on a CPU */
  block_handle_t handle;        /* if the layout is a block */
  LIST_ENTRY(pin) in_pool;
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static LIST_HEAD(, pool) pools; /* the newest first, so each comes before its upstream */

void pool_enlist(pool_t *pool) {
  pthread_mutex_lock(&lock);
  LIST_INSERT_HEAD(&pools, pool, all);
  pthread_mutex_unlock(&lock);
}

void pool_delist(pool_t *pool) {
  pthread_mutex_lock(&lock);
  LIST_REMOVE(pool, all);
  pthread_mutex_unlock(&lock);
}

/* Retained, or NULL. */
static pool_t *pool_holding(const void *address) {
  pool_t *found = NULL;
  pthread_mutex_lock(&lock);
  for (pool_t *pool = LIST_FIRST(&pools); pool && !found; pool = LIST_NEXT(pool, all)) {
    pthread_mutex_lock(&pool->lock);
    found = span_find(pool, address) && object_try_retain(pool) ? pool : NULL;
    pthread_mutex_unlock(&pool->lock);
  }
  pthread_mutex_unlock(&lock);
  return found;
}

bool is_pinned(span_t memory) {
  const pin_t *pin = LIST_FIRST(&memory.arena->pool->pins);
  while (pin && (pin->layout.base >= memory.base + memory.bytes ||
                 memory.base >= pin->layout.base + pin->layout.bytes))
    pin = LIST_NEXT(pin, in_pool);
  return pin;
}

void block_unshare(block_t *block) {
  galop_release(block->shared);
  block->shared = NULL;
}

void unshare_unpinned(pool_t *pool) {
  for (arena_t *arena = TAILQ_FIRST(&pool->arenas); arena; arena = TAILQ_NEXT(arena, in_pool)) {
    arena_lock(arena);
    for (block_t *block = NULL; (block = heap_next_taken(&arena->heap, block));)
      if (block->shared && !is_pinned((span_t){block->address, block->bytes, arena}))
        block_unshare(block);
    arena_unlock(arena);
  }
}

/* On success the arena is left locked. */
static block_t *live_block_holding(arena_t *arena, const char *address, size_t bytes) {
  arena_lock(arena);
  block_t *block = heap_find(&arena->heap, address);
  if (!block)
    while ((block = heap_next_taken(&arena->heap, block)) &&
           (uintptr_t)address - (uintptr_t)block->address >= block->bytes)
      continue;
  if (block && !block->retired && bytes <= block->bytes - (size_t)(address - block->address))
    return block;
  arena_unlock(arena);
  return NULL;
}

/* The caller keeps the block live, so the long copy needs no arena's lock. */
static galop_status_t lay_out_on_cpu(pin_t *pin, arena_t *arena, block_t *block, bool may_move) {
  shared_pages_t *shared = block->shared;
  size_t page = pin->pool->tensor_alignment;
  if (!page)
    return GALOP_FAIL(GALOP_ERR_UNAVAILABLE,
                      "its pool's upstream gives memory that Galop cannot remap");
  if (((uintptr_t)block->address | block->bytes) % page)
    return GALOP_FAIL(
        GALOP_ERR_ARGUMENT,
        "its pages are not its own: allocate it as a tensor, and not with galop_alloc");
  if (!shared && !may_move)
    return GALOP_FAIL(GALOP_ERR_STATE, "a sleep has dropped its contents: share it again");
  if (!shared) {
    GALOP_TRY(shared_pages_create(block->address, block->bytes, &shared));
    arena_lock(arena);
    block->shared = shared;
    arena_unlock(arena);
  }
  pin->shared = shared;
  pin->layout = (export_layout_t){block->address, block->bytes, false};
  return GALOP_OK;
}

static span_t mapping_holding(const pool_t *pool, const char *address) {
  const range_t *range = (range_t *)span_find(pool, address);
  size_t page = (size_t)(address - range->span.base) / pool->page_bytes;
  while (!range->mapping_at[page].pages)
    page--;
  return mapping_span(range, page);
}

static galop_status_t lay_out(pin_t *pin, const char *address, size_t bytes, bool may_move) {
  pool_t *pool = pin->pool;
  DLDevice device = pool->upstream->device;
  if (device.device_type != kDLCPU && device.device_type != kDLCUDA)
    return GALOP_FAIL(GALOP_ERR_UNAVAILABLE,
                      "it is on %s, and only CPU and CUDA memory can be shared",
                      device_name(device).text);
  GALOP_TRY(pool_check_awake(pool));
  GALOP_TRY(device_open(device, &pin->ops));
  const span_t *span = span_find(pool, address);
  block_t *block = span ? live_block_holding(span->arena, address, bytes) : NULL;
  if (!block)
    return GALOP_FAIL(GALOP_ERR_ARGUMENT, "it does not lie within one live allocation of its pool");
  arena_unlock(span->arena);
  if (device.device_type == kDLCPU)
    return lay_out_on_cpu(pin, span->arena, block, may_move);
  if (!pool->page_bytes) {
    pin->layout.is_block = true;
    return pin->ops->export_block(device.device_id, address, &pin->layout.base, &pin->layout.bytes,
                                  &pin->handle);
  }
  span_t first = mapping_holding(pool, address), last = mapping_holding(pool, address + bytes - 1);
  pin->layout = (export_layout_t){first.base, (size_t)(last.base - first.base) + last.bytes, false};
  return GALOP_OK;
}

static void destroy_pin(void *self) {
  pin_t *pin = self;
  if (!pin->pool)
    return;
  pthread_mutex_lock(&pin->pool->lock);
  LIST_REMOVE(pin, in_pool);
  pool_unlock(pin->pool);
  galop_release(pin->pool);
}

galop_status_t pin_create(const void *address, size_t bytes, bool may_move, pin_t **out) {
  static const galop_class_t pin_class = {"pin", destroy_pin};
  pin_t *pin = object_new(&pin_class, sizeof *pin);
  if (!pin)
    return FAIL_MEMORY();
  pool_t *pool = pin->pool = pool_holding(address);
  if (!pool) {
    galop_release(pin);
    return GALOP_FAIL(GALOP_ERR_ARGUMENT, "its memory is not from a caching pool: allocate it from "
                                          "one, or put one over its resource");
  }
  pthread_mutex_lock(&pool->lock);
  LIST_INSERT_HEAD(&pool->pins, pin, in_pool);
  galop_status_t status = lay_out(pin, address, bytes, may_move);
  pool_unlock(pool);
  RETURN_OBJECT(status, pin, out);
}

export_layout_t pin_layout(const pin_t *pin) {
  return pin->layout;
}

galop_status_t pin_piece(const pin_t *pin, size_t offset, export_piece_t *out, int *fd) {
  REQUIRE(offset < pin->layout.bytes);
  *out = (export_piece_t){.bytes = pin->layout.bytes, .handle = pin->handle};
  if (pin->layout.is_block)
    return GALOP_OK;
  if (pin->shared)
    return shared_pages_export(pin->shared, fd, &out->offset);
  pthread_mutex_lock(&pin->pool->lock);
  span_t mapping = mapping_holding(pin->pool, pin->layout.base + offset);
  pool_unlock(pin->pool);
  out->bytes = mapping.bytes;
  return pin->ops->export_pages(pin->pool->upstream->device.device_id, mapping.base, fd);
}
