/* The CUDA driver, opened at run time, and the primary context of each GPU. */
#ifndef GALOP_DEVICE_CUDA_DRIVER_H
#define GALOP_DEVICE_CUDA_DRIVER_H

#include <galop/status.h>

#include <cuda.h>
#include <stdint.h>

enum { MAX_GPUS = 64 };

/* cuda.h turns these names into their versioned symbols, here and where they are used. */
#define CUDA_REQUIRED_SYMBOLS(X)                                                                   \
  X(cuCtxEnablePeerAccess)                                                                         \
  X(cuCtxGetCurrent)                                                                               \
  X(cuCtxGetDevice)                                                                                \
  X(cuCtxSetCurrent)                                                                               \
  X(cuDeviceGet)                                                                                   \
  X(cuDeviceGetAttribute)                                                                          \
  X(cuDeviceGetCount)                                                                              \
  X(cuDeviceGetDefaultMemPool)                                                                     \
  X(cuDeviceGetName)                                                                               \
  X(cuDeviceGetUuid)                                                                               \
  X(cuDevicePrimaryCtxRetain)                                                                      \
  X(cuDeviceTotalMem)                                                                              \
  X(cuDriverGetVersion)                                                                            \
  X(cuEventCreate)                                                                                 \
  X(cuEventDestroy)                                                                                \
  X(cuEventQuery)                                                                                  \
  X(cuEventRecord)                                                                                 \
  X(cuEventSynchronize)                                                                            \
  X(cuFuncGetAttribute)                                                                            \
  X(cuFuncSetAttribute)                                                                            \
  X(cuGetErrorName)                                                                                \
  X(cuGetErrorString)                                                                              \
  X(cuGraphAddDependencies)                                                                        \
  X(cuGraphAddEventRecordNode)                                                                     \
  X(cuGraphDestroy)                                                                                \
  X(cuGraphExecDestroy)                                                                            \
  X(cuGraphInstantiateWithFlags)                                                                   \
  X(cuGraphLaunch)                                                                                 \
  X(cuGraphRemoveDependencies)                                                                     \
  X(cuGraphRetainUserObject)                                                                       \
  X(cuGraphUpload)                                                                                 \
  X(cuInit)                                                                                        \
  X(cuIpcCloseMemHandle)                                                                           \
  X(cuIpcGetMemHandle)                                                                             \
  X(cuIpcOpenMemHandle)                                                                            \
  X(cuLaunchHostFunc)                                                                              \
  X(cuLaunchKernel)                                                                                \
  X(cuMemAddressFree)                                                                              \
  X(cuMemAddressReserve)                                                                           \
  X(cuMemAlloc)                                                                                    \
  X(cuMemAllocFromPoolAsync)                                                                       \
  X(cuMemAllocManaged)                                                                             \
  X(cuMemCreate)                                                                                   \
  X(cuMemExportToShareableHandle)                                                                  \
  X(cuMemFree)                                                                                     \
  X(cuMemFreeAsync)                                                                                \
  X(cuMemFreeHost)                                                                                 \
  X(cuMemGetAddressRange)                                                                          \
  X(cuMemGetAllocationGranularity)                                                                 \
  X(cuMemGetInfo)                                                                                  \
  X(cuMemHostAlloc)                                                                                \
  X(cuMemHostGetDevicePointer)                                                                     \
  X(cuMemHostRegister)                                                                             \
  X(cuMemHostUnregister)                                                                           \
  X(cuMemImportFromShareableHandle)                                                                \
  X(cuMemMap)                                                                                      \
  X(cuMemPoolCreate)                                                                               \
  X(cuMemPoolDestroy)                                                                              \
  X(cuMemPoolExportPointer)                                                                        \
  X(cuMemPoolExportToShareableHandle)                                                              \
  X(cuMemPoolGetAttribute)                                                                         \
  X(cuMemPoolImportFromShareableHandle)                                                            \
  X(cuMemPoolImportPointer)                                                                        \
  X(cuMemPoolSetAccess)                                                                            \
  X(cuMemPoolSetAttribute)                                                                         \
  X(cuMemPoolTrimTo)                                                                               \
  X(cuMemRelease)                                                                                  \
  X(cuMemRetainAllocationHandle)                                                                   \
  X(cuMemSetAccess)                                                                                \
  X(cuMemUnmap)                                                                                    \
  X(cuMemcpyAsync)                                                                                 \
  X(cuMemcpyPeerAsync)                                                                             \
  X(cuMemsetD8Async)                                                                               \
  X(cuModuleGetFunction)                                                                           \
  X(cuModuleGetGlobal)                                                                             \
  X(cuModuleLoadDataEx)                                                                            \
  X(cuModuleUnload)                                                                                \
  X(cuPointerGetAttributes)                                                                        \
  X(cuStreamBatchMemOp)                                                                            \
  X(cuStreamBeginCapture)                                                                          \
  X(cuStreamCreate)                                                                                \
  X(cuStreamCreateWithPriority)                                                                    \
  X(cuStreamDestroy)                                                                               \
  X(cuStreamEndCapture)                                                                            \
  X(cuStreamGetCaptureInfo)                                                                        \
  X(cuStreamIsCapturing)                                                                           \
  X(cuStreamQuery)                                                                                 \
  X(cuStreamSynchronize)                                                                           \
  X(cuStreamWaitEvent)                                                                             \
  X(cuThreadExchangeStreamCaptureMode)                                                             \
  X(cuUserObjectCreate)

