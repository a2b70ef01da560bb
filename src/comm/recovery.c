#include "comm/recovery.h"

#include "base/object.h"
#include "comm/host.h"
#include "comm/streams.h"

/* Returns the communicator that the bootstrap had before. */
static galop_comm_t *set_comm(galop_bootstrap_t *bootstrap, galop_comm_t *comm) {
  pthread_mutex_lock(&bootstrap->root->registry_lock);
  galop_comm_t *before = bootstrap->comm;
  bootstrap->comm = comm;
  pthread_mutex_unlock(&bootstrap->root->registry_lock);
  return before;
}

void comm_register(galop_comm_t *comm) {
  set_comm(comm->bootstrap, comm);
}

void comm_unregister(galop_comm_t *comm) {
  if (set_comm(comm->bootstrap, NULL))
    comm_progress(comm);
}

static galop_status_t poll_all_locked(galop_bootstrap_t *root) {
  galop_status_t status = GALOP_OK;
  FOR_EACH_REGISTERED(root, member) {
    galop_status_t found = member->comm ? comm_progress(member->comm) : GALOP_OK;
    if (found != GALOP_OK)
      status = found;
  }
  return status;
}

galop_status_t comms_poll(galop_bootstrap_t *root) {
  pthread_mutex_lock(&root->registry_lock);
  galop_status_t status = poll_all_locked(root);
  pthread_mutex_unlock(&root->registry_lock);
  return status == GALOP_OK ? bootstrap_check(root) : status;
}

/* In a session, one stream may hold the work of any of them. */
static galop_status_t poll_queued(void *context) {
  galop_comm_t *comm = context;
  GALOP_TRY(bootstrap_is_in_session(comm->bootstrap) ? comms_poll(comm->bootstrap->root)
                                                     : comm_progress(comm));
  return bootstrap_check(comm->bootstrap);
}

void comms_stop_stuck_work(galop_bootstrap_t *root) {
  if (pthread_mutex_trylock(&root->registry_lock) != 0) /* a wait inside a reset has led here */
    return;
  poll_all_locked(root);
  pthread_mutex_unlock(&root->registry_lock);
}

galop_status_t galop_comm_sync(galop_comm_t *comm, galop_stream_t *stream) {
  REQUIRE(comm);
  if (comm->device.device_type != kDLCUDA && galop_stream_device(stream).device_type == kDLCPU)
    return bootstrap_abort_on(comm->bootstrap, comm_check(comm));
  /* A little past the kernels' own deadline, whose error names the rank. */
  int64_t timeout_ns =
      bootstrap_keeps_deadline(comm->bootstrap) ? comm->bootstrap->timeout_ns + SECOND : INT64_MAX;
  galop_status_t status = poll_queued(comm);
  if (status == GALOP_OK)
    status = galop_stream_device(stream).device_type == kDLCPU
                 ? comm_await_work(comm, timeout_ns, poll_queued, comm)
                 : stream_drain(stream, timeout_ns, poll_queued, comm);
  if (status == GALOP_OK && (status = poll_queued(comm)) == GALOP_OK)
    return GALOP_OK;
  char cause[MESSAGE_BYTES] = "";
  text_append(cause, sizeof cause, "%s", galop_error_message());
  bootstrap_abort_on(comm->bootstrap, status);
  poll_queued(comm); /* which now stops the work that is stuck */
  return GALOP_FAIL(status, "%s", cause);
}

/* Retained, or NULL. */
static galop_comm_t *find_busy(galop_bootstrap_t *root) {
  galop_comm_t *found = NULL;
  pthread_mutex_lock(&root->registry_lock);
  FOR_EACH_REGISTERED(root, member)
    if (!found && member->comm && !queue_is_empty(member->comm->queue) &&
        object_try_retain(member->comm))
      found = member->comm;
  pthread_mutex_unlock(&root->registry_lock);
  return found;
}

/* Not under the lock, since a callback may release a communicator. */
void comms_cancel_posted(galop_bootstrap_t *root) {
  for (galop_comm_t *comm; (comm = find_busy(root)); galop_release(comm))
    queue_cancel(comm->queue);
}

static galop_status_t reset_member(galop_bootstrap_t *member) {
  galop_comm_t *comm = member->comm;
  bootstrap_reset(member);
  if (!comm)
    return GALOP_OK;
  if (comm->matcher)
    matcher_clear(comm->matcher);
  comm->large_has_failed = false; /* not every rank may have heard */
  FOR_EACH_ENGINE(comm, reset)
    GALOP_TRY(engine->backend->reset(comm, engine->state));
  return GALOP_OK;
}

static galop_status_t resume_member(galop_bootstrap_t *member) {
  galop_comm_t *comm = member->comm;
  if (!comm || failure_is_written(member->failure))
    return GALOP_OK;
  for (int peer = 0; peer < member->size; peer++)
    if (bootstrap_check_present(member, peer) != GALOP_OK) /* nobody can use it any more */
      return GALOP_OK;
  FOR_EACH_ENGINE(comm, resume)
    GALOP_TRY(engine->backend->resume(comm, engine->state));
  return GALOP_OK;
}

static galop_status_t for_each_member(galop_bootstrap_t *root,
                                      galop_status_t (*step)(galop_bootstrap_t *member)) {
  galop_status_t status = GALOP_OK;
  pthread_mutex_lock(&root->registry_lock);
  FOR_EACH_REGISTERED(root, member)
    status = status == GALOP_OK ? step(member) : status;
  pthread_mutex_unlock(&root->registry_lock);
  return status;
}

galop_status_t comms_reset(galop_bootstrap_t *root) {
  return for_each_member(root, reset_member);
}

galop_status_t comms_resume(galop_bootstrap_t *root) {
  return for_each_member(root, resume_member);
}
