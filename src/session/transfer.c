/* Moving tensors and values between the controller and a worker: the controller's side. */
#include "base/value.h"
#include "device/device.h"
#include "session/controller.h"
#include "tensor/tensor.h"

typedef struct transfer {
  galop_session_t *session;
  int worker;
  pipe_end_t end;
} transfer_t;

static galop_status_t wait_for_worker(void *context, const _Atomic uint64_t *counter,
                                      uint64_t target) {
  const transfer_t *transfer = context;
  return session_await_counter(transfer->session, transfer->worker, counter, target);
}

static galop_status_t check_transfer(galop_session_t *session, const galop_ref_t *ref, int worker,
                                     bool may_be_all) {
  GALOP_TRY(session_check_can_wait(session, worker));
  if (worker == GALOP_ALL_WORKERS && !may_be_all)
    return GALOP_FAIL(GALOP_ERR_ARGUMENT, "name one worker to read from");
  GALOP_TRY(ref_check(session, ref));
  return session_status(session);
}

static galop_status_t move_through_pipe(const pipe_end_t *end, command_kind_t kind, void *object) {
  switch (kind) {
  case COMMAND_WRITE: return pipe_write_elements(end, object);
  case COMMAND_READ: return pipe_read_elements(end, object);
  case COMMAND_SET: return pipe_write_value(end, object);
  default: return pipe_read_value(end, object);
  }
}

static galop_status_t transfer_one(galop_session_t *session, const order_t *order, void *object) {
  pipe_t *pipe = &session->control->pipe;
  const relay_t *relay = session->launcher->relay;
  transfer_t transfer = {session, order->worker,
                         .end = {.pipe = pipe,
                                 .other_wakeup = &pipe->worker_wakeup,
                                 .wait_for_other = wait_for_worker,
                                 .context = &transfer,
                                 .channel = relay && order->worker ? relay->copies : NULL,
                                 .other_rank = order->worker}};
  GALOP_TRY(session_issue(session, order, NULL));
  galop_status_t status = move_through_pipe(&transfer.end, order->kind, object);
  /* Our own failure must stop the worker too, and only recovery empties the pipe. */
  if (status != GALOP_OK && !status_page_failed_by(session->page, session->position))
    status_page_raise_outside(session->page, -1, status, galop_error_message());
  if (status != GALOP_OK || order->kind == COMMAND_READ || order->kind == COMMAND_GET)
    return status;
  return session_await(session, order->worker, session->position, UNTIL_ANY_FAILURE);
}

static galop_status_t transfer_each(galop_session_t *session, order_t order, void *object) {
  if (order.worker != GALOP_ALL_WORKERS)
    return transfer_one(session, &order, object);
  for (order.worker = 0; order.worker < galop_session_workers(session); order.worker++)
    GALOP_TRY(transfer_one(session, &order, object));
  return GALOP_OK;
}

static galop_status_t copy_tensor(galop_session_t *session, command_kind_t kind, galop_ref_t *ref,
                                  int worker, const DLTensor *tensor) {
  GALOP_TRY(check_transfer(session, ref, worker, kind == COMMAND_WRITE));
  if (!tensor || !device_is_host(tensor->device) || !galop_tensor_is_dense(tensor))
    return GALOP_FAIL(GALOP_ERR_ARGUMENT, "the controller's tensor must be dense and on the CPU");
  size_t bytes;
  GALOP_TRY(shape_bytes(tensor->dtype, tensor->ndim, tensor->shape, &bytes));
  galop_value_t args[] = {galop_dtype(tensor->dtype), galop_int(galop_tensor_count(tensor))};
  order_t order = {kind, ref->operand, worker, args, LENGTH(args)};
  return bytes ? transfer_each(session, order, (void *)tensor) : session_run(session, &order);
}

galop_status_t galop_session_write(galop_session_t *session, galop_ref_t *ref, int worker,
                                   const DLTensor *from) {
  return copy_tensor(session, COMMAND_WRITE, ref, worker, from);
}

galop_status_t galop_session_read(galop_session_t *session, galop_ref_t *ref, int worker,
                                  const DLTensor *to) {
  return copy_tensor(session, COMMAND_READ, ref, worker, to);
}

galop_status_t galop_session_get(galop_session_t *session, galop_ref_t *ref, int worker,
                                 galop_value_t *out) {
  REQUIRE(out);
  GALOP_TRY(check_transfer(session, ref, worker, false));
  order_t order = {.kind = COMMAND_GET, .subject = ref->operand, .worker = worker};
  if (session->control->settings.mode != GALOP_MODE_THREAD)
    return transfer_one(session, &order, out);
  GALOP_TRY(session_run(session, &order));
  galop_value_t value = session->control->handoff;
  session->control->handoff = galop_none();
  galop_status_t status = loans_add(&session->loans, &value, worker);
  if (status == GALOP_OK)
    *out = value;
  else
    galop_value_clear(&value);
  return status;
}

static galop_status_t set_on_threads(galop_session_t *session, order_t order,
                                     const galop_value_t *value) {
  int worker = galop_session_workers(session) == 1 ? 0 : order.worker;
  bool copies = worker == GALOP_ALL_WORKERS || loans_conflict(&session->loans, value, worker);
  if (!copies)
    GALOP_TRY(loans_add(&session->loans, value, worker));
  order.args = (galop_value_t[]){galop_bool(copies)};
  order.count = 1;
  GALOP_TRY(galop_value_copy(value, &session->control->handoff));
  GALOP_TRY(session_run(session, &order));
  galop_value_clear(&session->control->handoff);
  return GALOP_OK;
}

galop_status_t galop_session_set(galop_session_t *session, galop_ref_t *ref, int worker,
                                 galop_value_t value) {
  GALOP_TRY(check_transfer(session, ref, worker, true));
  if (value.type == GALOP_TYPE_REF)
    return GALOP_FAIL(GALOP_ERR_ARGUMENT, "a reference cannot be a worker's value");
  order_t order = {.kind = COMMAND_SET, .subject = ref->operand, .worker = worker};
  if (session->control->settings.mode == GALOP_MODE_THREAD)
    return set_on_threads(session, order, &value);
  GALOP_TRY(pipe_check_value(&value));
  ref->has_string |= value_as_string(&value, &(galop_bytes_t){0});
  return transfer_each(session, order, &value);
}
