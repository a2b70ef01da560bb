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

/* The last input is the rank's own, and the others are slots. */
static void check_sum(const cpu_loops_t *loops, number_t number, int count, size_t at, size_t bytes,
                      bool in_place) {
  enum { MOST = 5 };
  buffer_t got[MOST + 1], expected[MOST + 1], sum;
  const char *inputs[MOST];
  char *outputs[MOST];
  for (int i = 0; i <= MOST; i++)
    got[i] = expected[i] = pattern(7 + (size_t)i);
  for (int i = 0; i < count; i++)
    inputs[i] = outputs[i] = got[i].bytes + (i == count - 1 ? at : 0);
  if (!in_place)
    outputs[count - 1] = got[count].bytes + at;
  loops->reduce[number](sum.bytes, inputs, count, bytes, GALOP_SUM);
  for (int i = 0; i < count; i++)
    memcpy((char *)expected + (outputs[i] - (char *)got), sum.bytes, bytes);
  loops->sum_in_slots[number](outputs, inputs, count, bytes);
  assert_int_equal(memcmp(got, expected, sizeof got), 0);
}

TEST_ON(a_sum_in_slots_reaches_every_place, INSTRUCTION_SETS) {
  const cpu_loops_t *loops = loops_of_variant();
  for (number_t number = 0; number < NUMBER_NONE; number++)
    for (size_t i = 0; loops->sum_in_slots[number] && i < COUNT_OF(sizes); i++)
      for (size_t j = 0; j < COUNT_OF(offsets); j++)
        for (int count = 2; count <= 5; count += 3) {
          check_sum(loops, number, count, offsets[j], sizes[i], false);
          check_sum(loops, number, count, offsets[j], sizes[i], true);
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
      check_copy(loops->copy_to_slot, offsets[j], sizes[i] + j);
      check_copy(loops->copy_from_slot, offsets[j], sizes[i] + j);
      check_copy(loops->copy_past_cache, offsets[j], sizes[i] + j);
    }
}
