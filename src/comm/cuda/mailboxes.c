#include "comm/cuda/mailboxes.h"

#include "base/object.h"
#include "comm/cuda/kernels.h"
#include "comm/host.h"
#include "device/cuda_driver.h"
#include "device/device.h"
#include "symmetric/cuda_symmetric.h"

#include <string.h>

static galop_status_t finish_work(const mailboxes_t *self) {
  return stream_drain(self->stream, self->comm->bootstrap->timeout_ns, NULL, NULL);
}

galop_status_t mailboxes_reset(galop_comm_t *comm, void *state) {
  mailboxes_t *self = state;
  if (!self)
    return GALOP_OK;
  watchdog_pause(self->watchdog);
  memset(self->team.report, 0, sizeof *self->team.report);
  self->overdue_looks = 0;
  watchdog_resume(self->watchdog);
  GALOP_TRY(galop_fill(self->team.own, 0, offsetof(mailbox_t, stages), self->stream));
  return finish_work(self);
}

/* A rank may end once it has done its part, so it is lost only if a kernel awaits it afterwards. */
static uint32_t find_lost_rank(mailboxes_t *self, uint32_t awaited) {
  if (self->found_gone >> awaited & 1)
    return CAUSE(VERDICT_LOST, awaited - 1);
  if (bootstrap_check_present(self->comm->bootstrap, (int)awaited - 1) != GALOP_OK) {
    self->found_gone |= 1U << awaited;
    __atomic_store_n(&self->team.report->awaited, 0, __ATOMIC_RELAXED); /* that was before */
  }
  return 0;
}

/* The job may have been stopped and just continued, so the late rank gets a moment more. */
static uint32_t find_late_rank(mailboxes_t *self) {
  const int grace_looks = 4;
  uint32_t overdue = __atomic_exchange_n(&self->team.report->overdue, 0, __ATOMIC_RELAXED);
  self->overdue_looks = overdue ? self->overdue_looks + 1 : MAX(self->overdue_looks - 1, 0);
  return self->overdue_looks > grace_looks ? overdue : 0;
}

static void stop_hopeless_waits(void *state) {
  mailboxes_t *self = state;
  report_t *report = self->team.report;
  uint32_t cause = find_late_rank(self);
  uint32_t awaited = __atomic_exchange_n(&report->awaited, 0, __ATOMIC_RELAXED);
  if (awaited && watchdog_sees_failure(self->comm))
    cause = CAUSE(VERDICT_STOPPED, 0);
  else if (awaited && !cause)
    cause = find_lost_rank(self, awaited);
  if (cause)
    __atomic_store_n(&report->stop, cause, __ATOMIC_RELAXED);
}

static void destroy_mailboxes(void *state) {
  mailboxes_t *self = state;
  galop_release(self->watchdog);
  if (self->team.report) { /* before the memory, as freeing it waits for our kernels */
    __atomic_store_n(&self->team.report->is_unwatched, true, __ATOMIC_RELAXED);
    CUDA_RESULT(galop_stream_device(self->stream).device_id, cuMemFreeHost, self->team.report);
  }
  galop_release(self->memory);
  galop_release(self->stream);
}

static galop_status_t prepare(mailboxes_t *self, galop_comm_t *comm) {
  team_t *team = &self->team;
  *team = (team_t){.own = self->memory->peers[comm->bootstrap->rank].address,
                   .rank = comm->bootstrap->rank,
                   .size = comm->bootstrap->size,
                   .lane_packets = lane_packets(comm->bootstrap->size),
                   .admits_at_once = !comm->topology.gpu_is_shared,
                   .timeout_ns = (uint64_t)comm->bootstrap->timeout_ns};
  for (int rank = 0; rank < team->size; rank++) {
    size_t lane = (size_t)(team->rank - (team->rank > rank));
    team->mailboxes[rank] = self->memory->peers[rank].address;
    if (rank != team->rank)
      team->lanes_out[rank - (rank > team->rank)] =
          &team->mailboxes[rank]->lanes[0][lane * team->lane_packets];
  }
  GALOP_TRY(galop_stream_borrow(comm->device, NULL, &self->stream));
  GALOP_TRY(CUDA_CALL(comm->device.device_id, cuMemHostAlloc, (void **)&team->report,
                      sizeof *team->report, CU_MEMHOSTALLOC_PORTABLE | CU_MEMHOSTALLOC_DEVICEMAP));
  memset(team->report, 0, sizeof *team->report);
  GALOP_TRY(watchdog_start(stop_hopeless_waits, self, &self->watchdog));
  return mailboxes_reset(comm, self);
}

