/* Making and telling apart the library's counted objects. */
#ifndef GALOP_BASE_OBJECT_H
#define GALOP_BASE_OBJECT_H

#include "base/error.h"

#include <galop/value.h>

/* One strong and one weak reference: the counts of a new object. */
#define OBJECT_FIRST_COUNTS ((UINT64_C(1) << 32) | 1)

enum { DELETE_CONTENTS = 1, DELETE_MEMORY = 2 };

/* A zeroed object with one reference, or NULL when memory is short. */
void *object_new_typed(const galop_class_t *kind, int32_t type, size_t size);

static inline void *object_new(const galop_class_t *kind, size_t size) {
  return object_new_typed(kind, GALOP_TYPE_OBJECT, size);
}

/* NULL for an object that another library made. */
const galop_class_t *object_class(const void *object);

/* Whether the caller holds the only reference. */
static inline bool object_is_unique(const void *object) {
  const galop_object_t *header = object;
  return __atomic_load_n(&header->counts, __ATOMIC_ACQUIRE) == OBJECT_FIRST_COUNTS;
}

/* Retains an object found in a list, unless its last reference is already gone. */
bool object_try_retain(void *object);

/* A weak reference keeps the memory of an object, but does not put off its destructor. */
void object_retain_weak(void *object);
void object_release_weak(void *object);

static inline bool object_is_alive(const void *object) {
  const galop_object_t *header = object;
  return (uint32_t)__atomic_load_n(&header->counts, __ATOMIC_ACQUIRE) != 0;
}

/* Ends a constructor: stores `object` in `*out` if `status` is GALOP_OK, else releases it. */
#define RETURN_OBJECT(status, object, out)                                                         \
  do {                                                                                             \
    galop_status_t made_ = (status);                                                               \
    if (made_ == GALOP_OK)                                                                         \
      *(out) = (object);                                                                           \
    else                                                                                           \
      object_discard(object);                                                                      \
    return made_;                                                                                  \
  } while (0)

/* Releases an object on an error path, keeping this thread's message. */
void object_discard(void *object);

#endif
