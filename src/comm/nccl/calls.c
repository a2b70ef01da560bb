/* What NCCL has no call for is made of its sends and receives. That includes reductions that it
 * lacks or defines otherwise: their slices travel, and our kernel combines them in rank order. */
#include "comm/nccl/calls.h"

#include "comm/reduce.h"
#include "device/cuda_driver.h"
#include "device/device.h"

typedef struct job {
  nccl_link_t *link;
  const collective_t *c;
  int rank, size;
  cudaStream_t stream;
  char *scratch;
} job_t;

#define NCCL_CALL(job, name, ...)                                                                  \
  link_settle((job)->link, nccl.name(__VA_ARGS__, (job)->link->handle, (job)->stream), #name,      \
              (job)->c->timeout_ns)

/* NCCL's arithmetic would fault on these. */
static bool is_misaligned(const collective_t *c) {
  return ((uintptr_t)c->send | (uintptr_t)c->recv) % galop_dtype_size(c->signature.dtype);
}

/* What a rank reduces. */
static span_t share_of(const job_t *job, int rank) {
  const collective_t *c = job->c;
  return c->signature.operation == OP_REDUCE_SCATTER
             ? c->to[rank]
             : slice_of((span_t){0, c->send_bytes}, rank, job->size);
}

static size_t scratch_bytes(const job_t *job) {
  const collective_t *c = job->c;
  if (nccl_reduces_in_order(job->link->comm, c))
    return (size_t)job->size * round_up(share_of(job, job->rank).bytes, GALOP_ROW_BYTES);
  if (c->reduces)
    return is_misaligned(c) ? round_up(c->send_bytes, GALOP_ROW_BYTES) + c->recv_bytes : 0;
  return c->signature.operation == OP_ALL_TO_ALL && c->send == c->recv ? c->send_bytes : 0;
}

/* Moves the spans that are now in `to` and `from`. */
static galop_status_t exchange(const job_t *job, const char *send, char *recv) {
  const span_t *to = job->c->to, *from = job->c->from, *own = &from[job->rank];
  if (own->bytes && send + to[job->rank].offset != recv + own->offset)
    GALOP_TRY(
        galop_copy(recv + own->offset, send + to[job->rank].offset, own->bytes, job->c->stream));
  ncclComm_t handle = job->link->handle;
  GALOP_TRY(nccl_status(nccl.ncclGroupStart(), "ncclGroupStart"));
  for (int peer = 0; peer < job->size; peer++) { /* the end of the group reports any failure */
    if (peer != job->rank && to[peer].bytes)
      nccl.ncclSend(send + to[peer].offset, to[peer].bytes, ncclUint8, peer, handle, job->stream);
    if (peer != job->rank && from[peer].bytes)
      nccl.ncclRecv(recv + from[peer].offset, from[peer].bytes, ncclUint8, peer, handle,
                    job->stream);
  }
  return link_settle(job->link, nccl.ncclGroupEnd(), "ncclGroupEnd", job->c->timeout_ns);
}

static galop_status_t reduce_in_order(const job_t *job) {
  const collective_t *c = job->c;
  operation_t operation = c->signature.operation;
  span_t own = share_of(job, job->rank);
  size_t stride = round_up(own.bytes, GALOP_ROW_BYTES);
  for (int peer = 0; peer < job->size; peer++) {
    c->to[peer] = share_of(job, peer);
    c->from[peer] = (span_t){(size_t)peer * stride, own.bytes};
  }
  GALOP_TRY(exchange(job, c->send, job->scratch));
  char *result =
      !c->recv ? job->scratch : c->recv + (operation == OP_REDUCE_SCATTER ? 0 : own.offset);
  int64_t item = (int64_t)galop_dtype_size(c->signature.dtype);
  int64_t shape[] = {job->size, (int64_t)own.bytes / item}, strides[] = {(int64_t)stride / item, 1};
  DLTensor rows = {job->scratch, c->device, 2, c->signature.dtype, shape, strides, 0};
  DLTensor out = {result, c->device, 1, c->signature.dtype, .shape = &shape[1]};
  if (own.bytes)
    GALOP_TRY(galop_reduce_rows(&out, &rows, c->signature.reduction, c->stream));
  if (operation == OP_REDUCE_SCATTER)
    return GALOP_OK;
  for (int peer = 0; peer < job->size; peer++) {
    c->from[peer] = c->recv ? share_of(job, peer) : (span_t){0};
    c->to[peer] =
        (span_t){0, operation == OP_ALLREDUCE || peer == c->signature.root ? own.bytes : 0};
  }
  return exchange(job, result, c->recv);
}

