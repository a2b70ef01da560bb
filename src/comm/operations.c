/* The blocking calls. Each is checked and planned inline, and runs on the caller's thread. */
#include "comm/plan.h"
#include "comm/post.h"
#include "comm/rows.h"
#include "comm/run.h"

/* Whether a transfer needs nothing that post.c has. */
ALWAYS_INLINE bool goes_alone(const galop_comm_t *comm, const collective_t *c) {
  return !comm_has_posted(comm) && c->signature.root != ANY_RANK &&
         (device_is_host(c->device) || (c->tag == 0 && c->signature.root != comm->bootstrap->rank &&
                                        !comm->engines[MAIN_ENGINE].backend->stages));
}

ALWAYS_INLINE galop_status_t run_planned(galop_comm_t *comm, const galop_op_t *op,
                                         collective_t *c) {
  if (!is_pairwise((operation_t)op->kind))
    return comm_run_collective(comm, c);
  if (!goes_alone(comm, c)) {
    galop_op_t copy = *op; /* if its address escaped, the compiler could fold none of its fields */
    return post_and_wait(comm, &copy);
  }
  if (!device_is_host(c->device))
    return comm_queue_transfers(comm, c, 1);
  host_transfer_t transfer = host_transfer_of(c);
  return matcher_run_alone(comm->matcher, &transfer);
}

ALWAYS_INLINE galop_status_t run_checked(galop_comm_t *comm, const norm_t *norm,
                                         const galop_op_t *op) {
  const galop_bootstrap_t *bootstrap = comm->bootstrap;
  GALOP_TRY(comm_enter(comm));
  bootstrap_count_operation(bootstrap);
  collective_t c;
  c.to = comm->spans;
  c.from = comm->spans + bootstrap->size;
  GALOP_TRY(collective_plan(op, bootstrap->rank, bootstrap->size, &c));
  GALOP_TRY(comm_plan_device(comm, &c));
  c.norm = norm;
  int64_t began_ns = trace_enter_operation(&c.signature);
  galop_status_t status = run_planned(comm, op, &c);
  trace_leave_operation(began_ns, &c.signature);
  return status;
}

/* `norm` follows an allreduce, unless it is NULL. */
ALWAYS_INLINE galop_status_t run(galop_comm_t *comm, const norm_t *norm, const galop_op_t *op) {
  operation_t operation = (operation_t)op->kind;
  if (!comm)
    return GALOP_FAIL(GALOP_ERR_ARGUMENT, "%s needs a communicator", operation_name(operation));
  galop_status_t status = run_checked(comm, norm, op);
  return status == GALOP_OK ? GALOP_OK : comm_fail_in(comm, operation, status);
}

galop_status_t operation_run(const galop_op_t *op) {
  return run(op->comm, NULL, op);
}

galop_status_t galop_comm_barrier(galop_comm_t *comm) {
  REQUIRE(comm);
  return comm_barrier_as(comm, OP_BARRIER);
}

galop_status_t galop_comm_allreduce(galop_comm_t *comm, const DLTensor *send, const DLTensor *recv,
                                    galop_reduction_t reduction, galop_stream_t *stream) {
  return run(comm, NULL,
             &(galop_op_t){.kind = GALOP_OP_ALLREDUCE,
                           .send = send,
                           .recv = recv,
                           .stream = stream,
                           .reduction = reduction});
}

galop_status_t galop_comm_allreduce_rms_norm(galop_comm_t *comm, const DLTensor *send,
                                             const DLTensor *residual, const DLTensor *weight,
                                             float epsilon, const DLTensor *out,
                                             galop_stream_t *stream) {
  REQUIRE(comm);
  norm_t norm;
  galop_status_t status = norm_plan(send, residual, weight, epsilon, out, &norm);
  if (status != GALOP_OK)
    return comm_fail_in(comm, OP_ALLREDUCE, status);
  return run(
      comm, &norm,
      &(galop_op_t){.kind = GALOP_OP_ALLREDUCE, .send = send, .recv = out, .stream = stream});
}

galop_status_t galop_comm_reduce(galop_comm_t *comm, const DLTensor *send, const DLTensor *recv,
                                 galop_reduction_t reduction, int root, galop_stream_t *stream) {
  return run(comm, NULL,
             &(galop_op_t){.kind = GALOP_OP_REDUCE,
                           .send = send,
                           .recv = recv,
                           .stream = stream,
                           .reduction = reduction,
                           .root = root});
}

galop_status_t galop_comm_reduce_scatter(galop_comm_t *comm, const DLTensor *send,
                                         const DLTensor *recv, const int64_t *counts,
                                         galop_reduction_t reduction, galop_stream_t *stream) {
  return run(comm, NULL,
             &(galop_op_t){.kind = GALOP_OP_REDUCE_SCATTER,
                           .send = send,
                           .recv = recv,
                           .stream = stream,
                           .counts = counts,
                           .reduction = reduction});
}

galop_status_t galop_comm_allgather(galop_comm_t *comm, const DLTensor *send, const DLTensor *recv,
                                    const int64_t *counts, galop_stream_t *stream) {
  return run(comm, NULL,
             &(galop_op_t){.kind = GALOP_OP_ALLGATHER,
                           .send = send,
                           .recv = recv,
                           .stream = stream,
                           .counts = counts});
}

galop_status_t galop_comm_broadcast(galop_comm_t *comm, const DLTensor *send, const DLTensor *recv,
                                    int root, galop_stream_t *stream) {
  return run(
      comm, NULL,
      &(galop_op_t){
          .kind = GALOP_OP_BROADCAST, .send = send, .recv = recv, .stream = stream, .root = root});
}

galop_status_t galop_comm_scatter(galop_comm_t *comm, const DLTensor *send, const DLTensor *recv,
                                  const int64_t *counts, int root, galop_stream_t *stream) {
  return run(comm, NULL,
             &(galop_op_t){.kind = GALOP_OP_SCATTER,
                           .send = send,
                           .recv = recv,
                           .stream = stream,
                           .counts = counts,
                           .root = root});
}

galop_status_t galop_comm_gather(galop_comm_t *comm, const DLTensor *send, const DLTensor *recv,
                                 const int64_t *counts, int root, galop_stream_t *stream) {
  return run(comm, NULL,
             &(galop_op_t){.kind = GALOP_OP_GATHER,
                           .send = send,
                           .recv = recv,
                           .stream = stream,
                           .counts = counts,
                           .root = root});
}

galop_status_t galop_comm_all_to_all(galop_comm_t *comm, const DLTensor *send, const DLTensor *recv,
                                     const int64_t *send_counts, const int64_t *recv_counts,
                                     galop_stream_t *stream) {
  return run(comm, NULL,
             &(galop_op_t){.kind = GALOP_OP_ALL_TO_ALL,
                           .send = send,
                           .recv = recv,
                           .stream = stream,
                           .counts = send_counts,
                           .recv_counts = recv_counts});
}

galop_status_t galop_comm_send(galop_comm_t *comm, const DLTensor *tensor, int to,
                               galop_stream_t *stream) {
  return run(comm, NULL,
             &(galop_op_t){.kind = GALOP_OP_SEND, .send = tensor, .stream = stream, .root = to});
}

galop_status_t galop_comm_recv(galop_comm_t *comm, const DLTensor *tensor, int from,
                               galop_stream_t *stream) {
  return run(comm, NULL,
             &(galop_op_t){.kind = GALOP_OP_RECV, .recv = tensor, .stream = stream, .root = from});
}
