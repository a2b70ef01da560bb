/* The exchanges that set things up: bytes, regions and splits. */
#include "base/object.h"
#include "base/quota.h"
#include "bootstrap/internal.h"
#include "bootstrap/memfd_handle.h"
#include "bootstrap/net_exchange.h"

#include <limits.h>
#include <sched.h>
#include <stdlib.h>
#include <string.h>

static galop_status_t fail_mismatch(int rank, const stamp_t *ours, int peer,
                                    const stamp_t *theirs) {
  return GALOP_FAIL(GALOP_ERR_MISMATCH, "ranks %d and %d are setting up different things", rank,
                    peer);
}

static galop_status_t exchange_by_channel(galop_bootstrap_t *bootstrap, const void *send,
                                          size_t bytes, char *recv) {
  if (bytes)
    memcpy(bootstrap->gathered + (size_t)bootstrap->rank * bytes, send, bytes);
  GALOP_TRY(net_all_gather(bootstrap, &(gathering_t){.channel = bootstrap->channel,
                                                     .unit = bytes,
                                                     .all = bootstrap->gathered,
                                                     .fail_mismatch = fail_mismatch}));
  if (recv)
    memcpy(recv, bootstrap->gathered, (size_t)bootstrap->size * bytes);
  return GALOP_OK;
}

/* With a NULL `recv`, read_slot has the data until the next exchange. */
static galop_status_t exchange(galop_bootstrap_t *bootstrap, const void *send, size_t bytes,
                               char *recv) {
  GALOP_TRY(bootstrap_check(bootstrap));
  bootstrap_count_operation(bootstrap);
  if (bootstrap->channel)
    return exchange_by_channel(bootstrap, send, bytes, recv);
  bootstrap_note_process(bootstrap);
  uint64_t round = ++bootstrap->round;
  exchange_slot_t *mine = &bootstrap->slots[bootstrap->rank];
  mine->bytes[round % 2] = bytes;
  if (bytes)
    memcpy(mine->data[round % 2], send, bytes);
  atomic_store(&mine->round, round);
  for (int peer = 0; peer < bootstrap->size; peer++)
    eventcount_notify(bootstrap_wakeup(bootstrap, peer));
  for (int peer = 0; peer < bootstrap->size; peer++) {
    const exchange_slot_t *theirs = &bootstrap->slots[peer];
    GALOP_TRY(bootstrap_wait(bootstrap, peer, &theirs->round, round, NULL, NULL));
    if (theirs->bytes[round % 2] != bytes)
      return fail_mismatch(bootstrap->rank, NULL, peer, NULL);
    if (recv)
      memcpy(recv + (size_t)peer * bytes, theirs->data[round % 2], bytes);
  }
  return GALOP_OK;
}

static void read_slot(const galop_bootstrap_t *bootstrap, int rank, void *to, size_t bytes) {
  memcpy(to,
         bootstrap->channel ? bootstrap->gathered + (size_t)rank * bytes
                            : bootstrap->slots[rank].data[bootstrap->round % 2],
         bytes);
}

galop_status_t bootstrap_all_gather(galop_bootstrap_t *bootstrap, const void *send, size_t bytes,
                                    void *recv) {
  REQUIRE(bytes <= BOOTSTRAP_MAX_BYTES);
  return bootstrap_abort_on(bootstrap, exchange(bootstrap, send, bytes, recv));
}

galop_status_t bootstrap_broadcast(galop_bootstrap_t *bootstrap, void *data, size_t bytes) {
  GALOP_TRY(bootstrap_all_gather(bootstrap, data, bytes, NULL));
  read_slot(bootstrap, 0, data, bytes);
  return GALOP_OK;
}

