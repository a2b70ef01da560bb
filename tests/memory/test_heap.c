/* The pool's books under seeded random use, against a map of who owns each unit of addresses. */
#include "check.h"
#include "memory/heap.h"

#include <stdlib.h>

enum { UNIT = GALOP_ALIGNMENT, UNITS = 1 << 14, SLOTS = 200 };
enum { ABSENT, FREE, TAKEN };

static char space[(size_t)UNITS * UNIT], owner[UNITS];

static size_t unit_of(const char *address) {
  return (size_t)(address - space) / UNIT;
}

static void change(const char *address, size_t bytes, char from, char to) {
  for (size_t unit = unit_of(address); unit < unit_of(address + bytes); unit++) {
    assert_int_equal(owner[unit], from);
    owner[unit] = to;
  }
}

/* The free blocks are exactly the longest runs of free units. */
static size_t check_and_find_largest(const heap_t *heap) {
  size_t listed = 0, free_units = 0, largest = 0;
  for (const block_t *block = heap_first_free(heap, 0); block;
       block = heap_next_free(heap, block)) {
    size_t begin = unit_of(block->address), end = begin + block->bytes / UNIT;
    change(block->address, block->bytes, FREE, FREE);
    assert_true((begin == 0 || owner[begin - 1] != FREE) && (end == UNITS || owner[end] != FREE));
    assert_true(!block->above || (block->above->below == block &&
                                  block->above->address == block->address + block->bytes));
    listed += end - begin;
    largest = block->bytes > largest ? block->bytes : largest;
  }
  for (size_t unit = 0; unit < UNITS; unit++)
    free_units += owner[unit] == FREE;
  assert_int_equal(listed, free_units);
  assert_int_equal(heap_largest_free(heap), largest);
  assert_true(!largest || heap_has_room(heap, largest));
  assert_false(heap_has_room(heap, largest + UNIT));
  return largest;
}

TEST(the_books_stay_exact_under_takes_frees_growth_and_cuts) {
  static heap_t heap;
  block_t *taken[SLOTS] = {0};
  unsigned seed = 1;
  size_t top = 0;
  for (int step = 0; step < 6000; step++) {
    size_t largest = check_and_find_largest(&heap);
    size_t bytes = UNIT * (1 + (size_t)rand_r(&seed) % (2u << rand_r(&seed) % 7));
    block_t **slot = &taken[rand_r(&seed) % SLOTS],
            *idle = heap_first_free(&heap, bytes + 2L * UNIT);
    if (step % 40 == 0 && idle && idle->bytes >= bytes) {
      char *address = idle->address +
                      (step % 80 ? idle->bytes - bytes : (idle->bytes - bytes) / UNIT / 2 * UNIT);
      change(address, bytes, FREE, ABSENT);
      assert_true(heap_cut(&heap, idle, address, bytes));
    } else if (*slot) {
      assert_ptr_equal(heap_find(&heap, (*slot)->address), *slot);
      change((*slot)->address, (*slot)->bytes, TAKEN, FREE);
      heap_give_back(&heap, *slot);
      *slot = NULL;
    } else if ((*slot = heap_take(&heap, bytes))) {
      change((*slot)->address, bytes, FREE, TAKEN);
    } else {
      assert_true(largest < bytes && top + bytes <= sizeof space);
      change(space + top, bytes, ABSENT, FREE);
      assert_true(heap_grow(&heap, space + top, bytes));
      top += bytes;
    }
  }
  heap_destroy(&heap);
}
