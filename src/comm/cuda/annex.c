#include "comm/cuda/annex.h"

#include "base/thread.h"
#include "symmetric/cuda_symmetric.h"

size_t annex_bytes(int ranks) {
  return offsetof(annex_t, slots) + (size_t)(ranks - 1) * sizeof *((annex_t *)NULL)->slots;
}

annex_t *annex_of(const mailboxes_t *self, int rank) {
  return self->reached >> rank & 1 ? self->annexes->peers[rank].address : NULL;
}

static galop_status_t allocate(mailboxes_t *self) {
  galop_status_t status = symmetric_commit(self->annexes, offsetof(annex_t, stages), SENTINEL_BYTE);
  if (status != GALOP_OK)
    return GALOP_FAIL(status, "no buffers for large messages: %s", galop_error_message());
  self->reached |= 1U << self->team.rank;
  return GALOP_OK;
}

static galop_status_t try_peer(mailboxes_t *self, int peer) {
  bool is_mapped;
  GALOP_TRY(symmetric_try_reach(self->annexes, peer, &is_mapped));
  if (is_mapped)
    self->reached |= 1U << peer;
  else
    self->page->hosts[peer].needs_annex = true;
  return GALOP_OK;
}

galop_status_t annex_try_ready(mailboxes_t *self, uint32_t *ranks) {
  *ranks &= ((1U << self->team.size) - 1) & ~self->reached;
  for (int rank = 0; *ranks && rank < self->team.size; rank++)
    if (*ranks >> rank & 1)
      GALOP_TRY(rank == self->team.rank ? allocate(self) : try_peer(self, rank));
  *ranks &= ~self->reached;
  return GALOP_OK;
}

galop_status_t annex_ready(mailboxes_t *self, uint32_t ranks) {
  GALOP_TRY(annex_try_ready(self, &ranks));
  if (!ranks)
    return GALOP_OK;
  galop_bootstrap_t *bootstrap = self->comm->bootstrap;
  peer_watch_t watch = {bootstrap, .has_deadline = bootstrap_keeps_deadline(bootstrap)};
  for (waiter_t waiter = waiter_start(NULL, true); ranks;) {
    watch.peer = __builtin_ctz(ranks);
    if (waiter_pause(&waiter)) {
      GALOP_TRY(wait_check_cancelled());
      galop_status_t status = peer_watch_check(&watch, waiter_elapsed(&waiter));
      if (status != GALOP_OK)
        return peer_watch_give_up(&watch, status);
    }
    GALOP_TRY(annex_try_ready(self, &ranks));
  }
  return GALOP_OK;
}

static void stop_on(mailboxes_t *self, galop_status_t status) {
  if (status != GALOP_OK)
    bootstrap_stop(self->comm->bootstrap, status, galop_error_message());
}

static void *run_allocator(void *self) {
  stop_on(self, allocate(self));
  return NULL;
}

void annex_serve_peers(mailboxes_t *self) {
  int rank = self->team.rank;
  if (self->has_allocator || !self->page->hosts[rank].needs_annex || annex_of(self, rank))
    return;
  galop_status_t status = thread_start(&self->allocator, run_allocator, self);
  self->has_allocator = status == GALOP_OK;
  stop_on(self, status);
}

void annex_finish_serving(mailboxes_t *self) {
  if (self->has_allocator)
    pthread_join(self->allocator, NULL);
  self->has_allocator = false;
}
