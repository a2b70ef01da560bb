#include "memory/heap.h"

#include "base/common.h"

#include <stdlib.h>

typedef struct bin {
  unsigned level, index;
} bin_t;

static bin_t bin_of(size_t bytes) {
  size_t units = bytes / GALOP_ALIGNMENT;
  if (units < HEAP_BINS_PER_LEVEL)
    return (bin_t){0, (unsigned)units};
  unsigned shift = 63 - (unsigned)__builtin_clzll(units) - 4;
  return (bin_t){shift + 1, (unsigned)(units >> shift) - HEAP_BINS_PER_LEVEL};
}

static void bin_insert(heap_t *heap, block_t *block) {
  bin_t bin = bin_of(block->bytes);
  block_t **first = &heap->bins[bin.level][bin.index];
  block->free = true;
  block->retired = false;
  block->previous = NULL;
  block->next = *first;
  if (*first)
    (*first)->previous = block;
  *first = block;
  heap->bins_in_use[bin.level] |= (uint16_t)(1u << bin.index);
  heap->levels_in_use |= UINT64_C(1) << bin.level;
}

static void bin_remove(heap_t *heap, block_t *block) {
  block->free = false;
  if (block->next)
    block->next->previous = block->previous;
  if (block->previous) {
    block->previous->next = block->next;
    return;
  }
  bin_t bin = bin_of(block->bytes);
  heap->bins[bin.level][bin.index] = block->next;
  if (block->next)
    return;
  heap->bins_in_use[bin.level] &= (uint16_t) ~(1u << bin.index);
  if (!heap->bins_in_use[bin.level])
    heap->levels_in_use &= ~(UINT64_C(1) << bin.level);
}

/* The first block of the next bin in use above `bin`. */
static block_t *first_above(const heap_t *heap, bin_t bin) {
  unsigned bins = heap->bins_in_use[bin.level] & (~1u << bin.index);
  if (!bins) {
    uint64_t levels = heap->levels_in_use & (~UINT64_C(1) << bin.level);
    if (!levels)
      return NULL;
    bin.level = (unsigned)__builtin_ctzll(levels);
    bins = heap->bins_in_use[bin.level];
  }
  return heap->bins[bin.level][__builtin_ctz(bins)];
}

block_t *heap_next_free(const heap_t *heap, const block_t *block) {
  return block->next ? block->next : first_above(heap, bin_of(block->bytes));
}

block_t *heap_first_free(const heap_t *heap, size_t bytes) {
  bin_t bin = bin_of(bytes);
  block_t *first = heap->bins[bin.level][bin.index];
  return first ? first : first_above(heap, bin);
}

static block_t *find_fit(const heap_t *heap, size_t bytes) {
  enum { CANDIDATES = 8 };
  bin_t bin = bin_of(bytes);
  block_t *best = NULL, *block = heap->bins[bin.level][bin.index];
  for (int seen = 0; block && seen < CANDIDATES; block = block->next, seen++) {
    if (block->bytes == bytes)
      return block;
    if (block->bytes > bytes && (!best || block->bytes < best->bytes))
      best = block;
  }
  if (!best)
    best = first_above(heap, bin);
  for (; !best && block; block = block->next) /* the last resort, before the pool grows */
    if (block->bytes >= bytes)
      best = block;
  return best;
}

bool heap_has_room(const heap_t *heap, size_t bytes) {
  return find_fit(heap, bytes) != NULL;
}

static block_t *new_record(heap_t *heap) {
  block_t *record = heap->spare;
  if (!record)
    return malloc(sizeof *record);
  heap->spare = record->next;
  return record;
}

static void retire_record(heap_t *heap, block_t *record) {
  record->next = heap->spare;
  heap->spare = record;
}

bool heap_prepare(heap_t *heap) {
  block_t *record = new_record(heap);
  if (record)
    retire_record(heap, record);
  return record;
}

static void chain_insert(block_t **table, size_t slots, block_t *block) {
  block_t **chain = chain_of(table, slots, block->address);
  block->next = *chain;
  *chain = block;
}

static bool grow_table(heap_t *heap) {
  size_t slots = heap->taken_slots ? 4 * heap->taken_slots : 256;
  block_t **table = calloc(slots, sizeof(block_t *));
  if (!table)
    return false;
  for (size_t slot = 0; slot < heap->taken_slots; slot++)
    for (block_t *block = heap->taken[slot], *next; block; block = next) {
      next = block->next;
      chain_insert(table, slots, block);
    }
  free(heap->taken);
  heap->taken = table;
  heap->taken_slots = slots;
  return true;
}

static void free_list(block_t *block) {
  for (block_t *next; block; block = next) {
    next = block->next;
    free(block);
  }
}

void heap_destroy(heap_t *heap) {
  for (size_t level = 0; level < HEAP_LEVELS; level++)
    for (size_t index = 0; index < HEAP_BINS_PER_LEVEL; index++)
      free_list(heap->bins[level][index]);
  for (size_t slot = 0; slot < heap->taken_slots; slot++)
    free_list(heap->taken[slot]);
  free_list(heap->spare);
  free(heap->taken);
}

bool heap_add_segment(heap_t *heap, char *address, size_t bytes) {
  block_t *block = new_record(heap);
  if (!block)
    return false;
  *block = (block_t){.bytes = bytes};
  block->address = address;
  bin_insert(heap, block);
  return true;
}

block_t *heap_free_segment(const heap_t *heap, size_t bytes) {
  block_t *block = heap_first_free(heap, bytes);
  while (block && (block->below || block->above || block->bytes < bytes))
    block = heap_next_free(heap, block);
  return block;
}

