/* A module with one function, for CPU tensors. */
#include <galop/galop.h>

static bool is_cpu_floats(const DLTensor *tensor, int ndim) {
  return tensor->ndim == ndim && tensor->device.device_type == kDLCPU &&
         galop_dtype_equal(tensor->dtype, GALOP_FLOAT32) && galop_tensor_is_dense(tensor);
}

static galop_status_t matvec(void *context, const galop_value_t *args, int32_t count,
                             galop_value_t *result) {
  const DLTensor *w, *x;
  GALOP_TRY(galop_unpack(args, count, "tt", &w, &x));
  if (!is_cpu_floats(w, 2) || !is_cpu_floats(x, 1) || w->shape[1] != x->shape[0])
    return GALOP_FAIL(GALOP_ERR_ARGUMENT, "expected a float32 matrix and a vector that fits");

  const galop_worker_t *worker;
  galop_tensor_t *y;
  GALOP_TRY(galop_worker_current(&worker));
  GALOP_TRY(galop_tensor_create(x->dtype, 1, w->shape, worker->resource, worker->stream, &y));
  const float *weight = galop_tensor_data(w), *in = galop_tensor_data(x);
  float *out = galop_tensor_data(&y->dl);
  for (int64_t row = 0; row < w->shape[0]; row++) {
    out[row] = 0;
    for (int64_t column = 0; column < w->shape[1]; column++)
      out[row] += *weight++ * in[column];
  }
  *result = galop_object(y); /* hands over our reference */
  return GALOP_OK;
}

GALOP_MODULE({"matvec", matvec})
