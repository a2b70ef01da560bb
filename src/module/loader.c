#include "module/loader.h"

#include "base/error.h"
#include "device/cuda_driver.h"
#include "device/device.h"
#include "module/cuda_image.h"
#include "module/hook.h"
#include "module/launch_limits.h"

#include <stdlib.h>
#include <string.h>

_Static_assert(LENGTH(((galop_kernel_t *)NULL)->loaded) == MAX_GPUS,
               "a kernel has a slot for each GPU");

enum { PORTABLE_CLUSTER_BLOCKS = 8 };

/* The driver keeps one shared-memory limit for a function, however many handles we have to it. */
typedef struct loaded_kernel {
  struct loaded_kernel *next;
  CUfunction function;
  _Atomic uint32_t shared_limit;
  atomic_bool allows_large_clusters;
} loaded_kernel_t;

typedef struct cuda_loads {
  CUmodule module;
  hooked_t hooked;
  loaded_kernel_t *kernels;
} cuda_loads_t;

void loader_unload(cuda_module_t *module) {
  for (int id = 0; id < MAX_GPUS; id++) {
    cuda_loads_t *load = &module->loads[id];
    if (load->module) {
      hook_forget(&load->hooked);
      CUDA_RESULT(id, cuModuleUnload, load->module);
    }
    for (loaded_kernel_t *next; load->kernels; load->kernels = next) {
      next = load->kernels->next;
      free(load->kernels);
    }
  }
  free(module->loads);
}

static int capability_of(int id) {
  return 10 * cuda_supports(id, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR) +
         cuda_supports(id, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR);
}

static galop_status_t load_module_locked(cuda_module_t *module, int id) {
  if (!module->loads)
    module->loads = calloc(MAX_GPUS, sizeof *module->loads);
  if (!module->loads)
    return FAIL_MEMORY();
  if (module->loads[id].module)
    return GALOP_OK;
  const char *image = module->image;
  if (module->source == module)
    GALOP_TRY(cuda_source_image_locked(module, capability_of(id), &image));
  char log[MESSAGE_BYTES / 2] = "";
  CUjit_option options[] = {CU_JIT_ERROR_LOG_BUFFER, CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES};
  void *values[] = {log, from_device_address(sizeof log)};
  CUmodule loaded = NULL;
  galop_status_t status =
      CUDA_CALL(id, cuModuleLoadDataEx, &loaded, image, LENGTH(options), options, values);
  if (status == GALOP_OK)
    status = hook_announce(&module->loads[id].hooked, id, loaded);
  if (status == GALOP_OK) {
    module->loads[id].module = loaded;
    return GALOP_OK;
  }
  if (loaded)
    CUDA_RESULT(id, cuModuleUnload, loaded);
  int driver = 0;
  cuda.cuDriverGetVersion(&driver);
  if (driver < CUDA_VERSION)
    text_append(log, sizeof log, "%sthe driver is for CUDA %d.%d, and may be too old for it",
                *log ? "; " : "", driver / 1000, driver % 1000 / 10);
  galop_device_info_t gpu = {.struct_size = sizeof gpu};
  galop_device_describe((DLDevice){kDLCUDA, id}, &gpu);
  targets_t targets = {""};
  if (module->source != module)
    cuda_image_list_targets(cuda_module_code(module), &targets);
  return GALOP_FAIL(status, "cannot load %s%s%s%s on cuda:%d (%s): %s%s%s", module->base.origin,
                    *targets.text ? " (built for " : "", targets.text, *targets.text ? ")" : "", id,
                    gpu.features, galop_error_message(), *log ? ": " : "", log);
}

/* A context costs hundreds of megabytes, so this prefers a GPU that is in use anyway. */
static int gpu_to_ask(const cuda_module_t *module, int gpus) {
  for (int id = 0; module->loads && id < gpus; id++)
    if (module->loads[id].module)
      return id;
  CUdevice current = 0;
  return cuda.cuCtxGetDevice(&current) == CUDA_SUCCESS && current < gpus ? current : 0;
}

