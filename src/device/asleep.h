/* The addresses whose memory is asleep. Touching one would end a GPU's context, so whatever takes
 * an address from its caller asks here first. While nothing sleeps, that costs one load. */
#ifndef GALOP_DEVICE_ASLEEP_H
#define GALOP_DEVICE_ASLEEP_H

#include "device/device.h"

#include <sys/queue.h>

/* Part of its owner's own record, so that listing it cannot fail. Zeroed, it is not listed. */
typedef struct sleeping_range {
  const char *base;
  size_t bytes;
  LIST_ENTRY(sleeping_range) all;
} sleeping_range_t;

/* Both may be repeated. */
void asleep_add(sleeping_range_t *range, const void *base, size_t bytes);
void asleep_remove(sleeping_range_t *range);

extern _Atomic size_t sleeping_ranges;

static inline bool anything_is_asleep(void) {
  return __builtin_expect(atomic_load_explicit(&sleeping_ranges, memory_order_relaxed) != 0, false);
}

galop_status_t asleep_search(const void *address);

static inline galop_status_t check_awake(const void *address) {
  return anything_is_asleep() ? asleep_search(address) : GALOP_OK;
}

/* The same for work on `stream`. If Galop is capturing that, each launch checks again. */
static inline galop_status_t check_awake_on(const galop_stream_t *stream, const void *address) {
  GALOP_TRY(check_awake(address));
  galop_graph_t *graph =
      stream && atomic_load_explicit(&stream->capturing_thread, memory_order_relaxed)
          ? stream_capture(stream)
          : NULL;
  return graph ? graph_note_address(graph, address) : GALOP_OK;
}

#endif
