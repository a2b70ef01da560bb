#include "session/origin.h"

#include "base/object.h"
#include "device/device.h"
#include "tensor/tensor.h"

#include <stdlib.h>
#include <string.h>

typedef struct origin {
  galop_object_t header;
  galop_weights_t *weights;
  const char *name; /* which `weights` owns */
  bool is_slice;
  galop_slice_t slice;
} origin_t;

static void destroy_origin(void *self) {
  galop_release(((origin_t *)self)->weights);
}

galop_status_t origin_read(galop_weights_t *weights, const galop_weight_info_t *info,
                           const galop_slice_t *slice, galop_resource_t *resource,
                           galop_stream_t *stream, galop_tensor_t **out) {
  static const galop_class_t origin_class = {"origin", destroy_origin};
  origin_t *origin = object_new(&origin_class, sizeof *origin);
  if (!origin)
    return FAIL_MEMORY();
  *origin = (origin_t){origin->header, galop_retain(weights), info->name, slice,
                       slice ? *slice : (galop_slice_t){0}};
  galop_status_t status = galop_weights_read(weights, info->name, slice, resource, stream, out);
  if (status == GALOP_OK)
    *tensor_origin_slot(*out) = origin;
  else
    object_discard(origin);
  return status;
}

static bool holds_bytes(const DLTensor *tensor, const char *expected, galop_stream_t *stream) {
  const size_t total = galop_tensor_bytes(tensor), piece = MIN(total, (size_t)8 << 20);
  if (!total || device_is_host(tensor->device))
    return !total || memcmp(tensor->data, expected, total) == 0;
  char *staging = malloc(piece);
  bool is_same = staging;
  for (size_t done = 0; is_same && done < total; done += piece) {
    size_t bytes = MIN(total - done, piece);
    is_same = copy_and_wait(staging, (char *)tensor->data + done, bytes, stream) == GALOP_OK &&
              memcmp(staging, expected + done, bytes) == 0;
  }
  free(staging);
  return is_same;
}

bool origin_differs(const galop_value_t *value, galop_stream_t *stream) {
  void **slot = value->type == GALOP_TYPE_TENSOR ? tensor_origin_slot(value->as.pointer) : NULL;
  const origin_t *origin = slot ? *slot : NULL;
  if (!origin)
    return false;
  galop_resource_t *host = NULL;
  galop_tensor_t *again = NULL;
  bool is_same =
      galop_plain_resource_create(CPU_DEVICE, &host) == GALOP_OK &&
      galop_weights_read(origin->weights, origin->name, origin->is_slice ? &origin->slice : NULL,
                         host, NULL, &again) == GALOP_OK &&
      holds_bytes(&((galop_tensor_t *)value->as.pointer)->dl, again->dl.data, stream);
  galop_release(again);
  galop_release(host);
  return !is_same;
}
