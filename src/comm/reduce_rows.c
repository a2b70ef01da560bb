/* A reduction with no peers, for those who move the data themselves. */
#include "base/error.h"
#include "comm/cuda/kernels.h"
#include "comm/reduce.h"

#include <stdlib.h>

_Static_assert(GALOP_ROW_BYTES % VECTOR_BYTES == 0, "the kernel reads whole vectors");

static galop_status_t reduce_on_cpu(const local_reduce_t *call) {
  const char **inputs = malloc((size_t)call->count * sizeof *inputs);
  if (!inputs)
    return FAIL_MEMORY();
  for (int row = 0; row < call->count; row++)
    inputs[row] = call->inputs + (size_t)row * call->stride;
  cpu_loops_choose()->reduce[call->arithmetic.number](
      call->out, inputs, call->count, call->bytes, (galop_reduction_t)call->arithmetic.reduction);
  free(inputs);
  return GALOP_OK;
}

static bool is_on(DLDevice device, DLDevice other) {
  return device.device_type == other.device_type && device.device_id == other.device_id;
}

galop_status_t galop_reduce_rows(const DLTensor *to, const DLTensor *rows,
                                 galop_reduction_t reduction, galop_stream_t *stream) {
  REQUIRE(to && rows && rows->ndim == 2 && rows->shape[0] >= 1 && rows->shape[0] <= INT32_MAX);
  REQUIRE(galop_tensor_is_dense(to) && galop_tensor_count(to) == rows->shape[1]);
  REQUIRE(galop_dtype_equal(to->dtype, rows->dtype) && is_on(to->device, rows->device));
  REQUIRE(!rows->strides || (rows->strides[0] >= 0 && rows->strides[1] == 1));
  GALOP_TRY(check_reduction(rows->dtype, (int)reduction));
  bool on_gpu = to->device.device_type == kDLCUDA;
  if (on_gpu)
    GALOP_TRY(kernels_load(to->device));
  size_t stride = (size_t)(rows->strides ? rows->strides[0] : rows->shape[1]);
  local_reduce_t call = {.inputs = galop_tensor_data(rows),
                         .out = galop_tensor_data(to),
                         .stride = stride * galop_dtype_size(rows->dtype),
                         .bytes = galop_tensor_bytes(to),
                         .count = (int32_t)rows->shape[0],
                         .arithmetic = {(int32_t)number_of(rows->dtype), (int32_t)reduction}};
  if (call.bytes == 0)
    return GALOP_OK;
  REQUIRE(is_on(galop_stream_device(stream), to->device));
  if (((uintptr_t)call.inputs | call.stride) % GALOP_ROW_BYTES)
    return GALOP_FAIL(GALOP_ERR_ARGUMENT, "rows must begin at multiples of %d bytes",
                      GALOP_ROW_BYTES);
  return on_gpu ? kernels_launch(KERNEL_LOCAL_REDUCE, MIN(call.bytes / 4096 + 1, 1024),
                                 BLOCK_THREADS, &call, stream)
                : reduce_on_cpu(&call);
}