static galop_status_t list_loaded(cuda_module_t *module, name_list_t *list) {
  int gpus;
  unsigned count = 0;
  GALOP_TRY(cuda_open(&gpus));
  if (!cuda.cuModuleEnumerateFunctions)
    return GALOP_FAIL(GALOP_ERR_UNAVAILABLE, "the driver is older than CUDA 12.4");
  int id = gpu_to_ask(module, gpus);
  GALOP_TRY(load_module_locked(module, id));
  CUmodule loaded = module->loads[id].module;
  GALOP_TRY(CUDA_CALL(id, cuModuleGetFunctionCount, &count, loaded));
  CUfunction *functions = calloc(count + 1, sizeof(CUfunction));
  if (!functions)
    return FAIL_MEMORY();
  galop_status_t status = CUDA_CALL(id, cuModuleEnumerateFunctions, functions, count, loaded);
  for (unsigned i = 0; i < count && status == GALOP_OK; i++) {
    const char *name = "";
    status = CUDA_CALL(id, cuFuncGetName, &name, functions[i]);
    name_list_add(list, name, strlen(name));
  }
  free(functions);
  return status == GALOP_OK ? list->status : status;
}

void loader_list_kernels(cuda_module_t *module, name_list_t *list) {
  pthread_mutex_lock(&module->lock);
  list->status = list_loaded(module, list);
  pthread_mutex_unlock(&module->lock);
}

galop_status_t loader_load_module(cuda_module_t *module, int gpu) {
  pthread_mutex_lock(&module->lock);
  galop_status_t status = load_module_locked(module, gpu);
  pthread_mutex_unlock(&module->lock);
  return status;
}

galop_status_t loader_find_global(cuda_module_t *module, const char *name, int gpu, void **address,
                                  size_t *bytes) {
  GALOP_TRY(loader_load_module(module, gpu));
  CUdeviceptr found = 0;
  CUresult result =
      CUDA_RESULT(gpu, cuModuleGetGlobal, &found, bytes, module->loads[gpu].module, name);
  if (result == CUDA_ERROR_NOT_FOUND)
    return GALOP_FAIL(GALOP_ERR_NOT_FOUND, "%s has no device global '%s'", module->base.origin,
                      name);
  *address = from_device_address(found);
  return cuda_status(result, "cuModuleGetGlobal");
}

/* Only the driver can read some entries of a fatbin. */
static galop_status_t check_signature(const galop_kernel_t *kernel, const signature_t *signature,
                                      CUfunction function, int id) {
  if (!signature || !cuda.cuFuncGetParamInfo || strcmp(kernel->module->base.kind, "fatbin") != 0)
    return GALOP_OK;
  found_kernel_t found = {.name = bytes_of(kernel->name), .has_sizes = true};
  size_t offset, bytes;
  while (found.count < MAX_PARAMETERS &&
         !CUDA_RESULT(id, cuFuncGetParamInfo, function, found.count, &offset, &bytes))
    found.sizes[found.count++] = (uint32_t)bytes;
  return cuda_image_check_signature(kernel->module->base.origin, signature, &found, false);
}

galop_status_t loader_check_signature(const galop_kernel_t *kernel, const signature_t *signature) {
  for (int id = 0; id < MAX_GPUS; id++) {
    const loaded_kernel_t *loaded = kernel->loaded[id];
    if (loaded)
      GALOP_TRY(check_signature(kernel, signature, loaded->function, id));
  }
  return GALOP_OK;
}

static galop_status_t load_kernel_locked(galop_kernel_t *kernel, int id) {
  GALOP_TRY(load_module_locked(kernel->module, id));
  cuda_loads_t *load = &kernel->module->loads[id];
  CUfunction function = NULL;
  CUresult result = CUDA_RESULT(id, cuModuleGetFunction, &function, load->module, kernel->name);
  if (result == CUDA_ERROR_NOT_FOUND)
    return GALOP_FAIL(GALOP_ERR_NOT_FOUND, "%s has no kernel '%s'", kernel->module->base.origin,
                      kernel->name);
  GALOP_TRY(cuda_status(result, "cuModuleGetFunction"));
  if (cuda.cuFuncLoad)
    GALOP_TRY(CUDA_CALL(id, cuFuncLoad, function));
  GALOP_TRY(check_signature(kernel, kernel->signature, function, id));
  loaded_kernel_t *loaded = load->kernels;
  while (loaded && loaded->function != function)
    loaded = loaded->next;
  if (!loaded) {
    loaded = malloc(sizeof *loaded);
    if (!loaded)
      return FAIL_MEMORY();
    *loaded = (loaded_kernel_t){.next = load->kernels, .function = function};
    load->kernels = loaded;
  }
  atomic_store_explicit(&kernel->loaded[id], loaded, memory_order_release);
  return GALOP_OK;
}

