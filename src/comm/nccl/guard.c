#include "comm/nccl/guard.h"

#include "base/object.h"
#include "comm/cuda/kernels.h"
#include "comm/poison.h"
#include "device/cuda_driver.h"
#include "device/device.h"

/* Lives as long as the region, which thread ranks share. */
typedef struct pin {
  galop_object_t header;
  int gpu;
  void *base; /* NULL if another rank of this process has pinned it */
} pin_t;

static void destroy_pin(void *self) {
  const pin_t *pin = self;
  if (pin->base)
    CUDA_RESULT(pin->gpu, cuMemHostUnregister, pin->base);
}

static galop_status_t pin_region(region_t *region, int gpu, guard_page_t **on_gpu) {
  static const galop_class_t pin_class = {"pinned region", destroy_pin};
  pin_t *pin = object_new(&pin_class, sizeof *pin);
  if (!pin)
    return FAIL_MEMORY();
  CUresult result = CUDA_RESULT(gpu, cuMemHostRegister, region->base, region->bytes,
                                CU_MEMHOSTREGISTER_PORTABLE | CU_MEMHOSTREGISTER_DEVICEMAP);
  pin->gpu = gpu;
  pin->base = result == CUDA_SUCCESS ? region->base : NULL;
  region_keep(region, pin);
  if (result != CUDA_ERROR_HOST_MEMORY_ALREADY_REGISTERED)
    GALOP_TRY(cuda_status(result, "cuMemHostRegister"));
  CUdeviceptr address = 0;
  GALOP_TRY(CUDA_CALL(gpu, cuMemHostGetDevicePointer, &address, region->base, 0));
  *on_gpu = from_device_address(address);
  return GALOP_OK;
}

galop_status_t guard_open(galop_comm_t *comm, nccl_guard_t *guard) {
  galop_bootstrap_t *bootstrap = comm->bootstrap;
  size_t bytes = sizeof(guard_page_t) + (size_t)bootstrap->size * sizeof(progress_t);
  GALOP_TRY(bootstrap_spans_hosts(bootstrap)
                ? bootstrap_abort_on(bootstrap, region_create(bytes, &guard->region))
                : bootstrap_share_region(bootstrap, bytes, &guard->region));
  guard->rank = bootstrap->rank;
  guard->page = guard->region->base;
  return bootstrap_agree(bootstrap,
                         pin_region(guard->region, comm->device.device_id, &guard->on_gpu));
}

static uint64_t needs_of(const collective_t *c) {
  operation_t operation = c->signature.operation;
  if (is_pairwise(operation))
    return 1 + (uint64_t)c->signature.root;
  bool joins_all = operation == OP_ALLREDUCE || operation == OP_REDUCE_SCATTER ||
                   operation == OP_ALLGATHER || operation == OP_ALL_TO_ALL;
  return joins_all && !(c->signature.flags & SIGNATURE_UNEVEN) ? NEEDS_ALL : NEEDS_SOME;
}

galop_status_t guard_begin(const nccl_guard_t *guard, const collective_t *c) {
  herald_t call = {&guard->on_gpu->ranks[guard->rank], needs_of(c)};
  return kernels_launch(KERNEL_HERALD, 1, 1, &call, c->stream);
}

galop_status_t guard_end(nccl_guard_t *guard, const collective_t *c) {
  guard_t call = {.aborted = (const uint64_t *)&guard->on_gpu->aborted,
                  .progress = &guard->on_gpu->ranks[guard->rank],
                  .call = stream_capture(c->stream) ? 0 : guard->queued + 1,
                  .poison = poison_of(c->signature.dtype),
                  .outputs = {c->recv},
                  .bytes = {c->recv_bytes}};
  span_t own = c->from[guard->rank];
  if (!c->reduces && c->send && own.bytes) { /* its own part is right, and may be the only copy */
    call.bytes[0] = own.offset;
    call.outputs[1] = c->recv + own.offset + own.bytes;
    call.bytes[1] = c->recv_bytes - own.offset - own.bytes;
  }
  GALOP_TRY(kernels_launch(KERNEL_GUARD, 1, BLOCK_THREADS, &call, c->stream));
  if (call.call)
    guard->queued = call.call;
  return GALOP_OK;
}
