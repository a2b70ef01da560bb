#include "split.h"

#include <stdlib.h>
#include <string.h>

/* Fewer bytes of noise than this could turn up in two places. */
enum { LEAST_BYTES = 16 };

/* A weight as [outer, extent, inner bytes] around one of its axes. */
typedef struct layout {
  int axis;
  int64_t extent;
  size_t outer, inner;
} layout_t;

static layout_t layout_around(const galop_weight_info_t *weight, int axis) {
  layout_t layout = {axis, weight->shape[axis], 1, galop_dtype_size(weight->dtype)};
  for (int i = 0; i < weight->ndim; i++)
    if (i != axis)
      *(i < axis ? &layout.outer : &layout.inner) *= (size_t)weight->shape[i];
  return layout;
}

/* The one axis along which the parts are shorter than the weight, or -1. */
static int axis_of(const galop_weight_info_t *weight, const DLTensor *parts) {
  int axis = -1, shorter = 0;
  if (parts->ndim != weight->ndim + 1 || !galop_dtype_equal(parts->dtype, weight->dtype))
    return -1;
  for (int i = 0; i < weight->ndim; i++)
    if (parts->shape[i + 1] != weight->shape[i]) {
      axis = i;
      shorter++;
    }
  return shorter == 1 && galop_tensor_bytes(parts) == weight->bytes ? axis : -1;
}

/* Bit 3 of each byte is clear, so that no float of any width is a NaN, which a copy may change. */
static void fill_with_noise(uint8_t *bytes, size_t count) {
  uint64_t state = 1;
  for (size_t i = 0; i < count; i++) {
    state = state * UINT64_C(6364136223846793005) + 1;
    bytes[i] = (uint8_t)(state >> 56) & 0xf7;
  }
}

/* Whether index `at` of a part, which has `extent` of them, is index `from` of the whole. */
static bool is_copy(layout_t l, const uint8_t *whole, int64_t from, const uint8_t *part,
                    int64_t extent, int64_t at) {
  for (size_t row = 0; row < l.outer; row++)
    if (memcmp(whole + (row * (size_t)l.extent + (size_t)from) * l.inner,
               part + (row * (size_t)extent + (size_t)at) * l.inner, l.inner) != 0)
      return false;
  return true;
}

static split_t find_slices(layout_t l, const uint8_t *whole, const uint8_t *part, int64_t extent) {
  split_t split = {0};
  for (int64_t at = 0; at < extent;) {
    galop_slice_t slice = {l.axis, 0, 0};
    while (slice.begin < l.extent && !is_copy(l, whole, slice.begin, part, extent, at))
      slice.begin++;
    if (slice.begin == l.extent || split.count == MAX_SLICES)
      return (split_t){0};
    for (slice.end = slice.begin;
         at < extent && slice.end < l.extent && is_copy(l, whole, slice.end, part, extent, at);
         at++)
      slice.end++;
    split.slices[split.count++] = slice;
  }
  return split;
}

/* Gives this worker's `part` of `noise`. Both are on the host. */
static galop_status_t shard(const galop_worker_t *worker, galop_function_t *function,
                            galop_tensor_t *whole, galop_tensor_t *parts, const uint8_t *noise,
                            uint8_t *part) {
  size_t bytes = galop_tensor_bytes(&whole->dl), shards = (size_t)parts->dl.shape[0];
  size_t offset = (size_t)worker->id % shards * (bytes / shards);
  galop_value_t ignored;
  GALOP_TRY(galop_copy(whole->dl.data, noise, bytes, worker->stream));
  GALOP_TRY(
      galop_function_call(function, ARGS(galop_object(whole), galop_object(parts)), &ignored));
  galop_value_clear(&ignored);
  GALOP_TRY(galop_copy(part, (char *)parts->dl.data + offset, bytes / shards, worker->stream));
  return galop_comm_sync(worker->world, worker->stream);
}

galop_status_t split_learn(const galop_worker_t *worker, galop_function_t *function,
                           const galop_weight_info_t *weight, galop_tensor_t *parts, split_t *out) {
  int axis = axis_of(weight, &parts->dl);
  layout_t layout = axis < 0 ? (layout_t){0} : layout_around(weight, axis);
  *out = (split_t){0};
  if (!weight->bytes || layout.outer * layout.inner < LEAST_BYTES)
    return GALOP_OK;
  galop_tensor_t *whole;
  GALOP_TRY(galop_tensor_create(weight->dtype, weight->ndim, weight->shape, worker->resource,
                                worker->stream, &whole));
  uint8_t *noise = malloc(weight->bytes + weight->bytes / (size_t)parts->dl.shape[0]);
  galop_status_t status = noise ? GALOP_OK : FAIL_MEMORY();
  if (noise) {
    fill_with_noise(noise, weight->bytes);
    status = shard(worker, function, whole, parts, noise, noise + weight->bytes);
    if (status == GALOP_OK)
      *out = find_slices(layout, noise, noise + weight->bytes, parts->dl.shape[axis + 1]);
  }
  free(noise);
  galop_release(whole);
  return status;
}

/* Reads `slice`, and puts it in `joined` from index `at` on. */
static galop_status_t read_into(const galop_worker_t *worker, const galop_weights_t *weights,
                                const galop_weight_info_t *weight, const galop_slice_t *slice,
                                const DLTensor *joined, int64_t at) {
  layout_t l = layout_around(weight, slice->axis);
  size_t bytes = (size_t)(slice->end - slice->begin) * l.inner;
  size_t stride = (size_t)joined->shape[l.axis] * l.inner;
  galop_tensor_t *piece;
  GALOP_TRY(
      galop_weights_read(weights, weight->name, slice, worker->resource, worker->stream, &piece));
  galop_status_t status = GALOP_OK;
  for (size_t row = 0; row < l.outer && status == GALOP_OK; row++)
    status = galop_copy((char *)joined->data + row * stride + (size_t)at * l.inner,
                        (char *)piece->dl.data + row * bytes, bytes, worker->stream);
  galop_release(piece);
  return status;
}

galop_status_t split_read(const galop_worker_t *worker, const split_t *split,
                          const galop_weights_t *weights, const galop_weight_info_t *weight,
                          galop_tensor_t **out) {
  const galop_slice_t *slices = split->slices;
  if (split->count == 1)
    return galop_weights_read(weights, weight->name, slices, worker->resource, worker->stream, out);
  int64_t shape[GALOP_MAX_DIMS], starts[MAX_SLICES + 1] = {0};
  for (int i = 0; i < split->count; i++)
    starts[i + 1] = starts[i] + slices[i].end - slices[i].begin;
  memcpy(shape, weight->shape, (size_t)weight->ndim * sizeof *shape);
  shape[slices->axis] = starts[split->count];
  galop_tensor_t *joined;
  GALOP_TRY(galop_tensor_create(weight->dtype, weight->ndim, shape, worker->resource,
                                worker->stream, &joined));
  galop_status_t status = GALOP_OK;
  for (int i = 0; i < split->count && status == GALOP_OK; i++)
    status = read_into(worker, weights, weight, &slices[i], &joined->dl, starts[i]);
  if (status == GALOP_OK)
    *out = joined;
  else
    galop_release(joined);
  return status;
}
