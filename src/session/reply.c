#include "session/reply.h"

#include <string.h>

/* ThreadSanitizer refuses fences, and does not see other processes anyway. */
#ifdef __SANITIZE_THREAD__
#define fence_between_processes atomic_signal_fence
#else
#define fence_between_processes atomic_thread_fence
#endif

enum { REPLIES = 64 }; /* of each worker; a register's number picks one */

/* A sequence lock guards it: `made_at` is 0 while the rest is written. */
typedef struct reply {
  _Atomic uint64_t made_at;
  uint32_t bytes;
  bool is_mutable;
  char data[REPLY_BYTES];
} reply_t;

size_t replies_bytes(int workers) {
  return (size_t)workers * REPLIES * sizeof(reply_t);
}

static reply_t *reply_of(control_t *control, int worker, operand_t result) {
  char *replies = (char *)control + control_replies_offset(control->settings.workers);
  return (reply_t *)replies + (size_t)worker * REPLIES + result % REPLIES;
}

void reply_write(control_t *control, int worker, operand_t result, uint64_t made_at,
                 const galop_value_t *value, bool is_mutable) {
  value_size_t size;
  if (pipe_measure(value, &size) != GALOP_OK || size.on_gpu || size.bytes > REPLY_BYTES)
    return;
  reply_t *reply = reply_of(control, worker, result);
  atomic_store_explicit(&reply->made_at, 0, memory_order_relaxed);
  fence_between_processes(memory_order_release);
  reply->bytes = (uint32_t)size.bytes;
  reply->is_mutable = is_mutable;
  if (pipe_encode(value, reply->data, size.bytes) == GALOP_OK)
    atomic_store_explicit(&reply->made_at, made_at, memory_order_release);
}

bool reply_read(control_t *control, int worker, operand_t result, uint64_t made_at, bool was_given,
                galop_value_t *out) {
  const reply_t *reply = reply_of(control, worker, result);
  if (atomic_load_explicit(&reply->made_at, memory_order_acquire) != made_at ||
      (reply->is_mutable && was_given))
    return false;
  char data[REPLY_BYTES];
  size_t bytes = reply->bytes;
  memcpy(data, reply->data, MIN(bytes, sizeof data));
  fence_between_processes(memory_order_acquire);
  return atomic_load_explicit(&reply->made_at, memory_order_relaxed) == made_at &&
         pipe_decode(data, bytes, out) == GALOP_OK;
}

void replies_forget(control_t *control, int worker) {
  for (operand_t i = 0; i < REPLIES; i++)
    atomic_store(&reply_of(control, worker, i)->made_at, 0);
}
