/* Messages: what a network carries. They are counted, so that one may go to many ranks. A transport
 * itself never writes to other memory, which is why a receive can be abandoned at any point.
 *
 * It is all inline, since the plug-ins make and release messages too. */
#ifndef GALOP_TRANSPORT_MESSAGE_H
#define GALOP_TRANSPORT_MESSAGE_H

#include <galop/value.h>

#include <stdatomic.h>
#include <stdlib.h>

/* The most contents that callers put in one message, if they have a choice. */
#define FRAGMENT_BYTES ((size_t)256 << 10)

enum { CACHED_BUFFERS = 8, MESSAGE_HEAD_BYTES = 64 };

/* Keeps a few large messages for reuse. Freeing them would return their pages to the system, and
 * faulting those in again takes longer than sending them. Make it static and zeroed. */
typedef struct buffer_cache {
  _Atomic(struct message *) places[CACHED_BUFFERS];
} buffer_cache_t;

typedef struct message {
  struct message *next;  /* for whoever received it */
  buffer_cache_t *cache; /* NULL unless it may go back there */
  _Atomic int references;
  int from;
  bool is_loss; /* of an empty one: the rank has not left, but ended or been cut off */
  size_t bytes;
  size_t landed;      /* that many more came, and went straight to a landing (channel.h) */
  galop_bytes_t lent; /* is sent after `data`, which then has MESSAGE_HEAD_BYTES at most */
  _Alignas(16) char data[];
} message_t;

/* NULL when memory is short. */
static inline message_t *message_new(buffer_cache_t *cache, size_t bytes) {
  const size_t cached_bytes = FRAGMENT_BYTES + MESSAGE_HEAD_BYTES;
  message_t *message = NULL;
  if (bytes < FRAGMENT_BYTES / 8 || bytes > cached_bytes)
    cache = NULL;
  for (int place = 0; cache && !message && place < CACHED_BUFFERS; place++)
    message = atomic_exchange(&cache->places[place], NULL);
  if (!message && !(message = malloc(sizeof *message + (cache ? cached_bytes : bytes))))
    return NULL;
  message->next = NULL;
  message->cache = cache;
  atomic_init(&message->references, 1);
  message->is_loss = false;
  message->bytes = bytes;
  message->landed = 0;
  message->lent = (galop_bytes_t){0};
  return message;
}

/* Accepts NULL. */
static inline void message_release(message_t *message) {
  if (!message || atomic_fetch_sub(&message->references, 1) > 1)
    return;
  buffer_cache_t *cache = message->cache;
  for (int place = 0; cache && message && place < CACHED_BUFFERS; place++)
    message = atomic_exchange(&cache->places[place], message);
  free(message);
}

static inline void message_release_chain(message_t *message) {
  for (message_t *next; message; message = next) {
    next = message->next;
    message_release(message);
  }
}

#endif
