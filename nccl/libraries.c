#include "libraries.h"

#include "error.h"

#include <dlfcn.h>
#include <pthread.h>

/* Tells Galop that this library is not the real NCCL, whose name it has. */
GALOP_API const int galop_nccl_front_end;
const int galop_nccl_front_end = 1;

real_nccl_t real;

static struct {
  int (*cuCtxGetCurrent)(void **context);
  int (*cuCtxSetCurrent)(void *context);
  int (*cuCtxGetDevice)(int *device);
  int (*cuEventRecord)(struct CUevent_st *event, cudaStream_t stream);
} driver;

static void find_driver_functions(void) {
  void *library = dlopen("libcuda.so.1", RTLD_NOW);
#define FIND(name) (*(void **)&driver.name = dlsym(library, #name))
  FIND(cuCtxGetCurrent), FIND(cuCtxSetCurrent), FIND(cuCtxGetDevice), FIND(cuEventRecord);
}

static galop_status_t driver_status(int result, const char *call) {
  return result ? GALOP_FAIL(GALOP_ERR_DEVICE, "%s failed with error %d", call, result) : GALOP_OK;
}

#define DRIVER(name, ...) driver_status(driver.name(__VA_ARGS__), #name)

galop_status_t gpu_get_current(gpu_t *out) {
  static pthread_once_t once = PTHREAD_ONCE_INIT;
  int count;
  GALOP_TRY(
      galop_device_count(kDLCUDA, &count)); /* which opens the driver, or says why it cannot */
  pthread_once(&once, find_driver_functions);
  *out = (gpu_t){.device = {kDLCUDA, 0}};
  GALOP_TRY(DRIVER(cuCtxGetCurrent, &out->context));
  return out->context ? DRIVER(cuCtxGetDevice, &out->device.device_id) : GALOP_OK;
}

galop_status_t gpu_set_current(const gpu_t *gpu) {
  return DRIVER(cuCtxSetCurrent, gpu->context);
}

galop_status_t gpu_record_event(struct CUevent_st *event, cudaStream_t stream) {
  return DRIVER(cuEventRecord, event, stream);
}

static galop_status_t find_real_functions(void) {
#define X(name, ...) GALOP_TRY(galop_nccl_function(#name, (void **)&real.name));
  REAL_FUNCTIONS(X)
  return galop_nccl_function("ncclGetLastError", (void **)&real.ncclGetLastError);
}

galop_status_t real_open(void) {
  static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
  pthread_mutex_lock(&lock);
  galop_status_t status = real.ncclGetLastError ? GALOP_OK : find_real_functions();
  pthread_mutex_unlock(&lock);
  if (status != GALOP_OK)
    galop_error_set("ranks on several hosts need the real NCCL: %s", galop_error_message());
  return status;
}

galop_status_t real_status(ncclResult_t result, const char *call) {
  static const galop_status_t statuses[] = {
      [ncclUnhandledCudaError] = GALOP_ERR_DEVICE, [ncclSystemError] = GALOP_ERR_SYSTEM,
      [ncclInvalidArgument] = GALOP_ERR_ARGUMENT,  [ncclInvalidUsage] = GALOP_ERR_STATE,
      [ncclRemoteError] = GALOP_ERR_PEER_LOST,     [ncclTimeout] = GALOP_ERR_TIMEOUT};
  if (result == ncclSuccess)
    return GALOP_OK;
  bool is_known = (size_t)result < LENGTH(statuses) && statuses[result];
  return GALOP_FAIL(is_known ? statuses[result] : GALOP_ERR_FUNCTION,
                    "the real NCCL's %s failed with error %d: %s", call, result,
                    real.ncclGetLastError(NULL));
}
