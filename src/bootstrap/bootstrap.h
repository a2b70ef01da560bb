/* One rank's view of a set of ranks: slow, simple exchanges for setting things up, and the rules
 * that every wait for a peer follows.
 *
 * A bootstrap that was made from no other is a root. Those made from it share its status page, on
 * which ranks see each other's progress, but each fails alone. A session's are the exception: they
 * fail on the page, and so together, and its root lists them for the recovery. Ranks of one host
 * exchange through slots in shared memory, and ranks that a network has joined through a channel.
 */
#ifndef GALOP_BOOTSTRAP_BOOTSTRAP_H
#define GALOP_BOOTSTRAP_BOOTSTRAP_H

#include "base/region.h"
#include "status/page.h"
#include "transport/channel.h"

#include <galop/bootstrap.h>

enum { BOOTSTRAP_MAX_BYTES = 256 }; /* per rank, in one all-gather */

struct galop_bootstrap {
  galop_object_t header;
  int rank, size;
  galop_bootstrap_t *root; /* not retained if it is itself */
  status_page_t *page;     /* the root's */
  int *root_ranks;         /* each rank's place on the status page */
  failure_t *failure;      /* its own, which all its ranks see; it stands for good */
  failure_t early_failure; /* what `failure` points to until the ranks have met */
  region_t *region;        /* holds `failure` and `slots`, and in a root the status page */
  struct exchange_slot *slots;
  uint64_t round;
  network_t *network;       /* the root's, if it has one */
  channel_t *channel;       /* in place of the region */
  char *gathered;           /* what the channel's latest exchange brought */
  uint64_t id;              /* of its channels */
  galop_bootstrap_t *whole; /* see bootstrap_split_by_host; otherwise itself */
  const int *names;         /* if not NULL, each rank's number in `whole` */
  int64_t timeout_ns;
  _Atomic int posted; /* operations of its communicator that advance while the rank goes on */

  /* In a root. */
  bool crowded;              /* its ranks outnumber the cores */
  int cores_each;            /* this rank's share of them, rounded down; 0 until they are counted */
  _Atomic uint64_t position; /* where this rank is, as the page's failures count it; at least 1 */
  pthread_mutex_t registry_lock; /* over the next two fields of all that it lists */

  galop_bootstrap_t *next_registered;
  struct galop_comm *comm; /* that it was made for, while that lives; not retained */
};

/* A session's root, and then all that were made from it, newest first. Hold its `registry_lock`. */
/* NOLINTBEGIN(bugprone-macro-parentheses): `member` is declared here */
#define FOR_EACH_REGISTERED(root, member)                                                          \
  for (galop_bootstrap_t *member = (root); member; member = member->next_registered)
/* NOLINTEND(bugprone-macro-parentheses) */

static inline bool bootstrap_is_in_session(const galop_bootstrap_t *bootstrap) {
  return bootstrap->page->supervised;
}

static inline uint64_t bootstrap_position(const galop_bootstrap_t *bootstrap) {
  return atomic_load_explicit(&bootstrap->root->position, memory_order_relaxed);
}

/* Says that the calling thread is the session's worker that has `root`, or with NULL that it no
 * longer is. Whatever the workers then split among themselves gets that root, even from a
 * bootstrap of another. */
void bootstrap_set_worker_root(galop_bootstrap_t *root);

/* The size of a root's status page and slots, which start with status_page_init. */
size_t bootstrap_root_bytes(int size);

/* A root over a status page that lies at `offset` in `region`. */
galop_status_t bootstrap_attach(region_t *region, size_t offset, int rank, int64_t timeout_ns,
                                galop_bootstrap_t **out);

/* Equal for ranks that can share memory. */
static inline int bootstrap_host_of(const galop_bootstrap_t *bootstrap, int rank) {
  return bootstrap->network ? bootstrap->network->ranks[bootstrap->root_ranks[rank]].host : 0;
}

