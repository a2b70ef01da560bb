/* A symmetric heap. Every rank applies the same changes in the same order to its own copy of the
 * books, so all pick the same blocks; they compare a digest of those changes at every allocation.
 */
#ifndef GALOP_SYMMETRIC_HEAP_H
#define GALOP_SYMMETRIC_HEAP_H

#include "bootstrap/bootstrap.h"
#include "memory/heap.h"

#include <galop/symmetric.h>

typedef struct segment {
  struct segment *next;
  void *handle;
  size_t bytes;
  void *peers[];
} segment_t;

/* A block that some rank may still be using. */
typedef struct lease {
  struct lease *next;
  block_t *block;
  galop_stream_t *stream;
  galop_event_t *passed; /* the point of the drop; NULL if it could not be marked */
  _Atomic bool dropped;
} lease_t;

struct galop_symmetric_heap {
  galop_object_t header;
  galop_bootstrap_t *bootstrap;
  DLDevice device;
  galop_symmetric_ops_t ops;
  void *self;
  galop_stream_t *side_stream; /* for zeroing, which must not wait for the caller's work */
  heap_t books;
  segment_t *segments;
  lease_t *leases;
  uint64_t digest;
  uint64_t identity; /* rank 0's, once they have allocated */
  galop_memory_stats_t stats;
};

/* What lies in front of each rank's data. */
typedef struct signals {
  uint32_t entry[GALOP_BARRIER_WORDS], exit[GALOP_BARRIER_WORDS];
  _Alignas(GALOP_ALIGNMENT) uint32_t round;
} signals_t;

extern const galop_class_t symmetric_heap_class;

/* Wraps a lease as a buffer that marks it dropped when it goes, as does a failure here. */
galop_status_t buffer_create(galop_symmetric_heap_t *heap, const segment_t *segment, lease_t *lease,
                             size_t bytes, galop_symmetric_t **out);

#endif
