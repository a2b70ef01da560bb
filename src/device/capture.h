/* Whether a stream is being captured, for callers to whom a call through its table costs too much.
 */
#ifndef GALOP_DEVICE_CAPTURE_H
#define GALOP_DEVICE_CAPTURE_H

#include "base/common.h"
#include "device/device.h"

#if GALOP_WITH_CUDA
#include "device/cuda_driver.h"
#endif

/* By anyone. It asks the driver only about a stream that other code has. */
ALWAYS_INLINE bool stream_is_captured(const galop_stream_t *stream) {
  if (atomic_load_explicit(&stream->capturing_thread, memory_order_relaxed))
    return true;
#if GALOP_WITH_CUDA
  CUstreamCaptureStatus state = CU_STREAM_CAPTURE_STATUS_NONE;
  if (atomic_load_explicit(&stream->is_shared, memory_order_relaxed))
    cuda.cuStreamIsCapturing(stream->handle, &state);
  return state != CU_STREAM_CAPTURE_STATUS_NONE;
#else
  return false;
#endif
}

#endif
