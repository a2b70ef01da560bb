/* One step: a message to every peer, and one from each. */
#ifndef GALOP_COMM_SHM_STEP_H
#define GALOP_COMM_SHM_STEP_H

#include "comm/shm/work.h"

/* Starts from the next rank, so that the ranks do not all turn to the same peer at once. */
/* NOLINTBEGIN(bugprone-macro-parentheses): `peer` is declared here */
#define FOR_EACH_PEER(shm, peer)                                                                   \
  for (int peer = next_rank(shm, (shm)->rank); peer != (shm)->rank; peer = next_rank(shm, peer))
/* NOLINTEND(bugprone-macro-parentheses) */

static inline int next_rank(const shm_t *shm, int rank) {
  return rank + 1 == shm->size ? 0 : rank + 1;
}

static inline slot_t *slot_to(const shm_t *shm, int peer) {
  return shm->links[peer].slots[shm->step % 2];
}

static inline slot_t *slot_from(const shm_t *shm, int peer) {
  return shm->links[peer].slots[(shm->step + 1) % 2];
}

static inline char *outbox_of(const shm_t *shm, int rank) {
  return shm->links[rank].outboxes[shm->step % 2];
}

static inline void post(const shm_t *shm, int peer, const signature_t *signature) {
  slot_publish(slot_to(shm, peer), shm->step, signature, shm->links[peer].wakeup);
}

/* Call after a step's posts. Polling before they have landed would take the line that the peer is
 * about to write out of its cache, and so cost a second transfer. */
static inline void let_posts_land(void) {
#if defined(__x86_64__)
  __builtin_ia32_mfence();
#endif
}

static inline galop_status_t await(shm_t *shm, int peer, const signature_t *signature) {
  const slot_t *slot = slot_from(shm, peer);
  GALOP_TRY(shm_wait(shm, peer, &slot->number, shm->step, signature));
  if (!signature_equal(&slot->signature, signature))
    return fail_disagreement(bootstrap_name(shm->bootstrap, shm->rank), signature,
                             bootstrap_name(shm->bootstrap, peer), &slot->signature);
  return GALOP_OK;
}

#endif
