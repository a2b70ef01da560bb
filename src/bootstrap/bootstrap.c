/* A bootstrap's life and state. */
#include "base/host.h"
#include "base/object.h"
#include "bootstrap/internal.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static _Thread_local galop_bootstrap_t *worker_root;

void bootstrap_set_worker_root(galop_bootstrap_t *root) {
  worker_root = root;
}

galop_bootstrap_t *bootstrap_worker_root(void) {
  return worker_root;
}

void bootstrap_set_root(galop_bootstrap_t *bootstrap, galop_bootstrap_t *root) {
  bootstrap->root = galop_retain(root);
  bootstrap->network = galop_retain(root->network);
  bootstrap->page = root->page;
  if (!bootstrap_is_in_session(root))
    return;
  pthread_mutex_lock(&root->registry_lock);
  bootstrap->next_registered = root->next_registered;
  root->next_registered = bootstrap;
  pthread_mutex_unlock(&root->registry_lock);
}

static void unregister(galop_bootstrap_t *bootstrap) {
  galop_bootstrap_t *root = bootstrap->root;
  pthread_mutex_lock(&root->registry_lock);
  FOR_EACH_REGISTERED(root, member)
    if (member->next_registered == bootstrap) {
      member->next_registered = bootstrap->next_registered;
      break;
    }
  pthread_mutex_unlock(&root->registry_lock);
}

static void destroy_bootstrap(void *self) {
  galop_bootstrap_t *bootstrap = self;
  unregister(bootstrap);
  pthread_mutex_destroy(&bootstrap->registry_lock);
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
  bootstrap->root = bootstrap->whole = bootstrap;
  bootstrap->failure = &bootstrap->early_failure;
  bootstrap->timeout_ns = timeout_ns;
  bootstrap->crowded = size > host_cores();
  atomic_init(&bootstrap->position, 1);
  pthread_mutex_init(&bootstrap->registry_lock, NULL);
  bootstrap->root_ranks = (int *)(bootstrap + 1);
  for (int i = 0; i < size; i++)
    bootstrap->root_ranks[i] = i;
  *out = bootstrap;
  return GALOP_OK;
}

size_t bootstrap_root_bytes(int size) {
  return status_page_bytes(size) + shared_state_bytes(size);
}

galop_status_t bootstrap_attach(region_t *region, size_t offset, int rank, int64_t timeout_ns,
                                galop_bootstrap_t **out) {
  status_page_t *page = (status_page_t *)((char *)region->base + offset);
  GALOP_TRY(bootstrap_new(rank, page->size, timeout_ns, out));
  (*out)->region = galop_retain(region);
  (*out)->page = page;
  bootstrap_use_shared_state(*out, (char *)page + status_page_bytes(page->size));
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
  GALOP_TRY(channel_create(bootstrap->network, id + CHANNEL_SETUP, &bootstrap->channel));
  bootstrap->failure =
      channel_share_failure(bootstrap->channel, bootstrap->root_ranks, bootstrap->size);
  return GALOP_OK;
}

galop_status_t bootstrap_check_version(int rank, int peer, const char version[16]) {
  if (strncmp(version, GALOP_VERSION, sizeof GALOP_VERSION) == 0)
    return GALOP_OK;
  return GALOP_FAIL(GALOP_ERR_MISMATCH, "rank %d runs Galop %s, and rank %d runs %.15s", rank,
                    GALOP_VERSION, peer, version);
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
