#include "module/launch.h"

#include "base/error.h"
#include "base/fp_mode.h"
#include "base/value.h"
#include "device/asleep.h"

#include <galop/tensor.h>

#include <inttypes.h>
#include <string.h>

_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__,
               "a narrow integer is passed as the first bytes of its int64");

static bool is_integral(const galop_value_t *value) {
  return value->type == GALOP_TYPE_INT || value->type == GALOP_TYPE_BOOL;
}

COLD galop_status_t fail_count(const signature_t *signature, int32_t count) {
  char wanted[MESSAGE_BYTES / 2] = "";
  for (size_t i = 0; i < signature->count; i++)
    text_append(wanted, sizeof wanted, "%s%s", *wanted ? ", " : "",
                parameter_name(&signature->parameters[i]).text);
  for (size_t i = 0; i < signature->launch_values; i++)
    text_append(wanted, sizeof wanted, "%s%s", *wanted ? ", " : "",
                signature->valued_tags[i]->name);
  return GALOP_FAIL(GALOP_ERR_ARGUMENT, "expected %zu arguments, got %d: it takes (%s)",
                    signature->count + signature->launch_values, count, wanted);
}

COLD galop_status_t fail_type(const char *wanted, const galop_value_t *value) {
  return GALOP_FAIL(GALOP_ERR_ARGUMENT, "expected %s, got %s", wanted, value_type_name(value));
}

COLD galop_status_t fail_argument(size_t index, const char *role) {
  return GALOP_FAIL(GALOP_ERR_ARGUMENT, "argument %zu (%s): %s", index, role,
                    galop_error_message());
}

COLD galop_status_t fail_range(const galop_value_t *value, int64_t least, int64_t most) {
  return GALOP_FAIL(GALOP_ERR_ARGUMENT, "%" PRId64 " is not from %" PRId64 " to %" PRId64,
                    value->as.integer, least, most);
}

ALWAYS_INLINE galop_status_t check_integer(const galop_value_t *value, int64_t least,
                                           int64_t most) {
  if (!is_integral(value))
    return fail_type("an int", value);
  if (value->as.integer < least || value->as.integer > most)
    return fail_range(value, least, most);
  return GALOP_OK;
}

ALWAYS_INLINE galop_status_t address_of(const galop_value_t *value, DLDevice device,
                                        const void **out) {
  if (value->type == GALOP_TYPE_POINTER || value->type == GALOP_TYPE_NONE) {
    *out = value->type == GALOP_TYPE_NONE ? NULL : value->as.pointer;
    return GALOP_OK;
  }
  const DLTensor *tensor = value->type == GALOP_TYPE_TENSOR
                               ? &((galop_tensor_t *)value->as.pointer)->dl
                               : value_as_tensor(value);
  if (!tensor)
    return fail_type("a tensor, a pointer or None", value);
  if (!device_equal(tensor->device, device) && tensor->device.device_type != kDLCUDAHost &&
      tensor->device.device_type != kDLCUDAManaged)
    return GALOP_FAIL(GALOP_ERR_ARGUMENT, "the tensor is on %s, and the stream on %s",
                      device_name(tensor->device).text, device_name(device).text);
  *out = galop_tensor_data(tensor);
  return check_awake(*out);
}

/* Finds the host memory of something that is passed by value. */
static galop_status_t contents_of(const galop_value_t *value, size_t bytes, void **out) {
  galop_bytes_t contents = {value->as.pointer, bytes};
  if (value->type != GALOP_TYPE_POINTER && !value_as_bytes(value, &contents))
    return fail_type("bytes, or a pointer to them", value);
  if (contents.size != bytes)
    return GALOP_FAIL(GALOP_ERR_ARGUMENT, "expected %zu bytes, got %zu", bytes, contents.size);
  if (!contents.data)
    return GALOP_FAIL(GALOP_ERR_ARGUMENT, "the pointer is NULL");
  *out = (void *)contents.data;
  return GALOP_OK;
}

ALWAYS_INLINE galop_status_t pack_parameter(const parameter_t *parameter,
                                            const galop_value_t *value, DLDevice device,
                                            packed_t *out, size_t index) {
  /* The commonest kinds stay out of the switch, whose jump the driver's work makes unpredictable.
   */
  if (parameter->passing == PASS_INTEGER) {
    out->parameters[index] = (void *)&value->as.integer;
    return check_integer(value, parameter->least, parameter->most);
  }
  out->parameters[index] = &out->converted[index];
  if (parameter->passing == PASS_HANDLE)
    return address_of(value, device, &out->converted[index].pointer);
  switch (parameter->passing) {
  case PASS_FLOAT32:
  case PASS_FLOAT64:
    if (value->type != GALOP_TYPE_FLOAT && !is_integral(value))
      return fail_type("a float", value);
    double real =
        value->type == GALOP_TYPE_FLOAT ? value->as.real : FP_CONVERT(double, value->as.integer);
    if (parameter->passing == PASS_FLOAT32)
      out->converted[index].real32 = FP_CONVERT(float, real);
    else
      out->converted[index].real64 = real;
    return GALOP_OK;
  case PASS_NOTHING: return GALOP_FAIL(GALOP_ERR_ARGUMENT, "no packed argument has that type");
  default: return contents_of(value, parameter->bytes, &out->parameters[index]);
  }
}

