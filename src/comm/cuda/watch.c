#include "comm/cuda/watch.h"

#include "comm/cuda/annex.h"
#include "comm/cuda/transfers.h"
#include "comm/host.h"

/* Kernels share a report's fields, so these have no C type of their own. */
#define LOAD(field) __atomic_load_n(&(field), __ATOMIC_ACQUIRE)
#define STORE(field, value) __atomic_store_n(&(field), value, __ATOMIC_RELEASE)
#define TAKE(field) __atomic_exchange_n(&(field), 0, __ATOMIC_ACQ_REL)

void watch_stop_kernels(const mailboxes_t *self, uint32_t cause) {
  STORE(mailboxes_report(self)->stop, cause);
  STORE(mailboxes_report(self)->gate, 1);
}

/* A rank that has failed queues no more, so its peers' kernels may wait in vain. But in a session,
 * those of earlier calls must still finish. */
void watch_abort(galop_comm_t *comm, void *state) {
  const mailboxes_t *self = state;
  const galop_bootstrap_t *bootstrap = comm->bootstrap;
  if (!self || !bootstrap_is_aborted(bootstrap))
    return;
  if (comm_work_may_be_stuck(comm)) {
    watch_stop_kernels(self, CAUSE(VERDICT_STOPPED, 0));
    return;
  }
  uint64_t position = bootstrap_is_in_session(bootstrap) ? bootstrap->page->failed_at : 1;
  STORE(mailboxes_report(self)->stop_from, position == NO_FAILURE ? 0 : position);
  STORE(mailboxes_report(self)->gate, 1);
}

static galop_status_t fail_with_cause(galop_comm_t *comm, const report_t *report, uint32_t cause) {
  galop_bootstrap_t *bootstrap = comm->bootstrap;
  signature_t ours = {.words = {report->ours[0], report->ours[1]}};
  signature_t theirs = {.words = {report->theirs[0], report->theirs[1]}};
  int culprit = CULPRIT_OF(cause);
  if (VERDICT_OF(cause) == VERDICT_MISMATCH) {
    galop_status_t status =
        signature_equal(&ours, &theirs)
            ? GALOP_FAIL(GALOP_ERR_MISMATCH,
                         "ranks disagree: the counts of ranks %d and %d do not fit in %s",
                         bootstrap->rank, culprit, signature_text(&ours).text)
            : fail_disagreement(bootstrap->rank, &ours, culprit, &theirs);
    /* This rank's queued kernels now end at once, so its peers' must be stopped too. */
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

galop_status_t watch_progress(galop_comm_t *comm, void *state) {
  const report_t *report = state ? mailboxes_report(state) : NULL;
  uint32_t cause = report ? LOAD(report->cause) : 0;
  return cause ? fail_with_cause(comm, report, cause) : GALOP_OK;
}

/* A session's worker that is still in an earlier call may take as long as that call may. */
static bool is_behind(const galop_bootstrap_t *bootstrap, int peer) {
  return bootstrap_is_in_session(bootstrap) &&
         bootstrap->page->ranks[bootstrap->root_ranks[peer]].position <
             bootstrap_self(bootstrap)->position;
}

static bool gate_awaits(const report_t *report, int peer) {
  bool awaits = LOAD(report->gate_awaits[peer]);
  for (int queue = 0; queue < MAX_QUEUES; queue++)
    awaits |= LOAD(report->cursors[0][peer][queue].awaits_peer) ||
              LOAD(report->cursors[1][peer][queue].awaits_peer);
  return awaits;
}

/* A stream cannot keep a deadline. For a rank that is gone, the next kernel finds out the rest. */
static uint32_t watch_gate(mailboxes_t *self, report_t *report) {
  int late = -1;
  for (int peer = self->team.size - 1; peer >= 0; peer--) {
    if (!gate_awaits(report, peer))
      continue;
    if (bootstrap_check_present(self->comm->bootstrap, peer) != GALOP_OK)
      STORE(report->gate, 1);
    late = LOAD(report->excused[peer]) ? late : peer;
  }
  uint32_t reached = LOAD(report->gates_reached);
  bool is_same_wait = late >= 0 && reached == self->gates_reached;
  self->gate_waited_ns = is_same_wait ? self->gate_waited_ns + WATCHDOG_PERIOD_NS : 0;
  self->gates_reached = reached;
  bool is_overdue = reached && self->gate_waited_ns > LOAD(report->gate_timeout_ns);
  return is_overdue ? CAUSE(VERDICT_LATE, late) : 0;
}

/* A rank may end once it has done its part, so it is lost only if a kernel awaits it afterwards. */
static uint32_t find_lost_rank(mailboxes_t *self, report_t *report) {
  for (int peer = 0; peer < self->team.size; peer++) {
    if (!TAKE(report->awaited[peer]))
      continue;
    if (self->found_gone >> peer & 1)
      return CAUSE(VERDICT_LOST, peer);
    if (bootstrap_check_present(self->comm->bootstrap, peer) != GALOP_OK) {
      self->found_gone |= 1U << peer;
      STORE(report->awaited[peer], false); /* that was before */
    }
  }
  return 0;
}

/* The job may have been stopped and just continued, so the late rank gets a moment more. */
static uint32_t find_late_rank(mailboxes_t *self, report_t *report) {
  const int grace_looks = 4;
  uint32_t overdue = TAKE(report->overdue);
  self->overdue_looks = overdue ? self->overdue_looks + 1 : MAX(self->overdue_looks - 1, 0);
  return self->overdue_looks > grace_looks ? overdue : 0;
}

void watch_look(void *state) {
  mailboxes_t *self = state;
  galop_bootstrap_t *bootstrap = self->comm->bootstrap;
  report_t *report = mailboxes_report(self);
  annex_serve_peers(self);
  for (int peer = 0; peer < self->team.size; peer++)
    STORE(report->excused[peer], is_behind(bootstrap, peer));
  /* Only a receiver sees that a send does not fit. Raising that over MPI is for the rank's thread.
   */
  if (VERDICT_OF(LOAD(report->cause)) == VERDICT_MISMATCH && !bootstrap->network &&
      !bootstrap_has_failed(bootstrap))
    watch_progress(self->comm, self);
  uint32_t cause = find_lost_rank(self, report);
  cause = cause ? cause : find_late_rank(self, report);
  cause = cause || !self->comm->topology.gpu_is_shared ? cause : watch_gate(self, report);
  cause = cause || !transfers_are_stranded(self) ? cause : CAUSE(VERDICT_STOPPED, 0);
  if (bootstrap_is_aborted(bootstrap))
    watch_abort(self->comm, self);
  if (cause)
    watch_stop_kernels(self, cause);
}
