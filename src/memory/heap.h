/* Blocks carved from segments of address space. A heap only keeps the books, outside the memory
 * itself, so the addresses may be a GPU's. It is not thread-safe.
 *
 * Free blocks sit in bins by size, sixteen to each power of two, with a bitmap of the bins in use,
 * so finding a close fit takes constant time. */
#ifndef GALOP_MEMORY_HEAP_H
#define GALOP_MEMORY_HEAP_H

#include <galop/memory.h>

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum { HEAP_LEVELS = 56, HEAP_BINS_PER_LEVEL = 16 };

typedef struct block {
  char *address;
  size_t bytes;
  bool free;
  /* For the heap's user. */
  bool retired;   /* taken, but no longer by a caller */
  unsigned holds; /* on its reuse */
  size_t asked;   /* the part of `bytes` that the caller has */
  struct use *uses;
  struct shared_pages *shared;
  struct block *below, *above;   /* neighbours in the segment; NULL at its ends */
  struct block *previous, *next; /* in its bin if free; else `next` is in its hash chain */
} block_t;

/* A zeroed heap is empty. */
typedef struct heap {
  uint64_t levels_in_use;
  uint16_t bins_in_use[HEAP_LEVELS];
  block_t *bins[HEAP_LEVELS][HEAP_BINS_PER_LEVEL];
  block_t **taken; /* hash table by address */
  size_t taken_slots, taken_count;
  block_t cap;    /* stands above the segment that heap_grow last added to */
  block_t *spare; /* records that describe nothing, for reuse */
} heap_t;

/* Frees the records. The segments are the caller's to give back. */
void heap_destroy(heap_t *heap);

/* Sizes here are multiples of GALOP_ALIGNMENT. False when host memory is short. */
bool heap_add_segment(heap_t *heap, char *address, size_t bytes);

/* After this has succeeded, adding a segment cannot fail. */
bool heap_prepare(heap_t *heap);

/* A segment that is wholly free and has at least `bytes`, or NULL. */
block_t *heap_free_segment(const heap_t *heap, size_t bytes);

/* Takes out such a segment, and stores its size in `*bytes`. NULL if there is none. */
char *heap_remove_segment(heap_t *heap, size_t *bytes);

bool heap_has_room(const heap_t *heap, size_t bytes);

/* NULL if no free block is large enough, or host memory is short. */
block_t *heap_take(heap_t *heap, size_t bytes);
block_t *heap_take_aligned(heap_t *heap, size_t bytes, size_t alignment); /* a power of two */

static inline block_t **chain_of(block_t **table, size_t slots, const void *address) {
  uint64_t hash = (uintptr_t)address / GALOP_ALIGNMENT * UINT64_C(0x9e3779b97f4a7c15);
  return &table[hash >> (__builtin_clzll(slots) + 1)];
}

/* The taken block that starts at `address`, or NULL. Every release asks, so it is inline. */
static inline block_t *heap_find(const heap_t *heap, const void *address) {
  block_t *block = heap->taken ? *chain_of(heap->taken, heap->taken_slots, address) : NULL;
  while (block && block->address != address)
    block = block->next;
  return block;
}

/* The taken blocks in no order, from NULL to NULL. */
block_t *heap_next_taken(const heap_t *heap, const block_t *block);

/* Frees a taken block and merges it with its free neighbours. */
void heap_give_back(heap_t *heap, block_t *block);

/* Adds memory, which continues the previous growth if it lies just above it. A heap has either
 * such growth or segments, not both. */
bool heap_grow(heap_t *heap, char *address, size_t bytes);

/* The free block that growth at `address` would extend, or NULL. */
block_t *heap_free_top(const heap_t *heap, const char *address);

/* Takes part of a free block out of the heap. False when host memory is short. */
bool heap_cut(heap_t *heap, block_t *block, char *address, size_t bytes);

/* Free blocks, roughly from small to large, starting with the bin of `bytes`. */
block_t *heap_first_free(const heap_t *heap, size_t bytes);
block_t *heap_next_free(const heap_t *heap, const block_t *block);

size_t heap_largest_free(const heap_t *heap);

#endif
