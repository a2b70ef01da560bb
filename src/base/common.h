/* What C lacks. */
#ifndef GALOP_BASE_COMMON_H
#define GALOP_BASE_COMMON_H

#include <stddef.h>

/* Where speed is not the aim, forcing it only makes the build slow. */
#if defined(__OPTIMIZE__) && !defined(__SANITIZE_ADDRESS__) && !defined(__SANITIZE_THREAD__)
#define ALWAYS_INLINE static inline __attribute__((always_inline))
#else
#define ALWAYS_INLINE static inline
#endif

#define NEVER_INLINE static __attribute__((noinline))

/* Inlines all that a function calls. */
#define FLATTEN __attribute__((flatten))

/* Keeps a rare path, and its stack frame, out of its callers. */
#define COLD static __attribute__((cold, noinline))

#define LENGTH(array) (sizeof(array) / sizeof((array)[0]))
#define MIN(a, b) ((a) < (b) ? (a) : (b))
#define MAX(a, b) ((a) > (b) ? (a) : (b))

static inline size_t divide_up(size_t count, size_t each) {
  return (count + each - 1) / each;
}

static inline size_t round_up(size_t size, size_t multiple) {
  return (size + multiple - 1) / multiple * multiple;
}

#endif
