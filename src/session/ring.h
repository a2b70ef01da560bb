/* The ring of commands: one writer, and any number of readers that each see every command.
 *
 * Readers poll the next command's own first word, so a short command costs them one cache miss.
 * The writer learns how far they have read only when it needs the room. */
#ifndef GALOP_SESSION_RING_H
#define GALOP_SESSION_RING_H

#include "base/wait.h"
#include "session/command.h"

#define RING_BYTES ((size_t)1 << 20)
/* The first position. It is above 0, which zeroed memory holds. */
#define RING_START ((uint64_t)RING_BYTES)
#define RING_LARGEST_COMMAND (RING_BYTES / 4 + RING_BYTES / 16)
#define RING_LOOKAHEAD ((size_t)3 * CACHE_LINE)

typedef struct ring {
  OWN_LINE eventcount_t wakeup;
  OWN_LINE char bytes[RING_BYTES];
} ring_t;

static inline command_t *ring_at(ring_t *ring, uint64_t position) {
  return (command_t *)(ring->bytes + position % RING_BYTES);
}

/* The command at `position`, or NULL if it is not there yet. */
static inline const command_t *ring_peek(ring_t *ring, uint64_t position) {
  const command_t *command = ring_at(ring, position);
  return atomic_load_explicit(&command->position, memory_order_acquire) == position ? command
                                                                                    : NULL;
}

/* Commands never wrap. This is the padding that must come first, if any. */
static inline size_t ring_padding(uint64_t position, size_t bytes) {
  size_t left = RING_BYTES - position % RING_BYTES;
  return bytes > left ? left : 0;
}

/* The position that all readers must have reached before a command may end at `end`. */
static inline uint64_t ring_must_be_read(uint64_t end) {
  return end + CACHE_LINE - RING_BYTES;
}

/* Publishes the command written at `position`, and gives the next position. */
static inline uint64_t ring_publish(ring_t *ring, uint64_t position) {
  command_t *command = ring_at(ring, position);
  uint64_t next = position + command->bytes;
  /* Old argument data that happens to equal the next position would pass for a command. */
  _Atomic uint64_t *next_word = &ring_at(ring, next)->position;
  if (atomic_load_explicit(next_word, memory_order_relaxed) == next)
    atomic_store_explicit(next_word, 0, memory_order_relaxed);
  atomic_store_explicit(&command->position, position, memory_order_release);
  eventcount_notify(&ring->wakeup);
  /* Readers that keep up share the next line. With those after it at hand, the writer gets ahead.
   */
  prefetch_for_writing(ring_at(ring, next + RING_LOOKAHEAD));
  return next;
}

#endif
