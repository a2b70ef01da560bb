/* Scaling a reduction's input on a GPU. */
#include "comm/cuda/kernels.h"
#include "comm/run.h"
#include "comm/scale.h"
#include "comm/streams.h"
#include "device/cuda_driver.h"

/* In stream order, and so fit for a capture. */
static galop_status_t allocate_scratch(const collective_t *c, CUdeviceptr *out) {
  int gpu = c->device.device_id;
  CUdevice device;
  CUmemoryPool pool;
  GALOP_TRY(cuda_status(cuda.cuDeviceGet(&device, gpu), "cuDeviceGet"));
  GALOP_TRY(CUDA_CALL(gpu, cuDeviceGetDefaultMemPool, &pool, device));
  return CUDA_CALL(gpu, cuMemAllocFromPoolAsync, out, c->send_bytes, pool, c->stream->handle);
}

galop_status_t comm_queue_scaled(galop_comm_t *comm, collective_t *c, scaling_t *scaling) {
  CUdeviceptr scratch = 0;
  GALOP_TRY(comm_enter_stream(comm, c->stream));
  if (!scaling->out) {
    GALOP_TRY(allocate_scratch(c, &scratch));
    scaling->out = from_device_address(scratch);
  }
  c->send = scaling->out;
  size_t blocks = MIN(scaling->bytes / ((size_t)BLOCK_THREADS * VECTOR_BYTES) + 1, 1024);
  galop_status_t status = kernels_launch(KERNEL_SCALE, blocks, BLOCK_THREADS, scaling, c->stream);
  if (status == GALOP_OK)
    status = comm_queue_collective(comm, c);
  if (scratch) {
    cuda_scope_t scope = cuda_enter(c->device.device_id);
    cuda_leave(&scope, cuda.cuMemFreeAsync(scratch, c->stream->handle));
  }
  return status;
}
