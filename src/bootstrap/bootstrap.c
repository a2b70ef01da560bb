/* Making bootstraps, and reading their state. */
#include "base/host.h"
#include "base/object.h"
#include "bootstrap/internal.h"
#include "bootstrap/memfd_handle.h"

#include <stdlib.h>
#include <unistd.h>

static _Thread_local galop_bootstrap_t *worker_root;

void bootstrap_set_worker_root(galop_bootstrap_t *root) {
  worker_root = root;
}

galop_bootstrap_t *bootstrap_worker_root(void) {
  return worker_root;
}

void bootstrap_join_family(galop_bootstrap_t *bootstrap, galop_bootstrap_t *root) {
  bootstrap->root = galop_retain(root);
  bootstrap->network = galop_retain(root->network);
  bootstrap->page = root->page;
  pthread_mutex_lock(&root->family_lock);
  bootstrap->next_in_family = root->next_in_family;
  root->next_in_family = bootstrap;
  pthread_mutex_unlock(&root->family_lock);
}

static void leave_family(galop_bootstrap_t *bootstrap) {
  galop_bootstrap_t *root = bootstrap->root;
  pthread_mutex_lock(&root->family_lock);
  FOR_EACH_IN_FAMILY(root, member)
    if (member->next_in_family == bootstrap) {
      member->next_in_family = bootstrap->next_in_family;
      break;
    }
  pthread_mutex_unlock(&root->family_lock);
}

static void destroy_bootstrap(void *self) {
  galop_bootstrap_t *bootstrap = self;
  leave_family(bootstrap);
  pthread_mutex_destroy(&bootstrap->family_lock);
  if (bootstrap->slots)
    atomic_store(&bootstrap->slots[bootstrap->rank].left, true);
  galop_release(bootstrap->region);
  galop_release(bootstrap->channel);
  galop_release(bootstrap->network);
  free(bootstrap->gathered);
  if (bootstrap->root != bootstrap)
    galop_release(bootstrap->root);
}

galop_status_t bootstrap_new(int rank, int size, int64_t timeout_ns, galop_bootstrap_t **out) {
  static const galop_class_t bootstrap_class = {"bootstrap", destroy_bootstrap};
  galop_bootstrap_t *bootstrap =
      object_new(&bootstrap_class, sizeof *bootstrap + (size_t)size * sizeof(int));
  if (!bootstrap)
    return FAIL_MEMORY();
  bootstrap->rank = rank;
  bootstrap->size = size;
  bootstrap->root = bootstrap;
  bootstrap->timeout_ns = timeout_ns;
  bootstrap->crowded = size > host_cores();
  bootstrap->position = 1;
  pthread_mutex_init(&bootstrap->family_lock, NULL);
  bootstrap->root_ranks = (int *)(bootstrap + 1);
  for (int i = 0; i < size; i++)
    bootstrap->root_ranks[i] = i;
  *out = bootstrap;
  return GALOP_OK;
}

size_t bootstrap_root_bytes(int size) {
  return status_page_bytes(size) + (size_t)size * sizeof(exchange_slot_t);
}

galop_status_t bootstrap_attach(region_t *region, size_t offset, int rank, int64_t timeout_ns,
                                galop_bootstrap_t **out) {
  status_page_t *page = (status_page_t *)((char *)region->base + offset);
  GALOP_TRY(bootstrap_new(rank, page->size, timeout_ns, out));
  (*out)->region = galop_retain(region);
  (*out)->page = page;
  (*out)->slots = (exchange_slot_t *)((char *)page + status_page_bytes(page->size));
  return GALOP_OK;
}

void bootstrap_note_process(const galop_bootstrap_t *bootstrap) {
  atomic_store(&bootstrap_self(bootstrap)->pid, getpid());
}

galop_status_t bootstrap_open_channel(galop_bootstrap_t *bootstrap, uint64_t id) {
  bootstrap->id = id;
  bootstrap->gathered = malloc((size_t)bootstrap->size * BOOTSTRAP_MAX_BYTES);
  if (!bootstrap->gathered)
    return FAIL_MEMORY();
  return channel_create(bootstrap->network, id + CHANNEL_SETUP, &bootstrap->channel);
}

galop_status_t bootstrap_check_size(int size, int most) {
  if (size >= 1 && size <= most)
    return GALOP_OK;
  return GALOP_FAIL(GALOP_ERR_ARGUMENT, "there must be 1 to %d ranks%s, not %d", most,
                    most == GALOP_MAX_HOST_RANKS ? " on a host" : "", size);
}

int galop_bootstrap_rank(const galop_bootstrap_t *bootstrap) {
  return bootstrap->rank;
}

int galop_bootstrap_size(const galop_bootstrap_t *bootstrap) {
  return bootstrap->size;
}

bool bootstrap_spans_hosts(const galop_bootstrap_t *bootstrap) {
  for (int peer = 0; peer < bootstrap->size; peer++)
    if (!bootstrap_is_near(bootstrap, peer))
      return true;
  return false;
}

galop_status_t bootstrap_fail_aborted(const galop_bootstrap_t *bootstrap) {
  const failure_t *cause = status_page_cause(bootstrap->page);
  if (!cause) /* a session is recovering */
    return GALOP_FAIL(GALOP_ERR_CANCELLED, "aborted");
  if (cause->rank < 0)
    return GALOP_FAIL(cause->status, "aborted: %s", cause->message);
  return GALOP_FAIL(cause->status, "aborted by rank %d: %s", cause->rank, cause->message);
}

