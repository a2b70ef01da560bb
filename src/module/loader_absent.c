/* Stands for loader.c and hook.c in a build without CUDA, where every use fails with the reason. */
#include "device/device.h"
#include "module/loader.h"

galop_status_t loader_load_module(cuda_module_t *module, int gpu) {
  return fail_without_cuda();
}

galop_status_t loader_load_kernel(galop_kernel_t *kernel, int gpu) {
  return fail_without_cuda();
}

galop_status_t loader_check_signature(const galop_kernel_t *kernel, const signature_t *signature) {
  return GALOP_OK;
}

galop_status_t loader_find_global(cuda_module_t *module, const char *name, int gpu, void **address,
                                  size_t *bytes) {
  return fail_without_cuda();
}

galop_status_t loader_launch(galop_kernel_t *kernel, const galop_launch_t *launch,
                             void **parameters, galop_stream_t *stream) {
  return fail_without_cuda();
}

void loader_list_kernels(cuda_module_t *module, name_list_t *list) {
  list->status = fail_without_cuda();
}

void loader_unload(cuda_module_t *module) {}

galop_status_t galop_module_hook_set(const galop_module_hook_t *hook) {
  return fail_without_cuda();
}
