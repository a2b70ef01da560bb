#include "bridge.h"

#include "builtins.h"
#include "disco_worker.h"
#include "memory.h"
#include "model.h"

#include <stdlib.h>
#include <string.h>

/* A function of one side, as the other holds it. */
typedef struct wrapper {
  galop_object_t header;
  void *function;
  vm_t *vm;       /* an import's */
  void *replaced; /* an export's */
  stream_use_t use;
  char name[];
} wrapper_t;

static bool is_on_gpu(const galop_worker_t *worker) {
  return worker && worker->device.device_type == kDLCUDA;
}

galop_status_t bridge_order(galop_stream_t *earlier, galop_stream_t *later) {
  galop_event_t *event;
  if (earlier == later)
    return GALOP_OK;
  GALOP_TRY(galop_event_create(galop_stream_device(earlier), &event));
  galop_status_t status = galop_event_record(event, earlier);
  if (status == GALOP_OK)
    status = galop_stream_wait(later, event);
  galop_release(event);
  return status;
}

static void destroy_wrapper(void *self) {
  wrapper_t *wrapper = self;
  galop_release(wrapper->function);
  galop_release(wrapper->vm);
  galop_release(wrapper->replaced);
}

static galop_status_t wrapper_create(const char *name, void *function, wrapper_t **out) {
  static const galop_class_t wrapper_class = {"wrapped function", destroy_wrapper};
  size_t size = strlen(name) + 1;
  GALOP_TRY(galop_object_create(&wrapper_class, sizeof **out + size, (void **)out));
  (*out)->function = galop_retain(function);
  memcpy((*out)->name, name, size);
  return GALOP_OK;
}

/* Whether a value is or holds something that cannot cross as it is. All of Galop's objects have one
 * deleter, and so that of `via`. */
static bool needs_wrapping(const galop_value_t *value, side_t side, const wrapper_t *via) {
  if (value->type == GALOP_TYPE_FUNCTION)
    return (value->as.object->deleter == via->header.deleter) == (side == TO_TVM);
  if (value->type == GALOP_TYPE_OBJECT)
    return side == TO_TVM && model_of(value->as.object);
  const galop_array_t *array = value->type == GALOP_TYPE_ARRAY ? value->as.pointer : NULL;
  for (int64_t i = 0; array && i < array->size; i++)
    if (needs_wrapping(&array->items[i], side, via))
      return true;
  return false;
}

/* A list of values as the other side needs it. Nothing is copied unless one must change. */
typedef struct crossing {
  const galop_value_t *given, *values;
  galop_value_t *copies;
  int64_t count;
} crossing_t;

static void crossing_end(crossing_t *crossing) {
  for (int64_t i = 0; crossing->copies && i < crossing->count; i++)
    if (crossing->copies[i].as.pointer != crossing->given[i].as.pointer)
      galop_value_clear(&crossing->copies[i]);
  free(crossing->copies);
}

static galop_status_t wrap(const galop_value_t *value, side_t side, const wrapper_t *via,
                           galop_value_t *out);

/* Call crossing_end even after a failure. */
static galop_status_t crossing_begin(const galop_value_t *values, int64_t count, side_t side,
                                     const wrapper_t *via, crossing_t *crossing) {
  *crossing = (crossing_t){values, values, NULL, count};
  for (int64_t i = 0; i < count; i++) {
    if (!needs_wrapping(&values[i], side, via))
      continue;
    if (!crossing->copies) {
      if (!(crossing->copies = calloc((size_t)count, sizeof *values)))
        return FAIL_MEMORY();
      crossing->values = memcpy(crossing->copies, values, (size_t)count * sizeof *values);
    }
    GALOP_TRY(wrap(&values[i], side, via, &crossing->copies[i]));
  }
  return GALOP_OK;
}

static galop_status_t wrap(const galop_value_t *value, side_t side, const wrapper_t *via,
                           galop_value_t *out) {
  if (value->type == GALOP_TYPE_OBJECT)
    return model_tvm_module(model_of(value->as.object), out);
  if (value->type == GALOP_TYPE_FUNCTION) {
    void *function;
    GALOP_TRY(side == TO_TVM
                  ? bridge_export("a callback", value->as.pointer, ON_WORKER_STREAM, &function)
                  : bridge_import("a function from TVM", value->as.pointer, via->vm,
                                  via->use == ON_LEGACY_STREAM ? via->use : ON_CURRENT_STREAM,
                                  (galop_function_t **)&function));
    *out = galop_object(function);
    return GALOP_OK;
  }
  const galop_array_t *array = value->as.pointer;
  crossing_t items;
  galop_status_t status = crossing_begin(array->items, array->size, side, via, &items);
  if (status == GALOP_OK)
    status = galop_array_create(items.values, (size_t)items.count, out);
  crossing_end(&items);
  return status;
}