#if CUDA_VERSION < 12050
CUresult cuCtxRecordEvent(CUcontext context, CUevent event);
#endif

/* Since CUDA 12.5 at the latest; NULL with an older driver. */
#define CUDA_OPTIONAL_SYMBOLS(X)                                                                   \
  X(cuCtxRecordEvent)                                                                              \
  X(cuFuncGetName)                                                                                 \
  X(cuFuncGetParamInfo)                                                                            \
  X(cuFuncLoad)                                                                                    \
  X(cuLaunchKernelEx)                                                                              \
  X(cuModuleEnumerateFunctions)                                                                    \
  X(cuModuleGetFunctionCount)

typedef struct cuda_driver {
#define CUDA_POINTER(name) __typeof__(name) *(name);
  CUDA_REQUIRED_SYMBOLS(CUDA_POINTER)
  CUDA_OPTIONAL_SYMBOLS(CUDA_POINTER)
#undef CUDA_POINTER
} cuda_driver_t;

/* Filled once cuda_open has succeeded. */
extern cuda_driver_t cuda;

/* Opens the driver, once, and counts the GPUs. Fails if there are none. */
galop_status_t cuda_open(int *count);

/* The same, and fails if the driver is too old for what this build's toolkit has compiled. */
galop_status_t cuda_check_driver(void);

/* Sets the message for a failed driver call and gives its status. */
void cuda_set_error(CUresult result, const char *call);

static inline galop_status_t cuda_status(CUresult result, const char *call) {
  if (result == CUDA_SUCCESS)
    return GALOP_OK;
  cuda_set_error(result, call);
  return result == CUDA_ERROR_OUT_OF_MEMORY ? GALOP_ERR_MEMORY : GALOP_ERR_DEVICE;
}

/* The value of a device attribute that is a flag or a set of them; 0 if the driver lacks it. */
int cuda_supports(int id, CUdevice_attribute attribute);

CUresult cuda_context(int id, CUcontext *out);

/* Makes GPU `id` current, remembering the caller's context until cuda_leave. */
typedef struct cuda_scope {
  CUresult result;
  const char *call; /* the driver call that gave `result` */
  CUcontext ours, callers;
} cuda_scope_t;
cuda_scope_t cuda_enter(int id);

/* Restores the caller's context and returns `result`. */
static inline CUresult cuda_leave(const cuda_scope_t *scope, CUresult result) {
  if (scope->callers != scope->ours)
    cuda.cuCtxSetCurrent(scope->callers);
  return result;
}

/* One driver call in the context of GPU `id`, as a CUresult or as a status. */
#define CUDA_RESULT(id, name, ...)                                                                 \
  __extension__({                                                                                  \
    cuda_scope_t scope_ = cuda_enter(id);                                                          \
    scope_.result ? scope_.result : cuda_leave(&scope_, cuda.name(__VA_ARGS__));                   \
  })
#define CUDA_CALL(id, name, ...)                                                                   \
  __extension__({                                                                                  \
    cuda_scope_t scope_ = cuda_enter(id);                                                          \
    scope_.result ? cuda_status(scope_.result, scope_.call)                                        \
                  : cuda_status(cuda_leave(&scope_, cuda.name(__VA_ARGS__)), #name);               \
  })

/* Evaluates a call that touches no captured stream, but would spoil a capture in CUDA's global or
 * thread-local mode, such as an allocation or a query. */
#define CUDA_RELAXED(call)                                                                         \
  __extension__({                                                                                  \
    CUstreamCaptureMode mode_ = CU_STREAM_CAPTURE_MODE_RELAXED;                                    \
    cuda.cuThreadExchangeStreamCaptureMode(&mode_);                                                \
    __typeof__(call) outcome_ = (call);                                                            \
    cuda.cuThreadExchangeStreamCaptureMode(&mode_);                                                \
    outcome_;                                                                                      \
  })

static inline CUdeviceptr to_device_address(const void *pointer) {
  return (uintptr_t)pointer;
}

static inline void *from_device_address(CUdeviceptr address) {
  return (void *)(uintptr_t)address; /* NOLINT(performance-no-int-to-ptr): the driver's type */
}

#endif
