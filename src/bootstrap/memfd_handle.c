#include "bootstrap/memfd_handle.h"

#include "base/error.h"
#include "base/host.h"
#include "base/standard_streams.h"

#include <fcntl.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

memfd_handle_t region_export(const region_t *region) {
  if (!region)
    return (memfd_handle_t){.fd = -1};
  return (memfd_handle_t){host_identity(), getpid(), region->fd, region->inode};
}

/* Why /proc gave errno for a live peer's descriptor, and what to do. Leaves errno as it was. */
static const char *explain_refusal(pid_t peer) {
  int error = errno;
  char path[32];
  const char *advice = "";
  snprintf(path, sizeof path, "/proc/%d/fd", (int)peer);
  if (!proc_is_ours())
    advice = "; /proc is missing or is another PID namespace's: mount one for this namespace, as "
             "`unshare --mount-proc` does, or use thread workers";
  else if (error == EACCES || error == EPERM || (error == ENOENT && access(path, F_OK) != 0))
    advice = "; ranks must run as one user with the same groups and capabilities, in one user "
             "namespace. A program that is setuid or has file capabilities, or that has changed "
             "its user, must also call prctl(PR_SET_DUMPABLE, 1). Thread workers need none of this";
  errno = error;
  return advice;
}

galop_status_t region_import(const memfd_handle_t *handle, region_t **out) {
  uint64_t host = host_identity(); /* if either is unknown, the inode is the only check */
  if (handle->host != host && handle->host != HOST_UNKNOWN && host != HOST_UNKNOWN)
    return GALOP_FAIL(GALOP_ERR_UNAVAILABLE,
                      "ranks on different hosts, or in different PID namespaces, cannot share "
                      "memory: join them through a store, an all-gather or MPI");
  *out = handle->pid == getpid() ? region_find(handle->inode) : NULL;
  if (*out)
    return GALOP_OK;
  char path[64];
  snprintf(path, sizeof path, "/proc/%d/fd/%d", (int)handle->pid, handle->fd);
  struct stat file;
  standard_streams_reserve();
  int fd = open(path, O_RDWR | O_CLOEXEC | O_NONBLOCK);
  const char *advice = fd < 0 ? explain_refusal(handle->pid) : "";
  galop_status_t status = fd >= 0 && fstat(fd, &file) == 0
                              ? GALOP_OK
                              : FAIL_ERRNO("cannot open a peer's shared memory at %s", path);
  if (status == GALOP_OK && file.st_ino == handle->inode)
    return region_adopt(fd, out);
  if (fd >= 0)
    close(fd);
  if (process_state(handle->pid) == PROCESS_GONE)
    return GALOP_FAIL(GALOP_ERR_PEER_LOST, "a peer (process %d) has ended", (int)handle->pid);
  if (status == GALOP_OK)
    return GALOP_FAIL(GALOP_ERR_PEER_LOST, "a peer has withdrawn its shared memory");
  return GALOP_FAIL(status, "%s%s", galop_error_message(), advice);
}
