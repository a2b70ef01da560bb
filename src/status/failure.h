/* A record of the first thing that went wrong. It holds no pointers, so it may lie in shared
 * memory. It starts zeroed. */
#ifndef GALOP_STATUS_FAILURE_H
#define GALOP_STATUS_FAILURE_H

#include "base/error.h"
#include "base/function.h"

#include <stdatomic.h>
#include <string.h>

typedef struct failure {
  _Atomic uint32_t claimed, written; /* the rest may be read once it is written */
  uint64_t position;
  galop_status_t status;
  int rank; /* the one at fault, or -1 */
  label_t activity;
  char message[MESSAGE_BYTES];
} failure_t;

static inline bool failure_is_written(const failure_t *failure) {
  return atomic_load_explicit(&failure->written, memory_order_acquire);
}

/* False if an earlier one stands. Any thread or a signal handler may call it. */
static inline bool failure_record(failure_t *failure, int rank, uint64_t position,
                                  galop_status_t status, const char *message, label_t activity) {
  if (atomic_exchange(&failure->claimed, 1))
    return false;
  failure->position = position;
  failure->status = status;
  failure->rank = rank;
  failure->activity = activity;
  memccpy(failure->message, message, 0, sizeof failure->message - 1);
  failure->message[sizeof failure->message - 1] = 0;
  atomic_store(&failure->written, 1);
  return true;
}

#endif
