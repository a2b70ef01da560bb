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

/* Adds `own` to `slot`, and copies the sum to `to`, which may be `own`. */
typedef void sum_in_slot_t(char *slot, char *to, const char *own, size_t bytes);

/* A slot is memory that one peer has just written, and that this rank writes next. */
typedef struct cpu_loops {
  reduce_t *reduce[NUMBER_NONE];
  sum_in_slot_t *sum_in_slot[NUMBER_NONE]; /* NULL for float8 and bool */
  void (*scale)(const scaling_t *scaling);
  void (*norm)(const norm_t *norm);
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
