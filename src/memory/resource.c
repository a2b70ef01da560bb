/* The checks that every resource shares. */
#include "memory/resource.h"

#include "base/object.h"
#include "base/sized.h"
#include "device/device.h"

static void destroy_resource(void *self) {
  galop_resource_t *resource = self;
  if (resource->ops.destroy)
    resource->ops.destroy(resource->self);
}

static const galop_class_t resource_class = {"resource", destroy_resource};

galop_status_t galop_resource_create(DLDevice device, const galop_resource_ops_t *ops, void *self,
                                     galop_resource_t **out) {
  galop_resource_ops_t table;
  GALOP_TRY(sized_struct_read(&table, sizeof table, ops));
  REQUIRE(table.alloc && table.dealloc && out);
  galop_resource_t *resource = object_new(&resource_class, sizeof *resource);
  if (!resource)
    return FAIL_MEMORY();
  resource->ops = table;
  resource->self = self;
  resource->device = device;
  resource->identity = resource;
  *out = resource;
  return GALOP_OK;
}

galop_status_t resource_create_over(DLDevice device, const galop_resource_ops_t *ops, void *self,
                                    galop_status_t prepared, galop_resource_t **out) {
  galop_status_t status = prepared ? prepared : galop_resource_create(device, ops, self, out);
  if (status != GALOP_OK)
    object_discard(self);
  return status;
}

bool galop_resource_equal(const galop_resource_t *a, const galop_resource_t *b) {
  return a && b && a->identity == b->identity && device_equal(a->device, b->device);
}

DLDevice galop_resource_device(const galop_resource_t *resource) {
  return resource->device;
}

COLD galop_status_t fail_stream(const galop_resource_t *resource, const galop_stream_t *stream) {
  return GALOP_FAIL(GALOP_ERR_ARGUMENT, "memory of %s needs a stream of that device, not of %s",
                    device_name(resource->device).text,
                    device_name(galop_stream_device(stream)).text);
}

ALWAYS_INLINE bool stream_fits(const galop_resource_t *resource, const galop_stream_t *stream) {
  DLDevice device = stream ? stream->device : CPU_DEVICE;
  return device_equal(resource->device, device) || resource->device.device_type == kDLCUDAHost ||
         device_equal(stream_device_for(resource->device), device);
}

galop_status_t galop_alloc(galop_resource_t *resource, size_t bytes, galop_stream_t *stream,
                           void **out) {
  REQUIRE(resource && out);
  if (!stream_fits(resource, stream))
    return fail_stream(resource, stream);
  if (bytes > PTRDIFF_MAX / 2) /* so that no resource need guard its rounding */
    return GALOP_FAIL(GALOP_ERR_MEMORY, "cannot allocate %zu bytes", bytes);
  if (bytes)
    return resource->ops.alloc(resource->self, bytes, stream, out);
  *out = NULL;
  return GALOP_OK;
}

_Thread_local bool is_allocating_tensor;

galop_status_t resource_alloc_tensor(galop_resource_t *resource, size_t bytes,
                                     galop_stream_t *stream, void **out) {
  is_allocating_tensor = true;
  galop_status_t status = galop_alloc(resource, bytes, stream, out);
  is_allocating_tensor = false;
  return status;
}

galop_status_t galop_free(galop_resource_t *resource, void *pointer, size_t bytes,
                          galop_stream_t *stream) {
  if (!pointer)
    return GALOP_OK;
  REQUIRE(resource && bytes);
  if (!stream_fits(resource, stream))
    return fail_stream(resource, stream);
  return resource->ops.dealloc(resource->self, pointer, bytes, stream);
}

galop_status_t galop_record_use(galop_resource_t *resource, void *pointer, galop_stream_t *stream) {
  REQUIRE(resource);
  if (!resource->ops.record_use)
    return GALOP_FAIL(GALOP_ERR_UNAVAILABLE, "this resource cannot follow use on other streams: "
                                             "make the freeing stream wait for an event");
  return pointer ? resource->ops.record_use(resource->self, pointer, stream) : GALOP_OK;
}

galop_status_t galop_resource_trim(galop_resource_t *resource, size_t keep_bytes) {
  REQUIRE(resource);
  return resource->ops.trim ? resource->ops.trim(resource->self, keep_bytes) : GALOP_OK;
}

galop_status_t galop_resource_stats(galop_resource_t *resource, galop_memory_stats_t *stats) {
  REQUIRE(resource && stats);
  galop_memory_stats_t ours = {.struct_size = sizeof ours};
  if (resource->ops.stats)
    GALOP_TRY(resource->ops.stats(resource->self, &ours));
  return sized_struct_write(stats, &ours, sizeof ours);
}

galop_status_t galop_resource_reset_peaks(galop_resource_t *resource) {
  REQUIRE(resource);
  return resource->ops.reset_peaks ? resource->ops.reset_peaks(resource->self) : GALOP_OK;
}

galop_status_t galop_resource_sleep(galop_resource_t *resource, bool keep) {
  REQUIRE(resource);
  if (!resource->ops.sleep)
    return GALOP_FAIL(GALOP_ERR_UNAVAILABLE,
                      "this resource cannot sleep: use a caching pool over plain memory");
  return resource->ops.sleep(resource->self, keep);
}

galop_status_t galop_resource_wake(galop_resource_t *resource) {
  REQUIRE(resource);
  return resource->ops.wake ? resource->ops.wake(resource->self) : GALOP_OK;
}
