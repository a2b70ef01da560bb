/* The communicator's operations as built-in functions. Arguments are in Disco's order. */
#include "comm/recovery.h"
#include "session/builtins.h"

#include "base/fp_mode.h"
#include "base/value.h"
#include "tensor/tensor.h"

#include <inttypes.h>

/* Out-of-range values stay out of range, for the communicator to refuse. */
static int narrow(int64_t value) {
  return (int)MAX(MIN(value, INT32_MAX), INT32_MIN);
}

/* Compiled Relax passes the kind as a shape of one. */
static galop_status_t reduction_of(const galop_value_t *kind, galop_reduction_t *out) {
  const galop_shape_t *shape = kind->type == GALOP_TYPE_SHAPE ? kind->as.pointer : NULL;
  if (shape ? shape->ndim != 1 : kind->type != GALOP_TYPE_INT)
    return GALOP_FAIL(GALOP_ERR_ARGUMENT, "the reduction must be an int, got %s",
                      value_type_name(kind));
  *out = (galop_reduction_t)narrow(shape ? shape->dims[0] : kind->as.integer);
  return GALOP_OK;
}

static galop_status_t one_per_rank(const galop_shape_t *list, const scope_t *scope,
                                   const int64_t **out) {
  if (list && list->ndim != (size_t)scope->size)
    return GALOP_FAIL(GALOP_ERR_ARGUMENT, "a list of %zu was given for %d ranks", list->ndim,
                      scope->size);
  *out = list ? list->dims : NULL;
  return GALOP_OK;
}

/* Everything that a collective may take. What its format leaves out stays zero. */
typedef struct call {
  const DLTensor *send, *recv;
  const galop_value_t *kind, *in_group, *scale;
  const galop_shape_t *lists[2];
  int64_t root;
  scope_t scope;
  galop_reduction_t reduction;
  const int64_t *counts[2];
} call_t;

static galop_status_t resolve(call_t *call) {
  GALOP_TRY(scope_of(call->in_group, &call->scope));
  if (call->kind)
    GALOP_TRY(reduction_of(call->kind, &call->reduction));
  GALOP_TRY(one_per_rank(call->lists[0], &call->scope, &call->counts[0]));
  return one_per_rank(call->lists[1], &call->scope, &call->counts[1]);
}

#define UNPACK(call, ...)                                                                          \
  do {                                                                                             \
    GALOP_TRY(galop_unpack(args, count, __VA_ARGS__));                                             \
    GALOP_TRY(resolve(&(call)));                                                                   \
  } while (0)

/* Announces a write to one of the arguments. */
#define WRITES(index) GALOP_TRY(tensor_announce_write(&args[index], c.scope.stream))

BUILTIN(split) {
  call_t c = {0};
  UNPACK(c, "h|hv", &c.lists[0], &c.lists[1], &c.in_group);
  int64_t color = c.lists[0]->dims[c.scope.rank], key = c.counts[1] ? c.counts[1][c.scope.rank] : 0;
  if (color != narrow(color) || key != narrow(key))
    return GALOP_FAIL(GALOP_ERR_ARGUMENT,
                      "colour %" PRId64 " and key %" PRId64 " must each fit in 32 bits", color,
                      key);
  worker_t *worker;
  GALOP_TRY(worker_current(&worker));
  galop_comm_t *comm = worker->remade;
  GALOP_TRY(comm ? comm_resplit(comm, c.scope.comm, (int)color, (int)key)
                 : galop_comm_split(c.scope.comm, (int)color, (int)key, &comm));
  galop_retain(worker->remade);
  *result = comm ? galop_object(comm) : NO_COMMUNICATOR;
  return GALOP_OK;
}

BUILTIN(explain) {
  call_t c = {0};
  const char *operation;
  DLDataType dtype;
  int64_t elements;
  galop_comm_choice_t choice = {.struct_size = sizeof choice};
  UNPACK(c, "sdi|vv", &operation, &dtype, &elements, &c.kind, &c.in_group);
  GALOP_TRY(galop_comm_explain(c.scope.comm, operation, dtype, elements, c.reduction, &choice));
  char text[MESSAGE_BYTES] = "";
  text_append(text, sizeof text, "%s, %s: %s", choice.backend, choice.algorithm, choice.reason);
  return galop_value_copy((galop_value_t[]){galop_string(text)}, result);
}

