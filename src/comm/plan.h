/* Checking an operation and planning it as a collective. It is all inline, so that each operation
 * gets a copy with its pattern folded in: at 8 bytes, these checks are a good part of the time. */
#ifndef GALOP_COMM_PLAN_H
#define GALOP_COMM_PLAN_H

#include "comm/collective.h"

#include "base/error.h"
#include "comm/reduce.h"
#include "comm/shapes.h"
#include "device/asleep.h"
#include "tensor/tensor.h"

#include <inttypes.h>

/* Each operation is a choice of who holds each tensor, and whether it has a part for every rank. */
typedef struct side {
  bool root_only, parted;
} side_t;

typedef struct pattern {
  side_t send, recv;
  bool reduces;
} pattern_t;

static const pattern_t patterns[] = {
    [OP_ALLREDUCE] = {.reduces = true},
    [OP_REDUCE] = {.recv = {.root_only = true}, .reduces = true},
    [OP_REDUCE_SCATTER] = {.send = {.parted = true}, .reduces = true},
    [OP_ALLGATHER] = {.recv = {.parted = true}},
    [OP_BROADCAST] = {.send = {.root_only = true}},
    [OP_SCATTER] = {.send = {.root_only = true, .parted = true}},
    [OP_GATHER] = {.recv = {.root_only = true, .parted = true}},
    [OP_ALL_TO_ALL] = {.send = {.parted = true}, .recv = {.parted = true}},
    [OP_SEND] = {.reduces = false},
    [OP_RECV] = {.reduces = false},
};

ALWAYS_INLINE galop_status_t check_tensor(const char *role, const DLTensor *tensor,
                                          const DLTensor *model, size_t *bytes) {
  if (!tensor)
    return GALOP_FAIL(GALOP_ERR_ARGUMENT, "this rank needs a %s tensor", role);
  if (!galop_dtype_equal(tensor->dtype, model->dtype))
    return GALOP_FAIL(GALOP_ERR_ARGUMENT, "the %s tensor is %s, and the other %s", role,
                      galop_dtype_name(tensor->dtype), galop_dtype_name(model->dtype));
  if (!device_equal(tensor->device, model->device) &&
      !(device_is_host(tensor->device) && device_is_host(model->device)))
    return GALOP_FAIL(GALOP_ERR_ARGUMENT, "the %s tensor is on %s, and the other on %s", role,
                      device_name(tensor->device).text, device_name(model->device).text);
  GALOP_TRY(shape_bytes(tensor->dtype, tensor->ndim, tensor->shape, bytes));
  if (!galop_tensor_is_dense(tensor))
    return GALOP_FAIL(GALOP_ERR_ARGUMENT, "the %s tensor is not dense and row-major", role);
  if (*bytes && !tensor->data)
    return GALOP_FAIL(GALOP_ERR_ARGUMENT, "the %s tensor has no data", role);
  return GALOP_OK;
}

static inline galop_status_t sum_counts(const int64_t *counts, int size, size_t element,
                                        int64_t *total) {
  *total = 0;
  for (int peer = 0; peer < size; peer++)
    if (counts[peer] < 0 || __builtin_add_overflow(*total, counts[peer], total) ||
        *total > PTRDIFF_MAX / (int64_t)element)
      return GALOP_FAIL(GALOP_ERR_ARGUMENT, "the count for rank %d is out of range: %" PRId64, peer,
                        counts[peer]);
  return GALOP_OK;
}

typedef struct layout {
  int rank, size, root;
  size_t element;
  size_t part; /* bytes in one part, where parts are equal */
} layout_t;

/* Lays out one tensor that this rank holds. `root_only` is about the other side. */
ALWAYS_INLINE galop_status_t lay_out(const layout_t *layout, const char *role, size_t bytes,
                                     bool parted, const int64_t *counts, bool root_only,
                                     span_t *spans) {
  size_t offset = 0, own = counts ? (size_t)counts[layout->rank] * layout->element : layout->part;
  for (int peer = 0; peer < layout->size; peer++) {
    size_t part = parted && counts ? (size_t)counts[peer] * layout->element : own;
    spans[peer] = (span_t){offset, root_only && peer != layout->root ? 0 : part};
    offset += parted ? part : 0;
  }
  size_t needed = parted ? offset : own;
  if (bytes != needed)
    return GALOP_FAIL(GALOP_ERR_ARGUMENT, "the %s tensor has %zu elements, and %zu are needed",
                      role, bytes / layout->element, needed / layout->element);
  return GALOP_OK;
}

ALWAYS_INLINE galop_status_t check_overlap(const collective_t *c, const pattern_t *pattern,
                                           int rank, int size) {
  uintptr_t send = (uintptr_t)c->send, recv = (uintptr_t)c->recv;
  if (!c->send_bytes || !c->recv_bytes || send + c->send_bytes <= recv ||
      recv + c->recv_bytes <= send)
    return GALOP_OK;
  bool in_place = send + c->to[rank].offset == recv + c->from[rank].offset;
  for (int peer = 0; pattern->send.parted && pattern->recv.parted && peer < size; peer++)
    in_place &= c->to[peer].bytes == c->from[peer].bytes;
  return in_place ? GALOP_OK
                  : GALOP_FAIL(GALOP_ERR_ARGUMENT, "the tensors overlap, but are not in place");
}

