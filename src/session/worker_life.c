/* A worker's start and end. */
#include "base/log.h"
#include "base/trace.h"
#include "comm/recovery.h"
#include "device/device.h"
#include "module/module.h"
#include "session/worker.h"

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

static galop_status_t attach(worker_t *worker, region_t *region) {
  if (worker->relay)
    worker->bootstrap = galop_retain(worker->relay->bootstrap);
  else
    GALOP_TRY(bootstrap_attach(region, sizeof(control_t), worker->public.id,
                               worker->control->settings.timeout_ns, &worker->bootstrap));
  bootstrap_set_worker_root(worker->bootstrap);
  return GALOP_OK;
}

galop_status_t worker_join_peers(worker_t *worker) {
  galop_worker_t *self = &worker->public;
  galop_comm_options_t options = {sizeof options, self->device, worker->control->settings.backend};
  GALOP_TRY(self->world ? comm_recreate(self->world, worker->bootstrap)
                        : galop_comm_create(worker->bootstrap, &options, &self->world));
  if (self->groups > 1)
    return self->group ? comm_resplit(self->group, self->world, self->group_id, 0)
                       : galop_comm_split(self->world, self->group_id, 0, &self->group);
  if (!self->group)
    self->group = galop_retain(self->world);
  return GALOP_OK;
}

void worker_break(worker_t *worker) {
  const settings_t *settings = &worker->control->settings;
  if (settings->mode == GALOP_MODE_PROCESS && !shares_objects(settings, worker->public.id))
    atomic_store(&worker->slot->is_broken, true);
  if (settings->mode == GALOP_MODE_NETWORK && worker->public.id)
    relay_give_up(worker->relay);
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
  GALOP_TRY(attach(worker, region));
  /* A replacement joins its peers when the recovery says so. */
  GALOP_TRY(worker->slot->start_position ? registers_mark_lost(worker, worker->slot->lost_registers)
                                         : worker_join_peers(worker));
  return server_start(worker);
}

/* A cancel, a timeout or a death ends every wait of a worker. */
static galop_status_t check_not_stopped(void *context) {
  worker_t *worker = context;
  if (!worker->bootstrap || !worker_is_stopped(worker))
    return GALOP_OK;
  comms_stop_stuck_work(worker->bootstrap);
  return bootstrap_fail_aborted(worker->bootstrap);
}

static void await_closing(const worker_t *worker) {
  waiter_t waiter =
      waiter_start_polling(relay_poller(worker->relay), &worker->control->ring.wakeup, true);
  while (!atomic_load(&worker->control->closing))
    waiter_pause(&waiter);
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
                     .slot = &control->slots[id],
                     .relay = relay,
                     .server.answering = PTHREAD_MUTEX_INITIALIZER,
                     .lock = PTHREAD_MUTEX_INITIALIZER};
  worker.policy = (wait_policy_t){.timeout_ns = settings->timeout_ns,
                                  .check = check_not_stopped,
                                  .context = &worker,
                                  .progress = &worker.page->ranks[id].operations};
  wait_policy_set(&worker.policy);
  worker_set_current(&worker);
  galop_status_t status = start(&worker, region);
  if (status == GALOP_OK) {
    log_line(LOG_INFO, "worker %d of %d is ready on %s", id, settings->workers,
             device_name(worker.public.device).text);
    worker_serve(&worker);
    worker_settle(&worker);
  } else {
    worker_report_failure(&worker, 1, status);
    worker_break(&worker);
    await_closing(&worker); /* leaving now would be taken for a death */
  }
  server_stop(&worker);
  trace_stop();
  bootstrap_set_worker_root(NULL); /* the controller no longer keeps the deadline */
  wait_set_cancellable(false);
  galop_release(worker.recording);
  free_registers(&worker);
  free_args(&worker);
  galop_value_clear(&worker.notes.details);
  galop_value_clear(&worker.first_details);
  galop_release(worker.packer);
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
