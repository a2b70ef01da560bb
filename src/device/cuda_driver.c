#include "device/cuda_driver.h"

#include "base/error.h"
#include "base/standard_streams.h"
#include "base/symbols.h"

#include <dlfcn.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>

cuda_driver_t cuda;

static int gpu_count;
static char why_no_gpu[MESSAGE_BYTES];
static _Atomic(CUcontext) contexts[MAX_GPUS];

void cuda_set_error(CUresult result, const char *call) {
  const char *name = NULL, *meaning = NULL;
  cuda.cuGetErrorName(result, &name);
  cuda.cuGetErrorString(result, &meaning);
  galop_error_set("%s: %s (%s)", call, meaning ? meaning : "error", name ? name : "unknown code");
}

static galop_status_t load_driver(void) {
#define DRIVER_SYMBOL(name) SYMBOL(cuda, name)
  static const symbol_t required[] = {CUDA_REQUIRED_SYMBOLS(DRIVER_SYMBOL)};
  static const symbol_t optional[] = {CUDA_OPTIONAL_SYMBOLS(DRIVER_SYMBOL)};
  standard_streams_reserve();
  void *library = dlopen("libcuda.so.1", RTLD_NOW | RTLD_LOCAL);
  if (!library)
    return GALOP_FAIL(GALOP_ERR_UNAVAILABLE, "no NVIDIA driver was found (%s); install one",
                      dlerror());
  if (symbols_load(library, required, LENGTH(required)) != GALOP_OK)
    return GALOP_FAIL(GALOP_ERR_UNAVAILABLE,
                      "the NVIDIA driver is too old (%s); install a newer one",
                      galop_error_message());
  symbols_load(library, optional, LENGTH(optional));
  int count;
  GALOP_TRY(cuda_status(cuda.cuInit(0), "cuInit"));
  GALOP_TRY(cuda_status(cuda.cuDeviceGetCount(&count), "cuDeviceGetCount"));
  gpu_count = MIN(count, MAX_GPUS);
  return count ? GALOP_OK : GALOP_FAIL(GALOP_ERR_UNAVAILABLE, "the driver sees no GPU");
}

static void open_once(void) {
  if (load_driver() != GALOP_OK)
    snprintf(why_no_gpu, sizeof why_no_gpu, "%s", galop_error_message());
}

galop_status_t cuda_open(int *count) {
  static pthread_once_t once = PTHREAD_ONCE_INIT;
  pthread_once(&once, open_once);
  if (!gpu_count)
    return GALOP_FAIL(GALOP_ERR_UNAVAILABLE, "no CUDA GPU is usable: %s", why_no_gpu);
  *count = gpu_count;
  return GALOP_OK;
}

galop_status_t cuda_check_driver(void) {
  const int major = CUDA_VERSION / 1000;
  int gpus, version = 0;
  GALOP_TRY(cuda_open(&gpus));
  cuda.cuDriverGetVersion(&version);
  if (version / 1000 >= major)
    return GALOP_OK;
  return GALOP_FAIL(GALOP_ERR_UNAVAILABLE,
                    "the NVIDIA driver is for CUDA %d.%d, and Galop's kernels were built with CUDA "
                    "%d: update the driver, or build Galop with a toolkit that suits it",
                    version / 1000, version % 1000 / 10, major);
}

int cuda_supports(int id, CUdevice_attribute attribute) {
  CUdevice device;
  int value = 0;
  if (cuda.cuDeviceGet(&device, id) == CUDA_SUCCESS)
    cuda.cuDeviceGetAttribute(&value, attribute, device);
  return value;
}

/* Retained for the life of the process, so nothing calls the driver at exit. */
CUresult cuda_context(int id, CUcontext *out) {
  *out = atomic_load_explicit(&contexts[id], memory_order_acquire);
  if (*out)
    return CUDA_SUCCESS;
  CUdevice device;
  CUresult result = cuda.cuDeviceGet(&device, id);
  if (result == CUDA_SUCCESS)
    result = cuda.cuDevicePrimaryCtxRetain(out, device);
  if (result == CUDA_SUCCESS)
    atomic_store_explicit(&contexts[id], *out, memory_order_release);
  return result;
}

cuda_scope_t cuda_enter(int id) {
  cuda_scope_t scope = {.call = "cuDevicePrimaryCtxRetain"};
  if ((scope.result = cuda_context(id, &scope.ours)))
    return scope;
  scope.call = "cuCtxGetCurrent";
  if ((scope.result = cuda.cuCtxGetCurrent(&scope.callers)) || scope.callers == scope.ours)
    return scope;
  scope.call = "cuCtxSetCurrent";
  scope.result = cuda.cuCtxSetCurrent(scope.ours);
  return scope;
}
