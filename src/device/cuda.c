/* An NVIDIA GPU as a device. */
#include "base/error.h"
#include "device/cuda_copy.h"
#include "device/cuda_driver.h"
#include "device/cuda_pages.h"
#include "device/device.h"

#include <stdio.h>

static galop_status_t attribute(CUdevice device, CUdevice_attribute which, int *out) {
  return cuda_status(cuda.cuDeviceGetAttribute(out, which, device), "cuDeviceGetAttribute");
}

static galop_status_t name_uniquely(CUdevice device, galop_device_info_t *info) {
  CUuuid uuid;
  GALOP_TRY(cuda_status(cuda.cuDeviceGetUuid(&uuid, device), "cuDeviceGetUuid"));
  for (size_t i = 0; i < sizeof uuid.bytes; i++)
    text_append(info->uuid, sizeof info->uuid, "%s%02x",
                i == 0                            ? "GPU-"
                : i >= 4 && i <= 10 && i % 2 == 0 ? "-"
                                                  : "",
                (uint8_t)uuid.bytes[i]);
  return GALOP_OK;
}

static galop_status_t describe(int id, galop_device_info_t *info) {
  CUdevice device;
  size_t bytes;
  int major, minor;
  GALOP_TRY(cuda_status(cuda.cuDeviceGet(&device, id), "cuDeviceGet"));
  GALOP_TRY(
      cuda_status(cuda.cuDeviceGetName(info->name, sizeof info->name, device), "cuDeviceGetName"));
  GALOP_TRY(cuda_status(cuda.cuDeviceTotalMem(&bytes, device), "cuDeviceTotalMem"));
  GALOP_TRY(attribute(device, CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT, &info->processors));
  GALOP_TRY(attribute(device, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, &major));
  GALOP_TRY(attribute(device, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR, &minor));
  GALOP_TRY(attribute(device, CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN,
                      &info->shared_bytes));
  snprintf(info->features, sizeof info->features, "sm_%d%d", major, minor);
  info->memory_bytes = bytes;
  return name_uniquely(device, info);
}

static galop_status_t bind_thread(int id) {
  cuda_scope_t scope = cuda_enter(id);
  return cuda_status(scope.result, scope.call);
}

static galop_status_t alloc(int id, size_t bytes, void **out) {
  CUdeviceptr address = 0;
  galop_status_t status = CUDA_RELAXED(CUDA_CALL(id, cuMemAlloc, &address, bytes));
  if (status != GALOP_OK)
    return GALOP_FAIL(status, "cannot allocate %zu bytes on cuda:%d: %s", bytes, id,
                      galop_error_message());
  *out = from_device_address(address);
  return GALOP_OK;
}

static galop_status_t dealloc(int id, void *pointer) {
  return CUDA_RELAXED(CUDA_CALL(id, cuMemFree, to_device_address(pointer)));
}

static galop_status_t capacity(int id, uint64_t *available, uint64_t *total) {
  return CUDA_RELAXED(CUDA_CALL(id, cuMemGetInfo, available, total));
}

static galop_status_t stream_create(int id, void **out) {
  return CUDA_CALL(id, cuStreamCreate, (CUstream *)out, CU_STREAM_NON_BLOCKING);
}

static void stream_destroy(int id, void *stream) {
  CUDA_RESULT(id, cuStreamDestroy, stream);
}

static galop_status_t query_status(CUresult result, bool *done) {
  *done = result == CUDA_SUCCESS;
  return result == CUDA_ERROR_NOT_READY ? GALOP_OK : cuda_status(result, "work on the GPU failed");
}

/* While a blocking stream is captured, any other call on the legacy stream spoils the capture. */
static galop_status_t check_usable(int id, CUstream stream) {
  CUstreamCaptureStatus state;
  if (is_legacy_stream(stream) &&
      CUDA_RESULT(id, cuStreamIsCapturing, stream, &state) == CUDA_ERROR_STREAM_CAPTURE_IMPLICIT)
    return GALOP_FAIL(
        GALOP_ERR_STATE,
        "the default stream of cuda:%d cannot be used while a blocking stream is being captured",
        id);
  return GALOP_OK;
}

static CUresult query_and_settle(int id, CUstream stream) {
  CUresult result = CUDA_RESULT(id, cuStreamQuery, stream);
  /* This returns at once. The driver's pools count frees as finished only after it. */
  return result == CUDA_SUCCESS ? CUDA_RESULT(id, cuStreamSynchronize, stream) : result;
}

static galop_status_t stream_query(int id, void *stream, bool *done) {
  GALOP_TRY(check_usable(id, stream));
  return query_status(CUDA_RELAXED(query_and_settle(id, stream)), done);
}

static galop_status_t stream_wait(int id, void *stream, void *event) {
  return CUDA_CALL(id, cuStreamWaitEvent, stream, event, 0);
}

static galop_status_t call(int id, void *stream, void (*function)(void *), void *context) {
  return CUDA_CALL(id, cuLaunchHostFunc, stream, function, context);
}

static galop_status_t fill(int id, void *stream, void *to, uint8_t byte, size_t bytes) {
  return CUDA_CALL(id, cuMemsetD8Async, to_device_address(to), byte, bytes, stream);
}

static galop_status_t event_create(int id, void **out) {
  return CUDA_CALL(id, cuEventCreate, (CUevent *)out, CU_EVENT_DISABLE_TIMING);
}

