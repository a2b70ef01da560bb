#include "symmetric/heap.h"

#include "base/hash.h"
#include "base/object.h"
#include "base/sized.h"
#include "device/device.h"
#include "tensor/tensor.h"

#include <inttypes.h>
#include <stdlib.h>

#define SMALLEST_SEGMENT ((size_t)2 << 20)

typedef struct ballot {
  uint64_t digest, bytes, identity;
  lease_report_t report;
} ballot_t;

static void note_change(galop_symmetric_heap_t *heap, uint64_t change) {
  heap->digest = hash_mix(heap->digest, change);
}

static galop_status_t gather_ballots(galop_symmetric_heap_t *heap, const ballot_t *own,
                                     ballot_t *all) {
  int rank = heap->bootstrap->rank;
  GALOP_TRY(bootstrap_all_gather(heap->bootstrap, own, sizeof *own, all));
  heap->identity = all[0].identity;
  for (int peer = 0; peer < heap->bootstrap->size; peer++) {
    if (all[peer].digest != own->digest || all[peer].report.count > LENGTH(own->report.changes))
      return GALOP_FAIL(GALOP_ERR_MISMATCH, "the symmetric heaps of ranks %d and %d have diverged",
                        rank, peer);
    if (all[peer].bytes != own->bytes)
      return GALOP_FAIL(GALOP_ERR_MISMATCH,
                        "ranks disagree: rank %d asks for %" PRId64 " symmetric bytes, rank %d for "
                        "%" PRId64 " (-1 is a clear)",
                        rank, (int64_t)own->bytes, peer, (int64_t)all[peer].bytes);
  }
  return GALOP_OK;
}

static galop_status_t count_report(galop_symmetric_heap_t *heap, int peer,
                                   const lease_report_t *report) {
  for (uint32_t i = 0; i < report->count; i++) {
    block_t *idle;
    GALOP_TRY(leases_count(&heap->leases, report->changes[i], peer == heap->bootstrap->rank,
                           heap->bootstrap->size, &idle));
    note_change(heap, report->changes[i]);
    if (idle) {
      heap->stats.live_bytes -= idle->bytes;
      heap_give_back(&heap->books, idle);
    }
  }
  return GALOP_OK;
}

/* Collective. Takes back the blocks that are idle on every rank. */
static galop_status_t reclaim(galop_symmetric_heap_t *heap, uint64_t bytes, bool wait) {
  lease_t *next = leases_first_busy(&heap->leases);
  for (bool more = true; more;) {
    ballot_t own = {heap->digest, bytes, heap->identity, leases_report(&next, wait)};
    ballot_t all[GALOP_MAX_RANKS];
    GALOP_TRY(gather_ballots(heap, &own, all));
    more = false;
    for (int peer = 0; peer < heap->bootstrap->size; peer++) {
      GALOP_TRY(count_report(heap, peer, &all[peer].report));
      more |= all[peer].report.is_partial;
    }
  }
  return GALOP_OK;
}

static galop_status_t grow(galop_symmetric_heap_t *heap, size_t bytes) {
  bytes = round_up(MAX(bytes, heap->stats.reserved_bytes / 8), SMALLEST_SEGMENT);
  segment_t *segment = calloc(1, sizeof *segment + (size_t)heap->bootstrap->size * sizeof(void *));
  if (!segment)
    return FAIL_MEMORY();
  galop_status_t status = heap->ops.alloc(heap->self, bytes, segment->peers, &segment->handle);
  if (status != GALOP_OK) {
    free(segment);
    return status;
  }
  segment->bytes = bytes;
  segment->next = heap->segments;
  heap->segments = segment;
  heap->stats.upstream_allocations++;
  heap->stats.reserved_bytes += bytes;
  if (!heap_add_segment(&heap->books, segment->peers[heap->bootstrap->rank], bytes))
    return FAIL_MEMORY();
  note_change(heap, bytes);
  return GALOP_OK;
}

static galop_status_t take_block(galop_symmetric_heap_t *heap, size_t bytes, block_t **out) {
  size_t size = sizeof(signals_t) + round_up(MAX(bytes, 1), GALOP_ALIGNMENT);
  GALOP_TRY(reclaim(heap, bytes, false));
  if (heap->leases.awaited && !heap_has_room(&heap->books, size))
    GALOP_TRY(reclaim(heap, bytes, true));
  if (!heap_has_room(&heap->books, size))
    GALOP_TRY(grow(heap, size));
  *out = heap_take(&heap->books, size);
  if (!*out)
    return FAIL_MEMORY();
  note_change(heap, size);
  heap->stats.live_bytes += size;
  heap->stats.allocations++;
  return GALOP_OK;
}

static segment_t **segment_holding(galop_symmetric_heap_t *heap, const char *address) {
  segment_t **link = &heap->segments;
  while ((uintptr_t)address - (uintptr_t)(*link)->peers[heap->bootstrap->rank] >= (*link)->bytes)
    link = &(*link)->next;
  return link;
}

static galop_status_t zero_signals(galop_symmetric_heap_t *heap, const lease_t *lease) {
  GALOP_TRY(galop_fill(lease->block->address, 0, sizeof(signals_t), heap->side_stream));
  GALOP_TRY(galop_stream_sync(heap->side_stream, 0));
  return bootstrap_all_gather(heap->bootstrap, NULL, 0, NULL); /* before any peer signals */
}

