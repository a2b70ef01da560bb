/* What ranks do on the host, for CPU tensors and before they queue work on a GPU. */
#ifndef GALOP_COMM_HOST_H
#define GALOP_COMM_HOST_H

#include "comm/comm.h"

/* Begins every call. Fails if the communicator is aborted, or its queued GPU work has failed. */
static inline galop_status_t comm_check(galop_comm_t *comm) {
  GALOP_TRY(bootstrap_check(comm->bootstrap));
  FOR_EACH_ENGINE(comm, poll)
    GALOP_TRY(engine->backend->poll(comm, engine->state));
  return GALOP_OK;
}

/* Runs a planned operation on host memory. */
static inline galop_status_t comm_run_on_host(galop_comm_t *comm, const collective_t *c) {
  shm_t *shm = comm->shm;
  switch (c->signature.operation) {
  case OP_SEND: return shm ? shm_send(shm, c, c->signature.root) : cluster_send(comm->cluster, c);
  case OP_RECV: return shm ? shm_recv(shm, c, c->signature.root) : cluster_recv(comm->cluster, c);
  default: return shm ? shm_run(shm, c) : cluster_run(comm->cluster, c);
  }
}

/* Returns once all ranks have called it with the same signature. */
static inline galop_status_t comm_checked_barrier(galop_comm_t *comm,
                                                  const signature_t *signature) {
  return comm->shm ? shm_meet(comm->shm, signature) : cluster_meet(comm->cluster, signature);
}

/* The same as an operation of its own: it is traced, and its failure aborts the family. */
galop_status_t comm_barrier_as(galop_comm_t *comm, operation_t operation);

/* Aborts the family for a failure in `operation`. Returns `status`. */
galop_status_t comm_fail_in(galop_comm_t *comm, operation_t operation, galop_status_t status);

/* A message with no data, to or from the rank in the signature's `root`. */
galop_status_t comm_signal(galop_comm_t *comm, const signature_t *signature);
galop_status_t comm_await_signal(galop_comm_t *comm, const signature_t *signature);

/* Whether the family has failed in a way that may leave kernels waiting. After any other failure,
 * every kernel that was launched has its partners and will finish. */
bool comm_work_may_be_stuck(const galop_comm_t *comm);

#endif
