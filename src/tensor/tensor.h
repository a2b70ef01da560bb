#ifndef GALOP_TENSOR_TENSOR_H
#define GALOP_TENSOR_TENSOR_H

#include "base/error.h"

#include <galop/tensor.h>

#include <inttypes.h>

/* The size of a dense tensor. Refuses a bad dtype or shape, or a size that overflows. */
ALWAYS_INLINE galop_status_t shape_bytes(DLDataType dtype, int ndim, const int64_t *shape,
                                         size_t *out) {
  if (!dtype.bits || !dtype.lanes || dtype.bits * dtype.lanes % 8)
    return GALOP_FAIL(GALOP_ERR_ARGUMENT, "an element of %s is not a whole number of bytes",
                      galop_dtype_name(dtype));
  if (ndim < 0 || ndim > GALOP_MAX_DIMS || (ndim && !shape))
    return GALOP_FAIL(GALOP_ERR_ARGUMENT, "a tensor needs a shape of 0 to %d dimensions, not %d",
                      GALOP_MAX_DIMS, ndim);
  int64_t bytes = (int64_t)galop_dtype_size(dtype);
  bool empty = false;
  for (int axis = 0; axis < ndim; axis++) {
    if (shape[axis] < 0)
      return GALOP_FAIL(GALOP_ERR_ARGUMENT, "dimension %d is negative: %" PRId64, axis,
                        shape[axis]);
    empty |= shape[axis] == 0; /* the other dimensions must still multiply, for the strides */
    if (__builtin_mul_overflow(bytes, MAX(shape[axis], 1), &bytes))
      return GALOP_FAIL(GALOP_ERR_ARGUMENT, "the shape's size overflows 64 bits");
  }
  *out = empty ? 0 : (size_t)bytes;
  return GALOP_OK;
}

/* Fails unless both are dense and have one dtype and element count. */
galop_status_t tensor_check_copy(const DLTensor *to, const DLTensor *from);

/* galop_tensor_announce_write, if `value` is a tensor that has an owner. */
static inline galop_status_t tensor_announce_write(const galop_value_t *value,
                                                   galop_stream_t *stream) {
  return value->type == GALOP_TYPE_TENSOR ? galop_tensor_announce_write(value->as.pointer, stream)
                                          : GALOP_OK;
}

/* The tensor that this is a view of, or NULL. */
galop_tensor_t *tensor_viewed(const galop_tensor_t *tensor);

/* A tensor over memory that `drop(owner)` gives up. On failure `drop` is not called. */
galop_status_t tensor_wrap(const DLTensor *dl, void (*drop)(void *owner), void *owner,
                           galop_tensor_t **out);

/* Where a tensor holds the counted record of its ticket. NULL if another library made it. */
void **tensor_share_slot(galop_tensor_t *tensor);

/* The same for the record of the file that it was read from. */
void **tensor_origin_slot(galop_tensor_t *tensor);

#endif
