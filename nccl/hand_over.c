/* Calls among the ranks of several hosts, which the real NCCL carries.
 *
 * A strict reduction only moves data through it. Each rank receives every rank's share of one
 * slice, and reduces those in rank order. In an allreduce the ranks then swap their slices. */
#include "call.h"
#include "error.h"

#include <stdlib.h>
#include <sys/param.h>

typedef struct slice {
  size_t first, count;
} slice_t;

/* A strict reduction's memory for the shares. */
typedef struct scratch {
  galop_stream_t *stream;
  void *shares;
  size_t bytes;
} scratch_t;

typedef galop_status_t step_t(const call_t *call, scratch_t *scratch);

static bool is_strict(const call_t *call) {
  return call->comm->scratch &&
         (call->kind == GALOP_OP_ALLREDUCE || call->kind == GALOP_OP_REDUCE ||
          call->kind == GALOP_OP_REDUCE_SCATTER);
}

/* The elements of `send` that this rank reduces. */
static slice_t slice_of(const call_t *call, int rank) {
  size_t size = (size_t)call->comm->size, index = (size_t)rank;
  if (call->kind == GALOP_OP_REDUCE)
    return (slice_t){0, rank == call->root ? call->count : 0};
  if (call->kind == GALOP_OP_REDUCE_SCATTER)
    return (slice_t){index * call->count, call->count};
  size_t each = (call->count + size - 1) / size, first = MIN(index * each, call->count);
  return (slice_t){first, MIN(each, call->count - first)};
}

static char *at(const call_t *call, const void *buffer, size_t element) {
  return (char *)buffer + element * galop_dtype_size(call->dtype);
}

static galop_status_t send_to(const call_t *call, int peer, const void *buffer, slice_t slice) {
  return slice.count == 0 ? GALOP_OK
                          : REAL(ncclSend, at(call, buffer, slice.first), slice.count, call->type,
                                 peer, call->comm->theirs, call->stream);
}

static galop_status_t receive_from(const call_t *call, int peer, void *buffer, slice_t slice) {
  return slice.count == 0 ? GALOP_OK
                          : REAL(ncclRecv, at(call, buffer, slice.first), slice.count, call->type,
                                 peer, call->comm->theirs, call->stream);
}

static galop_status_t forward(const call_t *c, ncclRedOp_t op) {
  ncclComm_t comm = c->comm->theirs;
  switch (c->kind) {
  case GALOP_OP_ALLREDUCE:
    return REAL(ncclAllReduce, c->send, c->recv, c->count, c->type, op, comm, c->stream);
  case GALOP_OP_REDUCE:
    return REAL(ncclReduce, c->send, c->recv, c->count, c->type, op, c->root, comm, c->stream);
  case GALOP_OP_REDUCE_SCATTER:
    return REAL(ncclReduceScatter, c->send, c->recv, c->count, c->type, op, comm, c->stream);
  case GALOP_OP_ALLGATHER:
    return REAL(ncclAllGather, c->send, c->recv, c->count, c->type, comm, c->stream);
  case GALOP_OP_BROADCAST:
    return REAL(ncclBroadcast, c->send, c->recv, c->count, c->type, c->root, comm, c->stream);
  case GALOP_OP_ALL_TO_ALL:
    return REAL(ncclAlltoAll, c->send, c->recv, c->count, c->type, comm, c->stream);
  case GALOP_OP_GATHER:
    return REAL(ncclGather, c->send, c->recv, c->count, c->type, c->root, comm, c->stream);
  case GALOP_OP_SCATTER:
    return REAL(ncclScatter, c->send, c->recv, c->count, c->type, c->root, comm, c->stream);
  case GALOP_OP_SEND: return REAL(ncclSend, c->send, c->count, c->type, c->root, comm, c->stream);
  default: return REAL(ncclRecv, c->recv, c->count, c->type, c->root, comm, c->stream);
  }
}

static galop_status_t forward_with_factor(const call_t *call) {
  factor_t factor = call->factor;
  ncclRedOp_t op;
  GALOP_TRY(REAL(ncclRedOpCreatePreMulSum, &op, factor.on_gpu ? factor.on_gpu : &factor.value,
                 call->type, factor.on_gpu ? ncclScalarDevice : ncclScalarHostImmediate,
                 call->comm->theirs));
  galop_status_t status = forward(call, op);
  real.ncclRedOpDestroy(op, call->comm->theirs);
  return status;
}

