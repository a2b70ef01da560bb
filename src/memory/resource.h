#ifndef GALOP_MEMORY_RESOURCE_H
#define GALOP_MEMORY_RESOURCE_H

#include <galop/memory.h>

struct galop_resource {
  galop_object_t header;
  galop_resource_ops_t ops;
  void *self;
  DLDevice device;
  const void *identity;         /* equal for resources that can free each other's memory */
  bool is_plain, is_over_plain; /* the latter also through adaptors */
};

/* The device whose streams order memory that is on `device`. */
static inline DLDevice stream_device_for(DLDevice device) {
  if (device.device_type == kDLCUDAHost || device.device_type == kDLCUDAManaged)
    device.device_type = kDLCUDA;
  return device;
}

/* As galop_resource_create, where `self` is a counted object that the resource takes over, even on
 * failure. `prepared` is the status of setting it up. */
galop_status_t resource_create_over(DLDevice device, const galop_resource_ops_t *ops, void *self,
                                    galop_status_t prepared, galop_resource_t **out);

/* As galop_alloc. A CPU's pool, even behind adaptors, then gives pages that no other block touches,
 * so that a ticket can move them into shared memory while other threads write to their neighbours.
 */
galop_status_t resource_alloc_tensor(galop_resource_t *resource, size_t bytes,
                                     galop_stream_t *stream, void **out);
extern _Thread_local bool is_allocating_tensor;

/* The `stats` of a resource from galop_pool_create, less the figures that need the driver. */
galop_memory_stats_t pool_own_stats(galop_resource_t *resource);

#endif
