#include "tensor/tensor.h"

#include "base/object.h"
#include "base/wait.h"
#include "device/device.h"
#include "memory/resource.h"

#include <galop/function.h>

#include <inttypes.h>
#include <stdlib.h>

/* A stream that uses a tensor, and whose work the release must wait for. */
typedef struct use {
  struct use *next;
  galop_stream_t *stream; /* a weak reference */
} use_t;

/* The memory is either ours, from `resource`, or the `owner`'s. */
typedef struct tensor {
  galop_tensor_t base;
  galop_resource_t *resource;
  galop_stream_t *stream;
  void (*drop)(void *owner);
  void *owner;
  galop_function_t *observer; /* of writes, or NULL */
  use_t *_Atomic uses;
  void *share, *origin;
  int64_t shape_then_strides[];
} tensor_t;

/* False if some stream may still be using the memory. */
static bool await_uses(use_t *uses) {
  bool passed = true, was_cancellable = wait_set_cancellable(false);
  for (use_t *use = uses, *next; use; use = next) {
    galop_event_t *mark = NULL;
    passed = passed && stream_has_passed(use->stream, &mark, true);
    galop_release(mark);
    stream_release_weak(use->stream);
    next = use->next;
    free(use);
  }
  wait_set_cancellable(was_cancellable);
  return passed;
}

static galop_status_t new_tensor(const DLTensor *dl, tensor_t **out);

/* A stream that another library is capturing cannot be waited for, so its graph gets the memory. */
static void leave_to_capture(tensor_t *tensor) {
  const use_t *use = tensor->uses;
  while (use && !stream_is_out_of_reach(use->stream))
    use = use->next;
  galop_graph_t *graph;
  tensor_t *heir;
  if (!use || stream_capturing_graph(use->stream, &graph) != GALOP_OK || !graph ||
      new_tensor(&tensor->base.dl, &heir) != GALOP_OK)
    return;
  if (galop_graph_keep(graph, heir) == GALOP_OK) {
    heir->resource = tensor->resource;
    heir->stream = galop_retain(tensor->stream);
    heir->drop = tensor->drop;
    heir->owner = tensor->owner;
    heir->uses = atomic_exchange(&tensor->uses, NULL);
    tensor->resource = NULL;
    tensor->drop = NULL;
  }
  galop_release(heir);
}

static void destroy_tensor(void *self) {
  tensor_t *tensor = self;
  galop_release(tensor->share);
  galop_release(tensor->origin);
  if (tensor->uses)
    leave_to_capture(tensor);
  bool is_idle = !tensor->uses || await_uses(tensor->uses);
  if (tensor->drop && is_idle)
    tensor->drop(tensor->owner);
  if (tensor->resource && is_idle)
    galop_free(tensor->resource, tensor->base.dl.data, galop_tensor_bytes(&tensor->base.dl),
               tensor->stream);
  galop_release(tensor->resource);
  galop_release(tensor->stream);
  galop_release(tensor->observer);
}

static const galop_class_t tensor_class = {"tensor", destroy_tensor};

static galop_status_t new_tensor(const DLTensor *dl, tensor_t **out) {
  size_t bytes;
  GALOP_TRY(shape_bytes(dl->dtype, dl->ndim, dl->shape, &bytes));
  tensor_t *tensor = object_new_typed(&tensor_class, GALOP_TYPE_TENSOR,
                                      sizeof *tensor + 2 * (size_t)dl->ndim * sizeof(int64_t));
  if (!tensor)
    return FAIL_MEMORY();
  DLTensor *ours = &tensor->base.dl;
  *ours = *dl;
  ours->shape = tensor->shape_then_strides;
  ours->strides = ours->shape + dl->ndim;
  int64_t dense_stride = 1;
  for (int axis = dl->ndim - 1; axis >= 0; axis--) {
    ours->shape[axis] = dl->shape[axis];
    ours->strides[axis] = dl->strides ? dl->strides[axis] : dense_stride;
    dense_stride *= dl->shape[axis];
  }
  *out = tensor;
  return GALOP_OK;
}