galop_status_t bridge_convert(const galop_value_t *value, side_t side, galop_value_t *out) {
  wrapper_t *via;
  GALOP_TRY(wrapper_create("", NULL, &via));
  galop_status_t status =
      needs_wrapping(value, side, via) ? wrap(value, side, via, out) : galop_value_copy(value, out);
  galop_release(via);
  return status;
}

/* Calls the wrapped function, which is of the side `side`. */
static galop_status_t call_across(const wrapper_t *wrapper, side_t side, const galop_value_t *args,
                                  int32_t count, galop_value_t *result) {
  crossing_t theirs;
  side_t back = side == TO_TVM ? TO_GALOP : TO_TVM;
  galop_status_t status = crossing_begin(args, count, side, wrapper, &theirs);
  if (status == GALOP_OK)
    status = side == TO_TVM ? runtime_call(wrapper->function, theirs.values, count, result)
                            : galop_function_call(wrapper->function, theirs.values, count, result);
  crossing_end(&theirs);
  if (status != GALOP_OK || !needs_wrapping(result, back, wrapper))
    return status;
  galop_value_t returned = *result;
  *result = galop_none();
  status = wrap(&returned, back, wrapper, result);
  galop_value_clear(&returned);
  return status;
}

static FUNCTION(call_tvm) {
  const wrapper_t *wrapper = context;
  frame_t frame = {.worker = this_worker(), .vm = wrapper->vm};
  const galop_worker_t *on_gpu = is_on_gpu(frame.worker) ? frame.worker : NULL;
  void *stream_before = NULL;
  tvm_allocator_t *allocator_before = NULL;
  if (frame.worker)
    GALOP_TRY(disco_worker_adopt(frame.worker));
  frame.uses_legacy_stream = on_gpu && wrapper->use == ON_LEGACY_STREAM;
  if (frame.uses_legacy_stream)
    GALOP_TRY(galop_comm_sync(on_gpu->world, on_gpu->stream));
  if (on_gpu)
    tvm.EnvSetStream(kDLCUDA, on_gpu->device.device_id, galop_stream_handle(on_gpu->stream),
                     &stream_before);
  tvm.EnvSetDLPackManagedTensorAllocator(memory_allocate_tensor, false, &allocator_before);
  if (frame.vm)
    pthread_mutex_lock(&frame.vm->lock);
  frame_t *outer = frame_swap(&frame);

  galop_status_t status = call_across(wrapper, TO_TVM, args, count, result);

  memory_drop_workspaces(&frame);
  frame_swap(outer);
  if (frame.vm)
    pthread_mutex_unlock(&frame.vm->lock);
  tvm.EnvSetDLPackManagedTensorAllocator(allocator_before, false, NULL);
  if (on_gpu)
    tvm.EnvSetStream(kDLCUDA, on_gpu->device.device_id, stream_before, NULL);
  if (status == GALOP_OK && on_gpu && frame.uses_legacy_stream)
    return builtins_finish_copies(on_gpu->device);
  return status;
}

galop_status_t bridge_import(const char *name, void *function, vm_t *vm, stream_use_t use,
                             galop_function_t **out) {
  wrapper_t *wrapper;
  GALOP_TRY(wrapper_create(name, function, &wrapper));
  wrapper->vm = galop_retain(vm);
  wrapper->use = use;
  galop_status_t status = galop_function_create(name, call_tvm, wrapper, galop_release, out);
  if (status != GALOP_OK)
    galop_release(wrapper);
  return status;
}

