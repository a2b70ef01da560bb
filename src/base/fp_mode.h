/* A thread's floating-point mode: rounding, flushing of subnormals, and traps. A program may have
 * changed it, if only by loading a library that was built with -Ofast. Galop's own arithmetic runs
 * in the default mode, between fp_mode_enter and fp_mode_leave.
 *
 * Compilers order only memory accesses against these two, so operands must be loaded and results
 * stored between them. */
#ifndef GALOP_BASE_FP_MODE_H
#define GALOP_BASE_FP_MODE_H

#include <stdint.h>

#if defined(__x86_64__)
typedef uint32_t fp_mode_t; /* MXCSR */
enum { FP_DEFAULT_MODE = 0x1f80, FP_STATUS_FLAGS = 0x3f };

static inline fp_mode_t fp_mode_get(void) {
  fp_mode_t mode;
  __asm__ volatile("stmxcsr %0" : "=m"(mode));
  return mode;
}

static inline void fp_mode_set(fp_mode_t mode) {
  __asm__ volatile("ldmxcsr %0" : : "m"(mode) : "memory");
}
#elif defined(__aarch64__)
typedef uint64_t fp_mode_t; /* FPCR */
enum { FP_DEFAULT_MODE = 0, FP_STATUS_FLAGS = 0 };

static inline fp_mode_t fp_mode_get(void) {
  fp_mode_t mode;
  __asm__ volatile("mrs %0, fpcr" : "=r"(mode));
  return mode;
}

static inline void fp_mode_set(fp_mode_t mode) {
  __asm__ volatile("msr fpcr, %0" : : "r"(mode) : "memory");
}
#endif

#if defined(__x86_64__) || defined(__aarch64__)
/* Gives the caller's mode. Only a change is slow, so the usual mode is left alone. */
static inline fp_mode_t fp_mode_enter(void) {
  fp_mode_t callers = fp_mode_get();
  if (__builtin_expect((callers & ~(fp_mode_t)FP_STATUS_FLAGS) != FP_DEFAULT_MODE, 0))
    fp_mode_set(FP_DEFAULT_MODE);
  return callers;
}

static inline void fp_mode_leave(fp_mode_t callers) {
  if (__builtin_expect((callers & ~(fp_mode_t)FP_STATUS_FLAGS) != FP_DEFAULT_MODE, 0))
    fp_mode_set(callers);
}
#else
#include <fenv.h>

typedef fenv_t fp_mode_t;

static inline fp_mode_t fp_mode_enter(void) {
  fp_mode_t callers;
  fegetenv(&callers);
  fesetenv(FE_DFL_ENV);
  return callers;
}

static inline void fp_mode_leave(fp_mode_t callers) {
  fesetenv(&callers);
}
#endif

/* Converts a scalar to the floating-point `type`, as the default mode does. */
#define FP_CONVERT(type, value)                                                                    \
  __extension__({                                                                                  \
    volatile __typeof__(value) from_ = (value);                                                    \
    fp_mode_t callers_ = fp_mode_enter();                                                          \
    volatile type to_ = (type)from_;                                                               \
    fp_mode_leave(callers_);                                                                       \
    to_;                                                                                           \
  })

#endif
