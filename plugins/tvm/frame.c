#include "frame.h"

static _Thread_local frame_t *innermost;

frame_t *frame_innermost(void) {
  return innermost;
}

frame_t *frame_swap(frame_t *frame) {
  frame_t *before = innermost;
  innermost = frame;
  return before;
}

const galop_worker_t *this_worker(void) {
  const galop_worker_t *worker = NULL;
  if (innermost)
    return innermost->worker;
  galop_worker_current(&worker);
  return worker;
}

static pthread_key_t last_borrowed;

static void make_key(void) {
  pthread_key_create(&last_borrowed, galop_release);
}

static bool is_stream(const galop_stream_t *stream, DLDevice device, const void *handle) {
  DLDevice own = galop_stream_device(stream);
  return own.device_type == device.device_type && own.device_id == device.device_id &&
         galop_stream_handle(stream) == handle;
}

galop_status_t frame_stream_of(DLDevice device, void *handle, galop_stream_t **out) {
  static pthread_once_t once = PTHREAD_ONCE_INIT;
  const galop_worker_t *worker = this_worker();
  galop_stream_t *stream = worker ? worker->stream : NULL;
  if (is_stream(stream, device, handle) || device.device_type != kDLCUDA) {
    *out = is_stream(stream, device, handle) ? stream : NULL;
    return GALOP_OK;
  }
  pthread_once(&once, make_key);
  stream = pthread_getspecific(last_borrowed);
  if (!is_stream(stream, device, handle)) {
    galop_stream_t *before = stream;
    GALOP_TRY(galop_stream_borrow(device, handle, &stream));
    pthread_setspecific(last_borrowed, stream);
    galop_release(before);
  }
  *out = stream;
  return GALOP_OK;
}

galop_status_t frame_stream(DLDevice device, galop_stream_t **out) {
  void *handle = device.device_type == kDLCUDA ? tvm.EnvGetStream(kDLCUDA, device.device_id) : NULL;
  return frame_stream_of(device, handle, out);
}