static void event_destroy(int id, void *event) {
  CUDA_RESULT(id, cuEventDestroy, event);
}

static galop_status_t event_record(int id, void *event, void *stream) {
  GALOP_TRY(check_usable(id, stream));
  return CUDA_CALL(id, cuEventRecord, event, stream);
}

static galop_status_t event_record_all(int id, void *event) {
  CUcontext context;
  if (!cuda.cuCtxRecordEvent)
    return GALOP_FAIL(GALOP_ERR_UNAVAILABLE,
                      "waiting for a whole GPU needs a driver for CUDA 12.5 or later");
  GALOP_TRY(cuda_status(cuda_context(id, &context), "cuDevicePrimaryCtxRetain"));
  return CUDA_CALL(id, cuCtxRecordEvent, context, event);
}

static galop_status_t event_query(int id, void *event, bool *done) {
  return query_status(CUDA_RELAXED(CUDA_RESULT(id, cuEventQuery, event)), done);
}

static CUresult capture_info(int id, CUstream stream, cuuint64_t *capture, CUgraph *graph) {
  CUstreamCaptureStatus state;
#if CUDA_VERSION >= 13000
  return CUDA_RESULT(id, cuStreamGetCaptureInfo, stream, &state, capture, graph, NULL, NULL, NULL);
#else
  return CUDA_RESULT(id, cuStreamGetCaptureInfo, stream, &state, capture, graph, NULL, NULL);
#endif
}

static uint64_t capture_id(int id, void *stream) {
  CUstreamCaptureStatus state = CU_STREAM_CAPTURE_STATUS_NONE;
  if (!is_legacy_stream(stream)) /* any other knows its context, and a warm allocation may ask */
    cuda.cuStreamIsCapturing(stream, &state);
  if (state == CU_STREAM_CAPTURE_STATUS_NONE)
    return 0;
  cuuint64_t capture;
  bool is_active =
      state == CU_STREAM_CAPTURE_STATUS_ACTIVE && !capture_info(id, stream, &capture, NULL);
  return is_active ? capture + 1 : SPOILT_CAPTURE;
}

/* A user object passes from a graph to its clones and executables, and outlasts their launches. */
static galop_status_t capture_watch(int id, void *stream, void (*on_end)(void *), void *context) {
  CUgraph graph = NULL;
  CUuserObject watcher;
  GALOP_TRY(cuda_status(capture_info(id, stream, NULL, &graph), "cuStreamGetCaptureInfo"));
  if (!graph)
    return GALOP_FAIL(GALOP_ERR_STATE, "the stream's capture has failed, and must be ended");
  GALOP_TRY(CUDA_CALL(id, cuUserObjectCreate, &watcher, context, on_end, 1,
                      CU_USER_OBJECT_NO_DESTRUCTOR_SYNC));
  /* With its arguments right this cannot fail. If it did, a leak would be the safe outcome. */
  CUDA_RESULT(id, cuGraphRetainUserObject, graph, watcher, 1, CU_GRAPH_USER_OBJECT_MOVE);
  return GALOP_OK;
}

/* Relaxed mode lets a pool grow during the capture, and leaves other threads' calls alone. */
static galop_status_t graph_begin(int id, void *stream) {
  return CUDA_CALL(id, cuStreamBeginCapture, stream, CU_STREAM_CAPTURE_MODE_RELAXED);
}

static void graph_destroy(int id, void *graph) {
  CUDA_RESULT(id, cuGraphExecDestroy, graph);
}

static galop_status_t graph_end(int id, void *stream, void **out) {
  CUgraph captured = NULL;
  GALOP_TRY(CUDA_CALL(id, cuStreamEndCapture, stream, &captured));
  galop_status_t status =
      CUDA_CALL(id, cuGraphInstantiateWithFlags, (CUgraphExec *)out, captured, 0);
  CUDA_RESULT(id, cuGraphDestroy, captured);
  /* Now, so that the first launch has no slow part for a peer's kernel to wait on. */
  return status == GALOP_OK ? CUDA_CALL(id, cuGraphUpload, *out, stream) : status;
}

static galop_status_t graph_launch(int id, void *graph, void *stream) {
  return CUDA_CALL(id, cuGraphLaunch, graph, stream);
}

const device_ops_t cuda_device_ops = {
    .count = cuda_open,
    .describe = describe,
    .bind_thread = bind_thread,
    .alloc = alloc,
    .dealloc = dealloc,
    .capacity = capacity,
    .page_bytes = cuda_page_bytes,
    .reserve = cuda_reserve,
    .unreserve = cuda_unreserve,
    .map = cuda_map,
    .unmap = cuda_unmap,
    .export_pages = cuda_export_pages,
    .map_exported = cuda_map_exported,
    .export_block = cuda_export_block,
    .open_block = cuda_open_block,
    .close_block = cuda_close_block,
    .stream_create = stream_create,
    .stream_destroy = stream_destroy,
    .stream_query = stream_query,
    .stream_wait = stream_wait,
    .call = call,
    .copy = cuda_copy,
    .fill = fill,
    .event_create = event_create,
    .event_destroy = event_destroy,
    .event_record = event_record,
    .event_record_all = event_record_all,
    .event_query = event_query,
    .capture_id = capture_id,
    .capture_watch = capture_watch,
    .graph_begin = graph_begin,
    .graph_end = graph_end,
    .graph_launch = graph_launch,
    .graph_destroy = graph_destroy,
};
