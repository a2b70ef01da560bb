/* The built-in functions that are not collectives. */
#include "session/builtins.h"

#include "base/log.h"
#include "base/quota.h"
#include "base/value.h"
#include "comm/comm.h"
#include "device/device.h"
#include "module/module.h"
#include "session/origin.h"
#include "symmetric/heap.h"
#include "weights/catalog.h"

#include <galop/ticket.h>

#include <inttypes.h>
#include <sched.h>
#include <string.h>

galop_status_t scope_of(const galop_value_t *in_group, scope_t *out) {
  GALOP_TRY(galop_worker_current(&out->worker));
  out->stream = out->worker->stream;
  if (in_group && value_is_no_communicator(in_group))
    return GALOP_FAIL(GALOP_ERR_ARGUMENT,
                      "this worker is in no communicator: its colour in that split was negative");
  if (in_group && in_group->type == GALOP_TYPE_INT && (uint64_t)in_group->as.integer > 1)
    return GALOP_FAIL(GALOP_ERR_ARGUMENT, "in_group must be a bool or a communicator, got %" PRId64,
                      in_group->as.integer);
  if (!in_group || in_group->type == GALOP_TYPE_BOOL || in_group->type == GALOP_TYPE_INT)
    out->comm = in_group && in_group->as.integer ? out->worker->group : out->worker->world;
  else if (galop_object_cast(in_group, &comm_class, (void **)&out->comm) != GALOP_OK)
    return GALOP_FAIL(GALOP_ERR_ARGUMENT, "in_group must be a bool or a communicator, got %s",
                      value_type_name(in_group));
  out->rank = out->comm->bootstrap->rank;
  out->size = out->comm->bootstrap->size;
  return GALOP_OK;
}

BUILTIN(identity) {
  if (count == 0)
    return GALOP_OK;
  return count == 1 ? galop_value_copy(args, result)
                    : galop_array_create(args, (size_t)count, result);
}

BUILTIN(item) {
  const galop_array_t *array;
  int64_t index;
  GALOP_TRY(galop_unpack(args, count, "ai", &array, &index));
  if (index < 0 || index >= array->size)
    return GALOP_FAIL(GALOP_ERR_ARGUMENT, "there is no item %" PRId64 " among %" PRId64, index,
                      array->size);
  return galop_value_copy(&array->items[index], result);
}

/* Stores an object that a constructor has just made, if it succeeded. */
#define RETURN_MADE(call, object)                                                                  \
  do {                                                                                             \
    GALOP_TRY(call);                                                                               \
    *result = galop_object(object);                                                                \
    return GALOP_OK;                                                                               \
  } while (0)

BUILTIN(empty) {
  const galop_shape_t *shape;
  const galop_value_t *in_group = NULL;
  DLDataType dtype;
  DLDevice device = {0};
  bool first_only = false;
  scope_t scope;
  GALOP_TRY(galop_unpack(args, count, "hd|Dbv", &shape, &dtype, &device, &first_only, &in_group));
  GALOP_TRY(scope_of(in_group, &scope));
  if (first_only && scope.rank != 0)
    return GALOP_OK;
  bool own = !device.device_type || device_equal(device, scope.worker->device);
  if (!own && !device_equal(device, CPU_DEVICE))
    return GALOP_FAIL(GALOP_ERR_ARGUMENT, "a worker on %s cannot allocate on %s",
                      device_name(scope.worker->device).text, device_name(device).text);
  galop_tensor_t *tensor;
  RETURN_MADE(galop_tensor_create(dtype, (int)MIN(shape->ndim, INT32_MAX), shape->dims,
                                  own ? scope.worker->resource : NULL, own ? scope.stream : NULL,
                                  &tensor),
              tensor);
}

BUILTIN(load_module) {
  const char *path;
  galop_module_t *module;
  GALOP_TRY(galop_unpack(args, count, "s", &path));
  log_line(LOG_INFO, "loading %s", path);
  RETURN_MADE(galop_module_load(path, &module), module);
}

BUILTIN(open_weights) {
  const char *path;
  galop_weights_t *weights;
  GALOP_TRY(galop_unpack(args, count, "s", &path));
  RETURN_MADE(galop_weights_open(path, &weights), weights);
}

static galop_status_t own_slice(const galop_weight_info_t *info, int64_t axis, int64_t unit,
                                const scope_t *scope, galop_slice_t *out) {
  if (axis < -info->ndim || axis >= info->ndim)
    return GALOP_FAIL(GALOP_ERR_ARGUMENT, "%s: tensor '%s' has %d dimensions, so no axis %" PRId64,
                      info->file, info->name, info->ndim, axis);
  int64_t extent = info->shape[axis < 0 ? axis + info->ndim : axis];
  return galop_slice_split((int)axis, extent, unit, scope->size, scope->rank, out);
}

BUILTIN(read_weight) {
  const int64_t whole = INT64_MIN;
  const galop_value_t *source, *in_group = NULL;
  const char *name = NULL;
  int64_t axis = whole, unit = 1;
  galop_weights_t *weights;
  const galop_weight_info_t *info;
  scope_t scope;
  galop_slice_t slice;
  galop_tensor_t *tensor;
  GALOP_TRY(galop_unpack(args, count, "v|siiv", &source, &name, &axis, &unit, &in_group));
  GALOP_TRY(galop_object_cast(source, &weights_class, (void **)&weights));
  GALOP_TRY(scope_of(in_group, &scope));
  GALOP_TRY(galop_weights_find(weights, name, &info));
  if (axis != whole)
    GALOP_TRY(own_slice(info, axis, unit, &scope, &slice));
  RETURN_MADE(origin_read(weights, info, axis == whole ? NULL : &slice, scope.worker->resource,
                          scope.stream, &tensor),
              tensor);
}

