/* Sends and receives. Each direction between two ranks is a FIFO of queues. One in stream order is
 * a kernel that waits. One that was posted alone is driven by the host, on a stream of its own,
 * with kernels that return where they would have to wait. Either kind matches either.
 *
 * Threads that share a GPU drive all their transfers outside graphs. */
#ifndef GALOP_COMM_CUDA_TRANSFERS_H
#define GALOP_COMM_CUDA_TRANSFERS_H

#include "comm/cuda/mailboxes.h"

/* The rows that each peer must have called for: of this rank's receives, and of its sends. */
typedef uint64_t rows_needed_t[2][CUDA_MAX_RANKS];

/* As for a collective. `needed` is NULL in a capture. */
galop_status_t transfers_prepare(mailboxes_t *self, const collective_t *calls, int count);
galop_status_t transfers_launch(const mailboxes_t *self, const collective_t *calls, int count,
                                uint64_t position, rows_needed_t needed);

/* In place of a launch, it returns when they are done. The peers must drive theirs too. */
galop_status_t transfers_drive(const mailboxes_t *self, const collective_t *calls, int count);

/* Outside a capture, these come before and after the launch. Ranks that meet wait in them for the
 * partners that their kernel needs. The first fills `needed`. */
galop_status_t transfers_announce(const mailboxes_t *self, const collective_t *calls, int count,
                                  rows_needed_t needed);
galop_status_t transfers_confirm(const mailboxes_t *self, const collective_t *calls, int count,
                                 rows_needed_t needed);

/* Whether the stream waits for a transfer that a session's failure keeps the peer from calling. */
bool transfers_are_stranded(const mailboxes_t *self);

/* The back end's `advance` and `has_send_from`. */
galop_status_t transfer_advance(galop_comm_t *comm, void *state, const collective_t *c,
                                uint64_t scratch[2], bool *done);
bool transfer_is_waiting(galop_comm_t *comm, void *state, int peer);

#endif