/* The scale is a number or a tensor. An int serves tensors of any type. */
static galop_status_t run_scaled(const call_t *c, galop_op_kind_t kind) {
  int64_t integer;
  double real;
  DLTensor number = {&real, {kDLCPU, 0}, 0, GALOP_FLOAT64, NULL, NULL, 0};
  galop_op_t op = {sizeof op,
                   c->scope.comm,
                   kind,
                   c->reduction,
                   c->send,
                   c->recv,
                   c->scope.stream,
                   .root = narrow(c->root),
                   .counts = c->counts[0],
                   .scale = &number};
  bool of_integers = c->send->dtype.code == kDLInt || c->send->dtype.code == kDLUInt;
  if (c->scale->type == GALOP_TYPE_INT && of_integers) {
    integer = c->scale->as.integer;
    number.data = &integer;
    number.dtype = GALOP_INT64;
  } else if (galop_unpack(c->scale, 1, "f", &real) != GALOP_OK &&
             galop_unpack(c->scale, 1, "t", &op.scale) != GALOP_OK) {
    return GALOP_FAIL(GALOP_ERR_ARGUMENT, "the scale must be a number or a tensor, got %s",
                      value_type_name(c->scale));
  }
  return galop_comm_post(&op, 1, 0, NULL);
}

BUILTIN(allreduce) {
  call_t c = {0};
  UNPACK(c, "tvvt|v", &c.send, &c.kind, &c.in_group, &c.recv, &c.scale);
  WRITES(3);
  if (c.scale)
    return run_scaled(&c, GALOP_OP_ALLREDUCE);
  return galop_comm_allreduce(c.scope.comm, c.send, c.recv, c.reduction, c.scope.stream);
}

static galop_status_t allreduce_to_new(const galop_value_t *args, int32_t count,
                                       galop_reduction_t reduction, galop_value_t *result) {
  call_t c = {.in_group = &(galop_value_t){.type = GALOP_TYPE_BOOL, .as.integer = true}};
  UNPACK(c, "t|v", &c.send, &c.in_group);
  bool own = c.send->device.device_type == c.scope.worker->device.device_type;
  galop_tensor_t *recv;
  GALOP_TRY(galop_tensor_create(c.send->dtype, c.send->ndim, c.send->shape,
                                own ? c.scope.worker->resource : NULL, own ? c.scope.stream : NULL,
                                &recv));
  *result = galop_object(recv);
  return galop_comm_allreduce(c.scope.comm, c.send, &recv->dl, reduction, c.scope.stream);
}

BUILTIN(allreduce_sum) {
  return allreduce_to_new(args, count, GALOP_SUM, result);
}
BUILTIN(allreduce_prod) {
  return allreduce_to_new(args, count, GALOP_PROD, result);
}
BUILTIN(allreduce_min) {
  return allreduce_to_new(args, count, GALOP_MIN, result);
}
BUILTIN(allreduce_max) {
  return allreduce_to_new(args, count, GALOP_MAX, result);
}
BUILTIN(allreduce_avg) {
  return allreduce_to_new(args, count, GALOP_AVG, result);
}
BUILTIN(allreduce_and) {
  return allreduce_to_new(args, count, GALOP_AND, result);
}
BUILTIN(allreduce_or) {
  return allreduce_to_new(args, count, GALOP_OR, result);
}
BUILTIN(allreduce_xor) {
  return allreduce_to_new(args, count, GALOP_XOR, result);
}

BUILTIN(allreduce_rms_norm) {
  call_t c = {0};
  const DLTensor *residual, *weight;
  double epsilon;
  UNPACK(c, "tttfvt", &c.send, &residual, &weight, &epsilon, &c.in_group, &c.recv);
  WRITES(1);
  WRITES(5);
  return galop_comm_allreduce_rms_norm(c.scope.comm, c.send, residual, weight,
                                       FP_CONVERT(float, epsilon), c.recv, c.scope.stream);
}

BUILTIN(reduce) {
  call_t c = {0};
  UNPACK(c, "tvv?t|iv", &c.send, &c.kind, &c.in_group, &c.recv, &c.root, &c.scale);
  if (c.scope.rank == c.root)
    WRITES(3);
  if (c.scale)
    return run_scaled(&c, GALOP_OP_REDUCE);
  return galop_comm_reduce(c.scope.comm, c.send, c.recv, c.reduction, narrow(c.root),
                           c.scope.stream);
}