ALWAYS_INLINE galop_status_t check_choices(const galop_op_t *op, int rank, int size) {
  if ((op->root < 0 || op->root >= size) &&
      !(op->kind == GALOP_OP_RECV && op->root == GALOP_ANY_SOURCE))
    return GALOP_FAIL(GALOP_ERR_ARGUMENT, "there is no rank %d among %d", op->root, size);
  if (op->tag < 0)
    return GALOP_FAIL(GALOP_ERR_ARGUMENT, "the tag is %d, and may not be negative", op->tag);
  if (op->kind == GALOP_OP_ALL_TO_ALL && !op->counts != !op->recv_counts)
    return GALOP_FAIL(GALOP_ERR_ARGUMENT, "give both lists of counts, or neither");
  return GALOP_OK;
}

/* Finds the size of a part, and the count that ranks must agree on. */
ALWAYS_INLINE galop_status_t measure(const galop_op_t *op, const pattern_t *pattern,
                                     const DLTensor *model, layout_t *layout, int64_t *count) {
  if (op->counts) {
    if (op->recv_counts)
      GALOP_TRY(sum_counts(op->recv_counts, layout->size, layout->element, count));
    GALOP_TRY(sum_counts(op->counts, layout->size, layout->element, count));
    *count = op->recv_counts ? 0 : *count;
    return GALOP_OK;
  }
  *count = galop_tensor_count(model);
  if (pattern->send.parted && pattern->recv.parted) {
    if (*count % layout->size)
      return GALOP_FAIL(GALOP_ERR_ARGUMENT,
                        "cannot divide %" PRId64 " elements among %d ranks: give counts", *count,
                        layout->size);
    *count /= layout->size;
  }
  layout->part = (size_t)*count * layout->element;
  return GALOP_OK;
}

/* Fills `c`, whose `to` and `from` must point to `size` spans each. For an uneven all-to-all,
 * `longest` is only this rank's. */
ALWAYS_INLINE galop_status_t collective_plan(const galop_op_t *op, int rank, int size,
                                             collective_t *c) {
  const pattern_t *pattern = &patterns[op->kind];
  GALOP_TRY(check_choices(op, rank, size));
  bool sends = op->kind != GALOP_OP_RECV && (!pattern->send.root_only || rank == op->root);
  bool recvs = op->kind != GALOP_OP_SEND && (!pattern->recv.root_only || rank == op->root);
  /* The tensor that every rank has, and that is a single part if either is. */
  bool model_is_recv = !sends || pattern->send.root_only || pattern->send.parted;
  const DLTensor *model = model_is_recv ? op->recv : op->send;
  if (!model)
    return GALOP_FAIL(GALOP_ERR_ARGUMENT, "this rank needs a %s tensor",
                      model_is_recv ? "recv" : "send");
  c->send_bytes = c->recv_bytes = 0;
  if (sends)
    GALOP_TRY(check_tensor("send", op->send, model, &c->send_bytes));
  if (recvs)
    GALOP_TRY(check_tensor("recv", op->recv, model, &c->recv_bytes));
  if (pattern->reduces)
    GALOP_TRY(check_reduction(model->dtype, (int)op->reduction));

  layout_t layout = {rank, size, op->root, galop_dtype_size(model->dtype), 0};
  int64_t count;
  GALOP_TRY(measure(op, pattern, model, &layout, &count));
  for (int peer = 0; !(sends && recvs) && peer < size; peer++)
    c->to[peer] = c->from[peer] = (span_t){0};
  if (sends)
    GALOP_TRY(lay_out(&layout, "send", c->send_bytes, pattern->send.parted, op->counts,
                      pattern->recv.root_only, c->to));
  if (recvs)
    GALOP_TRY(lay_out(&layout, "recv", c->recv_bytes, pattern->recv.parted,
                      op->recv_counts ? op->recv_counts : op->counts, pattern->send.root_only,
                      c->from));
  const DLTensor *whole = model_is_recv ? op->send : op->recv;
  if (sends && recvs && (pattern->send.parted || pattern->recv.parted) && whole->ndim > 1)
    GALOP_TRY(check_parts_are_rows(whole, model, size));
  c->longest = layout.part;
  for (int peer = 0; op->counts && peer < size; peer++)
    c->longest = MAX(c->longest, (size_t)op->counts[peer] * layout.element);

  c->send = sends ? galop_tensor_data(op->send) : NULL;
  c->recv = recvs ? galop_tensor_data(op->recv) : NULL;
  GALOP_TRY(check_awake_on(op->stream, c->send));
  GALOP_TRY(check_awake_on(op->stream, c->recv));
  c->multicast = !pattern->send.parted && !pattern->recv.root_only;
  c->reduces = pattern->reduces;
  c->device = model->device;
  c->stream = op->stream;
  c->tag = op->tag;
  c->counts = op->counts;
  c->norm = NULL;
  c->signature = signature_make((operation_t)op->kind, (int)op->reduction,
                                op->counts ? SIGNATURE_UNEVEN : 0, op->root, model->dtype, count);
  return check_overlap(c, pattern, rank, size);
}

#endif
