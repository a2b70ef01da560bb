/* What C lacks. */
#ifndef GALOP_BASE_COMMON_H
#define GALOP_BASE_COMMON_H

#include <stddef.h>

#define ALWAYS_INLINE static inline __attribute__((always_inline))

#define LENGTH(array) (sizeof(array) / sizeof((array)[0]))
#define MIN(a, b) ((a) < (b) ? (a) : (b))
#define MAX(a, b) ((a) > (b) ? (a) : (b))

static inline size_t round_up(size_t size, size_t multiple) {
  return (size + multiple - 1) / multiple * multiple;
}

#endif
