/* A communicator's handle, what it tells, and its end. */
#include "comm.h"

#include "error.h"

#include <stdlib.h>

static comm_t *handles;
static pthread_mutex_t handles_lock = PTHREAD_MUTEX_INITIALIZER;

galop_status_t comm_new(const gpu_t *gpu, comm_t **out) {
  comm_t *comm = calloc(1, sizeof *comm);
  if (!comm)
    return FAIL_MEMORY();
  comm->gpu = *gpu;
  comm->references = 1;
  pthread_mutex_init(&comm->lock, NULL);
  pthread_mutex_lock(&handles_lock);
  comm->next = handles;
  handles = comm;
  pthread_mutex_unlock(&handles_lock);
  *out = comm;
  return GALOP_OK;
}

galop_status_t comm_make_ready(comm_t *comm) {
  if (comm->ours) {
    comm->rank = galop_comm_rank(comm->ours);
    comm->size = galop_comm_size(comm->ours);
  } else {
    GALOP_TRY(REAL(ncclCommUserRank, comm->theirs, &comm->rank));
    GALOP_TRY(REAL(ncclCommCount, comm->theirs, &comm->size));
  }
  comm->is_ready = true;
  return GALOP_OK;
}

static galop_status_t take(comm_t *comm, bool withdraws) {
  pthread_mutex_lock(&handles_lock);
  comm_t **link = &handles;
  while (*link && *link != comm)
    link = &(*link)->next;
  bool found = *link;
  if (found && withdraws)
    *link = comm->next;
  else if (found)
    comm->references++;
  pthread_mutex_unlock(&handles_lock);
  return found ? GALOP_OK
               : GALOP_FAIL(GALOP_ERR_ARGUMENT, "the communicator is %s",
                            comm ? "not one of Galop's, or has been destroyed" : "NULL");
}

galop_status_t comm_enter(comm_t *comm) {
  GALOP_TRY(take(comm, false));
  if (comm->is_ready)
    return GALOP_OK;
  comm_leave(comm);
  return GALOP_FAIL(GALOP_ERR_STATE, "the communicator's group has not ended, or has failed");
}

galop_status_t comm_withdraw(comm_t *comm) {
  return take(comm, true);
}

void comm_leave(comm_t *comm) {
  if (!comm || --comm->references > 0)
    return;
  galop_release(comm->ours);
  galop_release(comm->scratch);
  free(comm->factors);
  free(comm);
}

static ncclResult_t tell(comm_t *comm, size_t field, int *out) {
  REQUIRE(out);
  galop_status_t status = comm_enter(comm);
  if (status == GALOP_OK) {
    memcpy(out, (char *)comm + field, sizeof *out);
    comm_leave(comm);
  }
  return to_result(status);
}

EXPORT(ncclCommCount, ncclComm_t comm, int *out) {
  return tell(comm, offsetof(comm_t, size), out);
}

EXPORT(ncclCommUserRank, ncclComm_t comm, int *out) {
  return tell(comm, offsetof(comm_t, rank), out);
}

EXPORT(ncclCommCuDevice, ncclComm_t comm, int *out) {
  return tell(comm, offsetof(comm_t, gpu.device.device_id), out);
}

static galop_status_t queued_work_status(comm_t *comm) {
  if (comm->ours)
    return galop_comm_status(comm->ours);
  ncclResult_t result;
  GALOP_TRY(REAL(ncclCommGetAsyncError, comm->theirs, &result));
  return result == ncclInProgress ? GALOP_OK : real_status(result, "queued work");
}

EXPORT(ncclCommGetAsyncError, ncclComm_t comm, ncclResult_t *out) {
  REQUIRE(out);
  galop_status_t status = take(comm, false);
  if (status == GALOP_OK) {
    *out = comm->is_ready ? to_result(queued_work_status(comm)) : ncclInProgress;
    comm_leave(comm);
  }
  return to_result(status);
}

/* The real NCCL does this as it destroys. */
static galop_status_t finish_work(comm_t *comm) {
  return comm->ours ? galop_comm_sync(comm->ours, NULL) : GALOP_OK;
}

static void stop_work(comm_t *comm, const char *call) {
  if (comm->ours)
    galop_comm_abort(comm->ours, call);
}

EXPORT(ncclCommFinalize, ncclComm_t comm) {
  galop_status_t status = comm_enter(comm);
  if (status != GALOP_OK)
    return to_result(status);
  ncclResult_t result = to_result(finish_work(comm));
  comm_leave(comm);
  return result;
}

EXPORT(ncclCommRevoke, ncclComm_t comm, int flags) {
  galop_status_t status = comm_enter(comm);
  if (status != GALOP_OK)
    return to_result(status);
  stop_work(comm, "a rank called ncclCommRevoke");
  if (comm->theirs)
    status = GALOP_FAIL(GALOP_ERR_UNAVAILABLE, "ncclCommRevoke needs all ranks on one host");
  ncclResult_t result = to_result(status);
  comm_leave(comm);
  return result;
}

static ncclResult_t destroy(comm_t *comm, bool aborts) {
  if (!comm)
    return ncclSuccess;
  galop_status_t status = comm_withdraw(comm);
  if (status != GALOP_OK)
    return to_result(status);
  if (comm->is_ready && comm->theirs)
    status = aborts ? REAL(ncclCommAbort, comm->theirs) : REAL(ncclCommDestroy, comm->theirs);
  else if (comm->is_ready && aborts)
    stop_work(comm, "a rank called ncclCommAbort");
  else if (comm->is_ready && galop_comm_status(comm->ours) == GALOP_OK)
    status = finish_work(comm);
  ncclResult_t result = to_result(status);
  comm_leave(comm);
  return result;
}

EXPORT(ncclCommDestroy, ncclComm_t comm) {
  return destroy(comm, false);
}

EXPORT(ncclCommAbort, ncclComm_t comm) {
  return destroy(comm, true);
}
