/* How the ranks that hold one unique id learn whether they share a host.
 *
 * As in NCCL, the id names a TCP port, where a thread of its maker listens. Every rank says where
 * it runs. When all have, each gets the same answer, and the thread ends. */
#ifndef GALOP_NCCL_RENDEZVOUS_H
#define GALOP_NCCL_RENDEZVOUS_H

#include "api.h"

typedef struct meeting_place {
  bool is_one_host;
  galop_token_t token; /* on one host */
  ncclUniqueId id;     /* otherwise, of the real NCCL */
} meeting_place_t;

galop_status_t rendezvous_open(ncclUniqueId *out);

/* Collective. Fails if a rank has not come `timeout` seconds after the first. */
galop_status_t rendezvous_join(const ncclUniqueId *id, int rank, int size, double timeout,
                               meeting_place_t *out);

/* Ends the thread of an id that no rank will join. */
void rendezvous_cancel(const ncclUniqueId *id);

#endif
