/* Memory resources, and tickets. */
#include "core.h"

/* For "O&", since "K" would let a negative number wrap. */
static int to_bytes(PyObject *number, uint64_t *out) {
  PyObject *index = PyNumber_Index(number);
  *out = index ? PyLong_AsUnsignedLongLong(index) : 0;
  Py_XDECREF(index);
  return !PyErr_Occurred();
}

static PyObject *resource_of_device(PyObject *args,
                                    galop_status_t (*make)(DLDevice, galop_resource_t **)) {
  DLDevice device;
  PARSE("O&", to_device, &device);
  galop_resource_t *made = NULL;
  RUN(make(device, &made));
  return adopt(KIND_RESOURCE, made, NULL);
}

FUNCTION(resource_plain) {
  return resource_of_device(args, galop_plain_resource_create);
}

FUNCTION(resource_default) {
  return resource_of_device(args, galop_default_resource_retain);
}

FUNCTION(resource_set_default) {
  DLDevice device;
  handle_t resource = {.kind = KIND_RESOURCE, .optional = true};
  PARSE("O&O&", to_device, &device, to_handle, &resource);
  return none_if(RUN(galop_default_resource_set(device, resource.it)));
}

FUNCTION(resource_driver_pool) {
  DLDevice device;
  galop_driver_pool_options_t options = {.struct_size = sizeof options};
  PARSE("O&O&O&O&", to_device, &device, to_bytes, &options.initial_bytes, to_bytes,
        &options.release_threshold, to_bytes, &options.max_bytes);
  galop_resource_t *made = NULL;
  RUN(galop_driver_pool_create(device, &options, &made));
  return adopt(KIND_RESOURCE, made, NULL);
}

FUNCTION(resource_pool) {
  handle_t upstream = {.kind = KIND_RESOURCE};
  galop_pool_options_t options = {.struct_size = sizeof options};
  PARSE("O&O&O&", to_handle, &upstream, to_bytes, &options.max_bytes, to_bytes,
        &options.slack_percent);
  galop_resource_t *made = NULL;
  RUN(galop_pool_create(upstream.it, &options, &made));
  return adopt(KIND_RESOURCE, made, NULL);
}

FUNCTION(resource_statistics) {
  handle_t upstream = {.kind = KIND_RESOURCE};
  PARSE("O&", to_handle, &upstream);
  galop_resource_t *made = NULL;
  check(galop_statistics_create(upstream.it, &made));
  return adopt(KIND_RESOURCE, made, NULL);
}

FUNCTION(resource_limit) {
  handle_t upstream = {.kind = KIND_RESOURCE};
  uint64_t max_bytes;
  PARSE("O&O&", to_handle, &upstream, to_bytes, &max_bytes);
  galop_resource_t *made = NULL;
  check(galop_limit_create(upstream.it, max_bytes, &made));
  return adopt(KIND_RESOURCE, made, NULL);
}

FUNCTION(resource_log) {
  handle_t upstream = {.kind = KIND_RESOURCE};
  const char *path;
  PARSE("O&y", to_handle, &upstream, &path);
  galop_resource_t *made = NULL;
  RUN(galop_memory_log_create(upstream.it, path, &made));
  return adopt(KIND_RESOURCE, made, NULL);
}

FUNCTION(resource_device) {
  handle_t resource = {.kind = KIND_RESOURCE};
  PARSE("O&", to_handle, &resource);
  return from_device(galop_resource_device(resource.it));
}

FUNCTION(resource_trim) {
  handle_t resource = {.kind = KIND_RESOURCE};
  uint64_t keep_bytes;
  PARSE("O&O&", to_handle, &resource, to_bytes, &keep_bytes);
  return none_if(RUN(galop_resource_trim(resource.it, keep_bytes)));
}

FUNCTION(resource_sleep) {
  handle_t resource = {.kind = KIND_RESOURCE};
  int keep;
  PARSE("O&p", to_handle, &resource, &keep);
  return none_if(RUN(galop_resource_sleep(resource.it, keep)));
}

FUNCTION(resource_wake) {
  handle_t resource = {.kind = KIND_RESOURCE};
  PARSE("O&", to_handle, &resource);
  return none_if(RUN(galop_resource_wake(resource.it)));
}

FUNCTION(resource_reset_peaks) {
  handle_t resource = {.kind = KIND_RESOURCE};
  PARSE("O&", to_handle, &resource);
  return none_if(RUN(galop_resource_reset_peaks(resource.it)));
}

FUNCTION(ticket_create) {
  handle_t tensor = {.kind = KIND_TENSOR}, stream = {.kind = KIND_STREAM, .optional = true};
  int keep;
  galop_ticket_t ticket;
  PARSE("O&O&p", to_handle, &tensor, to_handle, &stream, &keep);
  if (!RUN(galop_tensor_share(tensor.it, stream.it, keep, &ticket)))
    return NULL;
  return PyBytes_FromStringAndSize((const char *)&ticket, sizeof ticket);
}

FUNCTION(ticket_open) {
  handle_t stream = {.kind = KIND_STREAM, .optional = true};
  const char *bytes;
  Py_ssize_t size;
  double timeout;
  PARSE("y#O&d", &bytes, &size, to_handle, &stream, &timeout);
  galop_tensor_t *made = NULL;
  RUN(size == sizeof(galop_ticket_t)
          ? galop_tensor_open((const galop_ticket_t *)bytes, stream.it, timeout, &made)
          : GALOP_FAIL(GALOP_ERR_FORMAT, "a ticket is %zu bytes, not %zd", sizeof(galop_ticket_t),
                       size));
  bool on_gpu = made && made->dl.device.device_type == kDLCUDA;
  return adopt(KIND_TENSOR, made, on_gpu ? (PyObject *)stream.object : NULL);
}

FUNCTION(resource_stats) {
  handle_t resource = {.kind = KIND_RESOURCE};
  PARSE("O&", to_handle, &resource);
  galop_memory_stats_t stats = {.struct_size = sizeof stats};
  if (!RUN(galop_resource_stats(resource.it, &stats)))
    return NULL;
  uint64_t figures[] = {stats.live_bytes,      stats.peak_live_bytes,
                        stats.reserved_bytes,  stats.peak_reserved_bytes,
                        stats.allocations,     stats.upstream_allocations,
                        stats.available_bytes, stats.capacity_bytes};
  return from_integers((const int64_t *)figures, sizeof figures / sizeof *figures);
}

PyMethodDef memory_functions[] = {ENTRY(resource_plain),
                                  ENTRY(resource_default),
                                  ENTRY(resource_set_default),
                                  ENTRY(resource_driver_pool),
                                  ENTRY(resource_pool),
                                  ENTRY(resource_statistics),
                                  ENTRY(resource_limit),
                                  ENTRY(resource_log),
                                  ENTRY(resource_device),
                                  ENTRY(resource_trim),
                                  ENTRY(resource_stats),
                                  ENTRY(resource_sleep),
                                  ENTRY(resource_wake),
                                  ENTRY(resource_reset_peaks),
                                  ENTRY(ticket_create),
                                  ENTRY(ticket_open),
                                  {0}};
