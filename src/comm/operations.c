/* The public operations: each is checked once, here, and handed to a back end. */
#include "base/trace.h"
#include "comm/choice.h"
#include "comm/cuda/kernels.h"
#include "comm/host.h"
#include "comm/plan.h"
#include "comm/rows.h"
#include "comm/streams.h"

static galop_status_t run_on_gpu(galop_comm_t *comm, collective_t *c, norm_t *norm) {
  if (!device_equal(c->device, comm->device))
    return GALOP_FAIL(GALOP_ERR_ARGUMENT, "the tensors are on %s, and the communicator on %s",
                      device_name(c->device).text, device_name(comm->device).text);
  if (!device_equal(c->device, galop_stream_device(c->stream)))
    return GALOP_FAIL(GALOP_ERR_ARGUMENT, "the tensors are on %s, and the stream on %s",
                      device_name(c->device).text,
                      device_name(galop_stream_device(c->stream)).text);
  GALOP_TRY(comm_use_stream(comm, c->stream));
  if (norm && comm->bootstrap->size == 1) {
    norm->sum = c->send;
    return norm_on_gpu(norm, c->stream);
  }
  c->norm = norm;
  c->signature.flags |= SIGNATURE_ON_GPU;
  const engine_t *engine = comm_choose(comm, c, NULL);
  if (norm && !(engine->backend->fuses && engine->backend->fuses(comm, c)))
    c->norm = NULL;
  GALOP_TRY(engine->backend->run(comm, engine->state, c));
  return norm && !c->norm ? norm_on_gpu(norm, c->stream) : GALOP_OK;
}

ALWAYS_INLINE galop_status_t run_planned(galop_comm_t *comm, const request_t *request,
                                         collective_t *c) {
  if (request->counts)
    GALOP_TRY(comm->shm ? shm_agree_on_counts(comm->shm, c, request->counts)
                        : cluster_agree_on_counts(comm->cluster, c, request->counts));
  if (!device_is_host(c->device))
    return run_on_gpu(comm, c, request->norm);
  if (request->stream && stream_capture(request->stream))
    return GALOP_FAIL(GALOP_ERR_STATE, "a collective on CPU tensors cannot be captured");
  GALOP_TRY(comm_run_on_host(comm, c));
  if (request->norm)
    cpu_loops_choose()->norm(request->norm);
  return GALOP_OK;
}

ALWAYS_INLINE galop_status_t run_checked(galop_comm_t *comm, const request_t *request) {
  const galop_bootstrap_t *bootstrap = comm->bootstrap;
  GALOP_TRY(comm_check(comm));
  bootstrap_count_operation(bootstrap);
  collective_t c;
  c.to = comm->spans;
  c.from = comm->spans + bootstrap->size;
  GALOP_TRY(collective_plan(request, bootstrap->rank, bootstrap->size, &c));
  if (!trace_is_on())
    return run_planned(comm, request, &c);
  int64_t began_ns = trace_enter(operation_name(request->operation));
  galop_status_t status = run_planned(comm, request, &c);
  trace_leave(began_ns, EVENT_COLLECTIVE, &c.signature, sizeof c.signature);
  return status;
}

ALWAYS_INLINE galop_status_t run(galop_comm_t *comm, const request_t *request) {
  if (!comm)
    return GALOP_FAIL(GALOP_ERR_ARGUMENT, "%s needs a communicator",
                      operation_name(request->operation));
  galop_status_t status = run_checked(comm, request);
  return status == GALOP_OK ? GALOP_OK : comm_fail_in(comm, request->operation, status);
}

galop_status_t galop_comm_barrier(galop_comm_t *comm) {
  REQUIRE(comm);
  return comm_barrier_as(comm, OP_BARRIER);
}

galop_status_t galop_comm_allreduce(galop_comm_t *comm, const DLTensor *send, const DLTensor *recv,
                                    galop_reduction_t reduction, galop_stream_t *stream) {
  return run(comm, &(request_t){OP_ALLREDUCE, send, recv, stream, .reduction = (int)reduction});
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
  return run(comm, &(request_t){OP_ALLREDUCE, send, out, stream, .norm = &norm});
}

galop_status_t galop_comm_reduce(galop_comm_t *comm, const DLTensor *send, const DLTensor *recv,
                                 galop_reduction_t reduction, int root, galop_stream_t *stream) {
  return run(
      comm, &(request_t){OP_REDUCE, send, recv, stream, .reduction = (int)reduction, .root = root});
}

galop_status_t galop_comm_reduce_scatter(galop_comm_t *comm, const DLTensor *send,
                                         const DLTensor *recv, const int64_t *counts,
                                         galop_reduction_t reduction, galop_stream_t *stream) {
  return run(comm, &(request_t){OP_REDUCE_SCATTER, send, recv, stream, .counts = counts,
                                .reduction = (int)reduction});
}

galop_status_t galop_comm_allgather(galop_comm_t *comm, const DLTensor *send, const DLTensor *recv,
                                    const int64_t *counts, galop_stream_t *stream) {
  return run(comm, &(request_t){OP_ALLGATHER, send, recv, stream, .counts = counts});
}

galop_status_t galop_comm_broadcast(galop_comm_t *comm, const DLTensor *send, const DLTensor *recv,
                                    int root, galop_stream_t *stream) {
  return run(comm, &(request_t){OP_BROADCAST, send, recv, stream, .root = root});
}

galop_status_t galop_comm_scatter(galop_comm_t *comm, const DLTensor *send, const DLTensor *recv,
                                  const int64_t *counts, int root, galop_stream_t *stream) {
  return run(comm, &(request_t){OP_SCATTER, send, recv, stream, .counts = counts, .root = root});
}

galop_status_t galop_comm_gather(galop_comm_t *comm, const DLTensor *send, const DLTensor *recv,
                                 const int64_t *counts, int root, galop_stream_t *stream) {
  return run(comm, &(request_t){OP_GATHER, send, recv, stream, .counts = counts, .root = root});
}

galop_status_t galop_comm_all_to_all(galop_comm_t *comm, const DLTensor *send, const DLTensor *recv,
                                     const int64_t *send_counts, const int64_t *recv_counts,
                                     galop_stream_t *stream) {
  return run(comm, &(request_t){OP_ALL_TO_ALL, send, recv, stream, .counts = send_counts,
                                .recv_counts = recv_counts});
}

galop_status_t galop_comm_send(galop_comm_t *comm, const DLTensor *tensor, int to,
                               galop_stream_t *stream) {
  return run(comm, &(request_t){OP_SEND, tensor, NULL, stream, .root = to});
}

galop_status_t galop_comm_recv(galop_comm_t *comm, const DLTensor *tensor, int from,
                               galop_stream_t *stream) {
  return run(comm, &(request_t){OP_RECV, NULL, tensor, stream, .root = from});
}
