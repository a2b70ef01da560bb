/* All that CUDA modules need of the driver: loading them on a GPU, and queueing a launch. */
#ifndef GALOP_MODULE_LOADER_H
#define GALOP_MODULE_LOADER_H

#include "module/cuda_module.h"

enum { KERNEL_GPUS = 64 };

struct galop_kernel {
  galop_object_t header;
  cuda_module_t *module;
  _Atomic(const signature_t *) signature; /* NULL while the table has none */
  _Atomic(struct loaded_kernel *) loaded[KERNEL_GPUS];
  char name[];
};

/* `gpu` is one that exists. */
galop_status_t loader_load_module(cuda_module_t *module, int gpu);
galop_status_t loader_load_kernel(galop_kernel_t *kernel, int gpu);
galop_status_t loader_find_global(cuda_module_t *module, const char *name, int gpu, void **address,
                                  size_t *bytes);

/* Loading a kernel checks the signature that it has. This is for one that was declared later. */
galop_status_t loader_check_signature(const galop_kernel_t *kernel, const signature_t *signature);

/* `launch` has passed launch_complete, and `stream` is a GPU's. When warm this takes no lock. */
galop_status_t loader_launch(galop_kernel_t *kernel, const galop_launch_t *launch,
                             void **parameters, galop_stream_t *stream);

void loader_list_kernels(cuda_module_t *module, name_list_t *list);
void loader_unload(cuda_module_t *module);

#endif