/* The elements from the start of one share to that of the next. */
static size_t share_stride(const call_t *call) {
  return roundup(slice_of(call, call->comm->rank).count, GALOP_ROW_BYTES);
}

static galop_status_t allocate(const call_t *call, scratch_t *scratch) {
  const comm_t *comm = call->comm;
  if (!is_strict(call))
    return GALOP_OK;
  if (call->factor.is_used)
    return GALOP_FAIL(GALOP_ERR_UNAVAILABLE, "a strict premultiplied sum needs one host");
  scratch->bytes = (size_t)comm->size * share_stride(call) * galop_dtype_size(call->dtype);
  GALOP_TRY(galop_stream_borrow(comm->gpu.device, call->stream, &scratch->stream));
  return galop_alloc(comm->scratch, scratch->bytes, scratch->stream, &scratch->shares);
}

static galop_status_t start(const call_t *call, scratch_t *scratch) {
  if (!is_strict(call))
    return call->factor.is_used ? forward_with_factor(call) : forward(call, call->op);
  size_t count = slice_of(call, call->comm->rank).count, stride = share_stride(call);
  for (int peer = 0; peer < call->comm->size; peer++) {
    GALOP_TRY(send_to(call, peer, call->send, slice_of(call, peer)));
    GALOP_TRY(receive_from(call, peer, scratch->shares, (slice_t){(size_t)peer * stride, count}));
  }
  return GALOP_OK;
}

static galop_status_t reduce_shares(const call_t *call, scratch_t *scratch) {
  const comm_t *comm = call->comm;
  if (!scratch->shares)
    return GALOP_OK;
  slice_t mine = slice_of(call, comm->rank);
  int64_t shape[] = {comm->size, (int64_t)mine.count}, strides[] = {(int64_t)share_stride(call), 1};
  void *to = at(call, call->recv, call->kind == GALOP_OP_ALLREDUCE ? mine.first : 0);
  DLTensor shares = {scratch->shares, comm->gpu.device, 2, call->dtype, shape, .strides = strides};
  DLTensor result = {to, comm->gpu.device, 1, call->dtype, .shape = &shape[1]};
  return galop_reduce_rows(&result, &shares, call->reduction, scratch->stream);
}

static galop_status_t swap_slices(const call_t *call, scratch_t *scratch) {
  if (!is_strict(call) || call->kind != GALOP_OP_ALLREDUCE)
    return GALOP_OK;
  for (int peer = 0; peer < call->comm->size; peer++)
    if (peer != call->comm->rank) {
      GALOP_TRY(send_to(call, peer, call->recv, slice_of(call, call->comm->rank)));
      GALOP_TRY(receive_from(call, peer, call->recv, slice_of(call, peer)));
    }
  return GALOP_OK;
}

static galop_status_t for_each(step_t *step, const call_t *calls, scratch_t *scratches, int count) {
  for (int i = 0; i < count; i++)
    if (calls[i].comm->theirs)
      GALOP_TRY(step(&calls[i], &scratches[i]));
  return GALOP_OK;
}

static galop_status_t in_group(step_t *step, const call_t *calls, scratch_t *scratches, int count) {
  GALOP_TRY(real_status(real.ncclGroupStart(), "ncclGroupStart"));
  galop_status_t status = for_each(step, calls, scratches, count);
  ncclResult_t ended = real.ncclGroupEnd();
  return status == GALOP_OK ? real_status(ended, "ncclGroupEnd") : status;
}

static galop_status_t run_steps(const call_t *calls, scratch_t *scratches, int count) {
  GALOP_TRY(for_each(allocate, calls, scratches, count));
  GALOP_TRY(in_group(start, calls, scratches, count));
  GALOP_TRY(for_each(reduce_shares, calls, scratches, count));
  return in_group(swap_slices, calls, scratches, count);
}

galop_status_t calls_hand_over(const call_t *calls, int count) {
  while (count > 0 && !calls[count - 1].comm->theirs)
    count--;
  if (count == 0)
    return GALOP_OK;
  scratch_t *scratches = calloc((size_t)count, sizeof *scratches);
  if (!scratches)
    return FAIL_MEMORY();
  galop_status_t status = run_steps(calls, scratches, count);
  for (int i = 0; i < count; i++) {
    const scratch_t *scratch = &scratches[i];
    if (scratch->shares && status == GALOP_OK)
      status = galop_free(calls[i].comm->scratch, scratch->shares, scratch->bytes, scratch->stream);
    galop_release(scratch->stream);
  }
  free(scratches);
  return status;
}
