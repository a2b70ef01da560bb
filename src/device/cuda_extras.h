/* What only CUDA has, for the layers that wait for other ranks on a GPU. */
#ifndef GALOP_DEVICE_CUDA_EXTRAS_H
#define GALOP_DEVICE_CUDA_EXTRAS_H

#include "base/region.h"
#include "device/device.h"

/* Pins a region for as long as it lives, and gives the address that kernels of that GPU use. */
galop_status_t cuda_pin_region(region_t *region, int gpu, void **on_gpu);

/* A stream of the highest priority, for work that running kernels may be waiting for. */
galop_status_t cuda_urgent_stream(int gpu, galop_stream_t **out);

/* Has the graph that `stream` is being captured into wait for `event`, at each launch. */
galop_status_t cuda_capture_wait(galop_stream_t *stream, galop_event_t *event);

/* Has that graph record `event` after the stream's latest node, on a branch that holds up nothing.
 * A later call moves the record. The two nodes are NULL at first, and kept between calls. */
galop_status_t cuda_capture_record(galop_stream_t *stream, galop_event_t *event, void **record_node,
                                   void **followed_node);

#endif
