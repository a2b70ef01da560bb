/* One rank's view of a set of ranks: slow, simple exchanges for setting things up, and the rules
 * that every wait for a peer follows.
 *
 * A bootstrap and all that are split from it form a family with one status page, so a failure in
 * any of them frees the waiters of all. The root lists its family, which is how a session's
 * recovery finds all that a worker has made. Ranks of one host exchange through slots in shared
 * memory, and ranks that a network has joined through a channel. */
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
  galop_bootstrap_t *root; /* of the family; itself, and then not retained, if it was not split */
  status_page_t *page;
  int *root_ranks;  /* each rank's place on the status page */
  region_t *region; /* holds `slots`, and the status page in a root */
  struct exchange_slot *slots;
  uint64_t round;
  network_t *network; /* the family's, if it has one */
  channel_t *channel; /* in place of slots */
  char *gathered;     /* what the channel's latest exchange brought */
  uint64_t id;        /* of its channels */
  const int *names;   /* if not NULL, the number that messages give each rank */
  int64_t timeout_ns;
  bool crowded;      /* the family has more ranks than cores */
  uint64_t position; /* in a root: where this rank is, as failures count it; at least 1 */

  pthread_mutex_t family_lock; /* in a root: over these two fields of the whole family */
  galop_bootstrap_t *next_in_family;
  struct galop_comm *comm; /* that it was made for, while that lives; not retained */
};

/* The root's `family_lock` must be held. The newest comes first, after the root itself. */
/* NOLINTBEGIN(bugprone-macro-parentheses): `member` is declared here */
#define FOR_EACH_IN_FAMILY(root, member)                                                           \
  for (galop_bootstrap_t *member = (root); member; member = member->next_in_family)
/* NOLINTEND(bugprone-macro-parentheses) */

/* Says that the calling thread is the session's worker that has `root`, or with NULL that it no
 * longer is. Whatever the workers then split among themselves joins that family, even from a
 * bootstrap of another. */
void bootstrap_set_worker_root(galop_bootstrap_t *root);

/* The size of a root's status page and slots, which start with status_page_init. */
size_t bootstrap_root_bytes(int size);

/* A root over a status page that lies at `offset` in `region`. */
galop_status_t bootstrap_attach(region_t *region, size_t offset, int rank, int64_t timeout_ns,
                                galop_bootstrap_t **out);

/* Collective. A root over all ranks of a network. */
galop_status_t bootstrap_join(network_t *network, int64_t timeout_ns, galop_bootstrap_t **out);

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
 * leaves the family usable. */
galop_status_t bootstrap_agree(galop_bootstrap_t *bootstrap, galop_status_t status);

/* Collective. Gives every rank the same new zeroed region; they must be on one host. */
galop_status_t bootstrap_share_region(galop_bootstrap_t *bootstrap, size_t bytes, region_t **out);

/* Collective. As galop_comm_split. */
galop_status_t bootstrap_split(galop_bootstrap_t *bootstrap, int color, int key,
                               galop_bootstrap_t **out);

/* Undoes an exchange that was abandoned. Every rank calls it, while none is in one. */
void bootstrap_reset(galop_bootstrap_t *bootstrap);

/* Aborts the family with this thread's message, if `status` is a failure. Returns `status`. */
galop_status_t bootstrap_abort_on(galop_bootstrap_t *bootstrap, galop_status_t status);

galop_status_t bootstrap_fail_aborted(const galop_bootstrap_t *bootstrap);

/* Fails with the first cause if the family is aborted. */
static inline galop_status_t bootstrap_check(const galop_bootstrap_t *bootstrap) {
  if (!status_page_failed_by(bootstrap->page, bootstrap->root->position))
    return GALOP_OK;
  return bootstrap_fail_aborted(bootstrap);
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

/* Waits until `peer` has raised `*counter` to `target`. Fails if the family is aborted, the peer is
 * gone or has been stopped by a later failure, the deadline passes, or the optional `check`, which
 * runs now and then, fails. The peer's progress restarts the deadline, and a session's worker
 * leaves the deadline to its controller. */
galop_status_t bootstrap_wait(galop_bootstrap_t *bootstrap, int peer,
                              const _Atomic uint64_t *counter, uint64_t target,
                              galop_status_t (*check)(void *context), void *context);

/* Fails if `peer` has left, or if its process has ended with no session to report that. */
galop_status_t bootstrap_check_present(const galop_bootstrap_t *bootstrap, int peer);

/* Fails with a timeout that names `peer` and says what it is doing. */
galop_status_t bootstrap_fail_late(const galop_bootstrap_t *bootstrap, int peer);

#endif
