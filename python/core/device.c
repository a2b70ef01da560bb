/* Devices and streams. */
#include "core.h"

FUNCTION(device_count) {
  DLDevice device;
  PARSE("O&", to_device, &device);
  int count = 0;
  return RUN(galop_device_count(device.device_type, &count)) ? PyLong_FromLong(count) : NULL;
}

FUNCTION(stream_create) {
  DLDevice device;
  PARSE("O&", to_device, &device);
  galop_stream_t *stream = NULL;
  RUN(galop_stream_create(device, &stream));
  return adopt(KIND_STREAM, stream, NULL);
}

FUNCTION(stream_borrow) {
  DLDevice device;
  void *handle;
  PARSE("O&O&", to_device, &device, to_address, &handle);
  galop_stream_t *stream = NULL;
  RUN(galop_stream_borrow(device, handle, &stream));
  return adopt(KIND_STREAM, stream, NULL);
}

FUNCTION(stream_device) {
  handle_t stream = {.kind = KIND_STREAM};
  PARSE("O&", to_handle, &stream);
  return from_device(galop_stream_device(stream.it));
}

FUNCTION(stream_handle) {
  handle_t stream = {.kind = KIND_STREAM};
  PARSE("O&", to_handle, &stream);
  return PyLong_FromVoidPtr(galop_stream_handle(stream.it));
}

FUNCTION(stream_sync) {
  handle_t stream = {.kind = KIND_STREAM};
  double timeout;
  PARSE("O&d", to_handle, &stream, &timeout);
  return none_if(WAIT(NULL, galop_stream_sync(stream.it, timeout)));
}

static galop_status_t follow(galop_stream_t *stream, galop_stream_t *leader) {
  galop_event_t *event;
  GALOP_TRY(galop_event_create(galop_stream_device(leader), &event));
  galop_status_t status = galop_event_record(event, leader);
  if (status == GALOP_OK)
    status = galop_stream_wait(stream, event);
  galop_release(event);
  return status;
}

FUNCTION(stream_wait) {
  handle_t stream = {.kind = KIND_STREAM}, leader = {.kind = KIND_STREAM};
  PARSE("O&O&", to_handle, &stream, to_handle, &leader);
  return none_if(RUN(follow(stream.it, leader.it)));
}

FUNCTION(stream_capture) {
  handle_t stream = {.kind = KIND_STREAM};
  PARSE("O&", to_handle, &stream);
  return PyLong_FromVoidPtr(galop_stream_capture(stream.it));
}

FUNCTION(stream_capture_keep) {
  handle_t stream = {.kind = KIND_STREAM}, object = {.kind = KIND_OBJECT};
  PARSE("O&O&", to_handle, &stream, to_handle, &object);
  return none_if(check(galop_graph_keep(galop_stream_capture(stream.it), object.it)));
}

PyMethodDef device_functions[] = {ENTRY(stream_capture), ENTRY(stream_capture_keep),
                                  ENTRY(device_count),   ENTRY(stream_create),
                                  ENTRY(stream_borrow),  ENTRY(stream_device),
                                  ENTRY(stream_handle),  ENTRY(stream_sync),
                                  ENTRY(stream_wait),    {0}};
