#include "comm/cuda/mailboxes.h"

#include "base/object.h"
#include "comm/cuda/kernels.h"
#include "comm/meeting.h"
#include "device/cuda_driver.h"
#include "symmetric/cuda_symmetric.h"

#include <string.h>

galop_status_t mailboxes_reset(galop_comm_t *comm, void *state) {
  const mailboxes_t *self = state;
  if (!self)
    return GALOP_OK;
  memset(self->team.report, 0, sizeof *self->team.report);
  GALOP_TRY(galop_fill(self->team.own, 0, offsetof(mailbox_t, stages), self->stream));
  return galop_stream_sync(self->stream, 0);
}

static void destroy_mailboxes(void *state) {
  mailboxes_t *self = state;
  if (self->team.report) /* first, as this waits for our kernels */
    CUDA_RESULT(galop_stream_device(self->stream).device_id, cuMemFreeHost, self->team.report);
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
  return mailboxes_reset(comm, self);
}

static galop_status_t probe(const mailboxes_t *self, kernel_id_t step) {
  GALOP_TRY(kernels_launch(step, 1, self->team.size, &self->team, self->stream));
  GALOP_TRY(galop_stream_sync(self->stream, 0));
  if (self->team.report->verdict == VERDICT_NONE)
    return GALOP_OK;
  return GALOP_FAIL(GALOP_ERR_UNAVAILABLE, "a test transfer with the GPU of rank %d did not arrive",
                    self->team.report->peer);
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

galop_status_t mailboxes_open(galop_comm_t *comm, void *seed, void **state) {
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
  RETURN_OBJECT(connect_ranks(self, comm), self, state);
}

/* A rank may end once it has done its part, so it is lost only if a kernel awaits it afterwards. */
static galop_status_t check_awaited(const galop_comm_t *comm, mailboxes_t *self) {
  uint32_t *awaited = &self->team.report->awaited,
           seen = __atomic_load_n(awaited, __ATOMIC_RELAXED);
  if (!seen)
    return GALOP_OK;
  galop_status_t status = bootstrap_check_present(comm->bootstrap, (int)seen - 1);
  bool was_gone = self->found_gone >> seen & 1;
  self->found_gone |= (uint32_t)(status != GALOP_OK) << seen;
  __atomic_store_n(awaited, 0, __ATOMIC_RELAXED);
  return was_gone ? status : GALOP_OK;
}

galop_status_t mailboxes_poll(galop_comm_t *comm, void *state) {
  if (!state)
    return GALOP_OK;
  report_t *report = ((mailboxes_t *)state)->team.report;
  if (comm_work_may_be_stuck(comm))
    __atomic_store_n(&report->stop, 1, __ATOMIC_RELAXED);
  uint32_t verdict = __atomic_load_n(&report->verdict, __ATOMIC_ACQUIRE);
  if (verdict == VERDICT_NONE || verdict == VERDICT_STOPPED)
    return report->stop ? GALOP_OK : check_awaited(comm, state);
  signature_t ours = {.words = {report->ours[0], report->ours[1]}};
  signature_t theirs = {.words = {report->theirs[0], report->theirs[1]}};
  if (verdict == VERDICT_LATE) {
    galop_status_t status = bootstrap_fail_late(comm->bootstrap, report->peer);
    return GALOP_FAIL(status, "%s: %s", signature_text(&ours).text, galop_error_message());
  }
  /* This rank's queued kernels now end at once, so its peers' must be stopped too. */
  galop_status_t status = fail_disagreement(comm->bootstrap->rank, &ours, report->peer, &theirs);
  board_raise_outside(comm->bootstrap->board, comm->bootstrap->root->rank, status,
                      galop_error_message());
  return status;
}
