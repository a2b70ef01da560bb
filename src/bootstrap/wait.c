/* Waiting for a peer, and every way that such a wait can end badly. */
#include "base/host.h"
#include "base/trace.h"
#include "bootstrap/circle.h"
#include "bootstrap/internal.h"

static bool has_left(const galop_bootstrap_t *bootstrap, int peer) {
  return atomic_load(&bootstrap->page->ranks[bootstrap->root_ranks[peer]].left) ||
         (bootstrap->slots && atomic_load(&bootstrap->slots[peer].left));
}

static galop_status_t fail_left(const galop_bootstrap_t *bootstrap, int peer) {
  const rank_status_t *member = &bootstrap->page->ranks[bootstrap->root_ranks[peer]];
  const failure_t *own = &member->failure;
  if (atomic_load(&member->is_lost))
    return GALOP_FAIL(GALOP_ERR_PEER_LOST, "rank %d has ended, or its host cannot be reached",
                      bootstrap_name(bootstrap, peer));
  bool has_failed = !bootstrap_is_in_session(bootstrap) && failure_is_written(own);
  return GALOP_FAIL(GALOP_ERR_PEER_LOST, "rank %d has left the communicator%s%s",
                    bootstrap_name(bootstrap, peer), has_failed ? ", after a failure: " : "",
                    has_failed ? own->message : "");
}

static galop_status_t check_alive(const galop_bootstrap_t *bootstrap, int peer) {
  pid_t pid = atomic_load(&bootstrap->page->ranks[bootstrap->root_ranks[peer]].pid);
  if (bootstrap->page->supervised || !pid || process_state(pid) != PROCESS_GONE)
    return GALOP_OK;
  return GALOP_FAIL(GALOP_ERR_PEER_LOST, "the process of rank %d has ended",
                    bootstrap_name(bootstrap, peer));
}

galop_status_t bootstrap_check_present(const galop_bootstrap_t *bootstrap, int peer) {
  return has_left(bootstrap, peer) ? fail_left(bootstrap, peer) : check_alive(bootstrap, peer);
}

static int rank_at(const galop_bootstrap_t *bootstrap, int place) {
  int rank = bootstrap->size - 1;
  while (rank >= 0 && bootstrap->root_ranks[rank] != place)
    rank--;
  return rank;
}

int bootstrap_find_late(const galop_bootstrap_t *bootstrap) {
  int late = rank_at(bootstrap, atomic_load(&bootstrap_self(bootstrap)->awaited) - 1);
  for (int hops = 0; bootstrap->network && late >= 0 && hops < bootstrap->size; hops++) {
    int place = bootstrap->root_ranks[late];
    const rank_status_t *member = &bootstrap->page->ranks[place];
    if (network_finds_silent(bootstrap->network, place, 200 * MILLISECOND) ||
        !rank_is_waiting(member))
      break;
    int next = rank_at(bootstrap, atomic_load(&member->awaited) - 1);
    if (next < 0 || next == bootstrap->rank)
      break;
    late = next;
  }
  return late;
}

galop_status_t bootstrap_fail_late(const galop_bootstrap_t *bootstrap, int peer) {
  int place = bootstrap->root_ranks[peer];
  label_t activity = status_page_activity(bootstrap->page, place);
  char detail[160] = "";
  if (bootstrap->page->supervised)
    text_append(detail, sizeof detail, " (worker %d)", place);
  text_append(detail, sizeof detail, " has not arrived after %.3g s",
              to_seconds(bootstrap->timeout_ns));
  if (*activity.text)
    text_append(detail, sizeof detail, "; its latest call is '%s'", activity.text);
  const char *diagnosis = status_page_diagnose(bootstrap->page, place);
  if (diagnosis)
    text_append(detail, sizeof detail, "; %s", diagnosis);
  return GALOP_FAIL(GALOP_ERR_TIMEOUT, "rank %d%s", bootstrap_name(bootstrap, peer), detail);
}

static _Thread_local bool deadline_is_suspended;

bool bootstrap_suspend_deadline(bool suspended) {
  bool was = deadline_is_suspended;
  deadline_is_suspended = suspended;
  return was;
}

/* A session's controller sees every worker's progress, so it alone can tell a stall from a peer
 * that is working through a long queue. */
bool bootstrap_keeps_deadline(const galop_bootstrap_t *bootstrap) {
  return !deadline_is_suspended && (bootstrap->root != bootstrap_worker_root() ||
                                    bootstrap->timeout_ns != bootstrap->root->timeout_ns);
}

/* Changes when the peer begins anything, or the rank that it waits for in turn does, and so on.
 * With `ask`, ranks across a network are asked for newer figures. */
static uint64_t peers_progress(const peer_watch_t *watch, bool ask) {
  const galop_bootstrap_t *bootstrap = watch->bootstrap;
  int place = bootstrap->root_ranks[watch->peer];
  uint64_t progress = 0;
  for (int hops = 0; place >= 0 && hops < bootstrap->page->size; hops++) {
    const rank_status_t *member = &bootstrap->page->ranks[place];
    if (ask && bootstrap->network)
      network_ask(bootstrap->network, place);
    progress += atomic_load(&member->calls) + atomic_load(&member->operations);
    place = atomic_load(&member->awaited) - 1;
  }
  return progress;
}

