/* The host back end of ranks that share a host. */
#include "comm/comm.h"
#include "comm/shm/shm.h"

static galop_status_t open_shm(galop_comm_t *comm, void **state) {
  return shm_create(comm->bootstrap, (shm_t **)state);
}

static galop_status_t post(galop_comm_t *comm, void *shm, const collective_t *calls, int count) {
  return shm_run(shm, calls);
}

static galop_status_t reset(galop_comm_t *comm, void *shm) {
  shm_reset(shm);
  return GALOP_OK;
}

static galop_status_t barrier(void *shm, const signature_t *signature) {
  return shm_barrier(shm, signature);
}

static galop_status_t agree_on_counts(void *shm, collective_t *c) {
  return shm_agree_on_counts(shm, c);
}

static galop_status_t push(void *shm, host_transfer_t *send, bool *done) {
  shm_push(shm, send->peer, send);
  *done = send->is_pushed;
  return GALOP_OK;
}

static galop_status_t peek(void *shm, int peer, fragment_t *out) {
  shm_peek(shm, peer, out);
  return GALOP_OK;
}

static void pop(void *shm, int peer, char *to, size_t whole) {
  shm_pop(shm, peer, to, whole);
}

static galop_status_t await(void *shm, const host_transfer_t *transfer) {
  return shm_await(shm, transfer->peer, transfer);
}

static const host_ops_t host_ops = {
    barrier, agree_on_counts, shm_note_queued, {push, peek, pop, await, NULL}};

const backend_t shm_backend = {
    .name = "shm", .open = open_shm, .post = post, .reset = reset, .host = &host_ops};
