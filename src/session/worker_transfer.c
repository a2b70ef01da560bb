/* Writing tensors and setting values, in turn with the calls: the worker's side. */
#include "base/value.h"
#include "session/sharing.h"
#include "session/worker.h"
#include "tensor/tensor.h"

/* As in the wait for a command, there is no deadline: the controller may be stopped for long. */
static galop_status_t wait_for_controller(void *context, const _Atomic uint64_t *counter,
                                          uint64_t target) {
  const worker_pipe_t *pipe = context;
  worker_t *worker = pipe->worker;
  waiter_t waiter =
      waiter_start_polling(relay_poller(worker->relay), &pipe->end.pipe->worker_wakeup,
                           worker->control->settings.crowded);
  while (atomic_load_explicit(counter, memory_order_acquire) < target)
    if (waiter_pause(&waiter))
      GALOP_TRY(pipe->check(worker));
  return GALOP_OK;
}

void worker_pipe_open(worker_pipe_t *out, worker_t *worker, pipe_t *pipe,
                      galop_status_t (*check)(void *worker)) {
  const relay_t *relay = worker->relay;
  *out = (worker_pipe_t){worker, check,
                         .end = {.pipe = pipe,
                                 .other_wakeup = &worker->control->controller_wakeup,
                                 .wait_for_other = wait_for_controller,
                                 .context = out,
                                 .channel = relay && worker->public.id ? relay->copies : NULL}};
}

galop_status_t worker_check_copy(const galop_value_t *value, bool is_target, DLDataType dtype,
                                 int64_t count) {
  const DLTensor *ours = value_as_tensor(value);
  if (!ours)
    return GALOP_FAIL(GALOP_ERR_ARGUMENT, "cannot copy a tensor to or from a value of type %s",
                      value_type_name(value));
  DLTensor theirs = {.ndim = 1, .dtype = dtype, .shape = &count};
  return is_target ? tensor_check_copy(ours, &theirs) : tensor_check_copy(&theirs, ours);
}

static galop_status_t check_not_failed(void *worker) {
  GALOP_TRY(bootstrap_check(((const worker_t *)worker)->bootstrap));
  return wait_check_cancelled();
}

static galop_status_t write_tensor(worker_t *worker, const pipe_end_t *end,
                                   const command_t *command) {
  galop_value_t value;
  GALOP_TRY(register_read(worker, command->subject, &value));
  GALOP_TRY(
      worker_check_copy(&value, true, command->args[0].as.dtype, command->args[1].as.integer));
  GALOP_TRY(tensor_announce_write(&value, NULL));
  return pipe_read_elements(end, value_as_tensor(&value));
}

static galop_status_t share_value(const worker_t *worker, const galop_value_t *value,
                                  galop_value_t *out) {
  GALOP_TRY(value_record_use(value, worker->public.stream));
  return galop_value_copy(value, out);
}

static galop_status_t take_value(worker_t *worker, const pipe_end_t *end, const command_t *command,
                                 galop_value_t *out) {
  control_t *control = worker->control;
  if (command->kind == COMMAND_ASSIGN) {
    GALOP_TRY(decode_args(worker, command));
    return galop_value_copy(worker->args, out);
  }
  if (!shares_objects(&control->settings, worker->public.id))
    return pipe_read_value(end, out);
  return command->args[0].as.integer ? value_copy_for(&worker->public, &control->to_thread, out)
                                     : share_value(worker, &control->to_thread, out);
}

galop_status_t worker_transfer(worker_t *worker, const command_t *command) {
  worker_pipe_t pipe;
  worker_pipe_open(&pipe, worker, &worker->control->to_worker, check_not_failed);
  pipe.end.resource = worker->public.resource;
  pipe.end.stream = worker->public.stream;
  GALOP_TRY(worker_settle(worker));
  if (command->kind == COMMAND_WRITE)
    return write_tensor(worker, &pipe.end, command);
  galop_value_t value;
  GALOP_TRY(take_value(worker, &pipe.end, command, &value));
  return register_replace(worker, command->subject, value);
}
