#include "device/asleep.h"

#include "base/error.h"

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static LIST_HEAD(, sleeping_range) ranges;
_Atomic size_t sleeping_ranges;

void asleep_add(sleeping_range_t *range, const void *base, size_t bytes) {
  if (range->base)
    return;
  pthread_mutex_lock(&lock);
  *range = (sleeping_range_t){.base = base, .bytes = bytes};
  LIST_INSERT_HEAD(&ranges, range, all);
  sleeping_ranges++;
  pthread_mutex_unlock(&lock);
}

void asleep_remove(sleeping_range_t *range) {
  if (!range->base)
    return;
  pthread_mutex_lock(&lock);
  LIST_REMOVE(range, all);
  range->base = NULL;
  sleeping_ranges--;
  pthread_mutex_unlock(&lock);
}

galop_status_t asleep_search(const void *address) {
  pthread_mutex_lock(&lock);
  const sleeping_range_t *range = LIST_FIRST(&ranges);
  while (range && (uintptr_t)address - (uintptr_t)range->base >= range->bytes)
    range = LIST_NEXT(range, all);
  pthread_mutex_unlock(&lock);
  return range ? GALOP_FAIL(GALOP_ERR_STATE,
                            "the memory at %p is asleep: wake its pool or session first", address)
               : GALOP_OK;
}
