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

/* A session's controller sees every worker's progress, so it alone can tell a stall from a peer
 * that is working through a long queue. */
static bool controller_keeps_deadline(const galop_bootstrap_t *bootstrap) {
  return bootstrap->root == bootstrap_worker_root() &&
         bootstrap->timeout_ns == bootstrap->root->timeout_ns;
}

static galop_status_t check_deadline(galop_bootstrap_t *bootstrap, int peer, int64_t waited_ns) {
  int place = bootstrap->board_ranks[peer];
  if (controller_keeps_deadline(bootstrap))
    return GALOP_OK;
  if (bootstrap->network && waited_ns > bootstrap->timeout_ns - ASK_AHEAD_NS)
    network_ask(bootstrap->network, place);
  /* A peer that is itself waiting is not to blame: give it time to name the one that is. */
  int64_t grace_ns = member_is_waiting(&bootstrap->board->members[place]) ? 500 * MILLISECOND : 0;
  return waited_ns > bootstrap->timeout_ns + grace_ns ? bootstrap_fail_late(bootstrap, peer)
                                                      : GALOP_OK;
}

/* Whether the peer has reached a failure that lies ahead of this rank, and so communicates no more.
 * That strands a send whose receive is in a later command, or the reverse. */
static bool is_past_failure(const galop_bootstrap_t *bootstrap, int peer) {
  const board_t *board = bootstrap->board;
  int place = bootstrap->board_ranks[peer];
  if (!board_failed_by(board, NO_FAILURE - 1))
    return false;
  if (bootstrap->network)
    network_ask(bootstrap->network, place);
  return board_failed_by(board, atomic_load(&board->members[place].position));
}

/* Moves the failure back to this rank's position, so that those who wait for it give up too. */
static galop_status_t fail_stranded(galop_bootstrap_t *bootstrap) {
  const failure_t *cause = board_cause(bootstrap->board);
  if (cause)
    board_raise_because(bootstrap->board, bootstrap->root->rank, bootstrap->root->position, cause);
  return bootstrap_fail_aborted(bootstrap);
}

typedef struct watch {
  galop_bootstrap_t *bootstrap;
  int peer;
  const _Atomic uint64_t *counter;
  uint64_t target;
  int64_t hopeful_at_ns; /* when the peer was last known to be able to come */
} watch_t;

static bool has_come(const watch_t *watch) {
  return atomic_load_explicit(watch->counter, memory_order_acquire) >= watch->target;
}

static galop_status_t look_for_trouble(watch_t *watch, int64_t waited_ns) {
  galop_bootstrap_t *bootstrap = watch->bootstrap;
  int peer = watch->peer;
  bool left = has_left(bootstrap, peer); /* first: a failure explains it */
  bool stranded = is_past_failure(bootstrap, peer);
  GALOP_TRY(bootstrap_check(bootstrap));
  atomic_store(&bootstrap->board->members[bootstrap->root->rank].waited_at_ns, clock_ns());
  GALOP_TRY(bootstrap_abort_on(bootstrap, wait_check_cancelled()));
  if (!left && !stranded)
    watch->hopeful_at_ns = waited_ns;
  /* Over a network, what it did last may still be on its way. */
  else if (!has_come(watch) &&
           (!bootstrap->network || waited_ns > watch->hopeful_at_ns + 100 * MILLISECOND))
    return stranded ? fail_stranded(bootstrap) : fail_left(bootstrap, peer);
  if (waited_ns > 10 * MILLISECOND)
    GALOP_TRY(check_alive(bootstrap, peer));
  return check_deadline(bootstrap, peer, waited_ns);
}

static galop_status_t wait_for(galop_bootstrap_t *bootstrap, int peer,
                               const _Atomic uint64_t *counter, uint64_t target,
                               galop_status_t (*check)(void *context), void *context) {
  waiter_t waiter =
      waiter_start_pumping(bootstrap_pump(bootstrap), bootstrap_bell(bootstrap, bootstrap->rank),
                           bootstrap->root->crowded);
  watch_t watch = {bootstrap, peer, counter, target, 0};
  while (!has_come(&watch)) {
    if (!waiter_pause(&waiter))
      continue;
    galop_status_t status = look_for_trouble(&watch, waiter_elapsed(&waiter));
    if (status == GALOP_OK && check)
      status = check(context);
    /* The peer may have done its part just before it left or failed. */
    if (status != GALOP_OK && !has_come(&watch))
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
