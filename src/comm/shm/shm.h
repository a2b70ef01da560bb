/* Collectives between the ranks of one host, through shared memory of a fixed size.
 *
 * A collective is a series of steps. In each, every rank posts one message to every peer and then
 * awaits one from each; a message may be only its header. Every rank thus checks every other's
 * signature before it returns, and no buffer needs an acknowledgement:
 *
 * - Each pair of ranks has two slots, which they swap at every step. A rank writes next into the
 *   slot that it has just read, whose lines are already in its cache.
 * - Each rank has two outboxes, used in turn, for data that all peers read.
 *
 * Sends and receives have their own FIFO for each direction, with credits. */
#ifndef GALOP_COMM_SHM_SHM_H
#define GALOP_COMM_SHM_SHM_H

#include "bootstrap/bootstrap.h"
#include "comm/backend.h"

typedef struct shm shm_t;

/* Collective. `bootstrap` must outlive the result, which is a counted object. */
galop_status_t shm_create(galop_bootstrap_t *bootstrap, shm_t **out);

/* Undoes whatever was abandoned. Every rank calls it, while none is in a call. */
void shm_reset(shm_t *shm);

/* Returns once all ranks have called it with the same signature. */
galop_status_t shm_barrier(shm_t *shm, const signature_t *signature);

/* Before an uneven collective: checks that the ranks' counts fit, and settles `longest`. */
galop_status_t shm_agree_on_counts(shm_t *shm, collective_t *collective);

/* A collective on host memory. */
galop_status_t shm_run(shm_t *shm, const collective_t *collective);

/* As in host_ops_t. */
void shm_note_queued(void *state, const signature_t *signature);

/* Copies a part of a result that has `whole` bytes, past the cache if that would not hold them. */
void shm_copy_result(const shm_t *shm, char *to, const char *from, size_t bytes, size_t whole);

/* As in fragment_ops_t. `peer` is the transfer's, as this shm numbers it. */
void shm_push(shm_t *shm, int peer, host_transfer_t *send);
void shm_peek(shm_t *shm, int peer, fragment_t *out);
void shm_pop(shm_t *shm, int peer, char *to, size_t whole);
galop_status_t shm_await(shm_t *shm, int peer, const host_transfer_t *transfer);

/* As shm_run, but always sends each span straight to its rank through the shared memory. */
galop_status_t shm_move(shm_t *shm, const collective_t *collective);

/* One step, for a caller that reduces by itself. It sends shm_most_shown bytes of each span in
 * `to`, from `done` on. `inputs` then has each rank's piece for this one, until the next call. */
galop_status_t shm_show(shm_t *shm, const collective_t *collective, size_t done,
                        const char **inputs);
size_t shm_most_shown(const shm_t *shm);

#endif
