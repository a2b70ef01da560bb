#include "call.h"

#include "error.h"
#include "group.h"

#include <stdlib.h>

static galop_status_t find_dtype(ncclDataType_t type, DLDataType *out) {
  static const DLDataType dtypes[] = {{kDLInt, 8, 1},
                                      {kDLUInt, 8, 1},
                                      {kDLInt, 32, 1},
                                      {kDLUInt, 32, 1},
                                      {kDLInt, 64, 1},
                                      {kDLUInt, 64, 1},
                                      {kDLFloat, 16, 1},
                                      {kDLFloat, 32, 1},
                                      {kDLFloat, 64, 1},
                                      {kDLBfloat, 16, 1},
                                      {GALOP_CODE_FLOAT8_E4M3FN, 8, 1},
                                      {GALOP_CODE_FLOAT8_E5M2, 8, 1}};
  if (type < 0 || (size_t)type >= LENGTH(dtypes))
    return GALOP_FAIL(GALOP_ERR_ARGUMENT, "there is no data type %d", type);
  *out = dtypes[type];
  return GALOP_OK;
}

/* The caller has the lock. */
static galop_status_t find_factor(comm_t *comm, ncclRedOp_t op, factor_t **out) {
  if (op < ncclNumOps || op - ncclNumOps >= comm->factor_count ||
      !comm->factors[op - ncclNumOps].is_used)
    return GALOP_FAIL(GALOP_ERR_ARGUMENT, "the communicator has no reduction %d", op);
  *out = &comm->factors[op - ncclNumOps];
  return GALOP_OK;
}

static galop_status_t find_reduction(call_t *call) {
  static const galop_reduction_t reductions[ncclNumOps] = {GALOP_SUM, GALOP_PROD, GALOP_MAX,
                                                           GALOP_MIN, GALOP_AVG};
  if (call->op >= 0 && call->op < ncclNumOps) {
    call->reduction = reductions[call->op];
    return GALOP_OK;
  }
  factor_t *factor;
  pthread_mutex_lock(&call->comm->lock);
  galop_status_t status = find_factor(call->comm, call->op, &factor);
  if (status == GALOP_OK)
    call->factor = *factor;
  pthread_mutex_unlock(&call->comm->lock);
  if (status == GALOP_OK && call->factor.type != call->type)
    return GALOP_FAIL(GALOP_ERR_ARGUMENT, "reduction %d was made for another data type", call->op);
  return status;
}

static galop_status_t check(call_t *call, comm_t *comm) {
  GALOP_TRY(comm_enter(comm));
  call->comm = comm;
  GALOP_TRY(find_dtype(call->type, &call->dtype));
  if (call->root < 0 || call->root >= comm->size)
    return GALOP_FAIL(GALOP_ERR_ARGUMENT, "a communicator of %d has no rank %d", comm->size,
                      call->root);
  if (call->count > (size_t)INT64_MAX / sizeof(double) / (size_t)comm->size)
    return GALOP_FAIL(GALOP_ERR_ARGUMENT, "%zu elements are too many", call->count);
  return find_reduction(call);
}

static ncclResult_t add(call_t call, comm_t *comm, cudaStream_t stream,
                        const ncclCollConfig_t *config) {
  call.stream = stream;
  if (config && config->size >= sizeof *config)
    call.event = config->launchCompletionEvent;
  return group_add_call(check(&call, comm), &call);
}

galop_status_t calls_run(const call_t *calls, int count) {
  GALOP_TRY(calls_post_to_galop(calls, count));
  GALOP_TRY(calls_hand_over(calls, count));
  for (const call_t *call = calls; call < calls + count; call++)
    if (call->event)
      GALOP_TRY(gpu_record_event(call->event, call->stream));
  return GALOP_OK;
}

/* Defines a collective, and its twin that takes a config. The two lists have what it takes besides
 * the buffers: as parameters with a comma after each, and as fields of a call. */
#define LIST(...) __VA_ARGS__
#define COLLECTIVE(name, kind, parameters, fields)                                                 \
  EXPORT(name, const void *send, void *recv, size_t count, ncclDataType_t type,                    \
         LIST parameters ncclComm_t comm, cudaStream_t stream) {                                   \
    return add((call_t){kind, send, recv, count, type, .comm = NULL, LIST fields}, comm, stream,   \
               NULL);                                                                              \
  }                                                                                                \
  EXPORT(name##Config, const void *send, void *recv, size_t count, ncclDataType_t type,            \
         LIST parameters ncclComm_t comm, cudaStream_t stream, const ncclCollConfig_t *config) {   \
    return add((call_t){kind, send, recv, count, type, .comm = NULL, LIST fields}, comm, stream,   \
               config);                                                                            \
  }

