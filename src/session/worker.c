/* What a worker offers to the commands and functions that run on it. */
#include "session/worker.h"

#include "base/list.h"
#include "base/trace.h"
#include "base/value.h"
#include "memory/resource.h"

static _Thread_local worker_t *this_worker;

/* The worker of this process, if it is a worker process. */
static worker_t *process_worker;
static pthread_mutex_t process_worker_lock = PTHREAD_MUTEX_INITIALIZER;

void worker_set_current(worker_t *worker) {
  const worker_t *either = worker ? worker : this_worker;
  this_worker = worker;
  if (shares_objects(&either->control->settings, either->public.id))
    return;
  pthread_mutex_lock(&process_worker_lock);
  process_worker = worker;
  pthread_mutex_unlock(&process_worker_lock);
}

galop_status_t worker_current(worker_t **out) {
  if (!this_worker)
    return GALOP_FAIL(GALOP_ERR_STATE, "this thread is not a worker of a session");
  *out = this_worker;
  return GALOP_OK;
}

galop_status_t galop_worker_current(const galop_worker_t **out) {
  REQUIRE(out);
  worker_t *worker;
  GALOP_TRY(worker_current(&worker));
  *out = &worker->public;
  return GALOP_OK;
}

galop_status_t galop_worker_keep(void *object) {
  REQUIRE(object);
  worker_t *worker;
  GALOP_TRY(worker_current(&worker));
  TRY_MAKE_ROOM(worker->kept, worker->kept_count, worker->kept_capacity);
  worker->kept[worker->kept_count++] = galop_retain(object);
  return GALOP_OK;
}

typedef struct deferred {
  galop_object_t header;
  void (*callback)(void *context), *context;
} deferred_t;

static void run_deferred(void *self) {
  const deferred_t *deferred = self;
  if (deferred->callback)
    deferred->callback(deferred->context);
}

galop_status_t galop_worker_defer(void (*callback)(void *context), void *context) {
  static const galop_class_t deferred_class = {"deferred call", run_deferred};
  REQUIRE(callback);
  deferred_t *deferred;
  GALOP_TRY(galop_object_create(&deferred_class, sizeof *deferred, (void **)&deferred));
  galop_status_t status = galop_worker_keep(deferred);
  deferred->callback = status == GALOP_OK ? callback : NULL;
  deferred->context = context;
  galop_release(deferred);
  return status;
}

void galop_worker_progress(void) {
  if (this_worker) {
    wait_note_progress();
    return;
  }
  pthread_mutex_lock(&process_worker_lock);
  if (process_worker)
    atomic_fetch_add(process_worker->policy.progress, 1);
  pthread_mutex_unlock(&process_worker_lock);
}

failure_notes_t *worker_notes(worker_t *worker) {
  if (worker->noted_at != worker->position) {
    galop_value_clear(&worker->notes.details);
    worker->notes.declines = false;
    worker->noted_at = worker->position;
  }
  return &worker->notes;
}

galop_status_t galop_worker_set_details(galop_value_t details) {
  worker_t *worker;
  galop_value_t kept;
  GALOP_TRY(worker_current(&worker));
  GALOP_TRY(pipe_measure(&details, &(value_size_t){0}));
  GALOP_TRY(galop_value_copy(&details, &kept));
  galop_value_clear(&worker_notes(worker)->details);
  worker->notes.details = kept;
  return GALOP_OK;
}

galop_status_t galop_worker_decline(void) {
  worker_t *worker;
  GALOP_TRY(worker_current(&worker));
  worker_notes(worker)->declines = true;
  return GALOP_OK;
}

galop_status_t galop_worker_set_packer(galop_function_t *pack) {
  worker_t *worker;
  GALOP_TRY(worker_current(&worker));
  pthread_mutex_lock(&worker->lock);
  galop_function_t *before = worker->packer;
  worker->packer = galop_retain(pack);
  pthread_mutex_unlock(&worker->lock);
  galop_release(before);
  return GALOP_OK;
}

void worker_trace_memory(const worker_t *worker) {
  if (!trace_is_on() || !trace_is_recording())
    return;
  galop_memory_stats_t stats = pool_own_stats(worker->public.resource);
  trace_memory(stats.live_bytes, stats.reserved_bytes);
}

static galop_status_t call_traced(const worker_t *worker, galop_function_t *function,
                                  const galop_value_t *args, int32_t count, galop_value_t *result) {
  label_t label = *function_label(function);
  worker_trace_memory(worker); /* references may have been released since the last call */
  int64_t began_ns = trace_enter(label.text);
  galop_status_t status = galop_function_call(function, args, count, result);
  trace_leave(began_ns, EVENT_CALL, &label, sizeof label);
  worker_trace_memory(worker);
  return status;
}

galop_status_t worker_call(worker_t *worker, const galop_value_t *function,
                           const galop_value_t *args, int32_t count, galop_value_t *result) {
  if (worker_is_stopped(worker))
    return bootstrap_fail_aborted(worker->bootstrap);
  if (function->type != GALOP_TYPE_FUNCTION)
    return fail_outside_calls(worker,
                              GALOP_FAIL(GALOP_ERR_ARGUMENT, "cannot call a value of type %s",
                                         value_type_name(function)));
  announce(worker, function_label(function->as.pointer));
  atomic_store_explicit(&worker->page->ranks[worker->public.id].calls, ++worker->calls,
                        memory_order_relaxed);
  GALOP_TRY(trace_is_on() ? call_traced(worker, function->as.pointer, args, count, result)
                          : galop_function_call(function->as.pointer, args, count, result));
  if (result->type < GALOP_TYPE_BORROWED_TENSOR || result->type > GALOP_TYPE_BORROWED_BYTES)
    return GALOP_OK;
  galop_value_t borrowed = *result; /* it may point into the ring */
  *result = galop_none();
  return galop_value_copy(&borrowed, result);
}

galop_status_t worker_settle(worker_t *worker) {
  static const label_t waiting = {"sync"};
  if (worker->public.device.device_type == kDLCPU)
    return galop_comm_sync(worker->public.world, worker->public.stream);
  announce(worker, &waiting);
  int64_t began_ns = trace_is_on() ? trace_enter(waiting.text) : 0;
  galop_status_t status = galop_comm_sync(worker->public.world, worker->public.stream);
  if (began_ns)
    trace_leave(began_ns, EVENT_CALL, &waiting, sizeof waiting);
  return status;
}
