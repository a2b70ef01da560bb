/* Calls among the ranks of one host, as operations of Galop's. */
#include "call.h"
#include "error.h"

#include <stdlib.h>

/* What an operation points to. */
typedef struct operands {
  DLTensor send, recv, scale;
  int64_t send_count, recv_count;
} operands_t;

/* How many parts a buffer holds. */
typedef enum parts { NONE, ONE, ONE_AT_ROOT, ALL, ALL_AT_ROOT } parts_t;

static const struct {
  parts_t send, recv;
} layouts[] = {
    [GALOP_OP_ALLREDUCE] = {ONE, ONE},
    [GALOP_OP_REDUCE] = {ONE, ONE_AT_ROOT},
    [GALOP_OP_REDUCE_SCATTER] = {ALL, ONE},
    [GALOP_OP_ALLGATHER] = {ONE, ALL},
    [GALOP_OP_BROADCAST] = {ONE_AT_ROOT, ONE},
    [GALOP_OP_SCATTER] = {ALL_AT_ROOT, ONE},
    [GALOP_OP_GATHER] = {ONE, ALL_AT_ROOT},
    [GALOP_OP_ALL_TO_ALL] = {ALL, ALL},
    [GALOP_OP_SEND] = {ONE, NONE},
    [GALOP_OP_RECV] = {NONE, ONE},
};

static const DLTensor *describe(const call_t *call, const void *data, parts_t parts, int64_t *count,
                                DLTensor *tensor) {
  const comm_t *comm = call->comm;
  if (parts == NONE || ((parts == ONE_AT_ROOT || parts == ALL_AT_ROOT) && comm->rank != call->root))
    return NULL;
  *count = (int64_t)call->count * (parts == ALL || parts == ALL_AT_ROOT ? comm->size : 1);
  *tensor = (DLTensor){(void *)data, comm->gpu.device, 1, call->dtype, .shape = count};
  return tensor;
}

static const DLTensor *describe_factor(const call_t *call, DLTensor *tensor) {
  const factor_t *factor = &call->factor;
  if (factor->on_gpu)
    *tensor = (DLTensor){factor->on_gpu, call->comm->gpu.device, .dtype = call->dtype};
  else
    *tensor = (DLTensor){(void *)&factor->value, {kDLCPU, 0}, .dtype = call->dtype};
  return factor->is_used ? tensor : NULL;
}

/* The program may destroy a stream after any call, so its wrapper lasts only for the group. */
static galop_status_t borrow_stream(const call_t *call, const galop_op_t *earlier, int count,
                                    galop_stream_t **out) {
  DLDevice device = call->comm->gpu.device;
  for (const galop_op_t *op = earlier + count; op-- > earlier;)
    if (galop_stream_handle(op->stream) == call->stream &&
        galop_stream_device(op->stream).device_id == device.device_id) {
      *out = galop_retain(op->stream);
      return GALOP_OK;
    }
  return galop_stream_borrow(device, call->stream, out);
}

static galop_status_t post(const call_t *calls, int count, galop_op_t *ops, operands_t *operands) {
  galop_status_t status = GALOP_OK;
  int made = 0;
  for (const call_t *call = calls; call < calls + count && status == GALOP_OK; call++) {
    if (!call->comm->ours)
      continue;
    operands_t *own = &operands[made];
    ops[made] = (galop_op_t){
        .struct_size = sizeof *ops,
        .comm = call->comm->ours,
        .kind = call->kind,
        .reduction = call->reduction,
        .root = call->root,
        .send = describe(call, call->send, layouts[call->kind].send, &own->send_count, &own->send),
        .recv = describe(call, call->recv, layouts[call->kind].recv, &own->recv_count, &own->recv),
        .scale = describe_factor(call, &own->scale)};
    status = borrow_stream(call, ops, made, &ops[made].stream);
    made++;
  }
  if (status == GALOP_OK && made > 0)
    status = galop_comm_post(ops, made, 0, NULL);
  while (made > 0)
    galop_release(ops[--made].stream);
  return status;
}

galop_status_t calls_post_to_galop(const call_t *calls, int count) {
  galop_op_t op;
  operands_t own;
  if (count <= 1)
    return post(calls, count, &op, &own);
  galop_op_t *ops = calloc((size_t)count, sizeof *ops);
  operands_t *operands = calloc((size_t)count, sizeof *operands);
  galop_status_t status = ops && operands ? post(calls, count, ops, operands) : FAIL_MEMORY();
  free(ops);
  free(operands);
  return status;
}
