/* Moving large data in one copy instead of two: the receiver reads the sender's own memory through
 * the kernel. Nobody ever writes to a peer, so an abandoned call can do no harm. */
#ifndef GALOP_COMM_SHM_PULL_H
#define GALOP_COMM_SHM_PULL_H

#include "comm/shm/transport.h"

/* Collective. Sets `can_pull`. */
galop_status_t pull_probe(shm_t *shm);

/* A step that makes `*way` the least that any rank names, and shows each where the spans lie. */
galop_status_t agree_on_way(shm_t *shm, const collective_t *collective, way_t *way);

/* Follows that, for a collective that does not reduce. The kernel may still refuse, as it does for
 * some mappings; then all ranks turn to the slots until a reset. */
galop_status_t pull_spans(shm_t *shm, const collective_t *collective);

#endif
