/* An arena that maps its own pages. It grows upward through a reserved range of addresses, so new
 * memory merges with the free block below it, and any idle pages can be taken out again. */
#include "memory/pool/range.h"

#include <stdlib.h>

#define FIRST_RANGES ((size_t)8 << 30)

static const block_t *growing_block(const arena_t *arena) {
  const range_t *range = arena->ranges;
  return range ? heap_free_top(&arena->heap, page_address(range, range->used_pages)) : NULL;
}

/* Mappings come and go whole. They grow with the pool, so that their number stays in the hundreds.
 */
static size_t mapping_bytes(const pool_t *pool, size_t growth) {
  size_t bytes = pool->page_bytes;
  while (bytes * 512 < MAX(pool->highest_live_bytes, pool->stats.live_bytes + growth) &&
         bytes < (256u << 20))
    bytes *= 2;
  return bytes;
}

static bool range_has_room(const arena_t *arena, size_t bytes) {
  const range_t *range = arena->ranges;
  return range && bytes / arena->pool->page_bytes <= range->pages - range->used_pages;
}

size_t mapping_needed(const arena_t *arena, size_t bytes) {
  const block_t *top = growing_block(arena);
  size_t page = arena->pool->page_bytes;
  size_t rest = round_up(bytes - (top ? MIN(top->bytes, bytes - 1) : 0), page);
  return range_has_room(arena, rest) ? rest : round_up(bytes, page);
}

static void drop_range(range_t *range) {
  arena_t *arena = range->span.arena;
  range_t **link = &arena->ranges;
  while (*link != range)
    link = &(*link)->next;
  *link = range->next;
  span_remove(&range->span);
  asleep_remove(&range->sleeping);
  if (!range->mapped_pages)
    arena->stream->ops->unreserve(arena->stream->device.device_id, range->span.base,
                                  range->span.bytes);
  free(range);
}

void mapping_drop_ranges(arena_t *arena) {
  while (arena->ranges)
    drop_range(arena->ranges);
}

/* Ranges shrink as they multiply, so that thousands of streams do not use up the addresses. */
static size_t range_bytes(const arena_t *arena, size_t needed) {
  const pool_t *pool = arena->pool;
  size_t mapped = 0, share = FIRST_RANGES / (1 + pool->span_count / 8);
  for (const range_t *range = arena->ranges; range; range = range->next)
    mapped += range->mapped_pages * pool->page_bytes;
  return round_up(MAX(share, needed + 4 * mapped), pool->page_bytes);
}

static galop_status_t add_range(arena_t *arena, size_t bytes) {
  pool_t *pool = arena->pool;
  const galop_stream_t *stream = arena->stream;
  size_t size = range_bytes(arena, bytes);
  char *base;
  GALOP_TRY(spans_make_room(pool));
  if (stream->ops->reserve(stream->device.device_id, size, &base) != GALOP_OK) {
    size = bytes; /* addresses may be rationed */
    GALOP_TRY(stream->ops->reserve(stream->device.device_id, size, &base));
  }
  range_t *range = calloc(1, sizeof *range + size / pool->page_bytes * sizeof *range->mapping_at);
  if (!range) {
    stream->ops->unreserve(stream->device.device_id, base, size);
    return FAIL_MEMORY();
  }
  *range = (range_t){
      .span = {base, size, arena}, .next = arena->ranges, .pages = size / pool->page_bytes};
  span_add(&range->span);
  arena->ranges = range;
  arena->heap.cap.address = NULL; /* a block may not span ranges, even if they touch */
  return GALOP_OK;
}

static galop_status_t map_more(arena_t *arena, range_t *range, size_t bytes) {
  pool_t *pool = arena->pool;
  const galop_stream_t *stream = arena->stream;
  for (size_t piece = mapping_bytes(pool, bytes); bytes; bytes -= piece) {
    piece = MIN(bytes, piece);
    char *address = page_address(range, range->used_pages);
    GALOP_TRY(stream->ops->map(stream->device.device_id, address, piece));
    if (!heap_grow(&arena->heap, address, piece)) {
      stream->ops->unmap(stream->device.device_id, address, piece);
      return FAIL_MEMORY();
    }
    size_t pages = piece / pool->page_bytes;
    range->mapping_at[range->used_pages] = (mapping_t){.pages = (uint32_t)pages};
    range->used_pages += pages;
    range->mapped_pages += pages;
    pool->stats.reserved_bytes += piece;
  }
  return GALOP_OK;
}

galop_status_t mapping_grow(arena_t *arena, size_t bytes) {
  if (!range_has_room(arena, bytes))
    GALOP_TRY(add_range(arena, bytes));
  galop_status_t status = map_more(arena, arena->ranges, bytes);
  if (!arena->ranges->mapped_pages)
    drop_range(arena->ranges);
  return status;
}

typedef struct idle {
  block_t *block;
  range_t *range;
  size_t page;
} idle_t;

/* A mapping that lies wholly in a free block. Small blocks come first, as the least useful. */
static bool find_idle(const arena_t *arena, bool spare_top, idle_t *idle) {
  size_t page_bytes = arena->pool->page_bytes;
  const block_t *spared = spare_top ? growing_block(arena) : NULL;
  for (block_t *block = heap_first_free(&arena->heap, page_bytes); block;
       block = heap_next_free(&arena->heap, block)) {
    range_t *range = (range_t *)span_find(arena->pool, block->address);
    size_t offset = (size_t)(block->address - range->span.base),
           end = (offset + block->bytes) / page_bytes;
    for (size_t page = (offset + page_bytes - 1) / page_bytes; block != spared && page < end;
         page++)
      if (range->mapping_at[page].pages && page + range->mapping_at[page].pages <= end) {
        *idle = (idle_t){block, range, page};
        return true;
      }
  }
  return false;
}

bool mapping_has_idle(const arena_t *arena, bool spare_top) {
  return find_idle(arena, spare_top, &(idle_t){0});
}

span_t mapping_cut(arena_t *arena, bool spare_top) {
  idle_t idle;
  if (!find_idle(arena, spare_top, &idle))
    return (span_t){0};
  span_t mapping = mapping_span(idle.range, idle.page);
  if (!heap_cut(&arena->heap, idle.block, mapping.base, mapping.bytes))
    return (span_t){0};
  idle.range->mapping_at[idle.page].pages = 0;
  return mapping;
}

void mapping_unmap(span_t mapping) {
  const arena_t *arena = mapping.arena;
  range_t *range = (range_t *)span_find(arena->pool, mapping.base);
  if (range->mapping_at[(size_t)(mapping.base - range->span.base) / arena->pool->page_bytes]
          .is_vacant)
    arena->pool->vacant_bytes -= mapping.bytes;
  else /* This fails only once the device has, and then the pages are lost either way. */
    arena->stream->ops->unmap(arena->stream->device.device_id, mapping.base, mapping.bytes);
  range->mapped_pages -= mapping.bytes / arena->pool->page_bytes;
  if (!range->mapped_pages)
    drop_range(range);
}
