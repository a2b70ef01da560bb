/* In a build without CUDA. */
#include "model.h"

static galop_status_t open_cuda(model_t *model) {
  return GALOP_FAIL(GALOP_ERR_UNAVAILABLE, "this build has no CUDA");
}

static void close_cuda(model_t *model) {}

const backend_t cuda_backend = {.open = open_cuda, .close = close_cuda};
