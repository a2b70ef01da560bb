#include "comm/host.h"

#include "base/trace.h"

galop_status_t comm_fail_in(galop_comm_t *comm, operation_t operation, galop_status_t status) {
  galop_error_set("%s: %s", operation_name(operation), galop_error_message());
  return bootstrap_abort_on(comm->bootstrap, status);
}

galop_status_t comm_barrier_as(galop_comm_t *comm, operation_t operation) {
  galop_status_t status = comm_check(comm);
  bootstrap_count_operation(comm->bootstrap);
  signature_t signature = {.words = {operation}};
  int64_t began_ns = trace_is_on() ? trace_enter(operation_name(operation)) : 0;
  if (status == GALOP_OK)
    status = comm_checked_barrier(comm, &signature);
  if (began_ns)
    trace_leave(began_ns, EVENT_COLLECTIVE, &signature, sizeof signature);
  return status == GALOP_OK ? GALOP_OK : comm_fail_in(comm, operation, status);
}

galop_status_t comm_signal(galop_comm_t *comm, const signature_t *signature) {
  collective_t empty = {.signature = *signature};
  return comm->shm ? shm_send(comm->shm, &empty, signature->root)
                   : cluster_send(comm->cluster, &empty);
}

galop_status_t comm_await_signal(galop_comm_t *comm, const signature_t *signature) {
  collective_t empty = {.signature = *signature};
  return comm->shm ? shm_recv(comm->shm, &empty, signature->root)
                   : cluster_recv(comm->cluster, &empty);
}

bool comm_work_may_be_stuck(const galop_comm_t *comm) {
  const status_page_t *page = comm->bootstrap->page;
  const failure_t *cause =
      status_page_failed_by(page, comm->bootstrap->root->position) ? status_page_cause(page) : NULL;
  return cause && (status_page_failed_by(page, 0) || cause->status == GALOP_ERR_DEVICE ||
                   cause->status == GALOP_ERR_TIMEOUT || cause->status == GALOP_ERR_PEER_LOST);
}
