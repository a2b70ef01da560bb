#include "checkpoint.h"

#include "base/error.h"

#include <string.h>

enum { TENSORS_READ = 8, AXES_CUT = 4 };

static void check_slice(const galop_weights_t *weights, const char *name, const DLTensor *whole,
                        int axis) {
  int64_t extent = whole->shape[axis];
  galop_slice_t slice = {axis, extent / 3, extent - extent / 4};
  galop_tensor_t *part;
  FUZZ_CHECK(galop_weights_read(weights, name, &slice, NULL, NULL, &part) == GALOP_OK);
  FUZZ_CHECK(part->dl.shape[axis] == slice.end - slice.begin);
  size_t step = (size_t)whole->strides[axis] * galop_dtype_size(whole->dtype);
  size_t run = step * (size_t)part->dl.shape[axis], from = step * (size_t)slice.begin;
  for (size_t at = 0; at < galop_tensor_bytes(&part->dl); at += run, from += step * (size_t)extent)
    FUZZ_CHECK(memcmp((char *)part->dl.data + at, (char *)whole->data + from, run) == 0);
  galop_release(part);
}

static void check_tensor(const galop_weights_t *weights, const galop_weight_info_t *info) {
  const galop_weight_info_t *found;
  galop_tensor_t *whole;
  FUZZ_CHECK(galop_weights_find(weights, info->name, &found) == GALOP_OK && found == info);
  FUZZ_CHECK(galop_weights_at(weights, info->position));
  galop_status_t status = galop_weights_read(weights, info->name, NULL, NULL, NULL, &whole);
  FUZZ_CHECK(status == (info->dtype.code == kDLOpaqueHandle ? GALOP_ERR_FORMAT : GALOP_OK));
  if (status != GALOP_OK)
    return;
  FUZZ_CHECK(galop_tensor_bytes(&whole->dl) == info->bytes);
  for (int axis = 0; axis < MIN(info->ndim, AXES_CUT); axis++)
    check_slice(weights, info->name, &whole->dl, axis);
  galop_release(whole);
}

void check_checkpoint(const char *path) {
  galop_weights_t *weights;
  const galop_weight_info_t *info;
  error_clear();
  if (galop_weights_open(path, &weights) != GALOP_OK) {
    const char *message = galop_error_message();
    FUZZ_CHECK(strstr(message, "/galop-fuzz-") && !strchr(message, '\n'));
    return;
  }
  for (size_t i = 0; i < TENSORS_READ && (info = galop_weights_at(weights, i)); i++)
    check_tensor(weights, info);
  galop_release(weights);
}

size_t bare_header_size(const uint8_t *data, size_t size) {
  if (!size || data[0] != '{')
    return 0;
  const uint8_t *end = memchr(data, '\n', size);
  return end ? (size_t)(end + 1 - data) : size;
}