galop_status_t loader_load_kernel(galop_kernel_t *kernel, int gpu) {
  pthread_mutex_lock(&kernel->module->lock);
  galop_status_t status = load_kernel_locked(kernel, gpu);
  pthread_mutex_unlock(&kernel->module->lock);
  return status;
}

static galop_status_t raise_shared_limit(cuda_module_t *module, loaded_kernel_t *loaded, int id,
                                         uint32_t bytes) {
  galop_status_t status = GALOP_OK;
  pthread_mutex_lock(&module->lock);
  if (bytes > loaded->shared_limit) {
    status = CUDA_CALL(id, cuFuncSetAttribute, loaded->function,
                       CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, (int)MIN(bytes, INT32_MAX));
    if (status == GALOP_OK)
      loaded->shared_limit = bytes;
  }
  pthread_mutex_unlock(&module->lock);
  return status;
}

static galop_status_t allow_cluster(loaded_kernel_t *loaded, int id, const uint32_t cluster[3]) {
  if ((double)cluster[0] * cluster[1] * cluster[2] <= PORTABLE_CLUSTER_BLOCKS ||
      loaded->allows_large_clusters)
    return GALOP_OK;
  GALOP_TRY(CUDA_CALL(id, cuFuncSetAttribute, loaded->function,
                      CU_FUNC_ATTRIBUTE_NON_PORTABLE_CLUSTER_SIZE_ALLOWED, 1));
  loaded->allows_large_clusters = true;
  return GALOP_OK;
}

static galop_status_t fail_too_old(const char *feature, const char *version) {
  return GALOP_FAIL(GALOP_ERR_UNAVAILABLE, "%s needs CUDA %s, both the driver and Galop's build",
                    feature, version);
}

static CUlaunchAttribute *add_attribute(CUlaunchConfig *config, CUlaunchAttributeID id) {
  CUlaunchAttribute *attribute = &config->attrs[config->numAttrs++];
  *attribute = (CUlaunchAttribute){.id = id};
  return attribute;
}

/* The kernel's own block and cluster apply, and the driver counts the grid in clusters. */
static galop_status_t use_required_block(const galop_launch_t *launch, CUlaunchConfig *config) {
#ifdef CU_LAUNCH_KERNEL_REQUIRED_BLOCK_DIM
  config->gridDimX /= MAX(launch->cluster[0], 1);
  config->gridDimY /= MAX(launch->cluster[1], 1);
  config->gridDimZ /= MAX(launch->cluster[2], 1);
  config->blockDimX = CU_LAUNCH_KERNEL_REQUIRED_BLOCK_DIM;
  config->blockDimY = config->blockDimZ = 1;
  return GALOP_OK;
#else
  return fail_too_old("a required block", "13.0");
#endif
}

static galop_status_t use_clusters(const galop_launch_t *launch, CUlaunchConfig *config) {
  CUlaunchAttributeValue *value =
      &add_attribute(config, CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION)->value;
  memcpy(&value->clusterDim, launch->cluster, sizeof launch->cluster);
  if (!launch->preferred_cluster[0])
    return GALOP_OK;
#if CUDA_VERSION >= 12080
  value = &add_attribute(config, CU_LAUNCH_ATTRIBUTE_PREFERRED_CLUSTER_DIMENSION)->value;
  memcpy(&value->preferredClusterDim, launch->preferred_cluster, sizeof launch->preferred_cluster);
  return GALOP_OK;
#else
  return fail_too_old("a preferred cluster", "12.8");
#endif
}

ALWAYS_INLINE CUlaunchConfig config_of(const galop_launch_t *launch, const galop_stream_t *stream) {
  return (CUlaunchConfig){.gridDimX = launch->grid[0],
                          .gridDimY = launch->grid[1],
                          .gridDimZ = launch->grid[2],
                          .blockDimX = launch->block[0],
                          .blockDimY = launch->block[1],
                          .blockDimZ = launch->block[2],
                          .sharedMemBytes = launch->shared_bytes,
                          .hStream = stream->handle};
}