galop_status_t tensor_wrap(const DLTensor *dl, void (*drop)(void *owner), void *owner,
                           galop_tensor_t **out) {
  tensor_t *tensor;
  GALOP_TRY(new_tensor(dl, &tensor));
  tensor->drop = drop;
  tensor->owner = owner;
  *out = &tensor->base;
  return GALOP_OK;
}

static galop_status_t allocate(tensor_t *tensor, galop_resource_t *resource) {
  DLTensor *dl = &tensor->base.dl;
  if (resource)
    tensor->resource = galop_retain(resource);
  else
    GALOP_TRY(
        galop_default_resource_retain(galop_stream_device(tensor->stream), &tensor->resource));
  dl->device = galop_resource_device(tensor->resource);
  return resource_alloc_tensor(tensor->resource, galop_tensor_bytes(dl), tensor->stream, &dl->data);
}

galop_status_t galop_tensor_create(DLDataType dtype, int ndim, const int64_t *shape,
                                   galop_resource_t *resource, galop_stream_t *stream,
                                   galop_tensor_t **out) {
  REQUIRE(out);
  tensor_t *tensor;
  GALOP_TRY(
      new_tensor(&(DLTensor){.ndim = ndim, .dtype = dtype, .shape = (int64_t *)shape}, &tensor));
  tensor->stream = galop_retain(stream);
  RETURN_OBJECT(allocate(tensor, resource), &tensor->base, out);
}

void **tensor_share_slot(galop_tensor_t *tensor) {
  return object_class(tensor) == &tensor_class ? &((tensor_t *)tensor)->share : NULL;
}

void **tensor_origin_slot(galop_tensor_t *tensor) {
  return object_class(tensor) == &tensor_class ? &((tensor_t *)tensor)->origin : NULL;
}

static galop_function_t *observer_of(const galop_tensor_t *tensor) {
  return object_class(tensor) == &tensor_class ? ((const tensor_t *)tensor)->observer : NULL;
}

galop_status_t galop_tensor_view(galop_tensor_t *base, size_t byte_offset, DLDataType dtype,
                                 int ndim, const int64_t *shape, galop_tensor_t **out) {
  REQUIRE(base && out && galop_tensor_is_dense(&base->dl));
  size_t bytes, available = galop_tensor_bytes(&base->dl);
  GALOP_TRY(shape_bytes(dtype, ndim, shape, &bytes));
  if (byte_offset > available || bytes > available - byte_offset)
    return GALOP_FAIL(GALOP_ERR_ARGUMENT,
                      "a view of %zu bytes at offset %zu does not fit in a tensor of %zu", bytes,
                      byte_offset, available);
  /* The offset goes into `data`, because compiled functions demand a byte_offset of 0. */
  DLTensor dl = {.data = available ? (char *)galop_tensor_data(&base->dl) + byte_offset : NULL,
                 .device = base->dl.device,
                 .ndim = ndim,
                 .dtype = dtype,
                 .shape = (int64_t *)shape};
  GALOP_TRY(tensor_wrap(&dl, galop_release, base, out));
  galop_retain(base);
  ((tensor_t *)*out)->observer = galop_retain(observer_of(base));
  return GALOP_OK;
}

galop_tensor_t *tensor_viewed(const galop_tensor_t *base) {
  const tensor_t *tensor = (const tensor_t *)base;
  if (object_class(base) != &tensor_class || tensor->drop != galop_release)
    return NULL;
  return ((const galop_object_t *)tensor->owner)->type == GALOP_TYPE_TENSOR ? tensor->owner : NULL;
}

