/* What a call does on the host, for CPU tensors and before it queues work on a GPU. All of it
 * blocks, and its collectives come after those that are posted. */
#ifndef GALOP_COMM_HOST_H
#define GALOP_COMM_HOST_H

#include "comm/comm.h"
#include "comm/queue.h"

/* Fails, and aborts the communicator, if its queued GPU work has failed. After any failure, stops
 * such work. Any thread may call it. */
galop_status_t comm_progress(galop_comm_t *comm);

/* Fails if the communicator is aborted, or its queued GPU work has failed. */
static inline galop_status_t comm_check(galop_comm_t *comm) {
  GALOP_TRY(bootstrap_check(comm->bootstrap));
  return comm->device.device_type == kDLCUDA ? comm_progress(comm) : GALOP_OK;
}

/* Aborts the communicator for a failure in `operation`. Returns `status`. */
galop_status_t comm_fail_in(galop_comm_t *comm, operation_t operation, galop_status_t status);

static inline bool comm_has_posted(const galop_comm_t *comm) {
  return atomic_load_explicit(&comm->bootstrap->posted, memory_order_acquire);
}

/* Begins a user's call. A thread that waits for a request may be inside one of its collectives when
 * its interrupt callback runs, as Python's signal handlers do. */
static inline galop_status_t comm_enter(galop_comm_t *comm) {
  if (comm_has_posted(comm) && queue_runs_job_here(comm->queue))
    return GALOP_FAIL(GALOP_ERR_STATE, "the communicator is in use by an outer call");
  return comm_check(comm);
}

static inline galop_status_t comm_follow_posted(galop_comm_t *comm) {
  return comm_has_posted(comm) ? queue_await_jobs(comm->queue) : GALOP_OK;
}

/* A planned collective on host memory. */
static inline galop_status_t comm_run_on_host(galop_comm_t *comm, const collective_t *c) {
  const engine_t *host = &comm->engines[HOST_ENGINE];
  GALOP_TRY(comm_follow_posted(comm));
  return host->backend->post(comm, host->state, c, 1);
}

/* These three are as in host_ops_t. */
static inline void comm_note_queued(galop_comm_t *comm, const signature_t *signature) {
  const engine_t *host = &comm->engines[HOST_ENGINE];
  host->backend->host->note_queued(host->state, signature);
}

static inline galop_status_t comm_checked_barrier(galop_comm_t *comm,
                                                  const signature_t *signature) {
  const engine_t *host = &comm->engines[HOST_ENGINE];
  GALOP_TRY(comm_follow_posted(comm));
  return host->backend->host->barrier(host->state, signature);
}

static inline galop_status_t comm_agree_on_counts(galop_comm_t *comm, collective_t *c) {
  const engine_t *host = &comm->engines[HOST_ENGINE];
  GALOP_TRY(comm_follow_posted(comm));
  return host->backend->host->agree_on_counts(host->state, c);
}

/* A barrier as an operation of its own: it is traced, and its failure aborts the communicator. */
galop_status_t comm_barrier_as(galop_comm_t *comm, operation_t operation);

/* A message with no data, to or from the rank in the signature's `root`. */
galop_status_t comm_signal(galop_comm_t *comm, const signature_t *signature);
galop_status_t comm_await_signal(galop_comm_t *comm, const signature_t *signature);

/* Whether it has failed in a way that may leave kernels waiting. After any other failure, every
 * kernel that was launched has its partners and will finish. */
bool comm_work_may_be_stuck(const galop_comm_t *comm);

#endif