BUILTIN(reduce_scatter) {
  call_t c = {0};
  UNPACK(c, "tvvt|hv", &c.send, &c.kind, &c.in_group, &c.recv, &c.lists[0], &c.scale);
  WRITES(3);
  if (c.scale)
    return run_scaled(&c, GALOP_OP_REDUCE_SCATTER);
  return galop_comm_reduce_scatter(c.scope.comm, c.send, c.recv, c.counts[0], c.reduction,
                                   c.scope.stream);
}

BUILTIN(allgather) {
  call_t c = {0};
  UNPACK(c, "tvt|h", &c.send, &c.in_group, &c.recv, &c.lists[0]);
  WRITES(2);
  return galop_comm_allgather(c.scope.comm, c.send, c.recv, c.counts[0], c.scope.stream);
}

BUILTIN(broadcast) {
  call_t c = {0};
  UNPACK(c, "?tvt|i", &c.send, &c.in_group, &c.recv, &c.root);
  if (c.scope.rank != c.root || c.send != c.recv)
    WRITES(2);
  return galop_comm_broadcast(c.scope.comm, c.send, c.recv, narrow(c.root), c.scope.stream);
}

BUILTIN(scatter) {
  call_t c = {0};
  UNPACK(c, "?tvt|ih", &c.send, &c.in_group, &c.recv, &c.root, &c.lists[0]);
  WRITES(2);
  return galop_comm_scatter(c.scope.comm, c.send, c.recv, c.counts[0], narrow(c.root),
                            c.scope.stream);
}

BUILTIN(gather) {
  call_t c = {0};
  UNPACK(c, "tv?t|ih", &c.send, &c.in_group, &c.recv, &c.root, &c.lists[0]);
  if (c.scope.rank == c.root)
    WRITES(2);
  return galop_comm_gather(c.scope.comm, c.send, c.recv, c.counts[0], narrow(c.root),
                           c.scope.stream);
}

BUILTIN(all_to_all) {
  call_t c = {0};
  UNPACK(c, "tvt|hh", &c.send, &c.in_group, &c.recv, &c.lists[0], &c.lists[1]);
  WRITES(2);
  return galop_comm_all_to_all(c.scope.comm, c.send, c.recv, c.counts[0], c.counts[1],
                               c.scope.stream);
}

BUILTIN(send_recv) {
  call_t c = {0};
  int64_t from, to;
  UNPACK(c, "?tv?tii", &c.send, &c.in_group, &c.recv, &from, &to);
  if (MIN(from, to) < 0 || MAX(from, to) >= c.scope.size)
    return GALOP_FAIL(GALOP_ERR_ARGUMENT,
                      "cannot send from rank %" PRId64 " to %" PRId64 " among %d", from, to,
                      c.scope.size);
  if (c.scope.rank == from)
    return galop_comm_send(c.scope.comm, c.send, (int)to, c.scope.stream);
  if (c.scope.rank != to)
    return GALOP_OK;
  WRITES(2);
  return galop_comm_recv(c.scope.comm, c.recv, (int)from, c.scope.stream);
}

BUILTIN(send_to_worker) {
  call_t c = {0};
  UNPACK(c, "ti", &c.send, &c.root);
  return galop_comm_send(c.scope.comm, c.send, narrow(c.root), c.scope.stream);
}

BUILTIN(recv_from_worker) {
  call_t c = {0};
  UNPACK(c, "ti", &c.recv, &c.root);
  WRITES(0);
  return galop_comm_recv(c.scope.comm, c.recv, narrow(c.root), c.scope.stream);
}

BUILTIN(recv_from_worker0) {
  call_t c = {0};
  UNPACK(c, "t", &c.recv);
  WRITES(0);
  return galop_comm_recv(c.scope.comm, c.recv, 0, c.scope.stream);
}

BUILTIN(send_to_next_group) {
  call_t c = {0};
  UNPACK(c, "t", &c.send);
  const galop_worker_t *worker = c.scope.worker;
  if (worker->group_id == worker->groups - 1)
    return GALOP_FAIL(GALOP_ERR_ARGUMENT, "the last group has no next one");
  return galop_comm_send(worker->world, c.send, worker->id + galop_comm_size(worker->group),
                         worker->stream);
}

BUILTIN(recv_from_prev_group) {
  call_t c = {0};
  UNPACK(c, "t", &c.recv);
  WRITES(0);
  const galop_worker_t *worker = c.scope.worker;
  if (worker->group_id == 0)
    return GALOP_FAIL(GALOP_ERR_ARGUMENT, "the first group has no previous one");
  return galop_comm_recv(worker->world, c.recv, worker->id - galop_comm_size(worker->group),
                         worker->stream);
}