static galop_status_t allocate(galop_symmetric_heap_t *heap, size_t bytes, galop_stream_t *stream,
                               galop_symmetric_t **out) {
  if (bytes > PTRDIFF_MAX / GALOP_MAX_RANKS)
    return GALOP_FAIL(GALOP_ERR_MEMORY, "cannot allocate %zu symmetric bytes", bytes);
  if (!device_equal(galop_stream_device(stream), heap->device))
    return GALOP_FAIL(GALOP_ERR_ARGUMENT, "the heap is on %s, and the stream on %s",
                      device_name(heap->device).text,
                      device_name(galop_stream_device(stream)).text);
  if (stream_capture(stream))
    return GALOP_FAIL(GALOP_ERR_STATE, "symmetric memory must be allocated before a capture");
  lease_t *lease = lease_create(&heap->leases, heap->stats.allocations, stream);
  if (!lease)
    return FAIL_MEMORY();
  galop_status_t status = take_block(heap, bytes, &lease->block);
  if (status != GALOP_OK) {
    lease_destroy(lease);
    return status;
  }
  provenance_t provenance = {heap, heap->bootstrap, heap->ops.scope,
                             hash_mix(heap->identity, heap->digest)};
  galop_symmetric_t *buffer;
  GALOP_TRY(buffer_create(&provenance, *segment_holding(heap, lease->block->address), lease, bytes,
                          &buffer));
  RETURN_OBJECT(zero_signals(heap, lease), buffer, out);
}

galop_status_t galop_symmetric_alloc(galop_symmetric_heap_t *heap, size_t bytes,
                                     galop_stream_t *stream, galop_symmetric_t **out) {
  REQUIRE(heap && out);
  return bootstrap_abort_on(heap->bootstrap, allocate(heap, bytes, stream, out));
}

static galop_status_t create_tensor(galop_symmetric_heap_t *heap, DLDataType dtype, int ndim,
                                    const int64_t *shape, galop_stream_t *stream,
                                    galop_tensor_t **out) {
  size_t bytes = 0;
  galop_symmetric_t *buffer;
  GALOP_TRY(shape_bytes(dtype, ndim, shape, &bytes));
  GALOP_TRY(allocate(heap, bytes, stream, &buffer));
  DLTensor dl = {buffer->data[buffer->rank], heap->device, ndim, dtype, (int64_t *)shape, NULL, 0};
  galop_status_t status = tensor_wrap(&dl, galop_release, buffer, out);
  if (status != GALOP_OK)
    object_discard(buffer);
  return status;
}

galop_status_t galop_symmetric_tensor_create(galop_symmetric_heap_t *heap, DLDataType dtype,
                                             int ndim, const int64_t *shape, galop_stream_t *stream,
                                             galop_tensor_t **out) {
  REQUIRE(heap && out);
  return bootstrap_abort_on(heap->bootstrap, create_tensor(heap, dtype, ndim, shape, stream, out));
}

static galop_status_t clear(galop_symmetric_heap_t *heap) {
  GALOP_TRY(reclaim(heap, UINT64_MAX, true));
  for (size_t bytes = 0;; bytes = 0) {
    const char *address = heap_remove_segment(&heap->books, &bytes);
    if (!address)
      return GALOP_OK;
    segment_t **link = segment_holding(heap, address), *segment = *link;
    void *handle = segment->handle;
    *link = segment->next;
    free(segment);
    note_change(heap, ~bytes);
    heap->stats.reserved_bytes -= bytes;
    GALOP_TRY(heap->ops.dealloc(heap->self, handle, true));
  }
}

galop_status_t galop_symmetric_heap_clear(galop_symmetric_heap_t *heap) {
  REQUIRE(heap);
  return bootstrap_abort_on(heap->bootstrap, clear(heap));
}

galop_status_t galop_symmetric_heap_stats(galop_symmetric_heap_t *heap,
                                          galop_memory_stats_t *stats) {
  REQUIRE(heap && stats);
  return sized_struct_write(stats, &heap->stats, sizeof heap->stats);
}

static void destroy_heap(void *self) {
  galop_symmetric_heap_t *heap = self;
  leases_destroy(&heap->leases); /* our work must not outlast our view of the peers' memory */
  for (segment_t *next; heap->segments; heap->segments = next) {
    next = heap->segments->next;
    heap->ops.dealloc(heap->self, heap->segments->handle, false);
    free(heap->segments);
  }
  if (heap->ops.destroy)
    heap->ops.destroy(heap->self);
  heap_destroy(&heap->books);
  galop_release(heap->side_stream);
  galop_release(heap->bootstrap);
}

const galop_class_t symmetric_heap_class = {"symmetric heap", destroy_heap};

galop_status_t galop_symmetric_heap_create_over(galop_bootstrap_t *bootstrap, DLDevice device,
                                                const galop_symmetric_ops_t *ops, void *self,
                                                galop_symmetric_heap_t **out) {
  galop_symmetric_ops_t table;
  const device_ops_t *exists;
  GALOP_TRY(sized_struct_read(&table, sizeof table, ops));
  REQUIRE(bootstrap && table.scope && table.alloc && table.dealloc && out);
  GALOP_TRY(device_open(device, &exists));
  galop_symmetric_heap_t *heap = object_new(&symmetric_heap_class, sizeof *heap);
  if (!heap)
    return bootstrap_abort_on(bootstrap, FAIL_MEMORY());
  heap->bootstrap = galop_retain(bootstrap);
  heap->device = device;
  heap->identity = hash_mix((uint64_t)clock_ns(), (uintptr_t)heap);
  galop_status_t status = device.device_type == kDLCUDA
                              ? galop_stream_borrow(device, NULL, &heap->side_stream)
                              : GALOP_OK;
  if (status == GALOP_OK) {
    heap->ops = table;
    heap->self = self;
  }
  RETURN_OBJECT(bootstrap_abort_on(bootstrap, status), heap, out);
}
