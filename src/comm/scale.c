#include "comm/scale.h"

#include "comm/run.h"
#include "tensor/tensor.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

static bool is_real_float(number_t number) {
  return number >= NUMBER_FLOAT16 && number <= NUMBER_E5M2FNUZ;
}

static galop_status_t check_types(DLDataType dtype, number_t number, DLDataType of_scale) {
  number_t factor = number_of(of_scale);
  if (number == NUMBER_BOOL)
    return GALOP_FAIL(GALOP_ERR_ARGUMENT, "bool cannot be scaled");
  if (is_real_float(number) ? is_real_float(factor) : factor == number || factor == NUMBER_INT64)
    return GALOP_OK;
  return GALOP_FAIL(
      GALOP_ERR_ARGUMENT, "a scale for %s must be %s, not %s", galop_dtype_name(dtype),
      is_real_float(number) ? "a real floating-point number" : "of that type or int64",
      galop_dtype_name(of_scale));
}

galop_status_t scale_plan(const DLTensor *scale, const collective_t *c, scaling_t *out) {
  number_t number = number_of(c->signature.dtype);
  if (number == NUMBER_COMPLEX64 || number == NUMBER_COMPLEX128)
    number = number == NUMBER_COMPLEX64 ? NUMBER_FLOAT32 : NUMBER_FLOAT64;
  GALOP_TRY(check_types(c->signature.dtype, number, scale->dtype));
  size_t bytes;
  GALOP_TRY(shape_bytes(scale->dtype, scale->ndim, scale->shape, &bytes));
  if (galop_tensor_count(scale) != 1)
    return GALOP_FAIL(GALOP_ERR_ARGUMENT, "the scale has %" PRId64 " elements, and 1 is needed",
                      galop_tensor_count(scale));
  if (!scale->data)
    return GALOP_FAIL(GALOP_ERR_ARGUMENT, "the scale has no data");
  const char *factor = galop_tensor_data(scale);
  *out = (scaling_t){.in = c->send,
                     .out = c->recv_bytes == c->send_bytes ? c->recv : NULL,
                     .bytes = c->send_bytes,
                     .factor_bytes = (int32_t)bytes,
                     .number = (int32_t)number,
                     .factor_number = (int32_t)number_of(scale->dtype)};
  if (device_is_host(scale->device)) {
    memcpy(&out->factor, factor, bytes);
    return GALOP_OK;
  }
  if (!device_equal(scale->device, c->device))
    return GALOP_FAIL(GALOP_ERR_ARGUMENT, "the scale is on %s, and the tensors on %s",
                      device_name(scale->device).text, device_name(c->device).text);
  out->factor_on_gpu = factor;
  if ((uintptr_t)factor - (uintptr_t)c->recv < c->recv_bytes) /* or it would change as it is read */
    out->out = NULL;
  return GALOP_OK;
}

galop_status_t comm_run_scaled(galop_comm_t *comm, collective_t *c, scaling_t *scaling) {
  if (!device_is_host(c->device))
    return comm_queue_scaled(comm, c, scaling);
  char *scratch = NULL;
  if (!scaling->out && !(scaling->out = scratch = malloc(scaling->bytes)))
    return FAIL_MEMORY();
  cpu_loops_choose()->scale(scaling);
  c->send = scaling->out;
  galop_status_t status = comm_run_collective(comm, c);
  free(scratch);
  return status;
}
