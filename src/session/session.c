/* A session's life: starting, syncing and closing. */
#include "base/object.h"
#include "base/sized.h"
#include "session/controller.h"
#include "session/membership.h"
#include "session/reply.h"
#include "session/settings.h"

#include <stdio.h>

/* Keeps the message of `status`, if that is a failure. */
static galop_status_t stop_workers(galop_session_t *session, galop_status_t status) {
  control_t *control = session->control;
  char cause[MESSAGE_BYTES];
  snprintf(cause, sizeof cause, "%s", galop_error_message());
  bool idle = status == GALOP_OK || session_finish_queue(session);
  if (!idle)
    galop_session_cancel(session);
  gate_enter_alone(session);
  atomic_store(&control->closing, true);
  eventcount_wake(&control->ring.wakeup);
  int64_t grace_ns = idle ? MAX(control->settings.timeout_ns, 10 * SECOND)
                     : control->settings.device_type == kDLCUDA ? 2 * SECOND
                                                                : SECOND / 2;
  galop_status_t stopped = session->launcher->shut_down(session->launcher, grace_ns);
  session->launcher = NULL;
  gate_leave(session);
  if (stopped == GALOP_OK) { /* else a thread may still use them */
    galop_value_clear(&control->to_thread);
    galop_value_clear(&control->from_thread);
  }
  if (status == GALOP_OK && stopped != GALOP_OK)
    snprintf(cause, sizeof cause, "%s", galop_error_message());
  notifier_stop(session);
  status = status == GALOP_OK ? stopped : status;
  return status == GALOP_OK ? status : GALOP_FAIL(status, "%s", cause);
}

galop_status_t galop_session_close(galop_session_t *session) {
  if (!session || !session->launcher)
    return GALOP_OK;
  GALOP_TRY(gate_check(session));
  session->recording = 0;
  session->recorder = 0;
  return stop_workers(session, galop_session_sync(session, GALOP_ALL_WORKERS));
}

static void destroy_session(void *self) {
  galop_session_t *session = self;
  char message[MESSAGE_BYTES]; /* the caller may be cleaning up after a failure */
  snprintf(message, sizeof message, "%s", galop_error_message());
  galop_session_close(session);
  journal_free(session);
  ref_free_all(session);
  loans_free(&session->loans);
  pthread_rwlock_destroy(&session->gate);
  pthread_mutex_destroy(&session->request_lock);
  pthread_mutex_destroy(&session->lock);
  galop_release(session->region);
  galop_error_set("%s", message);
}

static galop_status_t launch(galop_session_t *session, const char *worker_path, relay_t *relay) {
  if (relay)
    return launch_ranks(relay, &session->launcher);
  return session->control->settings.mode == GALOP_MODE_THREAD
             ? launch_threads(session->region, NULL, &session->launcher)
             : launch_processes(session->region, worker_path, &session->launcher);
}

static void init_locks(galop_session_t *session) {
  /* Or collectors that overlap would keep a recovery out for ever. */
  session->gate = (pthread_rwlock_t)PTHREAD_RWLOCK_WRITER_NONRECURSIVE_INITIALIZER_NP;
  session->request_lock = (pthread_mutex_t)PTHREAD_ERRORCHECK_MUTEX_INITIALIZER_NP;
  session->lock = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
}

