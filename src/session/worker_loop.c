/* The worker loop. */
#include "base/trace.h"
#include "comm/recovery.h"
#include "device/device.h"
#include "session/folder.h"
#include "session/origin.h"
#include "session/program.h"
#include "session/sleep.h"

static galop_status_t store_result(worker_t *worker, const command_t *command,
                                   galop_status_t status, galop_value_t result) {
  if (command->result != NO_OPERAND)
    return register_write(worker, command->result, status, result);
  if (result.type >= GALOP_TYPE_OBJECT)
    galop_release(result.as.object);
  return status;
}

static void set_timeout(worker_t *worker, int64_t timeout_ns) {
  worker->policy.call_timeout_ns = timeout_ns;
  wait_note_progress(); /* first, or the time spent so far would count against the new timeout */
  atomic_store(&worker->slot->timeout_ns, timeout_ns);
}

/* The timeout covers what the function queues on a GPU, so the call waits for that. */
static galop_status_t call_timed(worker_t *worker, const galop_value_t *function, int32_t count,
                                 galop_value_t *result) {
  set_timeout(worker, worker->args[count - 1].as.integer);
  galop_status_t status = worker_call(worker, function, worker->args, count - 1, result);
  if (status == GALOP_OK && worker->public.device.device_type != kDLCPU &&
      (status = galop_comm_sync(worker->public.world, worker->public.stream)) != GALOP_OK)
    galop_value_clear(result);
  set_timeout(worker, 0);
  return status;
}

/* Whether a failed call may spare the session. A program's later step has done something already,
 * and with no reference nobody would learn of the failure. */
static bool is_declined(worker_t *worker, const command_t *command, uint64_t calls_before) {
  failure_notes_t *notes = worker_notes(worker);
  notes->declines = notes->declines && worker->calls <= calls_before + 1 &&
                    command->result != NO_OPERAND && !(command->flags & COMMAND_RESTORES) &&
                    all_workers_decline(worker);
  return notes->declines;
}

/* The communicator that a register holds, or NULL. */
static galop_comm_t *comm_in(worker_t *worker, operand_t index) {
  galop_value_t value;
  galop_comm_t *comm = NULL;
  if (register_read(worker, index, &value) == GALOP_OK)
    galop_object_cast(&value, &comm_class, (void **)&comm);
  return comm;
}

static galop_status_t run_call(worker_t *worker, const command_t *command) {
  galop_value_t function, result = galop_none();
  uint64_t calls_before = worker->calls;
  worker->outlasts_death = command->flags & COMMAND_OUTLASTS_DEATH;
  worker->remade = command->flags & COMMAND_RESTORES ? comm_in(worker, command->result) : NULL;
  galop_status_t status = register_read(worker, command->subject, &function);
  if (status == GALOP_OK)
    status = decode_args(worker, command);
  if (fail_outside_calls(worker, status) == GALOP_OK)
    status = command->flags & COMMAND_IS_TIMED
                 ? call_timed(worker, &function, command->arg_count, &result)
                 : worker_call(worker, &function, worker->args, command->arg_count, &result);
  worker->outlasts_death = false;
  if (status != GALOP_OK && worker->remade) /* programs hold it, so it stays for the next attempt */
    return status;
  bool declined = status != GALOP_OK && is_declined(worker, command, calls_before);
  status = store_result(worker, command, status, result);
  return declined ? GALOP_OK : status;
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
  server_reset(worker);
  comms_cancel_posted(worker->bootstrap);
  worker_settle(worker); /* it fails, but first stops any kernel that is stuck */
  bool cancellable = wait_set_cancellable(false); /* the failure has not been cleared yet */
  galop_status_t status = galop_stream_sync(worker->public.stream, 0);
  wait_set_cancellable(cancellable);
  if (status == GALOP_ERR_DEVICE)
    worker_break(worker);
  return status;
}

static galop_status_t reset(worker_t *worker, const command_t *command) {
  if (command->arg_count) {
    const int64_t *replaced = (const int64_t *)((const char *)command + command->args->as.integer);
    for (size_t i = 0; i < command->args->small_size / sizeof *replaced; i++)
      bootstrap_mark_lost(worker->bootstrap, (int)replaced[i]);
  }
  pthread_mutex_lock(&worker->lock);
  worker->has_failed = false;
  galop_value_clear(&worker->first_details);
  pthread_mutex_unlock(&worker->lock);
  worker->declines = 0;
  GALOP_TRY(stream_drain(worker->public.stream, 0, NULL, NULL));
  GALOP_TRY(worker_sleep_step(worker, WAKE_OWN));
  return comms_reset(worker->bootstrap);
}

static galop_status_t resume(worker_t *worker) {
  GALOP_TRY(worker_sleep_step(worker, WAKE_PEERS));
  return comms_resume(worker->bootstrap);
}