static inline bool bootstrap_is_near(const galop_bootstrap_t *bootstrap, int peer) {
  return bootstrap_host_of(bootstrap, peer) == bootstrap_host_of(bootstrap, bootstrap->rank);
}

bool bootstrap_spans_hosts(const galop_bootstrap_t *bootstrap);

static inline int bootstrap_name(const galop_bootstrap_t *bootstrap, int rank) {
  return bootstrap->names ? bootstrap->names[rank] : rank;
}

static inline poller_t *bootstrap_poller(const galop_bootstrap_t *bootstrap) {
  return bootstrap->network ? &bootstrap->network->poller : NULL;
}

/* Collective. Finds whether this host's ranks outnumber the cores that they may run on. */
galop_status_t bootstrap_count_cores(galop_bootstrap_t *bootstrap);

/* Collective. */
galop_status_t bootstrap_all_gather(galop_bootstrap_t *bootstrap, const void *send, size_t bytes,
                                    void *recv);

/* Collective. Gives every rank the `data` of rank 0. */
galop_status_t bootstrap_broadcast(galop_bootstrap_t *bootstrap, void *data, size_t bytes);

/* Collective. Gives every rank the first rank's failure among their `status`, with its message, and
 * aborts nothing. */
galop_status_t bootstrap_agree(galop_bootstrap_t *bootstrap, galop_status_t status);

/* Collective. Gives every rank the same new zeroed region; they must be on one host. */
galop_status_t bootstrap_share_region(galop_bootstrap_t *bootstrap, size_t bytes, region_t **out);

/* Collective. As galop_comm_split. */
galop_status_t bootstrap_split(galop_bootstrap_t *bootstrap, int color, int key,
                               galop_bootstrap_t **out);

/* Collective. Gives the ranks of this host, which `names` numbers, as a part that shares the fate
 * of `whole`. Both must outlive it. */
galop_status_t bootstrap_split_by_host(galop_bootstrap_t *whole, const int *names,
                                       galop_bootstrap_t **out);

/* As galop_comm_subset. */
galop_status_t bootstrap_subset(galop_bootstrap_t *parent, const int *ranks, int count,
                                galop_bootstrap_t **out);

/* Undoes an exchange that was abandoned. Every rank calls it, while none is in one. */
void bootstrap_reset(galop_bootstrap_t *bootstrap);

/* failure.c. Any thread may call these. */

/* Aborts it with this thread's message, if `status` is a failure. Returns `status`. */
galop_status_t bootstrap_abort_on(galop_bootstrap_t *bootstrap, galop_status_t status);

/* The same at position 0, which in a session stops the workers' earlier calls too. */
void bootstrap_stop(galop_bootstrap_t *bootstrap, galop_status_t status, const char *message);

/* In a session that replaces `worker`: all that were made with the old one fail for good. */
void bootstrap_mark_lost(galop_bootstrap_t *root, int worker);

/* The first cause, or NULL. In a session it may lie at a position that this rank has yet to reach.
 */
const failure_t *bootstrap_cause(const galop_bootstrap_t *bootstrap);

/* Whether there is such a cause. */
static inline bool bootstrap_has_failed(const galop_bootstrap_t *bootstrap) {
  return failure_is_written(bootstrap->failure) || status_page_has_failed(bootstrap->page);
}

/* Whether this rank's present call must fail. */
static inline bool bootstrap_is_aborted(const galop_bootstrap_t *bootstrap) {
  return failure_is_written(bootstrap->failure) ||
         status_page_failed_by(bootstrap->page, bootstrap_position(bootstrap));
}

galop_status_t bootstrap_fail_aborted(const galop_bootstrap_t *bootstrap);

/* Fails with the first cause if it is aborted. */
static inline galop_status_t bootstrap_check(const galop_bootstrap_t *bootstrap) {
  return bootstrap_is_aborted(bootstrap) ? bootstrap_fail_aborted(bootstrap) : GALOP_OK;
}