static galop_status_t create_root_region(int size, region_t **out) {
  GALOP_TRY(region_create(bootstrap_root_bytes(size), out));
  status_page_init((*out)->base, size, false);
  return GALOP_OK;
}

galop_status_t galop_bootstrap_create_threads(int size, double timeout, galop_bootstrap_t **out) {
  REQUIRE(out);
  int64_t timeout_ns;
  region_t *region;
  GALOP_TRY(bootstrap_check_size(size, GALOP_MAX_HOST_RANKS));
  GALOP_TRY(timeout_to_ns(timeout, &timeout_ns));
  GALOP_TRY(create_root_region(size, &region));
  region_close_descriptor(region);
  galop_bootstrap_t *made[GALOP_MAX_HOST_RANKS] = {0};
  galop_status_t status = GALOP_OK;
  for (int rank = 0; rank < size && status == GALOP_OK; rank++)
    status = bootstrap_attach(region, 0, rank, timeout_ns, &made[rank]);
  for (int rank = 0; rank < size; rank++) {
    if (status == GALOP_OK)
      out[rank] = made[rank];
    else
      galop_release(made[rank]);
  }
  galop_release(region);
  return status;
}

typedef struct hello {
  int rank;
  galop_status_t status;
  memfd_handle_t handle;
  uint64_t session; /* the identity of its status page, if the rank is a worker */
  char message[200];
} hello_t;

typedef struct introduction {
  int rank, size;
  galop_all_gather_t *all_gather;
  void *context;
  hello_t all[GALOP_MAX_HOST_RANKS];
} introduction_t;

/* There is no status page yet, so a failure travels in the exchange and every rank returns it. */
static galop_status_t say_hello(introduction_t *ranks, galop_status_t status, region_t *region) {
  hello_t mine = {.rank = ranks->rank,
                  .status = status,
                  .handle = region_export(region),
                  .session = worker_root ? worker_root->page->identity : 0};
  if (status != GALOP_OK)
    text_append(mine.message, sizeof mine.message, "%s", galop_error_message());
  error_clear();
  if (ranks->all_gather(ranks->context, &mine, sizeof mine, ranks->all) != GALOP_OK)
    return GALOP_FAIL(GALOP_ERR_FUNCTION, "the all-gather callback failed. %s",
                      galop_error_message());
  for (int rank = 0; rank < ranks->size; rank++) {
    const hello_t *theirs = &ranks->all[rank];
    if (theirs->rank != rank)
      return GALOP_FAIL(GALOP_ERR_MISMATCH, "the all-gather callback put rank %d in place %d",
                        theirs->rank, rank);
    if (theirs->status != GALOP_OK)
      return GALOP_FAIL(theirs->status, "rank %d: %.199s", rank, theirs->message);
  }
  return status;
}

static galop_status_t introduce(introduction_t *ranks, int64_t timeout_ns, region_t **region,
                                galop_bootstrap_t **bootstrap) {
  galop_status_t status = ranks->rank == 0 ? create_root_region(ranks->size, region) : GALOP_OK;
  GALOP_TRY(say_hello(ranks, status, *region));
  if (!*region)
    status = region_import(&ranks->all[0].handle, region);
  if (status == GALOP_OK && ((status_page_t *)(*region)->base)->size != ranks->size)
    status = GALOP_FAIL(GALOP_ERR_MISMATCH, "it counts %d ranks, and rank 0 another number",
                        ranks->size);
  if (status == GALOP_OK)
    status = bootstrap_attach(*region, 0, ranks->rank, timeout_ns, bootstrap);
  if (status == GALOP_OK)
    bootstrap_note_process(*bootstrap);
  GALOP_TRY(say_hello(ranks, status, NULL));
  region_close_descriptor(*region);
  return GALOP_OK;
}

/* A session's workers get a bootstrap in its family, which then fails and recovers with it. */
static galop_status_t join_session(const introduction_t *ranks, galop_bootstrap_t **bootstrap) {
  for (int rank = 0; rank < ranks->size; rank++)
    if (!ranks->all[rank].session || ranks->all[rank].session != ranks->all[0].session)
      return GALOP_OK;
  galop_bootstrap_t *root = *bootstrap;
  GALOP_TRY(bootstrap_split(root, 0, 0, bootstrap));
  galop_release(root);
  return GALOP_OK;
}

galop_status_t galop_bootstrap_create(int rank, int size, galop_all_gather_t *all_gather,
                                      void *context, double timeout, galop_bootstrap_t **out) {
  int64_t timeout_ns;
  GALOP_TRY(bootstrap_check_size(size, GALOP_MAX_HOST_RANKS));
  REQUIRE(rank >= 0 && rank < size && all_gather && out);
  GALOP_TRY(timeout_to_ns(timeout, &timeout_ns));
  /* Not allocated: a rank that failed before the first exchange would strand the others in it. */
  introduction_t ranks = {.rank = rank, .size = size, .all_gather = all_gather, .context = context};
  region_t *region = NULL;
  galop_bootstrap_t *bootstrap = NULL;
  galop_status_t status = introduce(&ranks, timeout_ns, &region, &bootstrap);
  if (status == GALOP_OK)
    status = join_session(&ranks, &bootstrap);
  galop_release(region);
  RETURN_OBJECT(status, bootstrap, out);
}
