/* The CPU's loops for slots and large results, which a collective picks only on some processors and
 * at some sizes. Each must write what the plain loop does, and no byte around it. */
#include "check.h"

#include "comm/reduce.h"

#include <stdlib.h>
#include <string.h>

#define INSTRUCTION_SETS "portable avx2 avx512"

enum { ROOM = 8192 };

static const size_t sizes[] = {0, 8, 56, 64, 72, 1016, 1024, 1032, 1088, 5000};
static const size_t offsets[] = {0, 1, 24, 63};

typedef struct buffer {
  _Alignas(64) char bytes[ROOM];
} buffer_t;

static const cpu_loops_t *loops_of_variant(void) {
  setenv("GALOP_CPU", test_variant(), 1);
  if (strcmp(isa_name(host_isa()), test_variant()) != 0)
    skip_because("this CPU lacks that instruction set");
  return cpu_loops_choose();
}

/* Finite in every floating-point type. */
static buffer_t pattern(size_t step) {
  buffer_t out;
  for (size_t i = 0; i < ROOM; i++)
    out.bytes[i] = (char)(i * step % 61);
  return out;
}

static void check_sum(const cpu_loops_t *loops, number_t number, size_t at, size_t bytes,
                      bool in_place) {
  buffer_t slot = pattern(7), own = pattern(11), other = pattern(13);
  buffer_t *to = in_place ? &own : &other, expected_slot = slot, expected_to = *to;
  const char *inputs[] = {own.bytes + at, slot.bytes};
  loops->reduce[number](expected_slot.bytes, inputs, 2, bytes, GALOP_SUM);
  memcpy(expected_to.bytes + at, expected_slot.bytes, bytes);
  loops->sum_in_slot[number](slot.bytes, to->bytes + at, own.bytes + at, bytes);
  assert_memory_equal(&slot, &expected_slot, ROOM);
  assert_memory_equal(to, &expected_to, ROOM);
}

TEST_ON(a_sum_in_a_slot_reaches_both_places, INSTRUCTION_SETS) {
  const cpu_loops_t *loops = loops_of_variant();
  for (number_t number = 0; number < NUMBER_NONE; number++)
    for (size_t i = 0; loops->sum_in_slot[number] && i < COUNT_OF(sizes); i++)
      for (size_t j = 0; j < COUNT_OF(offsets); j++) {
        check_sum(loops, number, offsets[j], sizes[i], false);
        check_sum(loops, number, offsets[j], sizes[i], true);
      }
}

static void check_copy(void (*copy)(char *, const char *, size_t), size_t at, size_t bytes) {
  buffer_t from = pattern(7), to = pattern(11), expected = to;
  memcpy(expected.bytes + at, from.bytes, bytes);
  copy(to.bytes + at, from.bytes, bytes);
  assert_memory_equal(&to, &expected, ROOM);
}

TEST_ON(copies_take_any_size_and_alignment, INSTRUCTION_SETS) {
  const cpu_loops_t *loops = loops_of_variant();
  for (size_t i = 0; i < COUNT_OF(sizes); i++)
    for (size_t j = 0; j < COUNT_OF(offsets); j++) {
      check_copy(loops->copy_from_slot, offsets[j], sizes[i] + j);
      check_copy(loops->copy_past_cache, offsets[j], sizes[i] + j);
    }
}
