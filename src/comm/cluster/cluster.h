/* Collectives between ranks on several hosts: shared memory inside a host, the network between.
 *
 * Most collectives begin with a barrier, which checks all signatures in a few hops and carries a
 * small payload along. Larger data then goes in bounded rounds, straight to the ranks that need it.
 *
 * Two ranks, and an allreduce of ranks in blocks, go faster ways: see pair.c and chain.c. Every way
 * combines inputs in rank order, so a result has the same bits however the ranks are placed. */
#ifndef GALOP_COMM_CLUSTER_CLUSTER_H
#define GALOP_COMM_CLUSTER_CLUSTER_H

#include "comm/shm/shm.h"

typedef struct cluster cluster_t;

/* The entries of its table. `state` is the cluster. */
galop_status_t cluster_post(galop_comm_t *comm, void *state, const collective_t *calls, int count);
galop_status_t cluster_barrier(void *state, const signature_t *signature);
galop_status_t cluster_agree_on_counts(void *state, collective_t *collective);
galop_status_t cluster_push(void *state, host_transfer_t *send, bool *done);
galop_status_t cluster_peek(void *state, int peer, fragment_t *out);
void cluster_pop(void *state, int peer, char *to, size_t whole);
galop_status_t cluster_await(void *state, const host_transfer_t *transfer);
void cluster_take_back(void *state);

#endif
