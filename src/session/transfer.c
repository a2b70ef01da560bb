/* Writing tensors and setting values, in turn with the calls: the controller's side. */
#include "base/value.h"
#include "device/device.h"
#include "session/controller.h"
#include "tensor/tensor.h"

static galop_status_t wait_for_worker(void *context, const _Atomic uint64_t *counter,
                                      uint64_t target) {
  const transfer_t *transfer = context;
  galop_session_t *session = transfer->session;
  wait_state_t state = {.until = transfer->until};
  for (waiter_t waiter = session_waiter(session);
       atomic_load_explicit(counter, memory_order_acquire) < target;) {
    if (!waiter_pause(&waiter))
      continue;
    worker_slot_t *slot = &session->control->slots[transfer->worker];
    if (atomic_load(&slot->has_request)) /* the worker has not been idle after all */
      eventcount_wake(&slot->server_wakeup);
    GALOP_TRY(session_look_for_trouble(session, transfer->worker, &state));
  }
  return GALOP_OK;
}

void transfer_start(transfer_t *transfer, galop_session_t *session, pipe_t *pipe, int worker,
                    until_t until) {
  const relay_t *relay = session->launcher->relay;
  *transfer = (transfer_t){session, worker, until,
                           .end = {.pipe = pipe,
                                   .other_wakeup = &pipe->worker_wakeup,
                                   .wait_for_other = wait_for_worker,
                                   .context = transfer,
                                   .channel = relay && worker ? relay->copies : NULL,
                                   .other_rank = worker}};
}

galop_status_t transfer_check_tensor(const DLTensor *tensor) {
  size_t bytes;
  if (!tensor || !device_is_host(tensor->device) || !galop_tensor_is_dense(tensor))
    return GALOP_FAIL(GALOP_ERR_ARGUMENT, "the controller's tensor must be dense and on the CPU");
  return shape_bytes(tensor->dtype, tensor->ndim, tensor->shape, &bytes);
}

static galop_status_t check_transfer(galop_session_t *session, const galop_ref_t *ref, int worker) {
  GALOP_TRY(session_check_can_wait(session, worker));
  GALOP_TRY(ref_check(session, ref));
  return session_status(session);
}

/* Issues a write or a set, and says so to those who collect `ref`. */
static galop_status_t issue(galop_session_t *session, const order_t *order, galop_ref_t *ref) {
  GALOP_TRY(session_issue(session, order, NULL));
  ref_note_value(ref);
  journal_forget(ref, order->kind == COMMAND_WRITE);
  return GALOP_OK;
}

static galop_status_t finish(galop_session_t *session, const order_t *order) {
  return session_await(session, order->worker, session_position(session), UNTIL_ANY_FAILURE);
}

/* `object` is the tensor of a write, or the value of a set. */
static galop_status_t send_to_one(galop_session_t *session, const order_t *order, galop_ref_t *ref,
                                  const void *object) {
  transfer_t transfer;
  transfer_start(&transfer, session, &session->control->to_worker, order->worker,
                 UNTIL_ANY_FAILURE);
  GALOP_TRY(issue(session, order, ref));
  galop_status_t status = order->kind == COMMAND_WRITE ? pipe_write_elements(&transfer.end, object)
                                                       : pipe_write_value(&transfer.end, object);
  /* Our own failure must stop the worker too, and only recovery empties the pipe. */
  if (status != GALOP_OK && !status_page_failed_by(session->page, session_position(session)))
    status_page_raise_outside(session->page, -1, status, galop_error_message());
  return status == GALOP_OK ? finish(session, order) : status;
}

static galop_status_t send_to_each(galop_session_t *session, order_t order, int first,
                                   galop_ref_t *ref, const void *object) {
  if (order.worker != GALOP_ALL_WORKERS)
    return send_to_one(session, &order, ref, object);
  for (order.worker = first; order.worker < galop_session_workers(session); order.worker++)
    GALOP_TRY(send_to_one(session, &order, ref, object));
  return GALOP_OK;
}

galop_status_t galop_session_write(galop_session_t *session, galop_ref_t *ref, int worker,
                                   const DLTensor *from) {
  GALOP_TRY(check_transfer(session, ref, worker));
  GALOP_TRY(transfer_check_tensor(from));
  galop_value_t args[] = {galop_dtype(from->dtype), galop_int(galop_tensor_count(from))};
  order_t order = {COMMAND_WRITE, ref->operand, worker, args, .count = LENGTH(args)};
  return send_to_each(session, order, 0, ref, from);
}

/* Says whether the worker must copy the value's tensors, and otherwise notes that it shares them.
 */
static galop_status_t lend(galop_session_t *session, const galop_value_t *value, int worker,
                           bool *copies) {
  pthread_mutex_lock(&session->lock);
  *copies = worker == GALOP_ALL_WORKERS || loans_conflict(&session->loans, value, worker);
  galop_status_t status = *copies ? GALOP_OK : loans_add(&session->loans, value, worker);
  pthread_mutex_unlock(&session->lock);
  return status;
}

static galop_status_t set_on_threads(galop_session_t *session, order_t order, galop_ref_t *ref,
                                     const galop_value_t *value) {
  bool copies;
  GALOP_TRY(lend(session, value, galop_session_workers(session) == 1 ? 0 : order.worker, &copies));
  order.args = (galop_value_t[]){galop_bool(copies)};
  order.count = 1;
  GALOP_TRY(galop_value_copy(value, &session->control->to_thread));
  GALOP_TRY(issue(session, &order, ref));
  GALOP_TRY(finish(session, &order));
  galop_value_clear(&session->control->to_thread);
  return GALOP_OK;
}

galop_status_t galop_session_set(galop_session_t *session, galop_ref_t *ref, int worker,
                                 galop_value_t value) {
  GALOP_TRY(check_transfer(session, ref, worker));
  const settings_t *settings = &session->control->settings;
  order_t order = {.kind = COMMAND_SET, .subject = ref->operand, .worker = worker};
  if (value.type == GALOP_TYPE_REF) {
    order = (order_t){COMMAND_ASSIGN, ref->operand, worker, &value, .count = 1};
    GALOP_TRY(issue(session, &order, ref));
    ref->has_string |= ((const galop_ref_t *)value.as.pointer)->has_string;
    return finish(session, &order);
  }
  ref->has_string |= value_as_string(&value, &(galop_bytes_t){0});
  if (shares_objects(settings, settings->workers == 1 ? 0 : worker))
    return set_on_threads(session, order, ref, &value);
  GALOP_TRY(pipe_measure(&value, &(value_size_t){0}));
  if (worker == GALOP_ALL_WORKERS && settings->local_worker0)
    GALOP_TRY(galop_session_set(session, ref, 0, value));
  return send_to_each(session, order, settings->local_worker0, ref, &value);
}
