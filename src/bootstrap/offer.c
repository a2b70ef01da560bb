#include "bootstrap/offer.h"

#include "base/error.h"
#include "base/host.h"
#include "base/standard_streams.h"

#include <fcntl.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

region_offer_t region_offer(const region_t *region) {
  if (!region)
    return (region_offer_t){.fd = -1};
  return (region_offer_t){host_identity(), getpid(), region->fd, region->inode};
}

galop_status_t region_accept(const region_offer_t *offer, region_t **out) {
  uint64_t host = host_identity(); /* if either is unknown, the inode is the only check */
  if (offer->host != host && offer->host != HOST_UNKNOWN && host != HOST_UNKNOWN)
    return GALOP_FAIL(GALOP_ERR_UNAVAILABLE,
                      "ranks on different hosts, or in different PID namespaces, cannot share "
                      "memory: join them with galop_bootstrap_create_mpi");
  *out = offer->pid == getpid() ? region_find(offer->inode) : NULL;
  if (*out)
    return GALOP_OK;
  char path[64];
  snprintf(path, sizeof path, "/proc/%d/fd/%d", (int)offer->pid, offer->fd);
  struct stat file;
  standard_streams_reserve();
  int fd = open(path, O_RDWR | O_CLOEXEC | O_NONBLOCK);
  galop_status_t status = fd >= 0 && fstat(fd, &file) == 0
                              ? GALOP_OK
                              : FAIL_ERRNO("cannot open a peer's shared memory at %s", path);
  if (status == GALOP_OK && file.st_ino == offer->inode)
    return region_adopt(fd, out);
  if (fd >= 0)
    close(fd);
  if (process_state(offer->pid) == PROCESS_GONE)
    return GALOP_FAIL(GALOP_ERR_PEER_LOST, "a peer (process %d) has ended", (int)offer->pid);
  return status != GALOP_OK
             ? status
             : GALOP_FAIL(GALOP_ERR_PEER_LOST, "a peer has withdrawn its shared memory");
}
