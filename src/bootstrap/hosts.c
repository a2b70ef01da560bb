#include "bootstrap/hosts.h"

#include "base/hash.h"
#include "base/host.h"
#include "base/object.h"
#include "bootstrap/internal.h"
#include "transport/mpi.h"

#include <limits.h>
#include <unistd.h>

host_address_t host_address_here(void) {
  char name[HOST_NAME_MAX + 1] = "";
  gethostname(name, sizeof name - 1);
  return (host_address_t){host_identity(), hash_text(name), hash_text(getenv("GALOP_HOST")),
                          getpid()};
}

bool host_is_shared(const host_address_t *a, const host_address_t *b) {
  return a->processes == b->processes && a->name == b->name && a->part == b->part;
}

static const host_address_t *address_at(const host_address_t *all, size_t stride, int rank) {
  return (const host_address_t *)((const char *)all + (size_t)rank * stride);
}

void hosts_assign(network_t *network, const host_address_t *all, size_t stride) {
  const host_address_t *own = address_at(all, stride, network->transport->rank);
  for (int rank = 0; rank < network->transport->size; rank++) {
    const host_address_t *theirs = address_at(all, stride, rank);
    int first = 0;
    while (!host_is_shared(address_at(all, stride, first), theirs))
      first++;
    network->ranks[rank].host = first;
    /* A process id from another PID namespace would pass for a dead process. */
    if (host_is_shared(own, theirs) && own->processes != HOST_UNKNOWN)
      atomic_store(&network->page->ranks[rank].pid, (pid_t)theirs->pid);
  }
}

static galop_status_t learn_hosts(galop_bootstrap_t *bootstrap) {
  struct introduction {
    char version[16];
    uint64_t page; /* its identity */
    host_address_t address;
  } mine = {GALOP_VERSION, bootstrap->page->identity, host_address_here()};
  GALOP_TRY(bootstrap_all_gather(bootstrap, &mine, sizeof mine, NULL));
  const struct introduction *all = (const struct introduction *)bootstrap->gathered;
  for (int rank = 0; rank < bootstrap->size; rank++)
    GALOP_TRY(bootstrap_check_version(bootstrap->rank, rank, all[rank].version));
  bootstrap->page->identity = all->page;
  hosts_assign(bootstrap->network, &all->address, sizeof *all);
  return GALOP_OK;
}

galop_status_t bootstrap_over(network_t *network, int64_t timeout_ns, galop_bootstrap_t **out) {
  galop_bootstrap_t *bootstrap;
  GALOP_TRY(bootstrap_check_size(network->transport->size, GALOP_MAX_RANKS));
  GALOP_TRY(
      bootstrap_new(network->transport->rank, network->transport->size, timeout_ns, &bootstrap));
  bootstrap->network = galop_retain(network);
  bootstrap->page = network->page;
  RETURN_OBJECT(bootstrap_open_channel(bootstrap, 0), bootstrap, out);
}

galop_status_t bootstrap_join(network_t *network, int64_t timeout_ns, galop_bootstrap_t **out) {
  galop_bootstrap_t *bootstrap;
  GALOP_TRY(bootstrap_over(network, timeout_ns, &bootstrap));
  RETURN_OBJECT(learn_hosts(bootstrap), bootstrap, out);
}

galop_status_t network_with_page(transport_t *transport, network_t **out) {
  region_t *region;
  galop_status_t status = region_create(status_page_bytes(transport->size), &region);
  if (status != GALOP_OK) {
    transport->close(transport);
    return status;
  }
  region_close_descriptor(region);
  status_page_init(region->base, transport->size, false);
  status = network_create(transport, region, region->base, NULL, out);
  galop_release(region);
  return status;
}

galop_status_t galop_bootstrap_create_mpi(const void *mpi_comm, double timeout,
                                          galop_bootstrap_t **out) {
  REQUIRE(out);
  int64_t timeout_ns;
  transport_t *transport;
  network_t *network;
  GALOP_TRY(timeout_to_ns(timeout, &timeout_ns));
  GALOP_TRY(mpi_open(mpi_comm, timeout_ns, &transport));
  GALOP_TRY(network_with_page(transport, &network));
  galop_status_t status = bootstrap_join(network, timeout_ns, out);
  object_discard(network);
  return status;
}

static int count_near(const galop_bootstrap_t *bootstrap, int end) {
  int near = 0;
  for (int peer = 0; peer < end; peer++)
    near += bootstrap_is_near(bootstrap, peer);
  return near;
}

int galop_bootstrap_local_rank(const galop_bootstrap_t *bootstrap) {
  return count_near(bootstrap, bootstrap->rank);
}

int galop_bootstrap_local_size(const galop_bootstrap_t *bootstrap) {
  return count_near(bootstrap, bootstrap->size);
}
