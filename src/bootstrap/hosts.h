/* Which ranks of a network share a host, and making a root over them. */
#ifndef GALOP_BOOTSTRAP_HOSTS_H
#define GALOP_BOOTSTRAP_HOSTS_H

#include "bootstrap/bootstrap.h"

typedef struct host_address {
  uint64_t processes; /* as host_identity */
  uint64_t name;      /* a hash of the host's name */
  uint64_t part;      /* a hash of $GALOP_HOST, which divides a host for tests */
  int64_t pid;
} host_address_t;

host_address_t host_address_here(void);

/* Whether two ranks of a network are to share memory. */
bool host_is_shared(const host_address_t *a, const host_address_t *b);

/* Notes each rank's host. `all` is a list with `stride` bytes for each rank. */
void hosts_assign(network_t *network, const host_address_t *all, size_t stride);

/* Local. A root over all ranks of a network, which needs hosts_assign before its first use. */
galop_status_t bootstrap_over(network_t *network, int64_t timeout_ns, galop_bootstrap_t **out);

/* Collective. The same, with the hosts assigned. */
galop_status_t bootstrap_join(network_t *network, int64_t timeout_ns, galop_bootstrap_t **out);

/* A network with a status page of its own. It takes over `transport`, even on failure. */
galop_status_t network_with_page(transport_t *transport, network_t **out);

#endif
