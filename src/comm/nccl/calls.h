/* Galop's operations as calls of NCCL. */
#ifndef GALOP_COMM_NCCL_CALLS_H
#define GALOP_COMM_NCCL_CALLS_H

#include "comm/nccl/link.h"

/* Whether NCCL only carries the slices of that reduction. */
static inline bool nccl_reduces_in_order(const galop_comm_t *comm, const collective_t *c) {
  return c->reduces && (comm->strict || !nccl_can_reduce(&c->signature));
}

/* These need the link's lock, and its GPU current. */
galop_status_t calls_queue_collective(nccl_link_t *link, const collective_t *collective);
galop_status_t calls_queue_transfers(nccl_link_t *link, const collective_t *calls, int count);

#endif