galop_status_t bootstrap_agree(galop_bootstrap_t *bootstrap, galop_status_t status) {
  struct {
    galop_status_t status;
    char message[BOOTSTRAP_MAX_BYTES - sizeof(galop_status_t)];
  } vote = {status, ""};
  if (status != GALOP_OK)
    text_append(vote.message, sizeof vote.message, "%s", galop_error_message());
  GALOP_TRY(bootstrap_all_gather(bootstrap, &vote, sizeof vote, NULL));
  for (int peer = 0; peer < bootstrap->size; peer++) {
    read_slot(bootstrap, peer, &vote, sizeof vote);
    if (vote.status != GALOP_OK)
      return GALOP_FAIL(vote.status, "rank %d: %s", peer, vote.message);
  }
  return status;
}

void bootstrap_reset(galop_bootstrap_t *bootstrap) {
  bootstrap->round = 0;
  if (bootstrap->slots)
    atomic_store(&bootstrap->slots[bootstrap->rank].round, 0);
}

galop_status_t bootstrap_count_cores(galop_bootstrap_t *bootstrap) {
  struct {
    cpu_set_t cores;
    uint64_t cgroup;
  } ours = {.cgroup = cpu_quota().cgroup}, theirs;
  bool is_known = sched_getaffinity(0, sizeof ours.cores, &ours.cores) == 0;
  if (!is_known)
    memset(&ours.cores, 0xff, sizeof ours.cores);
  GALOP_TRY(bootstrap_all_gather(bootstrap, &ours, sizeof ours, NULL));
  int near = 0, under_our_quota = 0, own = is_known ? CPU_COUNT(&ours.cores) : 1;
  for (int peer = 0; peer < bootstrap->size; peer++) {
    if (!bootstrap_is_near(bootstrap, peer))
      continue;
    read_slot(bootstrap, peer, &theirs, sizeof theirs);
    CPU_OR(&ours.cores, &ours.cores, &theirs.cores);
    near++;
    under_our_quota += theirs.cgroup == ours.cgroup;
  }
  bootstrap->crowded =
      near > CPU_COUNT(&ours.cores) || under_our_quota > quota_limit(under_our_quota);
  bootstrap->cores_each = MIN(MIN(own, CPU_COUNT(&ours.cores) / MAX(near, 1)),
                              quota_limit(INT_MAX) / MAX(under_our_quota, 1));
  return GALOP_OK;
}

/* A maker withdraws its region only once the bootstrap is aborted, and that is the cause to report.
 */
static galop_status_t import_region(const galop_bootstrap_t *bootstrap,
                                    const memfd_handle_t *handle, region_t **out) {
  galop_status_t status = region_import(handle, out);
  if (status != GALOP_OK)
    GALOP_TRY(bootstrap_check(bootstrap));
  return status;
}

/* Collective. Each rank gets the region that rank `maker` makes; none if that is negative. */
static galop_status_t share_from(galop_bootstrap_t *bootstrap, int maker, size_t bytes,
                                 region_t **region) {
  if (maker == bootstrap->rank)
    GALOP_TRY(region_create(bytes, region));
  memfd_handle_t handle = region_export(*region);
  GALOP_TRY(bootstrap_all_gather(bootstrap, &handle, sizeof handle, NULL));
  if (maker >= 0 && maker != bootstrap->rank) {
    read_slot(bootstrap, maker, &handle, sizeof handle);
    GALOP_TRY(import_region(bootstrap, &handle, region));
    if ((*region)->bytes != bytes)
      return GALOP_FAIL(GALOP_ERR_MISMATCH, "rank %d shares %zu bytes, and rank %d expects %zu",
                        maker, (*region)->bytes, bootstrap->rank, bytes);
  }
  GALOP_TRY(bootstrap_all_gather(bootstrap, NULL, 0, NULL));
  if (*region) /* every rank has mapped it */
    region_close_descriptor(*region);
  return GALOP_OK;
}

static galop_status_t share(galop_bootstrap_t *bootstrap, int maker, size_t bytes, region_t **out) {
  region_t *region = NULL;
  RETURN_OBJECT(share_from(bootstrap, maker, bytes, &region), region, out);
}

galop_status_t bootstrap_share_region(galop_bootstrap_t *bootstrap, size_t bytes, region_t **out) {
  return bootstrap_abort_on(
      bootstrap,
      bootstrap_spans_hosts(bootstrap)
          ? GALOP_FAIL(GALOP_ERR_UNAVAILABLE, "ranks on different hosts cannot share memory")
          : share(bootstrap, 0, bytes, out));
}

