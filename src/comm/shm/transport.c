/* Setting up the shared memory. */
#include "comm/shm/transport.h"

#include "base/object.h"

#include <stdlib.h>
#include <string.h>

#define KIB ((size_t)1024)

/* There are slots and a FIFO for every ordered pair of ranks, so they shrink as ranks grow. */
static size_t fit_to_budget(size_t preferred, size_t copies) {
  const size_t budget = 16 * KIB * KIB;
  while (preferred > CACHE_LINE && preferred * copies > budget)
    preferred /= 2;
  return preferred;
}

typedef struct plan {
  size_t slot, fifo;                    /* sizes */
  size_t outboxes, slots, fifos, total; /* offsets */
} plan_t;

/* Among few ranks, each of a rank's `threads` gets as much of a slot as one thread alone would. */
static plan_t plan_memory(shm_t *shm, size_t threads) {
  size_t size = (size_t)shm->size, pairs = size * (size - 1);
  size_t shares = MAX(MIN(threads, 16 / round_up(size, 2)), 1);
  shm->outbox_bytes = (size == 2 ? 1 : shares) * 64 * KIB;
  shm->lone_bytes = (size == 2 ? 128 : 64) * KIB;
  shm->slot_bytes = fit_to_budget(shares * shm->lone_bytes, pairs);
  /* Less than this is still in the rank's own cache, where its program wants the result too. */
  shm->helped_bytes = shares > 1 ? MIN(shm->slot_bytes, 256 * KIB) : SIZE_MAX;
  /* Among more ranks, longer fragments would take noticeable time to set up. */
  size_t fragment_kib = size == 2 ? 64 : size <= 4 ? 32 : 16;
  shm->fragment_bytes = fit_to_budget(fragment_kib * KIB, pairs * FIFO_SLOTS);
  plan_t plan = {.slot = round_up(sizeof(slot_t) + shm->slot_bytes, _Alignof(fifo_t)),
                 .fifo = sizeof(fifo_t) + FIFO_SLOTS * (sizeof(fifo_slot_t) + shm->fragment_bytes),
                 .outboxes = stalls_bytes(shm->size)};
  plan.slots = plan.outboxes + 2 * size * shm->outbox_bytes;
  plan.fifos = plan.slots + pairs * plan.slot;
  plan.total = plan.fifos + pairs * plan.fifo;
  return plan;
}

static size_t pair_index(const shm_t *shm, int from, int to) {
  return (size_t)from * (size_t)(shm->size - 1) + (size_t)(to - (to > from));
}

static galop_status_t connect_links(shm_t *shm) {
  int threads[GALOP_MAX_HOST_RANKS], fewest = shm->threads;
  GALOP_TRY(bootstrap_all_gather(shm->bootstrap, &shm->threads, sizeof shm->threads, threads));
  for (int rank = 0; rank < shm->size; rank++)
    fewest = MIN(fewest, threads[rank]);
  plan_t plan = plan_memory(shm, (size_t)fewest);
  GALOP_TRY(bootstrap_share_region(shm->bootstrap, plan.total, &shm->region));
  char *base = shm->region->base;
  shm->stalls = shm->region->base;
  for (int peer = 0; peer < shm->size; peer++) {
    link_t *link = &shm->links[peer];
    link->outboxes[0] = base + plan.outboxes + 2 * (size_t)peer * shm->outbox_bytes;
    link->outboxes[1] = link->outboxes[0] + shm->outbox_bytes;
    if (peer == shm->rank)
      continue;
    size_t out = pair_index(shm, shm->rank, peer), in = pair_index(shm, peer, shm->rank);
    link->slots[0] = (slot_t *)(base + plan.slots + out * plan.slot);
    link->slots[1] = (slot_t *)(base + plan.slots + in * plan.slot);
    link->sending = (fifo_t *)(base + plan.fifos + out * plan.fifo);
    link->receiving = (fifo_t *)(base + plan.fifos + in * plan.fifo);
    link->filler = filler_for_host(shm->loops);
    link->wakeup = bootstrap_wakeup(shm->bootstrap, peer);
  }
  return GALOP_OK;
}

/* Launchers such as torchrun say in OpenMP's variable how many threads each rank should run. */
static int count_threads(const galop_bootstrap_t *bootstrap) {
  const char *text = getenv("OMP_NUM_THREADS");
  long allowed = text ? strtol(text, NULL, 10) : 0;
  int threads = MAX(MIN(bootstrap->root->cores_each, MOST_THREADS), 1);
  return allowed > 0 && allowed < threads ? (int)allowed : threads;
}

static void destroy_shm(void *self) {
  helpers_stop(((shm_t *)self)->helpers);
  galop_release(((shm_t *)self)->region);
}

galop_status_t transport_create(galop_bootstrap_t *bootstrap, shm_t **out) {
  static const galop_class_t shm_class = {"shm", destroy_shm};
  size_t size = (size_t)bootstrap->size;
  shm_t *shm = object_new(&shm_class, sizeof *shm + size * (sizeof(link_t) + sizeof(char *)));
  if (!shm)
    return FAIL_MEMORY();
  shm->bootstrap = bootstrap;
  shm->loops = cpu_loops_choose();
  shm->streams_stores = host_streams_stores_well();
  shm->fill_slot = filler_for_host(shm->loops).ways[0];
  shm->threads = count_threads(bootstrap);
  shm->rank = bootstrap->rank;
  shm->size = bootstrap->size;
  shm->inputs = (const char **)(shm->links + size);
  RETURN_OBJECT(connect_links(shm), shm, out);
}

void shm_reset(shm_t *shm) {
  shm->step = 0;
  stall_reset(shm);
  shm->can_pull = shm->could_pull; /* ranks may have been stopped while they disagreed on it */
  memset(shm->tunings, 0, sizeof shm->tunings);
  for (int peer = 0; peer < shm->size; peer++) {
    link_t *link = &shm->links[peer];
    if (peer == shm->rank)
      continue;
    link->sent = link->credit = link->received = 0;
    atomic_store(&link->slots[0]->number, 0);
    atomic_store(&link->sending->consumed, 0);
    for (uint64_t number = 0; number < FIFO_SLOTS; number++)
      atomic_store(&fifo_slot(shm, link->sending, number)->number, 0);
  }
}
