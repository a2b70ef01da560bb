/* Only its own GPU may access a pool's memory, so a copy that involves another must say whose. */
#include "device/cuda_copy.h"

#include "base/error.h"
#include "device/cuda_driver.h"
#include "device/device.h"

enum { NO_GPU = -1 };

typedef struct side {
  CUdeviceptr address;
  int gpu;         /* that holds it, or NO_GPU for host and managed memory */
  bool is_private; /* to that GPU: it is not of cuMemAlloc, which the driver can always reach */
} side_t;

static side_t locate(const void *pointer) {
  CUpointer_attribute asked[] = {CU_POINTER_ATTRIBUTE_MEMORY_TYPE, CU_POINTER_ATTRIBUTE_IS_MANAGED,
                                 CU_POINTER_ATTRIBUTE_IS_LEGACY_CUDA_IPC_CAPABLE,
                                 CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL};
  int type = 0, is_managed = 0, is_plain = 0, gpu = 0;
  cuda.cuPointerGetAttributes(LENGTH(asked), asked, (void *[]){&type, &is_managed, &is_plain, &gpu},
                              to_device_address(pointer));
  bool on_gpu = type == CU_MEMORYTYPE_DEVICE && !is_managed;
  return (side_t){to_device_address(pointer), on_gpu ? gpu : NO_GPU, on_gpu && !is_plain};
}

static galop_status_t copy_between_gpus(int id, CUstream stream, side_t to, side_t from,
                                        size_t bytes) {
  CUcontext target, source;
  GALOP_TRY(cuda_status(cuda_context(to.gpu, &target), "cuDevicePrimaryCtxRetain"));
  GALOP_TRY(cuda_status(cuda_context(from.gpu, &source), "cuDevicePrimaryCtxRetain"));
  return CUDA_CALL(id, cuMemcpyPeerAsync, to.address, target, from.address, source, bytes, stream);
}

static galop_status_t follow(int id, CUstream stream, int earlier_id, CUstream earlier) {
  CUevent event;
  GALOP_TRY(CUDA_CALL(earlier_id, cuEventCreate, &event, CU_EVENT_DISABLE_TIMING));
  galop_status_t status = CUDA_CALL(earlier_id, cuEventRecord, event, earlier);
  if (status == GALOP_OK)
    status = CUDA_CALL(id, cuStreamWaitEvent, stream, event, 0);
  CUDA_RESULT(earlier_id, cuEventDestroy, event);
  return status;
}

/* Between the host and another GPU, a stream of that GPU does the work. */
static galop_status_t copy_by_owner(int id, CUstream stream, side_t to, side_t from, size_t bytes) {
  int owner = MAX(to.gpu, from.gpu);
  CUstream helper;
  GALOP_TRY(CUDA_CALL(owner, cuStreamCreate, &helper, CU_STREAM_NON_BLOCKING));
  galop_status_t status = follow(owner, helper, id, stream);
  if (status == GALOP_OK)
    status = CUDA_CALL(owner, cuMemcpyAsync, to.address, from.address, bytes, helper);
  if (status == GALOP_OK)
    status = follow(id, stream, owner, helper);
  CUDA_RESULT(owner, cuStreamDestroy, helper);
  return status;
}

galop_status_t cuda_copy(int id, void *stream, void *to, const void *from, size_t bytes) {
  int gpus;
  GALOP_TRY(cuda_open(&gpus));
  side_t target = gpus > 1 ? locate(to) : (side_t){.address = to_device_address(to)};
  side_t source = gpus > 1 ? locate(from) : (side_t){.address = to_device_address(from)};
  if ((!target.is_private || target.gpu == id) && (!source.is_private || source.gpu == id))
    return CUDA_CALL(id, cuMemcpyAsync, target.address, source.address, bytes, stream);
  if (cuda_device_ops.capture_id(id, stream))
    return GALOP_FAIL(GALOP_ERR_STATE,
                      "a graph of cuda:%d cannot copy to or from a pool of another GPU: "
                      "allocate that tensor from a plain resource",
                      id);
  return target.gpu == NO_GPU || source.gpu == NO_GPU
             ? copy_by_owner(id, stream, target, source, bytes)
             : copy_between_gpus(id, stream, target, source, bytes);
}
