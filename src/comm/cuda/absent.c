/* In a build without CUDA. No GPU communicator can be made, so only the reasons matter. */
#include "comm/backend.h"
#include "comm/cuda/kernels.h"
#include "comm/scale.h"
#include "comm/topology.h"
#include "device/cuda_extras.h"

const backend_t cuda_backend = {.name = "cuda", .available = fail_without_cuda};

galop_status_t kernels_load(DLDevice device) {
  return fail_without_cuda();
}

galop_status_t kernels_launch(kernel_id_t id, size_t blocks, int threads, const void *argument,
                              galop_stream_t *stream) {
  return fail_without_cuda();
}

galop_status_t cuda_capture_wait(galop_stream_t *stream, galop_event_t *event) {
  return fail_without_cuda();
}

galop_status_t cuda_capture_record(galop_stream_t *stream, galop_event_t *event, void **record_node,
                                   void **followed_node) {
  return fail_without_cuda();
}

galop_status_t comm_queue_scaled(galop_comm_t *comm, collective_t *c, scaling_t *scaling) {
  return fail_without_cuda();
}

galop_status_t norm_on_gpu(const norm_t *norm, galop_stream_t *stream) {
  return fail_without_cuda();
}

galop_status_t topology_survey(galop_bootstrap_t *bootstrap, DLDevice device,
                               const topology_t *parent, topology_t *out) {
  return fail_without_cuda();
}