static galop_status_t check_deadline(peer_watch_t *watch, int64_t waited_ns) {
  const galop_bootstrap_t *bootstrap = watch->bootstrap;
  if (!watch->has_deadline)
    return GALOP_OK;
  int64_t timeout_ns = bootstrap->timeout_ns;
  bool ask = waited_ns > watch->surveyed_at_ns + timeout_ns / 32 ||
             waited_ns > watch->progress_at_ns + timeout_ns - ASK_AHEAD_NS;
  if (ask)
    watch->surveyed_at_ns = waited_ns;
  uint64_t progress = peers_progress(watch, ask);
  if (progress != watch->progress)
    watch->progress_at_ns = waited_ns;
  watch->progress = progress;
  /* A peer that is itself waiting is not to blame: give it time to name the one that is. */
  if (rank_is_waiting(&bootstrap->page->ranks[bootstrap->root_ranks[watch->peer]]))
    timeout_ns += 500 * MILLISECOND;
  return waited_ns > watch->progress_at_ns + timeout_ns
             ? bootstrap_fail_late(bootstrap, watch->peer)
             : GALOP_OK;
}

bool bootstrap_is_past_failure(const galop_bootstrap_t *bootstrap, int peer) {
  const status_page_t *page = bootstrap->page;
  int place = bootstrap->root_ranks[peer];
  if (!status_page_has_failed(page))
    return false;
  if (bootstrap->network)
    network_ask(bootstrap->network, place);
  return status_page_failed_by(page, atomic_load(&page->ranks[place].position));
}

static void show_wait(const galop_bootstrap_t *bootstrap, int peer) {
  rank_status_t *self = bootstrap_self(bootstrap);
  atomic_store(&self->waited_at_ns, clock_ns());
  atomic_store(&self->awaited_name, bootstrap_name(bootstrap, peer));
  atomic_store(&self->awaited, 1 + bootstrap->root_ranks[peer]);
}

galop_status_t peer_watch_check(peer_watch_t *watch, int64_t waited_ns) {
  galop_bootstrap_t *bootstrap = watch->bootstrap;
  int peer = watch->peer;
  bool left = has_left(bootstrap, peer); /* first: a failure explains it */
  watch->is_stranded = bootstrap_is_past_failure(bootstrap, peer);
  GALOP_TRY(bootstrap_check(bootstrap));
  if (watch->holds_rank)
    show_wait(bootstrap, peer);
  if (!left && !watch->is_stranded)
    watch->hopeful_at_ns = waited_ns;
  /* Over a network, what it did last may still be on its way. */
  else if (!bootstrap->network || waited_ns > watch->hopeful_at_ns + 100 * MILLISECOND)
    return watch->is_stranded ? bootstrap_fail_aborted(bootstrap) : fail_left(bootstrap, peer);
  if (waited_ns > 10 * MILLISECOND)
    GALOP_TRY(check_alive(bootstrap, peer));
  if (bootstrap->network && waited_ns > watch->asked_at_ns + 200 * MILLISECOND) {
    watch->asked_at_ns = waited_ns; /* which also finds out if it is lost */
    network_ask(bootstrap->network, bootstrap->root_ranks[peer]);
  }
  return check_deadline(watch, waited_ns);
}

/* A stranded rank moves the failure back to its own position, so that those who wait for it give
 * up too. */
galop_status_t peer_watch_give_up(const peer_watch_t *watch, galop_status_t status) {
  galop_bootstrap_t *bootstrap = watch->bootstrap;
  const failure_t *cause = watch->is_stranded ? status_page_cause(bootstrap->page) : NULL;
  if (cause)
    status_page_raise_because(bootstrap->page, bootstrap->root->rank, bootstrap_position(bootstrap),
                              cause);
  return status;
}

static bool has_reached(const _Atomic uint64_t *counter, uint64_t target) {
  return atomic_load_explicit(counter, memory_order_acquire) >= target;
}

static galop_status_t wait_for(galop_bootstrap_t *bootstrap, int peer,
                               const _Atomic uint64_t *counter, uint64_t target,
                               galop_status_t (*check)(void *context), void *context,
                               circle_watch_t *circle) {
  waiter_t waiter =
      waiter_start_polling(bootstrap_poller(bootstrap),
                           bootstrap_wakeup(bootstrap, bootstrap->rank), bootstrap->root->crowded);
  peer_watch_t watch = {bootstrap, peer, bootstrap_keeps_deadline(bootstrap), .holds_rank = true};
  while (!has_reached(counter, target)) {
    if (!waiter_pause(&waiter))
      continue;
    galop_status_t status = peer_watch_check(&watch, waiter_elapsed(&waiter));
    if (status == GALOP_OK)
      status = bootstrap_abort_on(bootstrap, wait_check_cancelled());
    if (status == GALOP_OK && check)
      status = check(context);
    if (status == GALOP_OK)
      status = circle_look(circle, waiter_elapsed(&waiter));
    if (has_reached(counter, target))
      break;
    if (status != GALOP_OK)
      return peer_watch_give_up(&watch, status);
    circle_confirm(circle);
  }
  return GALOP_OK;
}

galop_status_t bootstrap_wait(galop_bootstrap_t *bootstrap, int peer,
                              const _Atomic uint64_t *counter, uint64_t target,
                              galop_status_t (*check)(void *context), void *context) {
  if (has_reached(counter, target))
    return GALOP_OK;
  int64_t began_ns = trace_is_on() ? trace_enter("wait for a peer") : 0;
  circle_watch_t circle;
  circle_begin(&circle, bootstrap, peer);
  galop_status_t status = wait_for(bootstrap, peer, counter, target, check, context, &circle);
  circle_end(&circle);
  bootstrap_end_wait(bootstrap);
  if (began_ns)
    trace_leave(began_ns, EVENT_WAIT, &(int){bootstrap_name(bootstrap, peer)}, sizeof(int));
  return status;
}
