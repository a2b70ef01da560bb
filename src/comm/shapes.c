#include "comm/shapes.h"

#include "base/error.h"

#include <inttypes.h>

typedef struct shape_text {
  char text[96];
} shape_text_t;

static shape_text_t shape_text(const DLTensor *tensor) {
  shape_text_t out = {"["};
  for (int axis = 0; axis < tensor->ndim; axis++)
    text_append(out.text, sizeof out.text, "%s%" PRId64, axis ? ", " : "", tensor->shape[axis]);
  text_append(out.text, sizeof out.text, "]");
  return out;
}

/* How many of their last dimensions are equal. */
static int common_tail(const DLTensor *a, const DLTensor *b) {
  int count = 0;
  while (count < MIN(a->ndim, b->ndim) &&
         a->shape[a->ndim - 1 - count] == b->shape[b->ndim - 1 - count])
    count++;
  return count;
}

static int leading_ones(const DLTensor *tensor) {
  int count = 0;
  while (count < tensor->ndim && tensor->shape[count] == 1)
    count++;
  return count;
}

/* As [2, 3] and [2, 6]. But [4, 6] on 4 ranks is a flattened [2, 3] for each. */
static bool joins_on_later_axis(const DLTensor *whole, const DLTensor *other, int ranks) {
  int first = leading_ones(whole);
  return whole->ndim == other->ndim && first == leading_ones(other) &&
         common_tail(whole, other) < whole->ndim - 1 - first &&
         (whole->shape[first] != ranks || other->shape[first] == ranks);
}

/* As [4] and [4, 2] on 2 ranks. */
static bool stacks_on_later_axis(const DLTensor *whole, const DLTensor *other, int ranks) {
  int axis = other->ndim - common_tail(whole, other);
  if (whole->ndim != other->ndim + 1 || whole->shape[axis] != ranks || ranks == 1)
    return false;
  for (int before = 0; before < axis; before++)
    if (whole->shape[before] != other->shape[before])
      return false;
  return leading_ones(whole) < axis;
}

galop_status_t check_parts_are_rows(const DLTensor *whole, const DLTensor *other, int ranks) {
  if (!galop_tensor_count(other) || whole->ndim < other->ndim ||
      !(joins_on_later_axis(whole, other, ranks) || stacks_on_later_axis(whole, other, ranks)))
    return GALOP_OK;
  return GALOP_FAIL(GALOP_ERR_ARGUMENT,
                    "the ranks' parts lie along the first axis, which shapes %s and %s contradict: "
                    "put that axis first, or flatten a tensor",
                    shape_text(other).text, shape_text(whole).text);
}

galop_status_t check_rows_fit(const char *role, const DLTensor *tensor, const DLTensor *weight) {
  bool has_flat_rows =
      tensor->ndim && tensor->shape[tensor->ndim - 1] == galop_tensor_count(weight);
  int needed = MAX(weight->ndim - leading_ones(weight), 1);
  if (tensor->ndim < 2 || has_flat_rows || common_tail(tensor, weight) >= needed)
    return GALOP_OK;
  return GALOP_FAIL(GALOP_ERR_ARGUMENT,
                    "the %s tensor is %s, so its rows do not fit a weight of %s", role,
                    shape_text(tensor).text, shape_text(weight).text);
}
