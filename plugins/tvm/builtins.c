#include "builtins.h"

#include "bridge.h"
#include "memory.h"

#include <stdlib.h>
#include <string.h>

static _Thread_local int selected_gpu;

/* Compiled code calls this before it launches. Galop's kernels find their own context, and a
 * worker's is current already, so TVM's CUDA runtime need not be there. */
static FUNCTION(set_device) {
  const frame_t *frame = frame_innermost();
  int64_t type, id;
  GALOP_TRY(galop_unpack(args, count, "ii", &type, &id));
  if (type == kDLCUDA)
    selected_gpu = (int)id;
  if (type == kDLCUDA && (*tvm.no_cuda || (frame && frame->worker)))
    return GALOP_OK;
  return runtime_call(context, args, count, result);
}

galop_status_t builtins_launch_stream(void *unused, galop_stream_t **out) {
  return frame_stream((DLDevice){kDLCUDA, selected_gpu}, out);
}

galop_status_t builtins_finish_copies(DLDevice device) {
  galop_stream_t *legacy;
  GALOP_TRY(galop_stream_borrow(device, NULL, &legacy));
  galop_status_t status = galop_stream_sync(legacy, 0);
  galop_release(legacy);
  return status;
}

static bool has_memory(const galop_value_t *args, int32_t count) {
  for (int32_t i = 0; i < count; i++)
    if (args[i].type == GALOP_TYPE_TENSOR || args[i].type == GALOP_TYPE_BORROWED_TENSOR)
      return true;
  return false;
}

/* For functions that copy on the legacy stream, with which a worker's does not synchronise. */
static FUNCTION(copy_in_order) {
  const frame_t *frame = frame_innermost();
  const galop_worker_t *worker = frame ? frame->worker : NULL;
  if (!worker || worker->device.device_type != kDLCUDA || !has_memory(args, count))
    return runtime_call(context, args, count, result);
  GALOP_TRY(galop_comm_sync(worker->world, worker->stream));
  GALOP_TRY(runtime_call(context, args, count, result));
  return builtins_finish_copies(worker->device);
}

galop_status_t builtins_invoke_closure(const galop_value_t *first, int32_t count,
                                       const galop_array_t *rest, galop_value_t *result) {
  galop_value_t *all = calloc((size_t)(count + rest->size), sizeof *all);
  if (!all)
    return FAIL_MEMORY();
  memcpy(all, first, (size_t)count * sizeof *all);
  for (int64_t i = 0; i < rest->size; i++)
    all[count + i] = rest->items[i];
  galop_status_t status =
      runtime_call_global("vm.builtin.invoke_closure", all, count + (int32_t)rest->size, result);
  free(all);
  return status;
}

/* TVM would capture in CUDA's global mode, which fails other workers' calls, and would replay
 * collectives without their ranks having met. So the function just runs; a program can capture it.
 * The arguments are the VM, the function, a tuple for it, an index and perhaps a shape. */
static FUNCTION(run_without_capture) {
  if (count < 4 || args[2].type != GALOP_TYPE_ARRAY)
    return GALOP_FAIL(GALOP_ERR_ARGUMENT, "takes the VM, a function, a tuple and an index");
  return builtins_invoke_closure(args, 2, args[2].as.pointer, result);
}

/* With no graph, nothing needs the same addresses twice. Takes the VM, a function and an index. */
static FUNCTION(allocate_without_cache) {
  if (count != 3)
    return GALOP_FAIL(GALOP_ERR_ARGUMENT, "takes the VM, a function and an index");
  return runtime_call_global("vm.builtin.invoke_closure", args, 2, result);
}

galop_status_t builtins_override(void) {
  static const char *const copiers[] = {"runtime.TVMTensorCopyFromBytes",
                                        "runtime.TVMTensorCopyFromTo",
                                        "runtime.TVMTensorCopyToBytes",
                                        "vm.builtin.attention_kv_cache_append",
                                        "vm.builtin.attention_kv_cache_create",
                                        "vm.builtin.attention_kv_cache_update",
                                        "vm.builtin.attention_kv_cache_window_override",
                                        "vm.builtin.attention_kv_cache_window_override_with_sinks",
                                        "vm.builtin.multinomial_from_uniform",
                                        "vm.builtin.read_if_cond",
                                        "vm.builtin.sample_top_p_from_logits",
                                        "vm.builtin.sample_top_p_from_prob",
                                        "vm.builtin.tensor_to_shape",
                                        "vm.builtin.to_device"};
  for (size_t i = 0; i < LENGTH(copiers); i++)
    GALOP_TRY(bridge_replace(copiers[i], copy_in_order, ON_WORKER_STREAM));
  GALOP_TRY(bridge_replace("__tvm_set_device", set_device, ON_CURRENT_STREAM));
  GALOP_TRY(bridge_replace("vm.builtin.alloc_storage", memory_alloc_storage, ON_CURRENT_STREAM));
  GALOP_TRY(bridge_replace("vm.builtin.alloc_tensor", memory_alloc_tensor, ON_CURRENT_STREAM));
  GALOP_TRY(bridge_override("vm.builtin.cuda_graph.get_cached_alloc", allocate_without_cache,
                            ON_CURRENT_STREAM));
  return bridge_override("vm.builtin.cuda_graph.run_or_capture", run_without_capture,
                         ON_CURRENT_STREAM);
}
