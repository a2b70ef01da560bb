/* The resources that go straight to the system's or the driver's allocator. */
#include "base/object.h"
#include "device/device.h"
#include "memory/resource.h"

#if GALOP_WITH_CUDA
#include "device/cuda_driver.h"
#endif

#include <stdlib.h>

typedef struct plain {
  galop_object_t header;
  DLDevice device;
  const device_ops_t *ops;
} plain_t;

typedef struct late_free {
  plain_t *plain;
  void *pointer;
} late_free_t;

static galop_status_t plain_alloc(void *self, size_t bytes, galop_stream_t *stream, void **out) {
  const plain_t *plain = self;
  int id = plain->device.device_id;
#if GALOP_WITH_CUDA
  if (plain->device.device_type == kDLCUDAHost)
    return CUDA_RELAXED(CUDA_CALL(id, cuMemHostAlloc, out, bytes, CU_MEMHOSTALLOC_PORTABLE));
  if (plain->device.device_type == kDLCUDAManaged) {
    CUdeviceptr address = 0;
    GALOP_TRY(
        CUDA_RELAXED(CUDA_CALL(id, cuMemAllocManaged, &address, bytes, CU_MEM_ATTACH_GLOBAL)));
    *out = from_device_address(address);
    return GALOP_OK;
  }
#endif
  return plain->ops->alloc(id, bytes, out);
}

static galop_status_t free_now(const plain_t *plain, void *pointer) {
#if GALOP_WITH_CUDA
  if (plain->device.device_type == kDLCUDAHost)
    return CUDA_RELAXED(CUDA_CALL(plain->device.device_id, cuMemFreeHost, pointer));
#endif
  return plain->ops->dealloc(plain->device.device_id, pointer);
}

static void free_with_graph(void *context) {
  late_free_t *late = context;
  free_now(late->plain, late->pointer);
  galop_release(late->plain);
  free(late);
}

static galop_status_t plain_dealloc(void *self, void *pointer, size_t bytes,
                                    galop_stream_t *stream) {
  static const graph_hooks_t hooks = {.release = free_with_graph};
  galop_graph_t *graph;
  GALOP_TRY(stream_capturing_graph(stream, &graph));
  if (!graph)
    return free_now(self, pointer);
  late_free_t *late = malloc(sizeof *late);
  if (!late || graph_attach(graph, &hooks, late) != GALOP_OK) {
    free(late);
    return FAIL_MEMORY();
  }
  *late = (late_free_t){galop_retain(self), pointer};
  return GALOP_OK;
}

static galop_status_t plain_stats(void *self, galop_memory_stats_t *stats) {
  const plain_t *plain = self;
  const device_ops_t *ops = device_is_host(plain->device) ? &cpu_device_ops : plain->ops;
  stats->has_capacity = true;
  return ops->capacity(plain->device.device_id, &stats->available_bytes, &stats->capacity_bytes);
}

/* A release waits for all streams anyway. */
static galop_status_t plain_record_use(void *self, void *pointer, galop_stream_t *stream) {
  return GALOP_OK;
}

galop_status_t galop_plain_resource_create(DLDevice device, galop_resource_t **out) {
  static const galop_class_t plain_class = {"plain resource", NULL};
  static const galop_resource_ops_t ops = {.struct_size = sizeof ops,
                                           .alloc = plain_alloc,
                                           .dealloc = plain_dealloc,
                                           .destroy = galop_release,
                                           .stats = plain_stats,
                                           .record_use = plain_record_use};
  REQUIRE(out);
  plain_t *plain = object_new(&plain_class, sizeof *plain);
  if (!plain)
    return FAIL_MEMORY();
  plain->device = device;
  GALOP_TRY(resource_create_over(device, &ops, plain,
                                 device_open(stream_device_for(device), &plain->ops), out));
  (*out)->identity = &plain_class;
  (*out)->is_plain = (*out)->is_over_plain = true;
  return GALOP_OK;
}
