/* Disco's cuda_ipc and nvshmem functions, over symmetric heaps. They work on CPU workers too. */
#include "bridge.h"
#include "disco.h"

#include <inttypes.h>
#include <json-c/json.h>

/* Each worker's heap, made at its first use and dropped when its session ends. */
static _Thread_local galop_symmetric_heap_t *own_heap;

static void drop_own_heap(void *unused) {
  galop_release(own_heap);
  own_heap = NULL;
}

static galop_status_t heap_of(const galop_worker_t *worker, galop_symmetric_heap_t **out) {
  if (!own_heap) {
    GALOP_TRY(galop_worker_defer(drop_own_heap, NULL));
    GALOP_TRY(galop_symmetric_heap_create(galop_comm_bootstrap(worker->world), worker->device,
                                          &own_heap));
  }
  *out = own_heap;
  return GALOP_OK;
}

static galop_status_t symmetric_empty(const galop_value_t *args, int32_t count, const char *format,
                                      galop_value_t *result) {
  const galop_worker_t *worker;
  const galop_shape_t *shape;
  DLDataType dtype;
  galop_symmetric_heap_t *heap;
  galop_tensor_t *tensor;
  GALOP_TRY(galop_worker_current(&worker));
  DLDevice device = worker->device;
  GALOP_TRY(galop_unpack(args, count, format, &shape, &dtype, &device));
  if (device.device_type != worker->device.device_type ||
      device.device_id != worker->device.device_id)
    return GALOP_FAIL(GALOP_ERR_ARGUMENT, "symmetric memory is on the worker's own device");
  GALOP_TRY(heap_of(worker, &heap));
  GALOP_TRY(galop_symmetric_tensor_create(heap, dtype, (int)shape->ndim, shape->dims,
                                          worker->stream, &tensor));
  *result = galop_object(tensor);
  return GALOP_OK;
}

FUNCTION(disco_ipc_alloc_storage) {
  return symmetric_empty(args, count, "hd", result);
}

/* The strategy is only a hint: every algorithm of Galop's gives the same bits. */
FUNCTION(disco_ipc_allreduce) {
  const galop_worker_t *worker;
  const DLTensor *send, *recv;
  int64_t strategy;
  GALOP_TRY(galop_unpack(args, count, "tit", &send, &strategy, &recv));
  GALOP_TRY(galop_worker_current(&worker));
  if (strategy < 0 || strategy > 3)
    return GALOP_FAIL(GALOP_ERR_ARGUMENT, "there is no strategy %" PRId64, strategy);
  if (worker->groups > 1)
    return GALOP_FAIL(GALOP_ERR_STATE, "IPCAllReduceRewrite has dropped in_group, so with several "
                                       "groups compile without that pass");
  return galop_comm_allreduce(worker->world, send, recv, GALOP_SUM, worker->stream);
}

FUNCTION(disco_ipc_clear) {
  const galop_worker_t *worker;
  galop_symmetric_heap_t *heap;
  GALOP_TRY(galop_unpack(args, count, ""));
  GALOP_TRY(galop_worker_current(&worker));
  GALOP_TRY(heap_of(worker, &heap));
  return galop_symmetric_heap_clear(heap);
}

static galop_status_t call_nvshmem(const char *name, const galop_value_t *args, int32_t count,
                                   galop_value_t *result) {
  galop_module_t *plugin;
  GALOP_TRY(galop_plugin_load("nvshmem", &plugin));
  galop_status_t status = call_in_module(plugin, name, args, count, result);
  galop_release(plugin);
  return status;
}

/* Calls the NVSHMEM plug-in. False if NVSHMEM has not been started, by whatever route. */
static bool served_by_nvshmem(const char *name, const galop_value_t *args, int32_t count,
                              galop_value_t *result, galop_status_t *status) {
  const galop_worker_t *worker;
  if (galop_worker_current(&worker) != GALOP_OK || worker->device.device_type != kDLCUDA ||
      worker->mode == GALOP_MODE_THREAD)
    return false;
  *status = call_nvshmem(name, args, count, result);
  return *status != GALOP_ERR_STATE && *status != GALOP_ERR_UNAVAILABLE;
}

/* Workers agree on NVSHMEM's id among themselves, so none need pass through the controller. */
FUNCTION(disco_nvshmem_id) {
  GALOP_TRY(galop_unpack(args, count, ""));
  return galop_shape_create(NULL, 0, result);
}

static galop_status_t start_nvshmem(int64_t pes, int64_t first_pe, galop_value_t *result) {
  const galop_worker_t *worker;
  GALOP_TRY(galop_worker_current(&worker));
  if (pes != worker->workers || first_pe != 0)
    return GALOP_FAIL(GALOP_ERR_ARGUMENT,
                      "the PEs are the session's %d workers, not %" PRId64 " from %" PRId64,
                      worker->workers, pes, first_pe);
  return call_nvshmem("init", NULL, 0, result);
}

FUNCTION(disco_nvshmem_init) {
  const galop_shape_t *id;
  int64_t pes, first_pe;
  GALOP_TRY(galop_unpack(args, count, "hii", &id, &pes, &first_pe));
  return start_nvshmem(pes, first_pe, result);
}

FUNCTION(disco_nvshmem_init_from_json) {
  const char *text;
  GALOP_TRY(galop_unpack(args, count, "s", &text));
  json_object *json = json_tokener_parse(text), *npes = json_object_object_get(json, "npes");
  json_object *start = json_object_object_get(json, "pe_start");
  bool read = json_object_is_type(npes, json_type_int) && json_object_is_type(start, json_type_int);
  int64_t pes = json_object_get_int64(npes), first_pe = json_object_get_int64(start);
  json_object_put(json);
  if (!read)
    return GALOP_FAIL(GALOP_ERR_ARGUMENT, "expected JSON with npes and pe_start, not %s", text);
  return start_nvshmem(pes, first_pe, result);
}

FUNCTION(disco_nvshmem_finalize) {
  return call_nvshmem("retire", args, count, result);
}

FUNCTION(disco_nvshmem_empty) {
  galop_status_t status;
  if (served_by_nvshmem("empty", args, count, result, &status))
    return status;
  return symmetric_empty(args, count, "hd|D", result);
}

FUNCTION(disco_nvshmem_barrier) {
  const galop_worker_t *worker;
  galop_status_t status;
  if (served_by_nvshmem("barrier_all", args, count, result, &status))
    return status;
  GALOP_TRY(galop_unpack(args, count, ""));
  GALOP_TRY(galop_worker_current(&worker));
  GALOP_TRY(galop_comm_sync(worker->world, worker->stream));
  return galop_comm_barrier(worker->world);
}

FUNCTION(disco_nvshmem_barrier_on) {
  const galop_worker_t *worker;
  int64_t handle;
  galop_stream_t *stream;
  GALOP_TRY(galop_unpack(args, count, "i", &handle));
  GALOP_TRY(galop_worker_current(&worker));
  if (worker->device.device_type != kDLCUDA)
    return disco_nvshmem_barrier(NULL, NULL, 0, result);
  GALOP_TRY(frame_stream_of(worker->device, args[0].as.pointer, &stream));
  GALOP_TRY(bridge_order(stream, worker->stream));
  GALOP_TRY(disco_nvshmem_barrier(NULL, NULL, 0, result));
  return bridge_order(worker->stream, stream);
}