COLLECTIVE(ncclAllReduce, GALOP_OP_ALLREDUCE, (ncclRedOp_t op, ), (.op = op))
COLLECTIVE(ncclReduceScatter, GALOP_OP_REDUCE_SCATTER, (ncclRedOp_t op, ), (.op = op))
COLLECTIVE(ncclReduce, GALOP_OP_REDUCE, (ncclRedOp_t op, int root, ), (.op = op, .root = root))
COLLECTIVE(ncclBroadcast, GALOP_OP_BROADCAST, (int root, ), (.root = root))
COLLECTIVE(ncclGather, GALOP_OP_GATHER, (int root, ), (.root = root))
COLLECTIVE(ncclScatter, GALOP_OP_SCATTER, (int root, ), (.root = root))
COLLECTIVE(ncclAllGather, GALOP_OP_ALLGATHER, (), ())
COLLECTIVE(ncclAlltoAll, GALOP_OP_ALL_TO_ALL, (), ())

EXPORT(ncclBcast, void *buffer, size_t count, ncclDataType_t type, int root, ncclComm_t comm,
       cudaStream_t stream) {
  return add((call_t){GALOP_OP_BROADCAST, buffer, buffer, count, type, .root = root}, comm, stream,
             NULL);
}

EXPORT(ncclSend, const void *buffer, size_t count, ncclDataType_t type, int peer, ncclComm_t comm,
       cudaStream_t stream) {
  return add((call_t){GALOP_OP_SEND, buffer, NULL, count, type, .root = peer}, comm, stream, NULL);
}

EXPORT(ncclRecv, void *buffer, size_t count, ncclDataType_t type, int peer, ncclComm_t comm,
       cudaStream_t stream) {
  return add((call_t){GALOP_OP_RECV, NULL, buffer, count, type, .root = peer}, comm, stream, NULL);
}

/* The caller has the lock. */
static galop_status_t keep_factor(comm_t *comm, const factor_t *factor, ncclRedOp_t *out) {
  int index = 0;
  while (index < comm->factor_count && comm->factors[index].is_used)
    index++;
  if (index == comm->factor_count) {
    factor_t *factors = reallocarray(comm->factors, (size_t)index + 1, sizeof *factors);
    if (!factors)
      return FAIL_MEMORY();
    comm->factors = factors;
    comm->factor_count++;
  }
  comm->factors[index] = *factor;
  *out = ncclNumOps + index;
  return GALOP_OK;
}

static galop_status_t create_op(comm_t *comm, void *scalar, ncclDataType_t type, bool is_on_gpu,
                                ncclRedOp_t *out) {
  DLDataType dtype;
  GALOP_TRY(find_dtype(type, &dtype));
  factor_t factor = {.is_used = true, .type = type, .on_gpu = is_on_gpu ? scalar : NULL};
  if (!is_on_gpu)
    memcpy(&factor.value, scalar, galop_dtype_size(dtype));
  GALOP_TRY(comm_enter(comm));
  pthread_mutex_lock(&comm->lock);
  galop_status_t status = keep_factor(comm, &factor, out);
  pthread_mutex_unlock(&comm->lock);
  comm_leave(comm);
  return status;
}

EXPORT(ncclRedOpCreatePreMulSum, ncclRedOp_t *out, void *scalar, ncclDataType_t type, int residence,
       ncclComm_t comm) {
  REQUIRE(out && scalar);
  return to_result(create_op(comm, scalar, type, residence == ncclScalarDevice, out));
}

static galop_status_t destroy_op(comm_t *comm, ncclRedOp_t op) {
  factor_t *factor;
  GALOP_TRY(comm_enter(comm));
  pthread_mutex_lock(&comm->lock);
  galop_status_t status = find_factor(comm, op, &factor);
  if (status == GALOP_OK)
    factor->is_used = false;
  pthread_mutex_unlock(&comm->lock);
  comm_leave(comm);
  return status;
}

EXPORT(ncclRedOpDestroy, ncclRedOp_t op, ncclComm_t comm) {
  return to_result(destroy_op(comm, op));
}
