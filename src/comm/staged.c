/* Collectives on GPU tensors through host copies: slow, but it works for any ranks on any GPUs. */
#include "comm/host.h"
#include "device/device.h"
#include "transport/mpi.h"
#include "transport/ucx.h"

#include <stdlib.h>

static galop_status_t run_through(galop_comm_t *comm, const collective_t *c, char *buffer) {
  collective_t on_host = *c;
  on_host.signature.flags &= ~SIGNATURE_ON_GPU; /* a peer's tensors may be on the CPU */
  on_host.send = c->send ? buffer : NULL;
  on_host.recv = c->recv ? buffer + c->send_bytes : NULL;
  GALOP_TRY(galop_comm_sync(comm, c->stream));
  GALOP_TRY(copy_and_wait(buffer, c->send, c->send_bytes, c->stream));
  GALOP_TRY(comm_run_on_host(comm, &on_host));
  return copy_and_wait(c->recv, on_host.recv, c->recv_bytes, c->stream);
}

static galop_status_t post(galop_comm_t *comm, void *state, const collective_t *c, int count) {
  if (stream_capture_id(c->stream))
    return GALOP_FAIL(GALOP_ERR_STATE, "it passes through the host, so it cannot be captured");
  char *buffer = malloc(c->send_bytes + c->recv_bytes + 1);
  galop_status_t status = buffer ? run_through(comm, c, buffer) : FAIL_MEMORY();
  free(buffer);
  return status;
}

static bool post_waits(const galop_comm_t *comm, const void *state, const collective_t *c) {
  return true;
}

static const char *algorithm(const galop_comm_t *comm, const collective_t *c) {
  return "through the host";
}

const backend_t staged_backend = {
    .name = "shm", .stages = true, .post = post, .post_waits = post_waits, .algorithm = algorithm};

const backend_t mpi_backend = {.name = "mpi",
                               .available = mpi_check,
                               .stages = true,
                               .post = post,
                               .post_waits = post_waits,
                               .algorithm = algorithm};

const backend_t ucx_backend = {.name = "ucx",
                               .available = ucx_check,
                               .stages = true,
                               .post = post,
                               .post_waits = post_waits,
                               .algorithm = algorithm};
