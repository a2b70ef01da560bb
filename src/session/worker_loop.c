/* The worker loop. */
#include "base/log.h"
#include "base/trace.h"
#include "comm/recovery.h"
#include "device/device.h"
#include "module/module.h"
#include "session/folder.h"
#include "session/program.h"

static galop_status_t store_result(worker_t *worker, const command_t *command,
                                   galop_status_t status, galop_value_t result) {
  if (command->result != NO_OPERAND)
    return register_write(worker, command->result, status, result);
  if (result.type >= GALOP_TYPE_OBJECT)
    galop_release(result.as.object);
  return status;
}

static galop_status_t run_call(worker_t *worker, const command_t *command) {
  galop_value_t function, result = galop_none();
  galop_status_t status = register_read(worker, command->subject, &function);
  if (status == GALOP_OK)
    status = decode_args(worker, command);
  if (fail_outside_calls(worker, status) == GALOP_OK)
    status = worker_call(worker, &function, worker->args, command->arg_count, &result);
  return store_result(worker, command, status, result);
}

static galop_status_t finish_program(worker_t *worker, const command_t *command) {
  galop_value_t function = galop_none();
  galop_status_t status = program_finish(worker, command, &function);
  return store_result(worker, command, status, function);
}

static galop_status_t trace_step(worker_t *worker, const command_t *command) {
  galop_value_t copy = galop_none();
  if (command->subject == TRACE_START)
    return trace_start();
  if (command->subject == TRACE_STOP) {
    trace_stop();
    return GALOP_OK;
  }
  worker_trace_memory(worker);
  galop_status_t status = trace_copy(&copy);
  return store_result(worker, command, status, copy);
}

static galop_status_t drain(worker_t *worker) {
  comms_cancel_posted(worker->bootstrap);
  worker_settle(worker); /* it fails, but first stops any kernel that is stuck */
  bool cancellable = wait_set_cancellable(false); /* the failure has not been cleared yet */
  galop_status_t status = galop_stream_sync(worker->public.stream, 0);
  wait_set_cancellable(cancellable);
  return status;
}

static galop_status_t reset(worker_t *worker) {
  GALOP_TRY(stream_drain(worker->public.stream, 0, NULL, NULL));
  return comms_reset(worker->bootstrap);
}

static galop_status_t change_folder(const worker_t *worker, const command_t *command) {
  const char *path = (const char *)command + command->args[0].as.integer;
  return folder_follow(path, worker->control->settings.controller);
}

static galop_status_t run_other(worker_t *worker, const command_t *command) {
  bool is_ours = command->worker == GALOP_ALL_WORKERS || command->worker == worker->public.id;
  switch (command->kind) {
  case COMMAND_BEGIN: return program_begin(worker, command);
  case COMMAND_RECORD: return program_record(worker, command);
  case COMMAND_END: return finish_program(worker, command);
  case COMMAND_TRACE: return trace_step(worker, command);
  case COMMAND_DRAIN: return drain(worker);
  case COMMAND_RESET: return reset(worker);
  case COMMAND_RESUME: return comms_resume(worker->bootstrap);
  case COMMAND_CHDIR: return change_folder(worker, command);
  case COMMAND_SYNC: return is_ours ? worker_settle(worker) : GALOP_OK;
  default: return is_ours ? worker_transfer(worker, command) : GALOP_OK;
  }
}

static galop_status_t run_command(worker_t *worker, const command_t *command) {
  for (uint16_t i = 0; i < command->release_count; i++)
    register_clear(worker, command_releases(command)[i]);
  if (command->kind == COMMAND_CALL)
    return run_call(worker, command);
  return command->kind == COMMAND_SKIP ? GALOP_OK
                                       : fail_outside_calls(worker, run_other(worker, command));
}

/* NULL when the session closes. There is no deadline, since idling is no fault. */
static const command_t *next_command(const worker_t *worker, uint64_t position) {
  control_t *control = worker->control;
  waiter_t waiter = waiter_start_polling(relay_poller(worker->relay), &control->ring.wakeup,
                                         control->settings.crowded);
  for (;; waiter_pause(&waiter)) {
    if (atomic_load_explicit(&control->closing, memory_order_acquire))
      return NULL;
    const command_t *command = ring_peek(&control->ring, position);
    if (command)
      return command;
  }
}

static void report_failure(const worker_t *worker, uint64_t position, galop_status_t status) {
  status_page_raise(worker->page, worker->public.id, position, status, galop_error_message());
  eventcount_wake(&worker->control->controller_wakeup);
  if (worker->relay)
    network_flush(worker->relay->network);
}