static galop_status_t probe(const mailboxes_t *self, kernel_id_t step) {
  GALOP_TRY(kernels_launch(step, 1, self->team.size, &self->team, self->stream));
  GALOP_TRY(finish_work(self));
  if (!self->team.report->cause)
    return GALOP_OK;
  return GALOP_FAIL(GALOP_ERR_MISMATCH, "a test transfer with the GPU of rank %d did not arrive",
                    CULPRIT_OF(self->team.report->cause));
}

/* Some hosts grant peer access and then lose the data, so only a real transfer counts. */
static galop_status_t connect_ranks(mailboxes_t *self, galop_comm_t *comm) {
  galop_bootstrap_t *bootstrap = comm->bootstrap;
  size_t bytes =
      offsetof(mailbox_t, slots) + (size_t)bootstrap->size * sizeof *self->team.own->slots;
  GALOP_TRY(symmetric_create(bootstrap, comm->device.device_id, bytes, &self->memory));
  GALOP_TRY(bootstrap_agree(bootstrap, prepare(self, comm)));
  GALOP_TRY(bootstrap_agree(bootstrap, probe(self, KERNEL_PROBE_WRITE)));
  return bootstrap_agree(bootstrap, probe(self, KERNEL_PROBE_CHECK));
}

galop_status_t mailboxes_open(galop_comm_t *comm, void **state) {
  static const galop_class_t mailboxes_class = {"mailboxes", destroy_mailboxes};
  int size = comm->bootstrap->size;
  if (size > CUDA_MAX_RANKS)
    return GALOP_FAIL(GALOP_ERR_UNAVAILABLE, "the cuda back end takes up to %d ranks, not %d",
                      CUDA_MAX_RANKS, size);
  if (size == 1)
    return GALOP_OK;
  mailboxes_t *self = object_new(&mailboxes_class, sizeof *self);
  if (!self)
    return bootstrap_abort_on(comm->bootstrap, FAIL_MEMORY());
  self->comm = comm;
  RETURN_OBJECT(connect_ranks(self, comm), self, state);
}

static galop_status_t fail_with_cause(galop_comm_t *comm, const report_t *report, uint32_t cause) {
  galop_bootstrap_t *bootstrap = comm->bootstrap;
  signature_t ours = {.words = {report->ours[0], report->ours[1]}};
  signature_t theirs = {.words = {report->theirs[0], report->theirs[1]}};
  int culprit = CULPRIT_OF(cause);
  if (VERDICT_OF(cause) == VERDICT_MISMATCH) {
    /* This rank's queued kernels now end at once, so its peers' must be stopped too. */
    galop_status_t status = fail_disagreement(bootstrap->rank, &ours, culprit, &theirs);
    bootstrap_stop(bootstrap, status, galop_error_message());
    return status;
  }
  if (VERDICT_OF(cause) == VERDICT_STOPPED)
    return bootstrap_fail_aborted(bootstrap);
  galop_status_t status =
      VERDICT_OF(cause) == VERDICT_LOST ? bootstrap_check_present(bootstrap, culprit) : GALOP_OK;
  if (status == GALOP_OK)
    status = bootstrap_fail_late(bootstrap, culprit);
  return GALOP_FAIL(status, "%s: %s", signature_text(&ours).text, galop_error_message());
}

galop_status_t mailboxes_poll(galop_comm_t *comm, void *state) {
  if (!state)
    return GALOP_OK;
  report_t *report = ((mailboxes_t *)state)->team.report;
  if (comm_work_may_be_stuck(comm))
    __atomic_store_n(&report->stop, CAUSE(VERDICT_STOPPED, 0), __ATOMIC_RELAXED);
  uint32_t cause = __atomic_load_n(&report->cause, __ATOMIC_ACQUIRE);
  return cause ? fail_with_cause(comm, report, cause) : GALOP_OK;
}
