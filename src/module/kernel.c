/* Kernels, and the checks and messages around launching them. */
#include "base/object.h"
#include "base/sized.h"
#include "base/value.h"
#include "device/asleep.h"
#include "module/launch.h"
#include "module/loader.h"

#include <string.h>

enum { FEW_PARAMETERS = 16 };

static void destroy_kernel(void *self) {
  galop_release(((galop_kernel_t *)self)->module);
}

galop_status_t galop_module_kernel(galop_module_t *module, const char *name, galop_kernel_t **out) {
  static const galop_class_t kernel_class = {"kernel", destroy_kernel};
  REQUIRE(module && name && out);
  cuda_module_t *images;
  GALOP_TRY(cuda_module_cast(module, &images));
  size_t size = strlen(name) + 1;
  galop_kernel_t *kernel = object_new(&kernel_class, sizeof *kernel + size);
  if (!kernel)
    return FAIL_MEMORY();
  kernel->module = galop_retain(images);
  kernel->signature = cuda_module_signature(images, name);
  memcpy(kernel->name, name, size);
  *out = kernel;
  return GALOP_OK;
}

galop_status_t galop_kernel_preload(galop_kernel_t *kernel, DLDevice device) {
  REQUIRE(kernel && device.device_type == kDLCUDA);
  const device_ops_t *exists;
  GALOP_TRY(device_open(device, &exists));
  return loader_load_kernel(kernel, device.device_id);
}

static galop_status_t preload_named(galop_module_t *module, const galop_value_t *name, int gpu) {
  const char *text;
  galop_kernel_t *kernel;
  GALOP_TRY(galop_unpack(name, 1, "s", &text));
  GALOP_TRY(galop_module_kernel(module, text, &kernel));
  galop_status_t status = loader_load_kernel(kernel, gpu);
  galop_release(kernel);
  /* A name may be that of a device function, or of a kernel for another architecture. */
  return status == GALOP_ERR_NOT_FOUND ? GALOP_OK : status;
}

galop_status_t galop_cuda_module_preload(galop_module_t *base, DLDevice device) {
  REQUIRE(base && device.device_type == kDLCUDA);
  cuda_module_t *module;
  const device_ops_t *exists;
  galop_value_t list;
  GALOP_TRY(cuda_module_cast(base, &module));
  GALOP_TRY(device_open(device, &exists));
  GALOP_TRY(loader_load_module(module, device.device_id));
  GALOP_TRY(base->names(base, &list));
  const galop_array_t *names = list.as.pointer;
  galop_status_t status = GALOP_OK;
  for (int64_t i = 0; i < names->size && status == GALOP_OK; i++)
    status = preload_named(base, &names->items[i], device.device_id);
  galop_value_clear(&list);
  return status;
}

galop_status_t galop_cuda_module_global(galop_module_t *base, const char *name, size_t bytes,
                                        DLDevice device, void **out) {
  REQUIRE(base && name && device.device_type == kDLCUDA && out);
  cuda_module_t *module;
  const device_ops_t *exists;
  void *address;
  size_t actual;
  GALOP_TRY(cuda_module_cast(base, &module));
  GALOP_TRY(device_open(device, &exists));
  GALOP_TRY(loader_find_global(module, name, device.device_id, &address, &actual));
  if (actual != bytes)
    return GALOP_FAIL(GALOP_ERR_ARGUMENT, "the device global '%s' of %s has %zu bytes, not %zu",
                      name, base->origin, actual, bytes);
  *out = address;
  return GALOP_OK;
}

static bool is_on_gpu(const galop_stream_t *stream) {
  return stream && stream->device.device_type == kDLCUDA;
}

/* `launch` is NULL if the arguments did not make one. */
COLD galop_status_t fail_launch(const galop_kernel_t *kernel, const galop_launch_t *launch,
                                galop_status_t status) {
  char shape[MESSAGE_BYTES / 4] = "", place[MESSAGE_BYTES / 2] = "";
  size_t line = cuda_source_line(kernel->module, kernel->name);
  if (launch)
    launch_describe(launch, shape, sizeof shape);
  if (line)
    text_append(place, sizeof place, "; see line %zu of %s", line, kernel->module->base.origin);
  return GALOP_FAIL(status, "kernel '%s'%s%s: %s%s", excerpt(bytes_of(kernel->name)).text,
                    launch ? ", " : "", shape, galop_error_message(), place);
}