char *heap_remove_segment(heap_t *heap, size_t *bytes) {
  block_t *block = heap_free_segment(heap, *bytes);
  if (!block)
    return NULL;
  bin_remove(heap, block);
  retire_record(heap, block);
  *bytes = block->bytes;
  return block->address;
}

static block_t *take_from(heap_t *heap, block_t *block, size_t bytes) {
  block_t *rest = NULL;
  if (!block || (2 * heap->taken_count >= heap->taken_slots && !grow_table(heap)))
    return NULL;
  if (block->bytes > bytes) {
    rest = new_record(heap);
    if (!rest)
      return NULL;
  }
  bin_remove(heap, block);
  if (rest) {
    *rest = (block_t){.address = block->address + bytes,
                      .bytes = block->bytes - bytes,
                      .below = block,
                      .above = block->above};
    if (rest->above)
      rest->above->below = rest;
    block->above = rest;
    block->bytes = bytes;
    bin_insert(heap, rest);
  }
  chain_insert(heap->taken, heap->taken_slots, block);
  heap->taken_count++;
  return block;
}

FLATTEN block_t *heap_take(heap_t *heap, size_t bytes) {
  return take_from(heap, find_fit(heap, bytes), bytes);
}

static size_t gap_before(const block_t *block, size_t alignment) {
  return -(uintptr_t)block->address & (alignment - 1);
}

static block_t *find_aligned_fit(const heap_t *heap, size_t bytes, size_t alignment) {
  block_t *block = find_fit(heap, bytes);
  if (!block || gap_before(block, alignment) + bytes <= block->bytes)
    return block;
  if ((block = find_fit(heap, bytes + alignment)))
    return block;
  block = heap_first_free(heap, bytes);
  while (block && gap_before(block, alignment) + bytes > block->bytes)
    block = heap_next_free(heap, block);
  return block;
}

block_t *heap_take_aligned(heap_t *heap, size_t bytes, size_t alignment) {
  block_t *block = find_aligned_fit(heap, bytes, alignment);
  if (!block || !gap_before(block, alignment))
    return take_from(heap, block, bytes);
  block_t *gap = take_from(heap, block, gap_before(block, alignment));
  if (!gap)
    return NULL;
  block = take_from(heap, gap->above, bytes);
  heap_give_back(heap, gap);
  return block;
}

block_t *heap_next_taken(const heap_t *heap, const block_t *block) {
  if (block && block->next)
    return block->next;
  size_t slot =
      block ? (size_t)(chain_of(heap->taken, heap->taken_slots, block->address) - heap->taken) + 1
            : 0;
  while (slot < heap->taken_slots && !heap->taken[slot])
    slot++;
  return slot < heap->taken_slots ? heap->taken[slot] : NULL;
}

static void absorb_above(heap_t *heap, block_t *block) {
  block_t *above = block->above;
  block->bytes += above->bytes;
  block->above = above->above;
  if (block->above)
    block->above->below = block;
  retire_record(heap, above);
}

static void merge_and_free(heap_t *heap, block_t *block) {
  if (block->above && block->above->free) {
    bin_remove(heap, block->above);
    absorb_above(heap, block);
  }
  if (block->below && block->below->free) {
    block = block->below;
    bin_remove(heap, block);
    absorb_above(heap, block);
  }
  bin_insert(heap, block);
}

FLATTEN void heap_give_back(heap_t *heap, block_t *block) {
  block_t **link = chain_of(heap->taken, heap->taken_slots, block->address);
  while (*link != block)
    link = &(*link)->next;
  *link = block->next;
  heap->taken_count--;
  merge_and_free(heap, block);
}

bool heap_grow(heap_t *heap, char *address, size_t bytes) {
  block_t *block = new_record(heap), *top = heap->cap.below;
  if (!block)
    return false;
  bool continues = top && heap->cap.address == address;
  *block = (block_t){
      .address = address, .bytes = bytes, .below = continues ? top : NULL, .above = &heap->cap};
  if (top)
    top->above = continues ? block : NULL;
  heap->cap = (block_t){.below = block};
  heap->cap.address = address + bytes;
  merge_and_free(heap, block);
  return true;
}

block_t *heap_free_top(const heap_t *heap, const char *address) {
  block_t *top = heap->cap.below;
  return top && top->free && heap->cap.address == address ? top : NULL;
}

bool heap_cut(heap_t *heap, block_t *block, char *address, size_t bytes) {
  size_t lower_bytes = (size_t)(address - block->address);
  /* A cut from the start needs no record, so a heap can be emptied when memory is short. */
  block_t *upper = lower_bytes ? new_record(heap) : block;
  if (!upper)
    return false;
  bin_remove(heap, block);
  block_t rest = {.bytes = block->bytes - lower_bytes - bytes, .above = block->above};
  rest.address = address + bytes;
  if (lower_bytes) {
    block->bytes = lower_bytes;
    block->above = NULL;
    bin_insert(heap, block);
  } else if (block->below) {
    block->below->above = NULL;
  }
  *upper = rest;
  if (upper->above) /* with nothing left, it starts a segment */
    upper->above->below = upper->bytes ? upper : NULL;
  if (upper->bytes)
    bin_insert(heap, upper);
  else
    retire_record(heap, upper);
  return true;
}

size_t heap_largest_free(const heap_t *heap) {
  size_t largest = 0;
  for (block_t *block = heap_first_free(heap, 0); block; block = heap_next_free(heap, block))
    largest = block->bytes > largest ? block->bytes : largest;
  return largest;
}
