/* Bootstraps whose ranks may be on several hosts. */
#include "base/host.h"
#include "base/object.h"
#include "bootstrap/internal.h"
#include "transport/mpi.h"

#include <string.h>
#include <unistd.h>

typedef struct address {
  char version[16];
  uint64_t processes; /* as host_identity */
  int64_t pid;
  uint64_t page; /* its identity */
  char host[128];
} address_t;

static galop_status_t learn_hosts(galop_bootstrap_t *bootstrap) {
  address_t mine = {GALOP_VERSION, host_identity(), getpid(), bootstrap->page->identity, ""};
  const char *given = getenv("GALOP_HOST");
  gethostname(mine.host, sizeof mine.host / 2);
  text_append(mine.host, sizeof mine.host, "/%s", given ? given : "");
  GALOP_TRY(bootstrap_all_gather(bootstrap, &mine, sizeof mine, NULL));
  const address_t *all = (const address_t *)bootstrap->gathered;
  bootstrap->page->identity = all[0].page;
  for (int rank = 0; rank < bootstrap->size; rank++) {
    if (strncmp(all[rank].version, mine.version, sizeof mine.version) != 0)
      return GALOP_FAIL(GALOP_ERR_MISMATCH, "rank %d runs Galop %s, and rank %d runs %.15s",
                        bootstrap->rank, mine.version, rank, all[rank].version);
    int first = 0;
    while (all[first].processes != all[rank].processes ||
           strncmp(all[first].host, all[rank].host, sizeof mine.host) != 0)
      first++;
    bootstrap->network->ranks[rank].host = first;
  }
  /* A process id from another PID namespace would pass for a dead process. */
  for (int rank = 0; rank < bootstrap->size; rank++)
    if (bootstrap_is_near(bootstrap, rank) && mine.processes != HOST_UNKNOWN)
      atomic_store(&bootstrap->page->ranks[rank].pid, (pid_t)all[rank].pid);
  return GALOP_OK;
}

static galop_status_t join(galop_bootstrap_t *bootstrap, network_t *network) {
  bootstrap->network = galop_retain(network);
  bootstrap->page = network->page;
  GALOP_TRY(bootstrap_open_channel(bootstrap, 0));
  return learn_hosts(bootstrap);
}

galop_status_t bootstrap_join(network_t *network, int64_t timeout_ns, galop_bootstrap_t **out) {
  galop_bootstrap_t *bootstrap;
  GALOP_TRY(bootstrap_check_size(network->transport->size, GALOP_MAX_RANKS));
  GALOP_TRY(
      bootstrap_new(network->transport->rank, network->transport->size, timeout_ns, &bootstrap));
  RETURN_OBJECT(join(bootstrap, network), bootstrap, out);
}

static galop_status_t open_network(const void *comm, int64_t timeout_ns, network_t **out) {
  transport_t *transport;
  region_t *region;
  GALOP_TRY(mpi_open(comm, timeout_ns, &transport));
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
  network_t *network;
  GALOP_TRY(timeout_to_ns(timeout, &timeout_ns));
  GALOP_TRY(open_network(mpi_comm, timeout_ns, &network));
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
