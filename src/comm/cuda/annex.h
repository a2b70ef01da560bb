/* A rank's annex is allocated when it or a peer first has a large message. A peer asks the rank's
 * watchdog, so it need not wait for a rank that is late. */
#ifndef GALOP_COMM_CUDA_ANNEX_H
#define GALOP_COMM_CUDA_ANNEX_H

#include "comm/cuda/mailboxes.h"

#define ALL_RANKS UINT32_MAX

size_t annex_bytes(int ranks);

/* NULL until it is ready. */
annex_t *annex_of(const mailboxes_t *self, int rank);

/* Readies the annex of each rank whose bit is set. The first does not wait for peers, and clears
 * the bits of those that are ready. */
galop_status_t annex_try_ready(mailboxes_t *self, uint32_t *ranks);
galop_status_t annex_ready(mailboxes_t *self, uint32_t ranks);

/* For the watchdog: starts a thread that allocates it, if a peer has asked. */
void annex_serve_peers(mailboxes_t *self);

/* Waits for that thread. The watchdog must not be looking. */
void annex_finish_serving(mailboxes_t *self);

#endif