static void serve(worker_t *worker) {
  control_t *control = worker->control;
  for (uint64_t position = RING_START;;) {
    atomic_store_explicit(&worker->page->ranks[worker->public.id].position, position,
                          memory_order_release);
    if (eventcount_is_armed(&control->controller_wakeup) &&
        position >= atomic_load_explicit(&control->wake_controller_at, memory_order_relaxed))
      eventcount_wake(&control->controller_wakeup);
    const command_t *command = next_command(worker, position);
    if (!command)
      return;
    relay_ship(worker->relay, position);
    atomic_store_explicit(&worker->bootstrap->position, position, memory_order_relaxed);
    galop_status_t status = run_command(worker, command);
    if (status != GALOP_OK)
      report_failure(worker, position, status);
    position += command->bytes;
  }
}

static galop_status_t open_device(galop_worker_t *self) {
  const device_ops_t *ops;
  galop_resource_t *upstream;
  GALOP_TRY(device_open(self->device, &ops));
  GALOP_TRY(ops->bind_thread(self->device.device_id));
  GALOP_TRY(galop_stream_create(self->device, &self->stream));
  GALOP_TRY(galop_default_resource_retain(self->device, &upstream));
  galop_status_t status = galop_pool_create(upstream, NULL, &self->resource);
  galop_release(upstream);
  return status;
}

static galop_status_t join_peers(worker_t *worker, region_t *region) {
  const settings_t *settings = &worker->control->settings;
  galop_worker_t *self = &worker->public;
  galop_comm_options_t options = {sizeof options, self->device, settings->backend};
  if (worker->relay)
    worker->bootstrap = galop_retain(worker->relay->bootstrap);
  else
    GALOP_TRY(bootstrap_attach(region, sizeof(control_t), self->id, settings->timeout_ns,
                               &worker->bootstrap));
  bootstrap_set_worker_root(worker->bootstrap);
  GALOP_TRY(galop_comm_create(worker->bootstrap, &options, &self->world));
  if (self->groups > 1)
    return galop_comm_split(self->world, self->group_id, 0, &self->group);
  self->group = galop_retain(self->world);
  return GALOP_OK;
}

static galop_status_t fill_fixed_registers(worker_t *worker) {
  static const char *const names[FIXED_REGISTERS] = {[REGISTER_LOAD] = "load_module",
                                                     [REGISTER_LOOKUP] = "get_function",
                                                     [REGISTER_EMPTY] = "empty",
                                                     [REGISTER_BIND] = "bind_worker_to_cpu_core"};
  galop_module_t *builtins;
  GALOP_TRY(galop_builtin_module(&builtins));
  galop_status_t status = GALOP_OK;
  for (operand_t i = 0; i < FIXED_REGISTERS && status == GALOP_OK; i++) {
    galop_function_t *function = NULL;
    status = galop_module_function(builtins, names[i], &function);
    status = register_write(worker, i, status, galop_object(function));
  }
  galop_release(builtins);
  return status;
}

static galop_status_t start(worker_t *worker, region_t *region) {
  GALOP_TRY(open_device(&worker->public));
  kernel_functions_use_stream(worker->public.stream);
  GALOP_TRY(fill_fixed_registers(worker));
  return join_peers(worker, region);
}

/* A cancel, a timeout or a death ends every wait of a worker. */
static galop_status_t check_not_stopped(void *context) {
  worker_t *worker = context;
  if (!worker->bootstrap || !status_page_failed_by(worker->page, 0))
    return GALOP_OK;
  comms_stop_stuck_work(worker->bootstrap);
  return bootstrap_fail_aborted(worker->bootstrap);
}

void worker_run(region_t *region, relay_t *relay, int id) {
  control_t *control = region->base;
  const settings_t *settings = &control->settings;
  worker_t worker = {.public = {.id = id,
                                .workers = settings->workers,
                                .group_id = id / (settings->workers / settings->groups),
                                .groups = settings->groups,
                                .mode = settings->mode,
                                .device = {settings->device_type, settings->device_ids[id]}},
                     .control = control,
                     .page = control_status_page(control),
                     .relay = relay};
  wait_policy_t policy = {settings->timeout_ns, check_not_stopped, &worker};
  wait_policy_set(&policy);
  worker_set_current(&worker);
  galop_status_t status = start(&worker, region);
  if (status == GALOP_OK) {
    log_line(LOG_INFO, "worker %d of %d is ready on %s", id, settings->workers,
             device_name(worker.public.device).text);
    serve(&worker);
    worker_settle(&worker);
  } else {
    report_failure(&worker, 1, status);
    next_command(&worker, RING_START); /* leaving now would be taken for a death */
  }
  trace_stop();
  bootstrap_set_worker_root(NULL); /* the controller no longer keeps the deadline */
  wait_set_cancellable(false);
  galop_release(worker.recording);
  free_registers(&worker);
  while (worker.kept_count)
    galop_release(worker.kept[--worker.kept_count]);
  free(worker.kept);
  galop_release(worker.public.group);
  galop_release(worker.public.world);
  galop_release(worker.public.resource);
  kernel_functions_use_stream(NULL);
  galop_release(worker.public.stream);
  worker_set_current(NULL);
  wait_policy_set(NULL);
  wait_set_cancellable(true);
  galop_release(worker.bootstrap);
}
