/* Aborting a bootstrap, and reporting why. */
#include "base/log.h"
#include "bootstrap/bootstrap.h"

#include <sched.h>

/* Outside a session. `position` only says whether this is a stop. */
static void raise_own(galop_bootstrap_t *bootstrap, uint64_t position, galop_status_t status,
                      const char *message) {
  const label_t none = {""};
  if (!failure_record(bootstrap->failure, bootstrap->rank, position, status, message, none)) {
    /* This rank's next call must fail too. The writer may have died, so the wait is bounded. */
    for (stopwatch_t waited = {0};
         !failure_is_written(bootstrap->failure) && stopwatch_read(&waited) < SECOND;)
      sched_yield();
    return;
  }
  if (position)
    log_line(LOG_ERROR, "rank %d: %s", bootstrap->rank, message);
  if (bootstrap->channel)
    channel_announce_failure(bootstrap->channel);
  for (int peer = 0; peer < bootstrap->size; peer++)
    eventcount_wake(bootstrap_wakeup(bootstrap, peer));
}

galop_status_t bootstrap_abort_on(galop_bootstrap_t *bootstrap, galop_status_t status) {
  if (status == GALOP_OK)
    return GALOP_OK;
  if (bootstrap_is_in_session(bootstrap)) {
    status_page_raise(bootstrap->page, bootstrap->root->rank, bootstrap_position(bootstrap), status,
                      galop_error_message());
  } else {
    failure_record(&bootstrap_self(bootstrap)->failure, bootstrap->root->rank, 1, status,
                   galop_error_message(), (label_t){""});
    raise_own(bootstrap->whole, 1, status, galop_error_message());
  }
  if (bootstrap->network)
    network_flush(bootstrap->network);
  return status;
}

void bootstrap_stop(galop_bootstrap_t *bootstrap, galop_status_t status, const char *message) {
  if (bootstrap_is_in_session(bootstrap))
    status_page_raise_outside(bootstrap->page, bootstrap->root->rank, status, message);
  else
    raise_own(bootstrap->whole, 0, status, message);
  if (bootstrap->network)
    network_flush(bootstrap->network);
}

void bootstrap_mark_lost(galop_bootstrap_t *root, int worker) {
  pthread_mutex_lock(&root->registry_lock);
  FOR_EACH_REGISTERED(root, member)
    for (int rank = 0; member != root && rank < member->size; rank++)
      if (member->root_ranks[rank] == worker)
        failure_record(member->failure, bootstrap_name(member, rank), 0, GALOP_ERR_PEER_LOST,
                       "its worker has died and been replaced since this was made", (label_t){""});
  pthread_mutex_unlock(&root->registry_lock);
}

const failure_t *bootstrap_cause(const galop_bootstrap_t *bootstrap) {
  if (failure_is_written(bootstrap->failure))
    return bootstrap->failure;
  return bootstrap_has_failed(bootstrap) ? status_page_cause(bootstrap->page) : NULL;
}

galop_status_t bootstrap_fail_aborted(const galop_bootstrap_t *bootstrap) {
  const failure_t *cause = bootstrap_cause(bootstrap);
  if (!cause) /* a session is recovering */
    return GALOP_FAIL(GALOP_ERR_CANCELLED, "aborted");
  if (cause->rank < 0)
    return GALOP_FAIL(cause->status, "aborted: %s", cause->message);
  return GALOP_FAIL(cause->status, "aborted by rank %d: %s", cause->rank, cause->message);
}
