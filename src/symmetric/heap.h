/* A symmetric heap. Every rank applies the same changes in the same order to its own copy of the
 * books, so all pick the same blocks; they compare a digest of those changes at every allocation.
 */
#ifndef GALOP_SYMMETRIC_HEAP_H
#define GALOP_SYMMETRIC_HEAP_H

#include "symmetric/buffer.h"

struct galop_symmetric_heap {
  galop_object_t header;
  galop_bootstrap_t *bootstrap;
  DLDevice device;
  galop_symmetric_ops_t ops;
  void *self;
  galop_stream_t *side_stream; /* for zeroing, which must not wait for the caller's work */
  heap_t books;
  segment_t *segments;
  leases_t leases;
  uint64_t digest;
  uint64_t identity; /* rank 0's, once they have allocated */
  galop_memory_stats_t stats;
};

extern const galop_class_t symmetric_heap_class;

#endif
