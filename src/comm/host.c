#include "comm/host.h"

#include "base/trace.h"
#include "comm/post.h"

static void stop_gpu_work(galop_comm_t *comm) {
  FOR_EACH_ENGINE(comm, abort)
    engine->backend->abort(comm, engine->state);
}

galop_status_t comm_progress(galop_comm_t *comm) {
  galop_status_t status = GALOP_OK;
  /* One that a session has given up for good fails when it is used, and not the session meanwhile.
   */
  bool is_given_up =
      bootstrap_is_in_session(comm->bootstrap) && failure_is_written(comm->bootstrap->failure);
  FOR_EACH_ENGINE(comm, progress) {
    galop_status_t found = is_given_up ? GALOP_OK : engine->backend->progress(comm, engine->state);
    if (found != GALOP_OK)
      status = bootstrap_abort_on(comm->bootstrap, found);
  }
  if (bootstrap_has_failed(comm->bootstrap))
    stop_gpu_work(comm);
  return status;
}

galop_status_t galop_comm_status(galop_comm_t *comm) {
  REQUIRE(comm);
  GALOP_TRY(comm_progress(comm));
  if (comm->bootstrap->network)
    network_drain(comm->bootstrap->network);
  return bootstrap_check(comm->bootstrap);
}

void galop_comm_abort(galop_comm_t *comm, const char *reason) {
  if (!comm)
    return;
  bootstrap_stop(comm->bootstrap, GALOP_ERR_CANCELLED, reason ? reason : "no reason was given");
  stop_gpu_work(comm);
}

/* Once one rank is slow to answer, all are asked, so that a loop over them waits only once. */
static bool is_silent(const galop_bootstrap_t *ranks, int rank) {
  if (!network_finds_silent(ranks->network, ranks->root_ranks[rank], 0))
    return false;
  for (int other = 0; other < ranks->size; other++)
    network_ask(ranks->network, ranks->root_ranks[other]);
  return network_finds_silent(ranks->network, ranks->root_ranks[rank], ranks->timeout_ns);
}

bool galop_comm_rank_is_lost(const galop_comm_t *comm, int rank) {
  if (!comm || rank < 0 || rank >= comm->bootstrap->size)
    return false;
  const galop_bootstrap_t *ranks = comm->bootstrap;
  return (ranks->network && network_outlasts_ranks(ranks->network) && is_silent(ranks, rank)) ||
         bootstrap_check_present(ranks, rank) != GALOP_OK;
}

galop_status_t comm_fail_in(galop_comm_t *comm, operation_t operation, galop_status_t status) {
  galop_error_set("%s: %s", operation_name(operation), galop_error_message());
  bootstrap_abort_on(comm->bootstrap, status);
  stop_gpu_work(comm);
  return status;
}

galop_status_t comm_barrier_as(galop_comm_t *comm, operation_t operation) {
  galop_status_t status = comm_enter(comm);
  bootstrap_count_operation(comm->bootstrap);
  signature_t signature = {.words = {operation}};
  int64_t began_ns = trace_is_on() ? trace_enter(operation_name(operation)) : 0;
  if (status == GALOP_OK)
    status = comm_checked_barrier(comm, &signature);
  if (began_ns)
    trace_leave(began_ns, EVENT_COLLECTIVE, &signature, sizeof signature);
  return status == GALOP_OK ? GALOP_OK : comm_fail_in(comm, operation, status);
}

static galop_status_t pass_signal(galop_comm_t *comm, const signature_t *signature, bool sends) {
  host_transfer_t signal = {*signature, signature->root, TAG_SIGNAL, .sends = sends};
  return comm_has_posted(comm) ? post_signal(comm, &signal)
                               : matcher_run_alone(comm->matcher, &signal);
}

galop_status_t comm_signal(galop_comm_t *comm, const signature_t *signature) {
  return pass_signal(comm, signature, true);
}

galop_status_t comm_await_signal(galop_comm_t *comm, const signature_t *signature) {
  return pass_signal(comm, signature, false);
}

bool comm_work_may_be_stuck(const galop_comm_t *comm) {
  const galop_bootstrap_t *bootstrap = comm->bootstrap;
  const failure_t *cause = bootstrap_is_aborted(bootstrap) ? bootstrap_cause(bootstrap) : NULL;
  return cause && (cause->position == 0 || status_page_failed_by(bootstrap->page, 0) ||
                   cause->status == GALOP_ERR_DEVICE || cause->status == GALOP_ERR_TIMEOUT ||
                   cause->status == GALOP_ERR_PEER_LOST);
}
