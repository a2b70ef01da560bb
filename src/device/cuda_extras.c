#include "device/cuda_extras.h"

#include "base/object.h"
#include "device/cuda_driver.h"

#include <limits.h>

/* CUDA 13 has added a parameter for the edges' kinds to several calls. */
#if CUDA_VERSION >= 13000
#define PLAIN_EDGES NULL,
#else
#define PLAIN_EDGES
#endif

typedef struct pin {
  galop_object_t header;
  int gpu;
  void *base; /* NULL if another rank of this process has pinned it */
} pin_t;

static void destroy_pin(void *self) {
  const pin_t *pin = self;
  if (pin->base)
    CUDA_RELAXED(CUDA_RESULT(pin->gpu, cuMemHostUnregister, pin->base));
}

galop_status_t cuda_pin_region(region_t *region, int gpu, void **on_gpu) {
  static const galop_class_t pin_class = {"pinned region", destroy_pin};
  pin_t *pin = object_new(&pin_class, sizeof *pin);
  if (!pin)
    return FAIL_MEMORY();
  static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER; /* so none sees it half registered */
  pthread_mutex_lock(&lock);
  CUresult result = CUDA_RESULT(gpu, cuMemHostRegister, region->base, region->bytes,
                                CU_MEMHOSTREGISTER_PORTABLE | CU_MEMHOSTREGISTER_DEVICEMAP);
  pthread_mutex_unlock(&lock);
  pin->gpu = gpu;
  pin->base = result == CUDA_SUCCESS ? region->base : NULL;
  region_keep(region, pin);
  if (result != CUDA_ERROR_HOST_MEMORY_ALREADY_REGISTERED)
    GALOP_TRY(cuda_status(result, "cuMemHostRegister"));
  CUdeviceptr address = 0;
  GALOP_TRY(CUDA_CALL(gpu, cuMemHostGetDevicePointer, &address, region->base, 0));
  *on_gpu = from_device_address(address);
  return GALOP_OK;
}

galop_status_t cuda_urgent_stream(int gpu, galop_stream_t **out) {
  galop_stream_t *stream;
  GALOP_TRY(galop_stream_borrow((DLDevice){kDLCUDA, gpu}, NULL, &stream));
  stream->borrowed = false;
  stream->is_shared = false;
  RETURN_OBJECT(CUDA_CALL(gpu, cuStreamCreateWithPriority, (CUstream *)&stream->handle,
                          CU_STREAM_NON_BLOCKING, SCHAR_MIN),
                stream, out);
}

galop_status_t cuda_capture_wait(galop_stream_t *stream, galop_event_t *event) {
  return CUDA_CALL(stream->device.device_id, cuStreamWaitEvent, stream->handle, event->handle,
                   CU_EVENT_WAIT_EXTERNAL);
}

/* The stream's next node would follow `nodes`. */
static galop_status_t find_frontier(const galop_stream_t *stream, CUgraph *graph,
                                    const CUgraphNode **nodes, size_t *count) {
  CUstreamCaptureStatus state;
#if CUDA_VERSION >= 13000
  const CUgraphEdgeData *edges;
  return CUDA_CALL(stream->device.device_id, cuStreamGetCaptureInfo, stream->handle, &state, NULL,
                   graph, nodes, &edges, count);
#else
  return CUDA_CALL(stream->device.device_id, cuStreamGetCaptureInfo, stream->handle, &state, NULL,
                   graph, nodes, count);
#endif
}

galop_status_t cuda_capture_record(galop_stream_t *stream, galop_event_t *event, void **record_node,
                                   void **followed_node) {
  int gpu = stream->device.device_id;
  CUgraphNode *record = (CUgraphNode *)record_node, *followed = (CUgraphNode *)followed_node;
  CUgraph graph = NULL;
  const CUgraphNode *nodes = NULL;
  size_t count = 0;
  GALOP_TRY(find_frontier(stream, &graph, &nodes, &count));
  if (count != 1 || *nodes == *followed) /* nothing has been queued */
    return GALOP_OK;
  CUgraphNode latest = *nodes;
  if (!*record) {
    GALOP_TRY(CUDA_CALL(gpu, cuGraphAddEventRecordNode, record, graph, &latest, 1, event->handle));
  } else {
    GALOP_TRY(CUDA_CALL(gpu, cuGraphRemoveDependencies, graph, followed, record, PLAIN_EDGES 1));
    GALOP_TRY(CUDA_CALL(gpu, cuGraphAddDependencies, graph, &latest, record, PLAIN_EDGES 1));
  }
  *followed = latest;
  return GALOP_OK;
}
