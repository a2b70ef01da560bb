/* Moving tensors and values between the controller and a worker: the worker's side. */
#include "base/value.h"
#include "session/sharing.h"
#include "session/worker.h"
#include "tensor/tensor.h"

/* As in the wait for a command, there is no deadline: the controller may be stopped for long. */
static galop_status_t wait_for_controller(void *context, const _Atomic uint64_t *counter,
                                          uint64_t target) {
  const worker_t *worker = context;
  control_t *control = worker->control;
  waiter_t waiter = waiter_start_polling(relay_poller(worker->relay), &control->pipe.worker_wakeup,
                                         control->settings.crowded);
  while (atomic_load_explicit(counter, memory_order_acquire) < target) {
    if (!waiter_pause(&waiter))
      continue;
    GALOP_TRY(bootstrap_check(worker->bootstrap));
    GALOP_TRY(wait_check_cancelled());
  }
  return GALOP_OK;
}

static galop_status_t copy_tensor(const pipe_end_t *end, const command_t *command,
                                  const galop_value_t *value) {
  const DLTensor *ours = value_as_tensor(value);
  if (!ours)
    return GALOP_FAIL(GALOP_ERR_ARGUMENT, "cannot copy a tensor to or from a value of type %s",
                      value_type_name(value));
  int64_t count = command->args[1].as.integer;
  DLTensor theirs = {.ndim = 1, .dtype = command->args[0].as.dtype, .shape = &count};
  if (command->kind == COMMAND_READ) {
    GALOP_TRY(tensor_check_copy(&theirs, ours));
    return pipe_write_elements(end, ours);
  }
  GALOP_TRY(tensor_check_copy(ours, &theirs));
  GALOP_TRY(tensor_announce_write(value, NULL));
  return pipe_read_elements(end, ours);
}

static galop_status_t share_value(const worker_t *worker, const galop_value_t *value,
                                  galop_value_t *out) {
  GALOP_TRY(value_record_use(value, worker->public.stream));
  return galop_value_copy(value, out);
}

galop_status_t worker_transfer(worker_t *worker, const command_t *command) {
  control_t *control = worker->control;
  bool shares_objects = control->settings.mode == GALOP_MODE_THREAD;
  pipe_end_t end = {.pipe = &control->pipe,
                    .other_wakeup = &control->controller_wakeup,
                    .wait_for_other = wait_for_controller,
                    .context = worker,
                    .resource = worker->public.resource,
                    .stream = worker->public.stream,
                    .channel = worker->relay && worker->public.id ? worker->relay->copies : NULL};
  galop_value_t value;
  GALOP_TRY(worker_settle(worker));
  if (command->kind == COMMAND_SET) {
    if (!shares_objects)
      GALOP_TRY(pipe_read_value(&end, &value));
    else if (command->args[0].as.integer)
      GALOP_TRY(value_copy_for(&worker->public, &control->handoff, &value));
    else
      GALOP_TRY(share_value(worker, &control->handoff, &value));
    return register_write(worker, command->subject, GALOP_OK, value);
  }
  GALOP_TRY(register_read(worker, command->subject, &value));
  if (command->kind != COMMAND_GET)
    return copy_tensor(&end, command, &value);
  if (shares_objects)
    return galop_value_copy(&value, &control->handoff);
  GALOP_TRY(pipe_check_value(&value));
  return pipe_write_value(&end, &value);
}
