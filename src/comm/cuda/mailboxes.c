#include "comm/cuda/mailboxes.h"

#include "base/object.h"
#include "comm/cuda/annex.h"
#include "comm/cuda/kernels.h"
#include "comm/cuda/watch.h"
#include "comm/poison.h"
#include "comm/streams.h"
#include "device/cuda_driver.h"
#include "device/cuda_extras.h"
#include "symmetric/cuda_symmetric.h"

#include <string.h>

_Static_assert(sizeof(mailbox_t) <= 2 << 20, "a mailbox takes one page of GPU memory");

static galop_status_t finish_work(const mailboxes_t *self, galop_stream_t *stream) {
  return stream ? stream_drain(stream, self->comm->bootstrap->timeout_ns, NULL, NULL) : GALOP_OK;
}

static galop_status_t clear(mailboxes_t *self) {
  mailbox_t *own = self->team.own;
  annex_t *annex = annex_of(self, self->team.rank);
  GALOP_TRY(galop_fill(own, 0, offsetof(mailbox_t, lanes), self->stream));
  GALOP_TRY(galop_fill(own->lanes, SENTINEL_BYTE, sizeof own->lanes, self->stream));
  if (annex)
    GALOP_TRY(galop_fill(annex->lanes, SENTINEL_BYTE, sizeof annex->lanes, self->stream));
  return finish_work(self, self->stream);
}

galop_status_t mailboxes_reset(galop_comm_t *comm, void *state) {
  mailboxes_t *self = state;
  if (!self)
    return GALOP_OK;
  GALOP_TRY(finish_work(self, self->driven));
  watchdog_pause(self->watchdog);
  annex_finish_serving(self);
  memset(mailboxes_report(self), 0, sizeof(report_t));
  memset(&self->page->hosts[self->team.rank], 0, sizeof(host_status_t));
  self->overdue_looks = 0;
  watchdog_resume(self->watchdog);
  return clear(self);
}

/* The watchdog ends any wait for a peer, so only other work can keep these streams busy. */
static bool finish_all_work(const mailboxes_t *self) {
  bool cancellable = wait_set_cancellable(false);
  bool is_idle = comm_await_work(self->comm, self->comm->bootstrap->timeout_ns + SECOND, NULL,
                                 NULL) != GALOP_ERR_TIMEOUT &&
                 finish_work(self, self->driven) != GALOP_ERR_TIMEOUT;
  wait_set_cancellable(cancellable);
  return is_idle;
}

static void destroy_mailboxes(void *state) {
  mailboxes_t *self = state;
  bool is_idle = !self->watchdog || finish_all_work(self);
  galop_release(self->watchdog);
  annex_finish_serving(self);
  galop_release(self->stream);
  galop_release(self->driven);
  for (int route = 0; route < 2 * CUDA_MAX_RANKS; route++)
    galop_release(self->driven_ends[route % 2][route / 2]);
  if (!is_idle) { /* kernels may yet run, so their memory stays */
    watch_stop_kernels(self, CAUSE(VERDICT_STOPPED, 0));
    return;
  }
  galop_release(self->memory);
  galop_release(self->annexes);
  galop_release(self->region);
}

static galop_status_t prepare(mailboxes_t *self, galop_comm_t *comm) {
  team_t *team = &self->team;
  void *page;
  GALOP_TRY(cuda_pin_region(self->region, comm->device.device_id, &page));
  self->page = self->region->base;
  *team = (team_t){.own = self->memory->peers[comm->bootstrap->rank].address,
                   .rank = comm->bootstrap->rank,
                   .size = comm->bootstrap->size,
                   .report = &((shared_page_t *)page)->reports[comm->bootstrap->rank]};
  for (int rank = 0; rank < team->size; rank++)
    team->mailboxes[rank] = self->memory->peers[rank].address;
  GALOP_TRY(galop_stream_borrow(comm->device, NULL, &self->stream));
  GALOP_TRY(clear(self));
  return watchdog_start(watch_look, self, &self->watchdog);
}

static galop_status_t probe(const mailboxes_t *self, kernel_id_t step) {
  GALOP_TRY(kernels_launch(step, 1, self->team.size, &self->team, self->stream));
  GALOP_TRY(finish_work(self, self->stream));
  uint32_t cause = mailboxes_report(self)->cause;
  if (!cause)
    return GALOP_OK;
  return GALOP_FAIL(GALOP_ERR_MISMATCH, "a test transfer with the GPU of rank %d did not arrive",
                    CULPRIT_OF(cause));
}

/* Some hosts grant peer access and then lose the data, so only a real transfer counts. */
static galop_status_t connect_ranks(mailboxes_t *self, galop_comm_t *comm) {
  galop_bootstrap_t *bootstrap = comm->bootstrap;
  int gpu = comm->device.device_id;
  GALOP_TRY(symmetric_create(bootstrap, gpu, sizeof(mailbox_t), &self->memory));
  GALOP_TRY(symmetric_reserve(bootstrap, gpu, annex_bytes(bootstrap->size), &self->annexes));
  GALOP_TRY(bootstrap_share_region(bootstrap, sizeof(shared_page_t), &self->region));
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

team_t mailboxes_team_for(const mailboxes_t *self, const collective_t *c, uint64_t position) {
  team_t team = self->team;
  team.header[HEADER_CALL] = c->signature.words[0];
  team.header[HEADER_COUNT] = c->signature.words[1];
  team.timeout_ns = (uint64_t)c->timeout_ns;
  team.position = position;
  team.poison = poison_of(c->signature.dtype);
  return team;
}

galop_status_t mailboxes_wait_at_gate(const mailboxes_t *self, galop_stream_t *stream) {
  CUdeviceptr gate = to_device_address(&self->team.report->gate);
  CUstreamBatchMemOpParams steps[2] = {
      {.waitValue = {.operation = CU_STREAM_MEM_OP_WAIT_VALUE_32,
                     .address = gate,
                     .value = 1,
                     .flags = CU_STREAM_WAIT_VALUE_EQ}},
      {.writeValue = {.operation = CU_STREAM_MEM_OP_WRITE_VALUE_32, .address = gate}}};
  return CUDA_CALL(stream->device.device_id, cuStreamBatchMemOp, stream->handle, LENGTH(steps),
                   steps, 0);
}
