/* In a build that did not find nccl.h. */
#include "comm/backend.h"

#include <galop/comm.h>

static galop_status_t available(void) {
  return GALOP_FAIL(GALOP_ERR_UNAVAILABLE,
                    "this build has no NCCL: install the CUDA toolkit and NCCL's header "
                    "(libnccl-dev, or nvidia-nccl-cu13), and build again");
}

static galop_status_t open_none(galop_comm_t *comm, void **state) {
  return available();
}

galop_status_t galop_nccl_function(const char *name, void **out) {
  return available();
}

const backend_t nccl_backend = {.name = "nccl", .available = available, .open = open_none};
