/* The built-in sources of symmetric segments: shared host memory, and GPU memory by IPC. */
#include "base/object.h"
#include "symmetric/cuda_symmetric.h"
#include "symmetric/heap.h"

typedef struct source {
  galop_object_t header;
  galop_bootstrap_t *bootstrap; /* the heap keeps it */
  int gpu;
} source_t;

static galop_status_t host_alloc(void *self, size_t bytes, void **peers, void **segment) {
  galop_bootstrap_t *bootstrap = ((source_t *)self)->bootstrap;
  region_t *region;
  GALOP_TRY(bootstrap_share_region(bootstrap, bytes * (size_t)bootstrap->size, &region));
  for (int peer = 0; peer < bootstrap->size; peer++)
    peers[peer] = (char *)region->base + (size_t)peer * bytes;
  *segment = region;
  return GALOP_OK;
}

static galop_status_t host_dealloc(void *self, void *segment, bool together) {
  galop_release(segment);
  return GALOP_OK;
}

static const galop_symmetric_ops_t host_ops = {sizeof host_ops, "host", host_alloc, host_dealloc,
                                               galop_release};

#if GALOP_WITH_CUDA
static galop_status_t ipc_alloc(void *self, size_t bytes, void **peers, void **segment) {
  const source_t *source = self;
  symmetric_t *memory;
  GALOP_TRY(symmetric_create(source->bootstrap, source->gpu, bytes, &memory));
  for (int peer = 0; peer < memory->size; peer++)
    peers[peer] = memory->peers[peer].address;
  *segment = memory;
  return GALOP_OK;
}

static galop_status_t ipc_dealloc(void *self, void *segment, bool together) {
  galop_release(segment);
  /* The memory is free once every rank has let go. */
  return together ? bootstrap_all_gather(((source_t *)self)->bootstrap, NULL, 0, NULL) : GALOP_OK;
}

static const galop_symmetric_ops_t ipc_ops = {sizeof ipc_ops, "ipc_memory", ipc_alloc, ipc_dealloc,
                                              galop_release};
#endif

galop_status_t galop_symmetric_heap_create(galop_bootstrap_t *bootstrap, DLDevice device,
                                           galop_symmetric_heap_t **out) {
  static const galop_class_t source_class = {"symmetric source", NULL};
  REQUIRE(bootstrap && out);
  const galop_symmetric_ops_t *ops = &host_ops;
#if GALOP_WITH_CUDA
  ops = device.device_type == kDLCUDA ? &ipc_ops : ops;
#endif
  source_t *source = object_new(&source_class, sizeof *source);
  if (!source)
    return bootstrap_abort_on(bootstrap, FAIL_MEMORY());
  source->bootstrap = bootstrap;
  source->gpu = device.device_id;
  galop_status_t status = galop_symmetric_heap_create_over(bootstrap, device, ops, source, out);
  if (status != GALOP_OK)
    object_discard(source);
  return status;
}
