#include "comm/rows.h"

#include "comm/plan.h"

enum { MAX_WIDTH = 1 << 28 };

static galop_status_t check_type(const char *role, DLDataType dtype) {
  number_t number = number_of(dtype);
  if (number == NUMBER_FLOAT32 || number == NUMBER_FLOAT16 || number == NUMBER_BFLOAT16)
    return GALOP_OK;
  return GALOP_FAIL(GALOP_ERR_ARGUMENT, "the %s tensor is %s, not float32, float16 or bfloat16",
                    role, galop_dtype_name(dtype));
}

static bool overlap(const DLTensor *a, const DLTensor *b) {
  uintptr_t first = (uintptr_t)galop_tensor_data(a), second = (uintptr_t)galop_tensor_data(b);
  return MAX(first, second) < MIN(first + galop_tensor_bytes(a), second + galop_tensor_bytes(b));
}

galop_status_t norm_plan(const DLTensor *send, const DLTensor *residual, const DLTensor *weight,
                         float epsilon, const DLTensor *out, norm_t *norm) {
  if (!send || !residual || !weight || !out)
    return GALOP_FAIL(GALOP_ERR_ARGUMENT, "the norm needs all four tensors");
  size_t bytes;
  DLTensor like_weight = {.device = send->device, .dtype = weight->dtype};
  GALOP_TRY(check_type("send", send->dtype));
  GALOP_TRY(check_type("weight", weight->dtype));
  GALOP_TRY(check_tensor("send", send, send, &bytes));
  GALOP_TRY(check_tensor("residual", residual, send, &bytes));
  GALOP_TRY(check_tensor("out", out, send, &bytes));
  GALOP_TRY(check_tensor("weight", weight, &like_weight, &bytes));
  int64_t count = galop_tensor_count(send), width = galop_tensor_count(weight);
  if (galop_tensor_count(residual) != count)
    return GALOP_FAIL(GALOP_ERR_ARGUMENT,
                      "the residual tensor has %" PRId64 " elements, and %" PRId64 " are needed",
                      galop_tensor_count(residual), count);
  if (width < 1 || width > MAX_WIDTH)
    return GALOP_FAIL(GALOP_ERR_ARGUMENT, "there must be 1 to %d weights, not %" PRId64, MAX_WIDTH,
                      width);
  if (count % width)
    return GALOP_FAIL(GALOP_ERR_ARGUMENT,
                      "%" PRId64 " elements are not rows of %" PRId64 " weights", count, width);
  GALOP_TRY(check_rows_fit("send", send, weight));
  GALOP_TRY(check_rows_fit("residual", residual, weight));
  GALOP_TRY(check_rows_fit("out", out, weight));
  if (overlap(residual, send) || overlap(residual, out) || overlap(weight, residual) ||
      overlap(weight, out))
    return GALOP_FAIL(GALOP_ERR_ARGUMENT, "the residual or the weight overlaps another tensor");
  if (!(epsilon >= 0))
    return GALOP_FAIL(GALOP_ERR_ARGUMENT, "epsilon is %g, and may not be negative", epsilon);
  GALOP_TRY(check_awake(residual->data));
  GALOP_TRY(check_awake(weight->data));
  *norm = (norm_t){.sum = galop_tensor_data(out),
                   .weight = galop_tensor_data(weight),
                   .residual = galop_tensor_data(residual),
                   .out = galop_tensor_data(out),
                   .rows = (uint64_t)(count / width),
                   .width = (uint32_t)width,
                   .epsilon = epsilon,
                   .number = (int32_t)number_of(send->dtype),
                   .weight_number = (int32_t)number_of(weight->dtype)};
  return GALOP_OK;
}