static galop_status_t reduce_by_nccl(const job_t *job, const char *send, char *recv) {
  static const ncclDataType_t types[NUMBER_NONE + 1] = {
      [NUMBER_INT8] = ncclInt8,       [NUMBER_INT32] = ncclInt32,
      [NUMBER_INT64] = ncclInt64,     [NUMBER_UINT8] = ncclUint8,
      [NUMBER_UINT32] = ncclUint32,   [NUMBER_UINT64] = ncclUint64,
      [NUMBER_FLOAT16] = ncclFloat16, [NUMBER_FLOAT32] = ncclFloat32,
      [NUMBER_FLOAT64] = ncclFloat64, [NUMBER_BFLOAT16] = ncclBfloat16};
  static const ncclRedOp_t reductions[] = {ncclSum, ncclProd, ncclMin, ncclMax, ncclAvg};
  const signature_t *signature = &job->c->signature;
  size_t count = (size_t)signature->count;
  ncclDataType_t type = types[number_of(signature->dtype)];
  ncclRedOp_t reduction = reductions[signature->reduction];
  switch (signature->operation) {
  case OP_ALLREDUCE: return NCCL_CALL(job, ncclAllReduce, send, recv, count, type, reduction);
  case OP_REDUCE:
    return NCCL_CALL(job, ncclReduce, send, recv, count, type, reduction, signature->root);
  default: return NCCL_CALL(job, ncclReduceScatter, send, recv, count, type, reduction);
  }
}

static galop_status_t reduce(const job_t *job) {
  const collective_t *c = job->c;
  if (nccl_reduces_in_order(job->link->comm, c))
    return reduce_in_order(job);
  if (!job->scratch)
    return reduce_by_nccl(job, c->send, c->recv);
  char *result = job->scratch + round_up(c->send_bytes, GALOP_ROW_BYTES);
  GALOP_TRY(galop_copy(job->scratch, c->send, c->send_bytes, c->stream));
  GALOP_TRY(reduce_by_nccl(job, job->scratch, c->recv ? result : NULL));
  return galop_copy(c->recv, result, c->recv_bytes, c->stream);
}

static galop_status_t move(const job_t *job) {
  const collective_t *c = job->c;
  int root = c->signature.root;
  switch (c->signature.operation) {
  case OP_BROADCAST:
    return NCCL_CALL(job, ncclBroadcast, c->send ? c->send : c->recv, c->recv, c->longest,
                     ncclUint8, root);
  case OP_ALLGATHER:
    if (!(c->signature.flags & SIGNATURE_UNEVEN))
      return NCCL_CALL(job, ncclAllGather, c->send, c->recv, c->longest, ncclUint8);
    break;
  default: break;
  }
  if (job->scratch)
    GALOP_TRY(galop_copy(job->scratch, c->send, c->send_bytes, c->stream));
  return exchange(job, job->scratch ? job->scratch : c->send, c->recv);
}

static galop_status_t allocate_scratch(job_t *job) {
  size_t bytes = scratch_bytes(job);
  int gpu = job->c->device.device_id;
  CUdevice device;
  CUmemoryPool pool;
  CUdeviceptr address = 0;
  if (!bytes)
    return GALOP_OK;
  GALOP_TRY(cuda_status(cuda.cuDeviceGet(&device, gpu), "cuDeviceGet"));
  GALOP_TRY(CUDA_CALL(gpu, cuDeviceGetDefaultMemPool, &pool, device));
  GALOP_TRY(CUDA_CALL(gpu, cuMemAllocFromPoolAsync, &address, bytes, pool, job->stream));
  job->scratch = from_device_address(address);
  return GALOP_OK;
}

galop_status_t calls_queue_collective(nccl_link_t *link, const collective_t *c) {
  const galop_bootstrap_t *bootstrap = link->comm->bootstrap;
  job_t job = {link, c, bootstrap->rank, bootstrap->size, c->stream->handle, NULL};
  GALOP_TRY(allocate_scratch(&job));
  galop_status_t status = c->reduces ? reduce(&job) : move(&job);
  if (job.scratch)
    cuda.cuMemFreeAsync(to_device_address(job.scratch), job.stream);
  return status;
}

galop_status_t calls_queue_transfers(nccl_link_t *link, const collective_t *calls, int count) {
  cudaStream_t stream = calls->stream->handle;
  GALOP_TRY(nccl_status(nccl.ncclGroupStart(), "ncclGroupStart"));
  for (const collective_t *c = calls; c < calls + count; c++) { /* its end reports any failure */
    if (c->longest && c->signature.operation == OP_SEND)
      nccl.ncclSend(c->send, c->longest, ncclUint8, c->signature.root, link->handle, stream);
    if (c->longest && c->signature.operation == OP_RECV)
      nccl.ncclRecv(c->recv, c->longest, ncclUint8, c->signature.root, link->handle, stream);
  }
  return link_settle(link, nccl.ncclGroupEnd(), "ncclGroupEnd", calls->timeout_ns);
}
