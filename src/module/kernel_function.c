/* Kernels as functions, which find their stream at each call. */
#include "base/error.h"
#include "device/device.h"
#include "module/loader.h"

#include <stdlib.h>
#include <string.h>

#define BARRIER_RESET "__tvm_prepare_global_barrier"
#define BARRIER_STATE "__tvm_global_barrier_state"

typedef struct binding {
  galop_module_t *module;
  galop_kernel_t *kernel; /* NULL for the barrier's reset */
  galop_stream_source_t *source;
  void *context;
} binding_t;

static _Thread_local galop_stream_t *thread_stream;

void kernel_functions_use_stream(galop_stream_t *stream) {
  thread_stream = stream;
}

static galop_status_t stream_of_worker(void *unused, galop_stream_t **out) {
  if (!thread_stream)
    return GALOP_FAIL(GALOP_ERR_STATE,
                      "this thread is not a worker of a session, so it has no stream to launch on");
  *out = thread_stream;
  return GALOP_OK;
}

static galop_status_t call_kernel(void *context, const galop_value_t *args, int32_t count,
                                  galop_value_t *result) {
  const binding_t *binding = context;
  galop_stream_t *stream = NULL;
  GALOP_TRY(binding->source(binding->context, &stream));
  return galop_kernel_call(binding->kernel, args, count, stream);
}

/* The usual case, without the call to the source or a frame of its own. */
static galop_status_t call_kernel_on_worker(void *context, const galop_value_t *args, int32_t count,
                                            galop_value_t *result) {
  const binding_t *binding = context;
  return thread_stream ? galop_kernel_call(binding->kernel, args, count, thread_stream)
                       : call_kernel(context, args, count, result);
}

static galop_status_t reset_barrier(void *context, const galop_value_t *args, int32_t count,
                                    galop_value_t *result) {
  const binding_t *binding = context;
  galop_stream_t *stream = NULL;
  void *state;
  GALOP_TRY(galop_unpack(args, count, ""));
  GALOP_TRY(binding->source(binding->context, &stream));
  if (!stream || stream->device.device_type != kDLCUDA)
    return GALOP_FAIL(GALOP_ERR_ARGUMENT, BARRIER_RESET " needs a CUDA stream");
  GALOP_TRY(galop_cuda_module_global(binding->module, BARRIER_STATE, sizeof(uint32_t),
                                     stream->device, &state));
  GALOP_TRY(stream_capture_keep(stream, binding->module));
  return galop_fill(state, 0, sizeof(uint32_t), stream);
}

static void destroy_binding(void *context) {
  binding_t *binding = context;
  galop_release(binding->kernel);
  galop_release(binding->module);
  free(binding);
}

galop_status_t galop_cuda_module_function(galop_module_t *base, const char *name,
                                          galop_stream_source_t *source, void *context,
                                          galop_function_t **out) {
  REQUIRE(base && name && out);
  cuda_module_t *module;
  GALOP_TRY(cuda_module_cast(base, &module));
  bool resets = strcmp(name, BARRIER_RESET) == 0;
  if (!resets && !cuda_module_signature(module, name))
    return cuda_module_fail_undeclared(module, name);
  binding_t *binding = malloc(sizeof *binding);
  if (!binding)
    return FAIL_MEMORY();
  *binding = (binding_t){galop_retain(base), NULL, source ? source : stream_of_worker, context};
  galop_status_t status = resets ? GALOP_OK : galop_module_kernel(base, name, &binding->kernel);
  galop_callback_t *callback = resets   ? reset_barrier
                               : source ? call_kernel
                                        : call_kernel_on_worker;
  if (status == GALOP_OK)
    status = galop_function_create(name, callback, binding, destroy_binding, out);
  if (status != GALOP_OK)
    destroy_binding(binding);
  return status;
}