static galop_status_t start(region_t *region, const galop_session_options_t *options,
                            relay_t *relay, galop_session_t **out) {
  static const galop_class_t session_class = {"session", destroy_session};
  size_t workers = (size_t)((const control_t *)region->base)->settings.workers;
  galop_session_t *session =
      object_new(&session_class, sizeof *session + workers * sizeof(history_t));
  if (!session)
    return FAIL_MEMORY();
  init_locks(session);
  session->region = galop_retain(region);
  session->control = region->base;
  session->page = control_status_page(session->control);
  session->position = RING_START;
  session->next_register = FIXED_REGISTERS;
  session->max_replacements = options->max_replacements ? options->max_replacements : 5;
  TAILQ_INIT(&session->journal.recipes);
  galop_status_t status = launch(session, options->worker_path, relay);
  if (status == GALOP_OK)
    status = session_await(session, GALOP_ALL_WORKERS, RING_START, UNTIL_ANY_FAILURE);
  if (options->mode != GALOP_MODE_PROCESS) /* else a replacement will need it */
    region_close_descriptor(region);
  RETURN_OBJECT(status != GALOP_OK && session->launcher ? stop_workers(session, status) : status,
                session, out);
}

static galop_status_t start_here(const galop_session_options_t *options, galop_session_t **out) {
  settings_t settings;
  region_t *region;
  GALOP_TRY(settings_choose(options, &settings));
  size_t replies = settings.mode == GALOP_MODE_PROCESS ? replies_bytes(settings.workers) : 0;
  GALOP_TRY(region_create(control_replies_offset(settings.workers) + replies, &region));
  control_t *control = region->base;
  control->settings = settings;
  status_page_init(control_status_page(control), settings.workers, true);
  galop_status_t status = start(region, options, NULL, out);
  galop_release(region);
  return status;
}

static galop_status_t start_or_serve(const galop_session_options_t *options,
                                     galop_session_t **out) {
  int64_t timeout_ns;
  relay_t *relay;
  galop_session_t *session = NULL;
  GALOP_TRY(timeout_to_ns(options->timeout, &timeout_ns));
  GALOP_TRY(relay_open_mpi(options->mpi_comm, timeout_ns, &relay));
  galop_status_t status = settings_agree(options, relay);
  if (status == GALOP_OK)
    status = relay->rank ? serve_as_rank(relay) : start(relay->region, options, relay, &session);
  object_discard(relay);
  RETURN_OBJECT(status, session, out);
}

static galop_status_t start_listening(const galop_session_options_t *options,
                                      galop_session_t **out) {
  relay_t *relay;
  GALOP_TRY(members_convene(options, &relay));
  galop_status_t status = start(relay->region, options, relay, out);
  object_discard(relay);
  return status;
}

galop_status_t galop_session_create(const galop_session_options_t *options, galop_session_t **out) {
  REQUIRE(out);
  galop_session_options_t chosen;
  GALOP_TRY(sized_struct_read(&chosen, sizeof chosen, options));
  if (chosen.mode == GALOP_MODE_NETWORK)
    return start_listening(&chosen, out);
  return chosen.mode == GALOP_MODE_MPI ? start_or_serve(&chosen, out) : start_here(&chosen, out);
}

int galop_session_workers(const galop_session_t *session) {
  return session->control->settings.workers;
}

/* A sync's command has workers wait for their streams, free what has been released, and show that
 * they are alive. Where none of that applies, it would only wake them a second time. */
static bool sync_needs_command(const galop_session_t *session) {
  const settings_t *settings = &session->control->settings;
  return settings->mode != GALOP_MODE_THREAD || settings->device_type != kDLCPU ||
         session->unsent || atomic_load_explicit(&session->released, memory_order_relaxed);
}

static galop_status_t sync_workers(galop_session_t *session, int worker) {
  if (sync_needs_command(session))
    return session_run(session, &(order_t){.kind = COMMAND_SYNC, .worker = worker});
  GALOP_TRY(session_status(session));
  return session_await(session, worker, session_position(session), UNTIL_ANY_FAILURE);
}

galop_status_t galop_session_sync(galop_session_t *session, int worker) {
  GALOP_TRY(session_check_can_wait(session, worker));
  return session_end_wait(session, sync_workers(session, worker));
}

int galop_session_failed_worker(galop_session_t *session) {
  const failure_t *cause = session->cause;
  if (!cause)
    cause = status_page_cause(session->page);
  return cause ? cause->rank : -1;
}