static galop_status_t call_in_order(const wrapper_t *wrapper, const galop_worker_t *worker,
                                    const galop_value_t *args, int32_t count,
                                    galop_value_t *result) {
  bool uses_legacy_stream = frame_innermost() && frame_innermost()->uses_legacy_stream;
  galop_stream_t *current;
  if (uses_legacy_stream)
    GALOP_TRY(builtins_finish_copies(worker->device));
  GALOP_TRY(frame_stream(worker->device, &current));
  GALOP_TRY(bridge_order(current, worker->stream));
  GALOP_TRY(call_across(wrapper, TO_GALOP, args, count, result));
  if (uses_legacy_stream)
    return galop_comm_sync(worker->world, worker->stream);
  GALOP_TRY(frame_stream(worker->device, &current));
  return bridge_order(worker->stream, current);
}

static FUNCTION(call_galop) {
  const wrapper_t *wrapper = context;
  const galop_worker_t *worker = this_worker();
  if (wrapper->replaced && !worker && !frame_innermost())
    return tvm.FunctionCall(wrapper->replaced, args, count, result);
  galop_status_t status = wrapper->use == ON_WORKER_STREAM && is_on_gpu(worker)
                              ? call_in_order(wrapper, worker, args, count, result)
                              : call_across(wrapper, TO_GALOP, args, count, result);
  if (status == GALOP_OK && result->type >= GALOP_TYPE_BORROWED_STRING &&
      result->type <= GALOP_TYPE_BORROWED_BYTES) { /* TVM takes only owned results */
    galop_value_t borrowed = *result;
    status = galop_value_copy(&borrowed, result);
  }
  if (status == GALOP_OK)
    return 0;
  galop_value_clear(result);
  return runtime_raise(status, wrapper->name);
}

static galop_status_t export_over(void *replaced, const char *name, galop_function_t *function,
                                  stream_use_t use, void **out) {
  wrapper_t *wrapper;
  GALOP_TRY(wrapper_create(name, function, &wrapper));
  wrapper->replaced = galop_retain(replaced);
  wrapper->use = use;
  if (tvm.FunctionCreate(wrapper, call_galop, galop_release, out) == 0)
    return GALOP_OK;
  galop_release(wrapper);
  return runtime_take_error();
}

galop_status_t bridge_export(const char *name, galop_function_t *function, stream_use_t use,
                             void **out) {
  return export_over(NULL, name, function, use, out);
}

/* Takes over `context`. */
static galop_status_t publish(void *replaced, const char *name, galop_callback_t *callback,
                              void *context, stream_use_t use) {
  galop_function_t *ours = NULL;
  void *theirs = NULL;
  galop_status_t status = galop_function_create(name, callback, context, galop_release, &ours);
  if (status == GALOP_OK)
    status = export_over(replaced, name, ours, use, &theirs);
  if (status == GALOP_OK)
    status = runtime_set_global(name, theirs);
  galop_release(theirs);
  galop_release(ours ? ours : context);
  return status;
}

galop_status_t bridge_override(const char *name, galop_callback_t *callback, stream_use_t use) {
  void *replaced = runtime_global(name);
  return publish(replaced, name, callback, replaced, use);
}

galop_status_t bridge_replace(const char *name, galop_callback_t *callback, stream_use_t use) {
  void *replaced = runtime_global(name);
  return replaced ? publish(replaced, name, callback, replaced, use) : GALOP_OK;
}

/* Looks the name up at each call, since it may be bound anew. */
static FUNCTION(call_registered) {
  const wrapper_t *named = context;
  galop_function_t *function;
  GALOP_TRY(galop_function_lookup(named->name, &function));
  galop_status_t status = galop_function_call(function, args, count, result);
  galop_release(function);
  return status;
}

galop_status_t bridge_offer(const char *name) {
  void *theirs = runtime_global(name);
  galop_function_t *ours = NULL;
  bool is_ours = !theirs && galop_function_lookup(name, &ours) == GALOP_OK;
  galop_release(theirs);
  galop_release(ours);
  if (!is_ours)
    return GALOP_OK;
  wrapper_t *named;
  GALOP_TRY(wrapper_create(name, NULL, &named));
  return publish(NULL, name, call_registered, named, ON_WORKER_STREAM);
}

galop_status_t bridge_call_global(const char *name, const galop_value_t *args, int32_t count,
                                  galop_value_t *result) {
  frame_t frame = {.worker = this_worker()};
  frame_t *outer = frame_swap(&frame);
  galop_status_t status = runtime_call_global(name, args, count, result);
  memory_drop_workspaces(&frame);
  frame_swap(outer);
  return status;
}
