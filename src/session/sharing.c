#include "session/sharing.h"

#include "base/list.h"
#include "base/object.h"
#include "comm/comm.h"
#include "device/device.h"
#include "symmetric/heap.h"
#include "tensor/tensor.h"

typedef struct extent {
  char *begin;
  size_t bytes;
} extent_t;

typedef struct loan {
  extent_t extent;
  galop_object_t *object; /* a weak reference */
  int worker;
} loan_t;

/* From the lowest element to the highest, whatever the strides. */
static extent_t tensor_extent(const DLTensor *tensor) {
  extent_t extent = {galop_tensor_data(tensor), galop_tensor_bytes(tensor)};
  if (!extent.bytes || !tensor->strides)
    return extent;
  int64_t element = (int64_t)galop_dtype_size(tensor->dtype);
  extent.bytes = (size_t)element;
  for (int axis = 0; axis < tensor->ndim; axis++) {
    int64_t reach = (tensor->shape[axis] - 1) * tensor->strides[axis] * element;
    extent.begin += MIN(reach, 0);
    extent.bytes += (size_t)llabs(reach);
  }
  return extent;
}

/* These stand for one rank, and cannot be copied either. */
static bool is_of_one_rank(const galop_value_t *value) {
  const galop_class_t *kind =
      value->type == GALOP_TYPE_OBJECT ? object_class(value->as.object) : NULL;
  return kind == &comm_class || kind == &symmetric_heap_class;
}

/* What two workers may not both write. It is empty for most values. */
static extent_t extent_of(const galop_value_t *value) {
  if (value->type == GALOP_TYPE_TENSOR)
    return tensor_extent(&((const galop_tensor_t *)value->as.pointer)->dl);
  return (extent_t){value->as.pointer, is_of_one_rank(value)};
}

static bool overlap(extent_t a, extent_t b) {
  return (uintptr_t)a.begin < (uintptr_t)b.begin + b.bytes &&
         (uintptr_t)b.begin < (uintptr_t)a.begin + a.bytes;
}

static const galop_array_t *as_array(const galop_value_t *value) {
  return value->type == GALOP_TYPE_ARRAY ? value->as.pointer : NULL;
}

static void forget_ended(loans_t *loans) {
  size_t kept = 0;
  for (size_t i = 0; i < loans->count; i++) {
    if (object_is_alive(loans->items[i].object))
      loans->items[kept++] = loans->items[i];
    else
      object_release_weak(loans->items[i].object);
  }
  loans->count = kept;
}

galop_status_t loans_add(loans_t *loans, const galop_value_t *value, int worker) {
  const galop_array_t *array = as_array(value);
  for (int64_t i = 0; array && i < array->size; i++)
    GALOP_TRY(loans_add(loans, &array->items[i], worker));
  extent_t extent = extent_of(value);
  if (!extent.bytes)
    return GALOP_OK;
  for (size_t i = 0; i < loans->count; i++)
    if (loans->items[i].object == value->as.object && loans->items[i].worker == worker)
      return GALOP_OK;
  if (loans->count == loans->capacity)
    forget_ended(loans);
  TRY_MAKE_ROOM(loans->items, loans->count, loans->capacity);
  object_retain_weak(value->as.object);
  loans->items[loans->count++] = (loan_t){extent, value->as.object, worker};
  return GALOP_OK;
}

bool loans_conflict(const loans_t *loans, const galop_value_t *value, int worker) {
  const galop_array_t *array = as_array(value);
  for (int64_t i = 0; array && i < array->size; i++)
    if (loans_conflict(loans, &array->items[i], worker))
      return true;
  extent_t extent = extent_of(value);
  for (size_t i = 0; extent.bytes && i < loans->count; i++) {
    const loan_t *loan = &loans->items[i];
    if (loan->worker != worker && overlap(loan->extent, extent) && object_is_alive(loan->object))
      return true;
  }
  return false;
}

void loans_free(loans_t *loans) {
  for (size_t i = 0; i < loans->count; i++)
    object_release_weak(loans->items[i].object);
  free(loans->items);
}

galop_status_t value_record_use(const galop_value_t *value, galop_stream_t *stream) {
  const galop_array_t *array = as_array(value);
  for (int64_t i = 0; array && i < array->size; i++)
    GALOP_TRY(value_record_use(&array->items[i], stream));
  return value->type == GALOP_TYPE_TENSOR ? galop_tensor_record_use(value->as.pointer, stream)
                                          : GALOP_OK;
}

/* The copy keeps the strides, so one move of the whole extent serves any layout and device. */
static galop_status_t copy_tensor(const DLTensor *from, galop_resource_t *resource,
                                  galop_stream_t *stream, galop_tensor_t **out) {
  extent_t extent = tensor_extent(from);
  galop_tensor_t *memory;
  GALOP_TRY(galop_tensor_create(GALOP_UINT8, 1, (int64_t[]){(int64_t)extent.bytes}, resource,
                                stream, &memory));
  DLTensor to = *from;
  to.device = memory->dl.device;
  to.byte_offset = 0;
  to.data = extent.bytes
                ? (char *)memory->dl.data + ((char *)galop_tensor_data(from) - extent.begin)
                : memory->dl.data;
  galop_status_t status = copy_and_wait(memory->dl.data, extent.begin, extent.bytes, stream);
  if (status == GALOP_OK)
    status = tensor_wrap(&to, galop_release, memory, out);
  if (status != GALOP_OK)
    object_discard(memory);
  return status;
}

/* A host tensor stays on the host, and a GPU's goes to the worker's GPU if it has one. */
static galop_status_t copy_tensor_for(const galop_worker_t *worker, const DLTensor *from,
                                      galop_tensor_t **out) {
  if (device_is_host(from->device) == device_is_host(worker->device))
    return copy_tensor(from, worker->resource, worker->stream, out);
  galop_stream_t *stream = NULL;
  if (!device_is_host(from->device))
    GALOP_TRY(galop_stream_borrow(from->device, NULL, &stream));
  galop_status_t status = copy_tensor(from, NULL, stream, out);
  object_discard(stream);
  return status;
}

static galop_status_t copy_array_for(const galop_worker_t *worker, const galop_array_t *array,
                                     galop_value_t *out) {
  size_t count = (size_t)array->size;
  galop_value_t *items = calloc(count + 1, sizeof *items);
  if (!items)
    return FAIL_MEMORY();
  galop_status_t status = GALOP_OK;
  for (size_t i = 0; i < count && status == GALOP_OK; i++)
    status = value_copy_for(worker, &array->items[i], &items[i]);
  if (status == GALOP_OK)
    status = galop_array_create(items, count, out);
  for (size_t i = 0; i < count; i++)
    galop_value_clear(&items[i]);
  free(items);
  return status;
}

galop_status_t value_copy_for(const galop_worker_t *worker, const galop_value_t *value,
                              galop_value_t *out) {
  if (is_of_one_rank(value))
    return GALOP_FAIL(GALOP_ERR_ARGUMENT, "a %s is one rank's, and cannot go to a second worker",
                      object_class(value->as.object)->name);
  if (as_array(value))
    return copy_array_for(worker, as_array(value), out);
  if (value->type != GALOP_TYPE_TENSOR)
    return galop_value_copy(value, out);
  galop_tensor_t *tensor;
  GALOP_TRY(copy_tensor_for(worker, &((const galop_tensor_t *)value->as.pointer)->dl, &tensor));
  *out = galop_object(tensor);
  return GALOP_OK;
}