/* A rank's place on a status page. */
typedef struct membership {
  uint64_t page; /* its identity, or 0 for none */
  int64_t place;
  uint64_t id; /* for the channels, if this rank comes first */
} membership_t;

typedef struct choice {
  int color, key;
  int64_t rank;
  membership_t in_parent, in_session;
} choice_t;

static membership_t membership_in(const galop_bootstrap_t *root) {
  if (!root)
    return (membership_t){0};
  return (membership_t){root->page->identity, root->rank,
                        root->network ? channel_new_id(root->network) : 0};
}

static bool are_of_one_session(const choice_t *members, int count) {
  for (int i = 0; i < count; i++)
    if (!members[i].in_session.page || members[i].in_session.page != members[0].in_session.page)
      return false;
  return true;
}

static int compare_choices(const void *left, const void *right) {
  const choice_t *a = left, *b = right;
  if (a->key != b->key)
    return a->key < b->key ? -1 : 1;
  return (int)(a->rank - b->rank);
}

/* Collective over the parent. `child` is NULL on a rank that joins none. */
static galop_status_t connect_child(galop_bootstrap_t *parent, galop_bootstrap_t *child,
                                    const choice_t *members) {
  if (!child)
    return share_from(parent, -1, 0, &(region_t *){NULL});
  bool in_session = are_of_one_session(members, child->size);
  bootstrap_set_root(child, in_session ? bootstrap_worker_root() : parent->root);
  for (int i = 0; i < child->size; i++)
    child->root_ranks[i] = (int)(in_session ? members[i].in_session : members[i].in_parent).place;
  if (bootstrap_spans_hosts(child)) {
    GALOP_TRY(
        bootstrap_open_channel(child, (in_session ? members->in_session : members->in_parent).id));
    return share_from(parent, -1, 0, &child->region);
  }
  GALOP_TRY(bootstrap_check_size(child->size, GALOP_MAX_HOST_RANKS));
  GALOP_TRY(
      share_from(parent, (int)members[0].rank, shared_state_bytes(child->size), &child->region));
  bootstrap_use_shared_state(child, child->region->base);
  return GALOP_OK;
}

static galop_status_t split(galop_bootstrap_t *parent, int color, int key,
                            galop_bootstrap_t **out) {
  choice_t members[GALOP_MAX_RANKS];
  choice_t mine = {color, key, parent->rank, membership_in(parent->root),
                   membership_in(bootstrap_worker_root())};
  GALOP_TRY(exchange(parent, &mine, sizeof mine, NULL));
  int size = 0, rank = 0;
  for (int peer = 0; peer < parent->size && color >= 0; peer++) {
    read_slot(parent, peer, &members[size], sizeof mine);
    if (members[size].color == color)
      rank += compare_choices(&members[size++], &mine) < 0;
  }
  qsort(members, (size_t)size, sizeof mine, compare_choices);
  galop_bootstrap_t *child = NULL;
  if (size)
    GALOP_TRY(bootstrap_new(rank, size, parent->timeout_ns, &child));
  RETURN_OBJECT(connect_child(parent, child, members), child, out);
}

galop_status_t bootstrap_split(galop_bootstrap_t *bootstrap, int color, int key,
                               galop_bootstrap_t **out) {
  return bootstrap_abort_on(bootstrap, split(bootstrap, color, key, out));
}

galop_status_t bootstrap_split_by_host(galop_bootstrap_t *whole, const int *names,
                                       galop_bootstrap_t **out) {
  GALOP_TRY(bootstrap_split(whole, bootstrap_host_of(whole, whole->rank), 0, out));
  /* NOLINTNEXTLINE(clang-analyzer-core.NullDereference): no host is a negative colour */
  (*out)->whole = whole;
  (*out)->failure = whole->failure;
  (*out)->names = names;
  return GALOP_OK;
}