static galop_status_t audit(worker_t *worker, operand_t index) {
  galop_value_t value;
  if (register_read(worker, index, &value) != GALOP_OK ||
      !origin_differs(&value, worker->public.stream))
    return GALOP_OK;
  atomic_store(&worker->control->has_changed_weight, true);
  if (worker->relay && worker->public.id)
    relay_say(worker->relay, 0, MESSAGE_CHANGED, NULL, 0);
  return GALOP_OK;
}

static galop_status_t change_folder(const worker_t *worker, const command_t *command) {
  const char *path = (const char *)command + command->args[0].as.integer;
  return folder_follow(path, worker->control->settings.controller);
}

static galop_status_t run_other(worker_t *worker, const command_t *command) {
  switch (command->kind) {
  case COMMAND_BEGIN: return program_begin(worker, command);
  case COMMAND_RECORD: return program_record(worker, command);
  case COMMAND_END: return finish_program(worker, command);
  case COMMAND_TRACE: return trace_step(worker, command);
  case COMMAND_DRAIN: return drain(worker);
  case COMMAND_RESET: return reset(worker, command);
  case COMMAND_RESUME: return resume(worker);
  case COMMAND_REJOIN:
    worker->public.epoch = (int)command->args->as.integer;
    return worker_join_peers(worker);
  case COMMAND_AUDIT: return audit(worker, command->subject);
  case COMMAND_LOSE: return register_lose(worker, command->subject);
  case COMMAND_CHDIR: return change_folder(worker, command);
  case COMMAND_SYNC: return worker_settle(worker);
  default: return worker_transfer(worker, command);
  }
}

static galop_status_t run_command(worker_t *worker, const command_t *command) {
  for (uint16_t i = 0; i < command->release_count; i++)
    register_clear(worker, command_releases(command)[i]);
  if (command->kind == COMMAND_SKIP ||
      (command->worker != GALOP_ALL_WORKERS && command->worker != worker->public.id))
    return GALOP_OK;
  galop_status_t status = command->kind == COMMAND_CALL
                              ? run_call(worker, command)
                              : fail_outside_calls(worker, run_other(worker, command));
  if (command->flags & COMMAND_HAS_COPIES)
    drop_copied_args(worker, command);
  if ((command->flags & COMMAND_REPLIES) && status == GALOP_OK)
    server_offer_result(worker, command);
  return command->flags & COMMAND_IS_QUIET ? GALOP_OK : status;
}

static waiter_t idle_waiter(const worker_t *worker) {
  control_t *control = worker->control;
  return waiter_start_polling(relay_poller(worker->relay), &control->ring.wakeup,
                              control->settings.crowded);
}

/* NULL when the session closes. There is no deadline, since idling is no fault. */
static const command_t *next_command(worker_t *worker) {
  control_t *control = worker->control;
  for (waiter_t waiter = idle_waiter(worker);; waiter_pause(&waiter)) {
    if (atomic_load_explicit(&control->closing, memory_order_acquire))
      return NULL;
    const command_t *command = ring_peek(&control->ring, worker->position);
    /* After the peek, so that a request never waits for a command that came after it. */
    if (atomic_load_explicit(&worker->slot->has_request, memory_order_relaxed)) {
      server_answer(worker);
      waiter = idle_waiter(worker);
    }
    if (command)
      return command;
  }
}

void worker_report_failure(worker_t *worker, uint64_t position, galop_status_t status) {
  pthread_mutex_lock(&worker->lock);
  if (!worker->has_failed)
    galop_value_copy(&worker_notes(worker)->details, &worker->first_details);
  worker->has_failed = true;
  pthread_mutex_unlock(&worker->lock);
  status_page_raise(worker->page, worker->public.id, position, status, galop_error_message());
  eventcount_wake(&worker->control->controller_wakeup);
  if (worker->relay)
    network_flush(worker->relay->network);
}

static void show_position(const worker_t *worker) {
  eventcount_t *wakeup = &worker->control->controller_wakeup;
  _Atomic uint64_t *wake_at = &worker->slot->wake_controller_at;
  atomic_store_explicit(&worker->page->ranks[worker->public.id].position, worker->position,
                        memory_order_release);
  if (eventcount_is_armed(wakeup) &&
      worker->position >= atomic_load_explicit(wake_at, memory_order_relaxed)) {
    atomic_store(wake_at, UINT64_MAX);
    eventcount_wake(wakeup);
  }
}

void worker_serve(worker_t *worker) {
  worker->position = MAX(worker->slot->start_position, RING_START);
  show_position(worker);
  for (const command_t *command; (command = next_command(worker));) {
    sanitizer_acquire(&worker->control->from_worker.written);
    relay_ship(worker->relay, worker->position);
    atomic_store_explicit(&worker->bootstrap->position, worker->position, memory_order_relaxed);
    galop_status_t status = run_command(worker, command);
    if (status != GALOP_OK)
      worker_report_failure(worker, worker->position, status);
    bool is_awaited = worker->relay && (command->flags & COMMAND_REPLIES);
    worker->position += command->bytes;
    show_position(worker);
    if (is_awaited)
      network_flush(worker->relay->network);
  }
}
