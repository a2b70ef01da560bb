#include "memory/adaptor.h"

static galop_resource_t *upstream_of(void *self) {
  return ((adaptor_t *)self)->upstream;
}

static galop_status_t pass_dealloc(void *self, void *pointer, size_t bytes,
                                   galop_stream_t *stream) {
  return galop_free(upstream_of(self), pointer, bytes, stream);
}

static galop_status_t pass_trim(void *self, size_t keep_bytes) {
  return galop_resource_trim(upstream_of(self), keep_bytes);
}

static galop_status_t pass_stats(void *self, galop_memory_stats_t *stats) {
  return galop_resource_stats(upstream_of(self), stats);
}

static galop_status_t pass_record_use(void *self, void *pointer, galop_stream_t *stream) {
  return galop_record_use(upstream_of(self), pointer, stream);
}

static galop_status_t pass_sleep(void *self, bool keep) {
  return galop_resource_sleep(upstream_of(self), keep);
}

static galop_status_t pass_wake(void *self) {
  return galop_resource_wake(upstream_of(self));
}

static galop_status_t pass_reset_peaks(void *self) {
  return galop_resource_reset_peaks(upstream_of(self));
}

void adaptor_destroy(void *self) {
  adaptor_t *adaptor = self;
  galop_release(adaptor->upstream);
  pthread_mutex_destroy(&adaptor->lock);
}

galop_status_t adaptor_create(galop_resource_t *upstream, const galop_class_t *kind, size_t size,
                              galop_resource_ops_t ops, galop_resource_t **out) {
  REQUIRE(upstream && out);
  adaptor_t *adaptor = object_new(kind, size);
  if (!adaptor)
    return FAIL_MEMORY();
  adaptor->upstream = galop_retain(upstream);
  pthread_mutex_init(&adaptor->lock, NULL);
  ops.struct_size = sizeof ops;
  ops.destroy = galop_release;
  ops.dealloc = ops.dealloc ? ops.dealloc : pass_dealloc;
  ops.trim = ops.trim ? ops.trim : pass_trim;
  ops.stats = ops.stats ? ops.stats : pass_stats;
  ops.record_use = pass_record_use;
  ops.sleep = pass_sleep;
  ops.wake = pass_wake;
  ops.reset_peaks = ops.reset_peaks ? ops.reset_peaks : pass_reset_peaks;
  GALOP_TRY(resource_create_over(upstream->device, &ops, adaptor, GALOP_OK, out));
  (*out)->is_over_plain = upstream->is_over_plain;
  return GALOP_OK;
}
