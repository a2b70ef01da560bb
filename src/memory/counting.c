/* The statistics and limit adaptors. */
#include "memory/adaptor.h"

#include <inttypes.h>
#include <stdatomic.h>

typedef struct counter {
  adaptor_t base;
  uint64_t limit; /* UINT64_MAX for none */
  _Atomic uint64_t live, peak, allocations;
} counter_t;

static galop_status_t count_alloc(void *self, size_t bytes, galop_stream_t *stream, void **out) {
  counter_t *counter = self;
  uint64_t live = counter->live;
  do {
    if (bytes > counter->limit - live)
      return GALOP_FAIL(GALOP_ERR_MEMORY,
                        "%zu bytes requested with %" PRIu64
                        " live would pass the limit of %" PRIu64,
                        bytes, live, counter->limit);
  } while (!atomic_compare_exchange_weak(&counter->live, &live, live + bytes));
  galop_status_t status = galop_alloc(counter->base.upstream, bytes, stream, out);
  if (status != GALOP_OK) {
    counter->live -= bytes;
    return status;
  }
  counter->allocations++;
  uint64_t peak = counter->peak;
  while (peak < live + bytes && !atomic_compare_exchange_weak(&counter->peak, &peak, live + bytes))
    continue;
  return GALOP_OK;
}

static galop_status_t count_free(void *self, void *pointer, size_t bytes, galop_stream_t *stream) {
  counter_t *counter = self;
  GALOP_TRY(galop_free(counter->base.upstream, pointer, bytes, stream));
  counter->live -= bytes;
  return GALOP_OK;
}

static galop_status_t count_stats(void *self, galop_memory_stats_t *stats) {
  counter_t *counter = self;
  GALOP_TRY(galop_resource_stats(counter->base.upstream, stats));
  stats->live_bytes = counter->live;
  stats->peak_live_bytes = counter->peak;
  stats->allocations = counter->allocations;
  if (counter->limit == UINT64_MAX)
    return GALOP_OK;
  uint64_t left = counter->limit - stats->live_bytes;
  stats->available_bytes = stats->has_capacity ? MIN(stats->available_bytes, left) : left;
  stats->capacity_bytes = counter->limit;
  stats->has_capacity = true;
  return GALOP_OK;
}

static galop_status_t reset_peaks(void *self) {
  counter_t *counter = self;
  counter->peak = counter->live;
  return galop_resource_reset_peaks(counter->base.upstream);
}

galop_status_t galop_limit_create(galop_resource_t *upstream, uint64_t max_bytes,
                                  galop_resource_t **out) {
  static const galop_class_t counter_class = {"counter", adaptor_destroy};
  galop_resource_ops_t ops = {.alloc = count_alloc,
                              .dealloc = count_free,
                              .stats = count_stats,
                              .reset_peaks = reset_peaks};
  GALOP_TRY(adaptor_create(upstream, &counter_class, sizeof(counter_t), ops, out));
  ((counter_t *)(*out)->self)->limit = max_bytes;
  return GALOP_OK;
}

galop_status_t galop_statistics_create(galop_resource_t *upstream, galop_resource_t **out) {
  return galop_limit_create(upstream, UINT64_MAX, out);
}
