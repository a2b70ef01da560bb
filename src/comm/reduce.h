/* The CPU's inner loops. reduce.c is compiled once for each instruction set, and all give the same
 * bits, in any floating-point mode. No pointer need be aligned. */
#ifndef GALOP_COMM_REDUCE_H
#define GALOP_COMM_REDUCE_H

#include "base/host.h"
#include "comm/norm.h"
#include "comm/reduction.h"

/* Combines `count` inputs of `bytes` each, in order. `out` may be one of them. */
typedef void reduce_t(char *out, const char *const *inputs, int count, size_t bytes,
                      galop_reduction_t reduction);

/* Sums `count` inputs, in order, into as many outputs. Each may be the input of the same index. */
typedef void sum_in_slots_t(char *const *outputs, const char *const *inputs, int count,
                            size_t bytes);

/* A stretch of a reduction. A partial result is in the type that the elements are combined in. */
typedef struct carry {
  char *out;
  const char *before; /* the partial result of the earlier inputs, or NULL if there are none */
  const char *const *inputs;
  int count;
  size_t bytes; /* of an input */
  galop_reduction_t reduction;
  int total; /* how many inputs there have been if these are the last; 0 to leave `out` partial */
} carry_t;

static inline bool can_carry(number_t number, galop_reduction_t reduction) {
  return number <= NUMBER_BFLOAT16 && reduction < GALOP_AND &&
         (reduction != GALOP_AVG || number > NUMBER_UINT64);
}

/* How many times larger a partial result is than an input. */
static inline size_t carry_widening(number_t number) {
  return number == NUMBER_FLOAT16 || number == NUMBER_BFLOAT16 ? 2 : 1;
}

/* A slot is memory that one peer has just written, and that this rank writes next. */
typedef struct cpu_loops {
  reduce_t *reduce[NUMBER_NONE];
  sum_in_slots_t *sum_in_slots[NUMBER_NONE]; /* NULL for float8 and bool */
  void (*carry[NUMBER_BFLOAT16 + 1])(const carry_t *carry);
  void (*scale)(const scaling_t *scaling);
  void (*norm)(const norm_t *norm);
  void (*copy_to_slot)(char *slot, const char *from, size_t bytes); /* that a peer has read */
  void (*copy_from_slot)(char *to, const char *slot, size_t bytes);
  /* For a destination too large to stay in cache. */
  void (*copy_past_cache)(char *to, const char *from, size_t bytes);
} cpu_loops_t;

extern const cpu_loops_t cpu_loops_portable, cpu_loops_avx2, cpu_loops_avx512;

static inline const cpu_loops_t *cpu_loops_choose(void) {
#if defined(__x86_64__)
  isa_t isa = host_isa();
  if (isa != ISA_PORTABLE)
    return isa == ISA_AVX512 ? &cpu_loops_avx512 : &cpu_loops_avx2;
#endif
  return &cpu_loops_portable;
}

#endif
