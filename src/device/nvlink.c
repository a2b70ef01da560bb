/* CUDA does not say what kind of link two GPUs have. NVML, which comes with the driver, does. */
#include "device/nvlink.h"

#include "base/common.h"
#include "base/symbols.h"

#include <dlfcn.h>
#include <pthread.h>

enum { NVML_SUCCESS = 0, NVML_P2P_CAPS_INDEX_NVLINK = 2, NVML_P2P_STATUS_OK = 0 };

static struct {
  int (*nvmlInit_v2)(void);
  int (*nvmlDeviceGetHandleByUUID)(const char *uuid, void **device);
  int (*nvmlDeviceGetP2PStatus)(void *device, void *other, int capability, int *status);
} nvml;
static bool is_open;

static void open_once(void) {
  static const symbol_t symbols[] = {SYMBOL(nvml, nvmlInit_v2) SYMBOL(
      nvml, nvmlDeviceGetHandleByUUID) SYMBOL(nvml, nvmlDeviceGetP2PStatus)};
  void *library = dlopen("libnvidia-ml.so.1", RTLD_NOW | RTLD_LOCAL);
  is_open = symbols_load(library, symbols, LENGTH(symbols)) == GALOP_OK &&
            nvml.nvmlInit_v2() == NVML_SUCCESS;
}

bool nvlink_joins(const char *gpu, const char *other) {
  static pthread_once_t once = PTHREAD_ONCE_INIT;
  pthread_once(&once, open_once);
  void *first, *second;
  int status;
  return is_open && nvml.nvmlDeviceGetHandleByUUID(gpu, &first) == NVML_SUCCESS &&
         nvml.nvmlDeviceGetHandleByUUID(other, &second) == NVML_SUCCESS &&
         nvml.nvmlDeviceGetP2PStatus(first, second, NVML_P2P_CAPS_INDEX_NVLINK, &status) ==
             NVML_SUCCESS &&
         status == NVML_P2P_STATUS_OK;
}
