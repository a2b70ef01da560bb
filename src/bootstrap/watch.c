/* Waiting for a peer, and every way that such a wait can end badly. */
#include "base/host.h"
#include "base/trace.h"
#include "bootstrap/seat.h"

galop_status_t bootstrap_abort_on(galop_bootstrap_t *bootstrap, galop_status_t status) {
  if (status == GALOP_OK)
    return GALOP_OK;
  board_raise(bootstrap->board, bootstrap->root->rank, bootstrap->root->position, status,
              galop_error_message());
  if (bootstrap->network)
    network_flush(bootstrap->network);
  return status;
}

static bool has_left(const galop_bootstrap_t *bootstrap, int peer) {
  return atomic_load(&bootstrap->board->members[bootstrap->board_ranks[peer]].left) ||
         (bootstrap->seats && atomic_load(&bootstrap->seats[peer].left));
}

static galop_status_t fail_left(const galop_bootstrap_t *bootstrap, int peer) {
  return GALOP_FAIL(GALOP_ERR_PEER_LOST, "rank %d has left the communicator",
                    bootstrap_name(bootstrap, peer));
}

static galop_status_t check_alive(const galop_bootstrap_t *bootstrap, int peer) {
  pid_t pid = atomic_load(&bootstrap->board->members[bootstrap->board_ranks[peer]].pid);
  if (bootstrap->board->supervised || !pid || process_state(pid) != PROCESS_GONE)
    return GALOP_OK;
  return GALOP_FAIL(GALOP_ERR_PEER_LOST, "the process of rank %d has ended",
                    bootstrap_name(bootstrap, peer));
}

galop_status_t bootstrap_check_present(const galop_bootstrap_t *bootstrap, int peer) {
  return has_left(bootstrap, peer) ? fail_left(bootstrap, peer) : check_alive(bootstrap, peer);
}

galop_status_t bootstrap_fail_late(const galop_bootstrap_t *bootstrap, int peer) {
  int place = bootstrap->board_ranks[peer];
  label_t activity = board_activity(bootstrap->board, place);
  char detail[160] = "";
  if (bootstrap->board->supervised)
    text_append(detail, sizeof detail, " (worker %d)", place);
  text_append(detail, sizeof detail, " has not arrived after %.3g s",
              to_seconds(bootstrap->timeout_ns));
  if (*activity.text)
    text_append(detail, sizeof detail, "; its latest call is '%s'", activity.text);
  const char *ailment = board_ailment(bootstrap->board, place);
  if (ailment)
    text_append(detail, sizeof detail, "; %s", ailment);
  return GALOP_FAIL(GALOP_ERR_TIMEOUT, "rank %d%s", bootstrap_name(bootstrap, peer), detail);
}

static int64_t grace_for(const galop_bootstrap_t *bootstrap, const member_t *member) {
  /* A peer that is itself waiting is not to blame: give it time to name the one that is. */
  if (member_is_waiting(member))
    return 500 * MILLISECOND;
  /* Across a network the controller knows most, so its deadline should pass first. */
  return bootstrap->network && bootstrap->board->supervised ? 250 * MILLISECOND : 0;
}

static galop_status_t look_for_trouble(galop_bootstrap_t *bootstrap, int peer, int64_t waited_ns,
                                       int64_t *last_present_ns) {
  const member_t *member = &bootstrap->board->members[bootstrap->board_ranks[peer]];
  bool left = has_left(bootstrap, peer); /* first: a failure explains it */
  GALOP_TRY(bootstrap_check(bootstrap));
  atomic_store(&bootstrap->board->members[bootstrap->root->rank].waited_at_ns, clock_ns());
  GALOP_TRY(bootstrap_abort_on(bootstrap, wait_check_cancelled()));
  if (!left)
    *last_present_ns = waited_ns;
  /* Over a network, the failure that made it leave may still be on its way. */
  if (left && (!bootstrap->network || waited_ns > *last_present_ns + 100 * MILLISECOND))
    return fail_left(bootstrap, peer);
  if (waited_ns > 10 * MILLISECOND)
    GALOP_TRY(check_alive(bootstrap, peer));
  if (bootstrap->network && waited_ns > bootstrap->timeout_ns - ASK_AHEAD_NS)
    network_ask(bootstrap->network, bootstrap->board_ranks[peer]);
  return waited_ns > bootstrap->timeout_ns + grace_for(bootstrap, member)
             ? bootstrap_fail_late(bootstrap, peer)
             : GALOP_OK;
}

static galop_status_t wait_for(galop_bootstrap_t *bootstrap, int peer,
                               const _Atomic uint64_t *counter, uint64_t target,
                               galop_status_t (*check)(void *context), void *context) {
  waiter_t waiter =
      waiter_start_pumping(bootstrap_pump(bootstrap), bootstrap_bell(bootstrap, bootstrap->rank),
                           bootstrap->root->crowded);
  int64_t last_present_ns = 0;
  while (atomic_load_explicit(counter, memory_order_acquire) < target) {
    if (!waiter_pause(&waiter))
      continue;
    galop_status_t status =
        look_for_trouble(bootstrap, peer, waiter_elapsed(&waiter), &last_present_ns);
    if (status == GALOP_OK && check)
      status = check(context);
    /* The peer may have done its part just before it left or failed. */
    if (status != GALOP_OK && atomic_load(counter) < target)
      return status;
  }
  return GALOP_OK;
}

galop_status_t bootstrap_wait(galop_bootstrap_t *bootstrap, int peer,
                              const _Atomic uint64_t *counter, uint64_t target,
                              galop_status_t (*check)(void *context), void *context) {
  if (atomic_load_explicit(counter, memory_order_acquire) >= target)
    return GALOP_OK;
  int64_t began_ns = trace_is_on() ? trace_enter("wait for a peer") : 0;
  galop_status_t status = wait_for(bootstrap, peer, counter, target, check, context);
  if (began_ns)
    trace_leave(began_ns, EVENT_WAIT, &(int){bootstrap_name(bootstrap, peer)}, sizeof(int));
  return status;
}
