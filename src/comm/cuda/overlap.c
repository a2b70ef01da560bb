#include "comm/cuda/overlap.h"

#include "device/cuda_driver.h"
#include "device/device.h"

#include <string.h>

/* The one node that the stream's next must follow, or NULL. */
static CUgraphNode last_node(const galop_stream_t *stream, unsigned long long *capture) {
  CUstreamCaptureStatus state;
  const CUgraphNode *nodes;
  size_t count = 0;
  cuuint64_t id = 0;
#if CUDA_VERSION >= 13000
  const CUgraphEdgeData *edges;
  CUDA_RESULT(stream->device.device_id, cuStreamGetCaptureInfo, stream->handle, &state, &id, NULL,
              &nodes, &edges, &count);
#else
  CUDA_RESULT(stream->device.device_id, cuStreamGetCaptureInfo, stream->handle, &state, &id, NULL,
              &nodes, &count);
#endif
  *capture = id;
  return count == 1 ? nodes[0] : NULL;
}

static galop_status_t admit_at_once(overlap_t *latest, int gpu) {
  CUDA_KERNEL_NODE_PARAMS node;
  ((team_t *)((char *)&latest->argument + latest->team_offset))->admits_at_once = true;
  GALOP_TRY(CUDA_CALL(gpu, cuGraphKernelNodeGetParams, latest->node, &node));
  node.kernelParams = (void *[]){&latest->argument};
  return CUDA_CALL(gpu, cuGraphKernelNodeSetParams, latest->node, &node);
}

galop_status_t overlap_launch(overlap_t *latest, const packet_launch_t *launch, size_t room,
                              galop_stream_t *stream) {
  unsigned long long capture;
  CUgraphNode before = last_node(stream, &capture);
  if (before && before == latest->node && capture == latest->capture &&
      latest->blocks + launch->blocks <= room)
    GALOP_TRY(admit_at_once(latest, stream->device.device_id));
  GALOP_TRY(kernels_launch(launch->id, launch->blocks, launch->threads, launch->argument, stream));
  latest->node = last_node(stream, &latest->capture);
  latest->blocks = launch->blocks;
  latest->team_offset = (size_t)((const char *)launch->team - (const char *)launch->argument);
  memcpy(&latest->argument, launch->argument, launch->argument_bytes);
  return GALOP_OK;
}