ALWAYS_INLINE galop_status_t complete_and_launch(galop_kernel_t *kernel, galop_launch_t *launch,
                                                 bool is_complete, void **parameters,
                                                 galop_stream_t *stream) {
  galop_status_t status = is_complete ? GALOP_OK : launch_complete(launch);
  if (status == GALOP_OK)
    status = is_on_gpu(stream) ? loader_launch(kernel, launch, parameters, stream)
                               : GALOP_FAIL(GALOP_ERR_ARGUMENT, "it needs a CUDA stream");
  return status == GALOP_OK ? GALOP_OK : fail_launch(kernel, launch, status);
}

galop_status_t galop_kernel_launch(galop_kernel_t *kernel, const galop_launch_t *launch,
                                   void **parameters, galop_stream_t *stream) {
  REQUIRE(kernel && launch);
  galop_launch_t full;
  GALOP_TRY(sized_struct_read(&full, sizeof full, launch));
  return complete_and_launch(kernel, &full, false, parameters, stream);
}

/* So that the graph is refused while they are asleep. */
COLD galop_status_t note_tensors(const galop_value_t *args, int32_t count,
                                 const galop_stream_t *stream) {
  for (int32_t i = 0; i < count; i++) {
    const DLTensor *tensor = value_as_tensor(&args[i]);
    if (tensor)
      GALOP_TRY(check_awake_on(stream, tensor->data));
  }
  return GALOP_OK;
}

ALWAYS_INLINE galop_status_t pack_and_launch(galop_kernel_t *kernel, const signature_t *signature,
                                             const galop_value_t *args, int32_t count,
                                             galop_stream_t *stream, void **parameters,
                                             converted_t *converted) {
  packed_t packed;
  packed.parameters = parameters;
  packed.converted = converted;
  DLDevice device = stream ? stream->device : CPU_DEVICE;
  galop_status_t status = launch_pack(signature, args, count, device, &packed);
  if (status == GALOP_OK && stream &&
      atomic_load_explicit(&stream->capturing_thread, memory_order_relaxed))
    status = note_tensors(args, count, stream);
  if (status != GALOP_OK)
    return fail_launch(kernel, NULL, status);
  return complete_and_launch(kernel, &packed.launch, packed.is_complete, parameters, stream);
}

/* Apart, so that the usual launch does not pay for a frame of several pages. */
static __attribute__((noinline)) galop_status_t call_with_many(galop_kernel_t *kernel,
                                                               const signature_t *signature,
                                                               const galop_value_t *args,
                                                               int32_t count,
                                                               galop_stream_t *stream) {
  void *parameters[MAX_PARAMETERS];
  converted_t converted[MAX_PARAMETERS];
  return pack_and_launch(kernel, signature, args, count, stream, parameters, converted);
}

galop_status_t galop_kernel_call(galop_kernel_t *kernel, const galop_value_t *args, int32_t count,
                                 galop_stream_t *stream) {
  REQUIRE(kernel && count >= 0 && (args || !count));
  const signature_t *signature = atomic_load_explicit(&kernel->signature, memory_order_acquire);
  if (!signature) { /* it may have been declared since */
    signature = cuda_module_signature(kernel->module, kernel->name);
    if (!signature)
      return cuda_module_fail_undeclared(kernel->module, kernel->name);
    GALOP_TRY(loader_check_signature(kernel, signature));
    kernel->signature = signature;
  }
  if (signature->count > FEW_PARAMETERS)
    return call_with_many(kernel, signature, args, count, stream);
  void *parameters[FEW_PARAMETERS];
  converted_t converted[FEW_PARAMETERS];
  return pack_and_launch(kernel, signature, args, count, stream, parameters, converted);
}
