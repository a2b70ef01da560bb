#ifndef GALOP_BOOTSTRAP_INTERNAL_H
#define GALOP_BOOTSTRAP_INTERNAL_H

#include "bootstrap/bootstrap.h"

/* What one rank of one bootstrap shows to the others. Two buffers are enough, because a rank
 * finishes a round only after every other has begun it. */
typedef struct exchange_slot {
  OWN_LINE _Atomic uint64_t round;
  _Atomic bool left;
  size_t bytes[2];
  char data[2][BOOTSTRAP_MAX_BYTES];
} exchange_slot_t;

/* What bootstrap_set_worker_root gave this thread, or NULL. */
galop_bootstrap_t *bootstrap_worker_root(void);

/* Gives a new bootstrap its root, and the root's status page and network. */
void bootstrap_join_family(galop_bootstrap_t *bootstrap, galop_bootstrap_t *root);

/* Tells the peers which process to watch for this rank. A handle may be passed to a forked child,
 * so every exchange says it again. */
void bootstrap_note_process(const galop_bootstrap_t *bootstrap);

galop_status_t bootstrap_check_size(int size, int most);

/* Gives a bootstrap that has a network its channel, in place of slots. */
galop_status_t bootstrap_open_channel(galop_bootstrap_t *bootstrap, uint64_t id);

/* A bootstrap with its ranks in page order, and no status page or slots yet. */
galop_status_t bootstrap_new(int rank, int size, int64_t timeout_ns, galop_bootstrap_t **out);

#endif