static galop_status_t unpack_scope(const galop_value_t *args, int32_t count, const char *format,
                                   scope_t *scope) {
  const galop_value_t *in_group = NULL;
  GALOP_TRY(galop_unpack(args, count, format, &in_group));
  return scope_of(in_group, scope);
}

BUILTIN(symmetric_heap) {
  scope_t scope;
  galop_symmetric_heap_t *heap;
  GALOP_TRY(unpack_scope(args, count, "|v", &scope));
  RETURN_MADE(galop_symmetric_heap_create(scope.comm->bootstrap, scope.worker->device, &heap),
              heap);
}

BUILTIN(symmetric_empty) {
  const galop_value_t *value;
  const galop_shape_t *shape;
  const galop_worker_t *worker;
  DLDataType dtype;
  galop_symmetric_heap_t *heap;
  galop_tensor_t *tensor;
  GALOP_TRY(galop_unpack(args, count, "vhd", &value, &shape, &dtype));
  GALOP_TRY(galop_object_cast(value, &symmetric_heap_class, (void **)&heap));
  GALOP_TRY(galop_worker_current(&worker));
  RETURN_MADE(galop_symmetric_tensor_create(heap, dtype, (int)MIN(shape->ndim, INT32_MAX),
                                            shape->dims, worker->stream, &tensor),
              tensor);
}

BUILTIN(symmetric_clear) {
  const galop_value_t *value;
  galop_symmetric_heap_t *heap;
  GALOP_TRY(galop_unpack(args, count, "v", &value));
  GALOP_TRY(galop_object_cast(value, &symmetric_heap_class, (void **)&heap));
  return galop_symmetric_heap_clear(heap);
}

BUILTIN(share) {
  const galop_value_t *value;
  const galop_worker_t *worker;
  bool keep = false;
  galop_ticket_t ticket;
  GALOP_TRY(galop_unpack(args, count, "v|b", &value, &keep));
  if (value->type != GALOP_TYPE_TENSOR)
    return GALOP_FAIL(GALOP_ERR_ARGUMENT, "expected a tensor, got %s", value_type_name(value));
  GALOP_TRY(galop_worker_current(&worker));
  GALOP_TRY(galop_tensor_share(value->as.pointer, worker->stream, keep, &ticket));
  return galop_bytes_create(&ticket, sizeof ticket, result);
}

BUILTIN(open_ticket) {
  const galop_worker_t *worker;
  galop_bytes_t bytes;
  galop_tensor_t *tensor;
  GALOP_TRY(galop_unpack(args, count, "y", &bytes));
  if (bytes.size != sizeof(galop_ticket_t))
    return GALOP_FAIL(GALOP_ERR_ARGUMENT, "a ticket is %zu bytes", sizeof(galop_ticket_t));
  GALOP_TRY(galop_worker_current(&worker));
  RETURN_MADE(galop_tensor_open((const galop_ticket_t *)bytes.data, worker->stream, 0, &tensor),
              tensor);
}

BUILTIN(worker_id) {
  scope_t scope;
  GALOP_TRY(unpack_scope(args, count, "", &scope));
  *result = galop_int(scope.worker->id);
  return GALOP_OK;
}

BUILTIN(worker_rank) {
  scope_t scope;
  GALOP_TRY(unpack_scope(args, count, "|v", &scope));
  *result = galop_int(scope.rank);
  return GALOP_OK;
}

BUILTIN(world_size) {
  scope_t scope;
  GALOP_TRY(unpack_scope(args, count, "|v", &scope));
  *result = galop_int(scope.size);
  return GALOP_OK;
}

BUILTIN(device) {
  scope_t scope;
  GALOP_TRY(unpack_scope(args, count, "", &scope));
  *result = galop_device(scope.worker->device);
  return GALOP_OK;
}

BUILTIN(backend) {
  scope_t scope;
  GALOP_TRY(unpack_scope(args, count, "|v", &scope));
  return galop_value_copy((galop_value_t[]){galop_string(galop_comm_backend(scope.comm))}, result);
}

BUILTIN(sync_worker) {
  scope_t scope;
  GALOP_TRY(unpack_scope(args, count, "", &scope));
  return galop_comm_sync(scope.comm, scope.stream);
}

BUILTIN(barrier) {
  scope_t scope;
  GALOP_TRY(unpack_scope(args, count, "|v", &scope));
  return galop_comm_barrier(scope.comm);
}

BUILTIN(bind_worker_to_cpu_core) {
  const galop_shape_t *cores;
  worker_t *worker;
  GALOP_TRY(galop_unpack(args, count, "h", &cores));
  GALOP_TRY(worker_current(&worker));
  int workers = worker->public.workers;
  if (cores->ndim < (size_t)workers)
    return GALOP_FAIL(GALOP_ERR_ARGUMENT, "%zu cores are too few for %d workers", cores->ndim,
                      workers);
  cpu_set_t all, own;
  CPU_ZERO(&all);
  CPU_ZERO(&own);
  for (int id = 0; id < workers; id++) {
    if (cores->dims[id] < 0 || cores->dims[id] >= CPU_SETSIZE)
      return GALOP_FAIL(GALOP_ERR_ARGUMENT, "there is no core %" PRId64, cores->dims[id]);
    CPU_SET((size_t)cores->dims[id], &all);
  }
  CPU_SET((size_t)cores->dims[worker->public.id], &own);
  if (sched_setaffinity(0, sizeof own, &own) != 0)
    return FAIL_ERRNO("cannot run on core %" PRId64, cores->dims[worker->public.id]);
  worker->bootstrap->crowded = quota_limit(CPU_COUNT(&all)) < workers;
  return GALOP_OK;
}