static galop_status_t launch_with_attributes(loaded_kernel_t *loaded, const galop_launch_t *launch,
                                             void **parameters, galop_stream_t *stream) {
  int id = stream->device.device_id;
  if (!cuda.cuLaunchKernelEx)
    return fail_too_old("a launch with clusters or flags", "11.8");
  GALOP_TRY(allow_cluster(loaded, id, launch->cluster));
  GALOP_TRY(allow_cluster(loaded, id, launch->preferred_cluster));
  CUlaunchAttribute attributes[4];
  CUlaunchConfig config = config_of(launch, stream);
  config.attrs = attributes;
  if (launch->flags & GALOP_LAUNCH_REQUIRED_BLOCK)
    GALOP_TRY(use_required_block(launch, &config));
  else if (launch->cluster[0])
    GALOP_TRY(use_clusters(launch, &config));
  if (launch->flags & GALOP_LAUNCH_COOPERATIVE)
    add_attribute(&config, CU_LAUNCH_ATTRIBUTE_COOPERATIVE)->value.cooperative = 1;
  if (launch->flags & GALOP_LAUNCH_DEPENDENT)
    add_attribute(&config, CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION)
        ->value.programmaticStreamSerializationAllowed = 1;
  return CUDA_CALL(id, cuLaunchKernelEx, &config, loaded->function, parameters, NULL);
}

ALWAYS_INLINE CUresult launch_plainly(const loaded_kernel_t *loaded, const galop_launch_t *launch,
                                      void **parameters, const galop_stream_t *stream) {
  if (cuda.cuLaunchKernelEx) { /* a percent or two cheaper, even with no attributes */
    CUlaunchConfig config = config_of(launch, stream);
    return cuda.cuLaunchKernelEx(&config, loaded->function, parameters, NULL);
  }
  const uint32_t *grid = launch->grid, *block = launch->block;
  return cuda.cuLaunchKernel(loaded->function, grid[0], grid[1], grid[2], block[0], block[1],
                             block[2], launch->shared_bytes, stream->handle, parameters, NULL);
}

static galop_status_t launch_loaded(galop_kernel_t *kernel, loaded_kernel_t *loaded,
                                    const galop_launch_t *launch, void **parameters,
                                    galop_stream_t *stream) {
  int id = stream->device.device_id;
  if (launch->shared_bytes > loaded->shared_limit)
    GALOP_TRY(raise_shared_limit(kernel->module, loaded, id, launch->shared_bytes));
  if (atomic_load_explicit(&stream->capturing_thread, memory_order_relaxed))
    GALOP_TRY(stream_capture_keep(stream, kernel->module));
  if (launch->flags || launch->cluster[0])
    return launch_with_attributes(loaded, launch, parameters, stream);
  cuda_scope_t scope = cuda_enter(id);
  GALOP_TRY(cuda_status(scope.result, scope.call));
  return cuda_status(cuda_leave(&scope, launch_plainly(loaded, launch, parameters, stream)),
                     cuda.cuLaunchKernelEx ? "cuLaunchKernelEx" : "cuLaunchKernel");
}

static __attribute__((noinline)) galop_status_t prepare_and_launch(galop_kernel_t *kernel,
                                                                   const galop_launch_t *launch,
                                                                   void **parameters,
                                                                   galop_stream_t *stream) {
  int id = stream->device.device_id;
  if (!atomic_load_explicit(&kernel->loaded[id], memory_order_acquire))
    GALOP_TRY(loader_load_kernel(kernel, id));
  loaded_kernel_t *loaded = atomic_load_explicit(&kernel->loaded[id], memory_order_acquire);
  galop_status_t status = launch_loaded(kernel, loaded, launch, parameters, stream);
  if (status == GALOP_ERR_DEVICE)
    launch_limits_explain(launch, loaded->function, id);
  return status;
}

galop_status_t loader_launch(galop_kernel_t *kernel, const galop_launch_t *launch,
                             void **parameters, galop_stream_t *stream) {
  const loaded_kernel_t *loaded =
      atomic_load_explicit(&kernel->loaded[stream->device.device_id], memory_order_acquire);
  bool is_ready = loaded && launch->shared_bytes <= loaded->shared_limit && !launch->flags &&
                  !launch->cluster[0];
  /* The right context is nearly always current, and asking first would cost a percent or two. In a
   * capture, or on a stream that may be in a foreign one, a failed attempt could spoil it. */
  if (__builtin_expect(is_ready && !stream->borrowed &&
                           !atomic_load_explicit(&stream->capturing_thread, memory_order_relaxed) &&
                           launch_plainly(loaded, launch, parameters, stream) == CUDA_SUCCESS,
                       true))
    return GALOP_OK;
  return prepare_and_launch(kernel, launch, parameters, stream);
}
