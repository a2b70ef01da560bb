#include "base/loan/wire.h"

#include "base/error.h"
#include "base/standard_streams.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

typedef union control {
  struct cmsghdr header;
  char space[CMSG_SPACE(sizeof(int))];
} control_t;

galop_status_t wire_open(uint64_t lender, int *fd, struct sockaddr_un *address, socklen_t *length) {
  *address = (struct sockaddr_un){.sun_family = AF_UNIX};
  int name_bytes = snprintf(address->sun_path + 1, sizeof address->sun_path - 1,
                            "galop-lender-%016" PRIx64, lender);
  *length = (socklen_t)(offsetof(struct sockaddr_un, sun_path) + 1 + (size_t)name_bytes);
  standard_streams_reserve();
  *fd = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
  return *fd >= 0 ? GALOP_OK : FAIL_ERRNO("cannot open a Unix socket");
}

bool wire_peer_is_same_user(int socket) {
  struct ucred peer;
  socklen_t bytes = sizeof peer;
  return getsockopt(socket, SOL_SOCKET, SO_PEERCRED, &peer, &bytes) == 0 && peer.uid == geteuid();
}

bool wire_send(int socket, const void *message, size_t bytes, int fd) {
  control_t control = {.space = {0}};
  struct msghdr header = {.msg_iov = &(struct iovec){(void *)message, bytes}, .msg_iovlen = 1};
  if (fd != NO_DESCRIPTOR) {
    control.header = (struct cmsghdr){
        .cmsg_len = CMSG_LEN(sizeof fd), .cmsg_level = SOL_SOCKET, .cmsg_type = SCM_RIGHTS};
    memcpy(CMSG_DATA(&control.header), &fd, sizeof fd);
    header.msg_control = &control;
    header.msg_controllen = sizeof control;
  }
  return sendmsg(socket, &header, MSG_NOSIGNAL) == (ssize_t)bytes;
}

bool wire_receive(int socket, void *message, size_t bytes, int *fd) {
  control_t control = {.space = {0}};
  struct msghdr header = {.msg_iov = &(struct iovec){message, bytes},
                          .msg_iovlen = 1,
                          .msg_control = &control,
                          .msg_controllen = CMSG_LEN(sizeof *fd)};
  ssize_t got = recvmsg(socket, &header, MSG_CMSG_CLOEXEC);
  *fd = NO_DESCRIPTOR;
  if (got >= 0 && CMSG_FIRSTHDR(&header) && control.header.cmsg_type == SCM_RIGHTS &&
      control.header.cmsg_len == CMSG_LEN(sizeof *fd))
    memcpy(fd, CMSG_DATA(&control.header), sizeof *fd);
  if (got == (ssize_t)bytes && !(header.msg_flags & (MSG_TRUNC | MSG_CTRUNC)))
    return true;
  wire_close(fd);
  if (got >= 0) /* a descriptor is dropped when the receiver has no room for it */
    errno = got && header.msg_flags & MSG_CTRUNC ? EMFILE : ECONNRESET;
  return false;
}

void wire_close(int *fd) {
  if (*fd != NO_DESCRIPTOR)
    close(*fd);
  *fd = NO_DESCRIPTOR;
}