static galop_status_t add_use(tensor_t *tensor, galop_stream_t *stream) {
  for (const use_t *use = tensor->uses; use; use = use->next)
    if (use->stream == stream)
      return GALOP_OK;
  use_t *use = malloc(sizeof *use);
  if (!use)
    return FAIL_MEMORY();
  *use = (use_t){tensor->uses, stream_retain_weak(stream)};
  while (!atomic_compare_exchange_weak(&tensor->uses, &use->next, use))
    continue;
  return GALOP_OK;
}

galop_status_t galop_tensor_record_use(galop_tensor_t *base, galop_stream_t *stream) {
  REQUIRE(base);
  if (galop_stream_device(stream).device_type == kDLCPU || base->dl.device.device_type == kDLCPU ||
      object_class(base) != &tensor_class)
    return GALOP_OK;
  tensor_t *tensor = (tensor_t *)base;
  const galop_object_t *viewed = tensor->drop == galop_release ? tensor->owner : NULL;
  if (viewed && viewed->type == GALOP_TYPE_TENSOR && object_class(viewed) == &tensor_class)
    return galop_tensor_record_use(tensor->owner, stream);
  if (tensor->stream && tensor->stream->handle == stream->handle &&
      device_equal(tensor->stream->device, stream->device))
    return GALOP_OK;
  if (tensor->resource && galop_record_use(tensor->resource, base->dl.data, stream) == GALOP_OK)
    return GALOP_OK;
  return add_use(tensor, stream);
}

galop_status_t galop_tensor_observe_writes(galop_tensor_t *tensor, galop_function_t *observer) {
  REQUIRE(tensor && observer);
  if (object_class(tensor) != &tensor_class || !object_is_unique(tensor) || observer_of(tensor))
    return GALOP_FAIL(GALOP_ERR_STATE, "only a new tensor of Galop's own can get an observer");
  ((tensor_t *)tensor)->observer = galop_retain(observer);
  return GALOP_OK;
}

static galop_status_t notify(void *observer, galop_stream_t *unused) {
  galop_value_t result;
  GALOP_TRY(galop_function_call(observer, NULL, 0, &result));
  galop_value_clear(&result);
  return GALOP_OK;
}

galop_status_t galop_tensor_announce_write(galop_tensor_t *tensor, galop_stream_t *stream) {
  static const graph_hooks_t hooks = {notify, notify, galop_release};
  REQUIRE(tensor);
  galop_function_t *observer = observer_of(tensor);
  if (!observer)
    return GALOP_OK;
  galop_graph_t *graph = stream_capture(stream);
  if (!graph)
    return notify(observer, stream);
  return graph_keep_with(graph, &hooks, observer);
}

galop_status_t tensor_check_copy(const DLTensor *to, const DLTensor *from) {
  if (!galop_tensor_is_dense(to) || !galop_tensor_is_dense(from))
    return GALOP_FAIL(GALOP_ERR_ARGUMENT, "cannot copy a tensor that is not dense and row-major");
  if (!galop_dtype_equal(to->dtype, from->dtype) ||
      galop_tensor_count(to) != galop_tensor_count(from))
    return GALOP_FAIL(GALOP_ERR_ARGUMENT, "cannot copy %" PRId64 " of %s into %" PRId64 " of %s",
                      galop_tensor_count(from), galop_dtype_name(from->dtype),
                      galop_tensor_count(to), galop_dtype_name(to->dtype));
  return GALOP_OK;
}

galop_status_t galop_tensor_copy(const DLTensor *to, const DLTensor *from, galop_stream_t *stream) {
  REQUIRE(to && from);
  GALOP_TRY(tensor_check_copy(to, from));
  if (device_is_host(galop_stream_device(stream)) &&
      !(device_is_host(to->device) && device_is_host(from->device)))
    return GALOP_FAIL(GALOP_ERR_ARGUMENT, "a copy from %s to %s needs a stream of the GPU",
                      device_name(from->device).text, device_name(to->device).text);
  return galop_copy(galop_tensor_data(to), galop_tensor_data(from), galop_tensor_bytes(to), stream);
}
