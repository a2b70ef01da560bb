/* The CPU's inner loops. reduce.c is compiled once for each instruction set, and all give the same
 * bits, in any floating-point mode. No pointer need be aligned. */
#ifndef GALOP_COMM_REDUCE_H
#define GALOP_COMM_REDUCE_H

#include "base/host.h"
#include "comm/norm.h"

#include <galop/comm.h>

/* Combines `count` inputs of `bytes` each, in order. `out` may be one of them. */
typedef void reduce_t(char *out, const char *const *inputs, int count, size_t bytes,
                      galop_reduction_t reduction);

/* Adds `own` to `slot`, and copies the sum to `to`, which may be `own`. */
typedef void sum_in_slot_t(char *slot, char *to, const char *own, size_t bytes);

/* A slot is memory that one peer has just written, and that this rank writes next. */
typedef struct cpu_loops {
  reduce_t *reduce[NUMBER_NONE];
  sum_in_slot_t *sum_in_slot[NUMBER_NONE];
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

static inline number_t number_of(DLDataType dtype) {
  int width = __builtin_ctz(dtype.bits | 128u) - 3; /* 0 to 3 for 8 to 64 bits */
  if (dtype.lanes != 1 || width < 0 || width > 3 || dtype.bits != 8 << width)
    return NUMBER_NONE;
  switch (dtype.code) {
  case kDLInt: return NUMBER_INT8 + width;
  case kDLUInt: return NUMBER_UINT8 + width;
  case kDLFloat: return width ? NUMBER_FLOAT16 + width - 1 : NUMBER_NONE;
  case kDLBfloat: return width == 1 ? NUMBER_BFLOAT16 : NUMBER_NONE;
  default: return NUMBER_NONE;
  }
}

#endif