galop_status_t launch_pack(const signature_t *signature, const galop_value_t *args, int32_t count,
                           DLDevice device, packed_t *out) {
  if ((size_t)count != signature->count + signature->launch_values)
    return fail_count(signature, count);
  size_t at = 0;
  for (; at < signature->count; at++)
    if (pack_parameter(&signature->parameters[at], &args[at], device, out, at) != GALOP_OK)
      return fail_argument(at, parameter_name(&signature->parameters[at]).text);
  out->launch = (galop_launch_t){.struct_size = sizeof out->launch,
                                 .grid = {1, 1, 1},
                                 .block = {1, 1, 1},
                                 .flags = signature->flags};
  out->is_complete = !signature->has_attributes;
  for (size_t i = 0; i < signature->launch_values; i++) {
    const tag_t *tag = signature->valued_tags[i];
    if (check_integer(&args[at], 0, UINT32_MAX) != GALOP_OK)
      return fail_argument(at, tag->name);
    uint32_t value = (uint32_t)args[at++].as.integer;
    value += !value & (tag->offset != offsetof(galop_launch_t, shared_bytes));
    memcpy((char *)&out->launch + tag->offset, &value, sizeof value);
  }
  return GALOP_OK;
}

static bool is_set(const uint32_t extents[3]) {
  return extents[0] | extents[1] | extents[2];
}

static void fill_in(uint32_t extents[3]) {
  for (int axis = 0; axis < 3; axis++)
    extents[axis] = MAX(extents[axis], 1);
}

static bool divides(const uint32_t part[3], const uint32_t whole[3]) {
  return whole[0] % part[0] == 0 && whole[1] % part[1] == 0 && whole[2] % part[2] == 0;
}

static galop_status_t complete_clusters(galop_launch_t *launch) {
  uint32_t *cluster = launch->cluster, *preferred = launch->preferred_cluster;
  bool prefers = (preferred[0] | preferred[1] | preferred[2]) > 1;
  if (!prefers)
    memset(preferred, 0, sizeof launch->preferred_cluster);
  if (!prefers && !is_set(cluster))
    return GALOP_OK;
  fill_in(cluster);
  if (prefers)
    fill_in(preferred);
  if (!divides(cluster, launch->grid))
    return GALOP_FAIL(GALOP_ERR_ARGUMENT, "the grid is not a multiple of the cluster");
  if (!prefers)
    return GALOP_OK;
  if (!divides(cluster, preferred) || !divides(preferred, launch->grid))
    return GALOP_FAIL(
        GALOP_ERR_ARGUMENT,
        "the preferred cluster must be a multiple of the cluster, and divide the grid");
  if (launch->flags & GALOP_LAUNCH_REQUIRED_BLOCK && !divides(preferred, cluster))
    return GALOP_FAIL(GALOP_ERR_ARGUMENT,
                      "with a required block, no other cluster can be preferred");
  return GALOP_OK;
}

galop_status_t launch_complete(galop_launch_t *launch) {
  const uint32_t known =
      GALOP_LAUNCH_COOPERATIVE | GALOP_LAUNCH_DEPENDENT | GALOP_LAUNCH_REQUIRED_BLOCK;
  fill_in(launch->grid);
  fill_in(launch->block);
  if (launch->flags & ~known)
    return GALOP_FAIL(GALOP_ERR_ARGUMENT, "the flags 0x%x are unknown", launch->flags & ~known);
  if (is_set(launch->cluster) || is_set(launch->preferred_cluster))
    return complete_clusters(launch);
  return GALOP_OK;
}

static void describe_extents(const char *name, const uint32_t extents[3], char *text,
                             size_t capacity) {
  if (is_set(extents))
    text_append(text, capacity, "%s %ux%ux%u, ", name, extents[0], extents[1], extents[2]);
}

void launch_describe(const galop_launch_t *launch, char *text, size_t capacity) {
  describe_extents("grid", launch->grid, text, capacity);
  describe_extents("block", launch->block, text, capacity);
  describe_extents("cluster", launch->cluster, text, capacity);
  describe_extents("preferred cluster", launch->preferred_cluster, text, capacity);
  text_append(text, capacity, "%u shared bytes%s%s%s", launch->shared_bytes,
              launch->flags & GALOP_LAUNCH_COOPERATIVE ? ", cooperative" : "",
              launch->flags & GALOP_LAUNCH_DEPENDENT ? ", dependent" : "",
              launch->flags & GALOP_LAUNCH_REQUIRED_BLOCK ? ", required block" : "");
}
