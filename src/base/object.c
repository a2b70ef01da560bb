#include "base/object.h"

#include <stdio.h>
#include <stdlib.h>

/* tvm-ffi fixes what follows the header, so the class goes in front of it. */
typedef union prefix {
  const galop_class_t *kind;
  max_align_t alignment;
} prefix_t;

static void delete_object(void *self, int flags) {
  prefix_t *prefix = (prefix_t *)self - 1;
  if ((flags & DELETE_CONTENTS) && prefix->kind->destroy)
    prefix->kind->destroy(self);
  if (flags & DELETE_MEMORY)
    free(prefix);
}

void *object_new_typed(const galop_class_t *kind, int32_t type, size_t size) {
  prefix_t *prefix = size < PTRDIFF_MAX - sizeof *prefix ? calloc(1, sizeof *prefix + size) : NULL;
  if (!prefix)
    return NULL;
  prefix->kind = kind;
  galop_object_t *object = (galop_object_t *)(prefix + 1);
  *object = (galop_object_t){.counts = OBJECT_FIRST_COUNTS, .type = type, .deleter = delete_object};
  return object;
}

const galop_class_t *object_class(const void *object) {
  const galop_object_t *header = object;
  return header->deleter == delete_object ? ((const prefix_t *)object - 1)->kind : NULL;
}

void *galop_retain(void *object) {
  galop_object_t *header = object;
  if (header)
    __atomic_fetch_add(&header->counts, 1, __ATOMIC_RELAXED);
  return object;
}

bool object_try_retain(void *object) {
  galop_object_t *header = object;
  uint64_t counts = __atomic_load_n(&header->counts, __ATOMIC_RELAXED);
  while ((uint32_t)counts && !__atomic_compare_exchange_n(&header->counts, &counts, counts + 1,
                                                          true, __ATOMIC_ACQUIRE, __ATOMIC_RELAXED))
    continue;
  return (uint32_t)counts != 0;
}

#define ONE_WEAK (UINT64_C(1) << 32)

void object_retain_weak(void *object) {
  galop_object_t *header = object;
  __atomic_fetch_add(&header->counts, ONE_WEAK, __ATOMIC_RELAXED);
}

void object_release_weak(void *object) {
  galop_object_t *header = object;
  if (__atomic_fetch_sub(&header->counts, ONE_WEAK, __ATOMIC_ACQ_REL) == ONE_WEAK)
    header->deleter(header, DELETE_MEMORY);
}

void galop_release(void *object) {
  galop_object_t *header = object;
  if (!header)
    return;
  uint64_t before = __atomic_fetch_sub(&header->counts, 1, __ATOMIC_ACQ_REL);
  if (before == OBJECT_FIRST_COUNTS) {
    header->deleter(header, DELETE_CONTENTS | DELETE_MEMORY);
  } else if ((uint32_t)before == 1) { /* weak references remain */
    header->deleter(header, DELETE_CONTENTS);
    object_release_weak(header);
  }
}

void object_discard(void *object) {
  char cause[MESSAGE_BYTES];
  snprintf(cause, sizeof cause, "%s", galop_error_message());
  galop_release(object);
  galop_error_set("%s", cause);
}

galop_status_t galop_object_create(const galop_class_t *kind, size_t size, void **out) {
  REQUIRE(kind && kind->name && out && size >= sizeof(galop_object_t));
  void *object = object_new(kind, size);
  if (!object)
    return FAIL_MEMORY();
  *out = object;
  return GALOP_OK;
}
