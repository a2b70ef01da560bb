#include "comm/recovery.h"

#include "comm/host.h"
#include "comm/streams.h"

/* Returns the communicator that the bootstrap had before. */
static galop_comm_t *set_comm(galop_bootstrap_t *bootstrap, galop_comm_t *comm) {
  pthread_mutex_lock(&bootstrap->root->family_lock);
  galop_comm_t *before = bootstrap->comm;
  bootstrap->comm = comm;
  pthread_mutex_unlock(&bootstrap->root->family_lock);
  return before;
}

void family_join(galop_comm_t *comm) {
  set_comm(comm->bootstrap, comm);
}

static galop_status_t poll_engines(galop_comm_t *comm) {
  galop_status_t status = GALOP_OK;
  FOR_EACH_ENGINE(comm, poll) {
    galop_status_t found = engine->backend->poll(comm, engine->state);
    if (found != GALOP_OK)
      status = bootstrap_abort_on(comm->bootstrap, found);
  }
  return status;
}

void family_leave(galop_comm_t *comm) {
  if (set_comm(comm->bootstrap, NULL))
    poll_engines(comm);
}

static galop_status_t poll_family_locked(galop_bootstrap_t *root) {
  galop_status_t status = GALOP_OK;
  FOR_EACH_IN_FAMILY(root, member) {
    galop_status_t found = member->comm ? poll_engines(member->comm) : GALOP_OK;
    if (found != GALOP_OK)
      status = found;
  }
  return status;
}

static galop_status_t poll_family(void *context) {
  galop_bootstrap_t *root = ((galop_comm_t *)context)->bootstrap->root;
  pthread_mutex_lock(&root->family_lock);
  galop_status_t status = poll_family_locked(root);
  pthread_mutex_unlock(&root->family_lock);
  return status == GALOP_OK ? bootstrap_check(root) : status;
}

void comms_stop_stuck_work(galop_bootstrap_t *root) {
  if (pthread_mutex_trylock(&root->family_lock) != 0) /* a wait inside a reset has led here */
    return;
  poll_family_locked(root);
  pthread_mutex_unlock(&root->family_lock);
}

galop_status_t galop_comm_sync(galop_comm_t *comm, galop_stream_t *stream) {
  REQUIRE(comm);
  if (galop_stream_device(stream).device_type == kDLCPU)
    stream = comm_last_stream(comm);
  if (!stream)
    return bootstrap_abort_on(comm->bootstrap, comm_check(comm));
  galop_status_t status = poll_family(comm);
  if (status == GALOP_OK) /* a little past the kernels' own deadline, whose error names the rank */
    status = stream_drain(stream, comm->bootstrap->timeout_ns + SECOND, poll_family, comm);
  if (status == GALOP_OK && stream == comm->last_stream) {
    comm->last_stream = NULL;
    galop_release(stream);
  }
  if (status == GALOP_OK && (status = poll_family(comm)) == GALOP_OK)
    return GALOP_OK;
  char cause[MESSAGE_BYTES] = "";
  text_append(cause, sizeof cause, "%s", galop_error_message());
  bootstrap_abort_on(comm->bootstrap, status);
  poll_family(comm); /* which now stops the work that is stuck */
  return GALOP_FAIL(status, "%s", cause);
}

static galop_status_t reset_member(galop_bootstrap_t *member) {
  galop_comm_t *comm = member->comm;
  bootstrap_reset(member);
  if (!comm)
    return GALOP_OK;
  if (comm->shm)
    shm_reset(comm->shm);
  else
    cluster_reset(comm->cluster);
  FOR_EACH_ENGINE(comm, reset)
    GALOP_TRY(engine->backend->reset(comm, engine->state));
  return GALOP_OK;
}

static galop_status_t resume_member(galop_bootstrap_t *member) {
  galop_comm_t *comm = member->comm;
  if (!comm)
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
  pthread_mutex_lock(&root->family_lock);
  FOR_EACH_IN_FAMILY(root, member)
    status = status == GALOP_OK ? step(member) : status;
  pthread_mutex_unlock(&root->family_lock);
  return status;
}

galop_status_t comms_reset(galop_bootstrap_t *root) {
  return for_each_member(root, reset_member);
}

galop_status_t comms_resume(galop_bootstrap_t *root) {
  return for_each_member(root, resume_member);
}