/* This rank's entry on the status page. */
static inline rank_status_t *bootstrap_self(const galop_bootstrap_t *bootstrap) {
  return &bootstrap->page->ranks[bootstrap->root->rank];
}

/* Shows those who wait for this rank that it is making progress. */
static inline void bootstrap_count_operation(const galop_bootstrap_t *bootstrap) {
  _Atomic uint64_t *count = &bootstrap_self(bootstrap)->operations;
  atomic_store_explicit(count, atomic_load_explicit(count, memory_order_relaxed) + 1,
                        memory_order_relaxed);
}

static inline eventcount_t *bootstrap_wakeup(const galop_bootstrap_t *bootstrap, int rank) {
  return &bootstrap->page->ranks[bootstrap->root_ranks[rank]].wakeup;
}

/* Waits until `peer` has raised `*counter` to `target`. Fails if the bootstrap is aborted, the peer
 * is gone or has been stopped by a later failure, the deadline passes, or the optional `check`,
 * which runs now and then, fails. The peer's progress restarts the deadline, and a session's worker
 * leaves the deadline to its controller. */
galop_status_t bootstrap_wait(galop_bootstrap_t *bootstrap, int peer,
                              const _Atomic uint64_t *counter, uint64_t target,
                              galop_status_t (*check)(void *context), void *context);

/* For a wait that does not block a thread. Set the first four fields, and zero the rest. */
typedef struct peer_watch {
  galop_bootstrap_t *bootstrap;
  int peer;
  bool has_deadline;
  bool holds_rank;   /* the rank can do nothing else meanwhile, which the status page then shows */
  bool is_stranded;  /* the peer has reached a failure that lies ahead of this rank */
  uint64_t progress; /* the peer's, when last seen */
  /* These are times since the wait began. */
  int64_t progress_at_ns;
  int64_t asked_at_ns, surveyed_at_ns; /* the peer, and all that it waits for in turn */
  int64_t hopeful_at_ns;               /* when the peer was last known to be able to come */
} peer_watch_t;

/* Fails as bootstrap_wait would. The peer may have done its part just before, so look again. */
galop_status_t peer_watch_check(peer_watch_t *watch, int64_t waited_ns);

/* Call it with that failure if the peer has indeed not come. Returns `status`. */
galop_status_t peer_watch_give_up(const peer_watch_t *watch, galop_status_t status);

/* Takes a wait off the status page. */
static inline void bootstrap_end_wait(const galop_bootstrap_t *bootstrap) {
  atomic_store_explicit(&bootstrap_self(bootstrap)->awaited, 0, memory_order_relaxed);
}

/* Whether waits on this thread have the bootstrap's deadline: not if a session's controller keeps
 * it, nor while it is suspended. */
bool bootstrap_keeps_deadline(const galop_bootstrap_t *bootstrap);

/* For this thread's waits, while something else keeps the deadline. Returns the old setting. */
bool bootstrap_suspend_deadline(bool suspended);

/* Whether a session's worker has reached the call that failed, and so communicates no more. That
 * strands an earlier send whose receive is in a later command, or the reverse. */
bool bootstrap_is_past_failure(const galop_bootstrap_t *bootstrap, int peer);

/* Fails if `peer` has left, or if its process has ended with no session to report that. */
galop_status_t bootstrap_check_present(const galop_bootstrap_t *bootstrap, int peer);

/* The rank that holds up this rank's present wait, or -1. Across a network the awaited rank may
 * only be passing data on, so this asks it whom it waits for, and so on, which takes a moment. */
int bootstrap_find_late(const galop_bootstrap_t *bootstrap);

/* Fails with a timeout that names `peer` and says what it is doing. */
galop_status_t bootstrap_fail_late(const galop_bootstrap_t *bootstrap, int peer);

#endif
