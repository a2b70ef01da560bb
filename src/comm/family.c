#include "comm/family.h"

#include "base/object.h"
#include "device/device.h"

#include <pthread.h>

struct family {
  galop_object_t header;
  pthread_mutex_t lock;
  galop_comm_t *members;
};

static void destroy_family(void *self) {
  pthread_mutex_destroy(&((family_t *)self)->lock);
}

galop_status_t family_create(family_t **out) {
  static const galop_class_t family_class = {"family", destroy_family};
  family_t *family = object_new(&family_class, sizeof *family);
  if (!family)
    return FAIL_MEMORY();
  pthread_mutex_init(&family->lock, NULL);
  *out = family;
  return GALOP_OK;
}

void family_join(family_t *family, galop_comm_t *comm) {
  comm->family = galop_retain(family);
  pthread_mutex_lock(&family->lock);
  comm->next_in_family = family->members;
  family->members = comm;
  pthread_mutex_unlock(&family->lock);
}

void family_leave(galop_comm_t *comm) {
  if (!comm->family)
    return;
  pthread_mutex_lock(&comm->family->lock);
  galop_comm_t **link = &comm->family->members;
  while (*link != comm)
    link = &(*link)->next_in_family;
  *link = comm->next_in_family;
  pthread_mutex_unlock(&comm->family->lock);
  FOR_EACH_ENGINE(comm, poll)
    engine->backend->poll(comm, engine->state);
  galop_release(comm->family);
}

static galop_status_t poll_family(void *context) {
  galop_comm_t *comm = context;
  galop_status_t status = GALOP_OK;
  pthread_mutex_lock(&comm->family->lock);
  for (galop_comm_t *member = comm->family->members; member; member = member->next_in_family)
    FOR_EACH_ENGINE(member, poll) {
      galop_status_t found = engine->backend->poll(member, engine->state);
      if (found != GALOP_OK)
        status = bootstrap_abort_on(comm->bootstrap, found);
    }
  pthread_mutex_unlock(&comm->family->lock);
  return status == GALOP_OK ? bootstrap_check(comm->bootstrap) : status;
}

void comm_stop_stuck_work(galop_comm_t *comm) {
  if (pthread_mutex_trylock(&comm->family->lock) != 0) /* a wait inside a reset has led here */
    return;
  for (galop_comm_t *member = comm->family->members; member; member = member->next_in_family)
    FOR_EACH_ENGINE(member, poll)
      engine->backend->poll(member, engine->state);
  pthread_mutex_unlock(&comm->family->lock);
}

galop_status_t galop_comm_sync(galop_comm_t *comm, galop_stream_t *stream) {
  REQUIRE(comm);
  if (galop_stream_device(stream).device_type == kDLCPU)
    return bootstrap_check(comm->bootstrap);
  galop_status_t status = poll_family(comm);
  if (status == GALOP_OK) /* a little past the kernels' own deadline, whose error names the rank */
    status = stream_drain(stream, comm->bootstrap->timeout_ns + SECOND, poll_family, comm);
  if (status == GALOP_OK && (status = poll_family(comm)) == GALOP_OK)
    return GALOP_OK;
  char cause[MESSAGE_BYTES] = "";
  text_append(cause, sizeof cause, "%s", galop_error_message());
  bootstrap_abort_on(comm->bootstrap, status);
  poll_family(comm); /* which now stops the work that is stuck */
  return GALOP_FAIL(status, "%s", cause);
}

galop_status_t comm_reset_family(galop_comm_t *comm) {
  galop_status_t status = GALOP_OK;
  pthread_mutex_lock(&comm->family->lock);
  for (galop_comm_t *member = comm->family->members; member; member = member->next_in_family) {
    bootstrap_reset(member->bootstrap);
    if (member->shm)
      shm_reset(member->shm);
    else
      cluster_reset(member->cluster);
    FOR_EACH_ENGINE(member, reset)
      status = status == GALOP_OK ? engine->backend->reset(member, engine->state) : status;
  }
  pthread_mutex_unlock(&comm->family->lock);
  return status;
}

galop_status_t comm_resume_family(galop_comm_t *comm) {
  galop_status_t status = GALOP_OK;
  pthread_mutex_lock(&comm->family->lock);
  for (galop_comm_t *member = comm->family->members; member; member = member->next_in_family)
    FOR_EACH_ENGINE(member, resume)
      status = status == GALOP_OK ? engine->backend->resume(member, engine->state) : status;
  pthread_mutex_unlock(&comm->family->lock);
  return status;
}
