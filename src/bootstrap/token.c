/* Meeting by a token. It is the random name of an abstract Unix socket, on which rank 0 listens
 * until all have come. Each end checks that the other is of its own user. */
#include "base/standard_streams.h"
#include "bootstrap/internal.h"

#include <inttypes.h>
#include <poll.h>
#include <stdio.h>
#include <sys/random.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#define TOKEN_PREFIX "galop-" GALOP_VERSION "-"

typedef struct rendezvous {
  struct sockaddr_un address;
  int rank, size;
  int64_t timeout_ns;
  stopwatch_t waited;
  int listener;
  int sockets[GALOP_MAX_HOST_RANKS]; /* rank 0 has one for each other rank, and they one for it */
} rendezvous_t;

/* What a rank says first. */
typedef struct claim {
  int rank, size;
} claim_t;

galop_status_t galop_token_create(galop_token_t *out) {
  REQUIRE(out);
  uint64_t random[2];
  if (getrandom(random, sizeof random, 0) != sizeof random)
    return FAIL_ERRNO("cannot get random bytes");
  *out = (galop_token_t){""};
  snprintf(out->bytes, sizeof out->bytes, TOKEN_PREFIX "%016" PRIx64 "%016" PRIx64, random[0],
           random[1]);
  return GALOP_OK;
}

static galop_status_t check_patience(rendezvous_t *self, int awaited) {
  GALOP_TRY(wait_check_cancelled());
  return stopwatch_read(&self->waited) > self->timeout_ns ? fail_absent(awaited, self->timeout_ns)
                                                          : GALOP_OK;
}

static galop_status_t await_input(rendezvous_t *self, int fd, int awaited) {
  while (poll(&(struct pollfd){fd, POLLIN, 0}, 1, LONGEST_NAP_NS / MILLISECOND) <= 0)
    GALOP_TRY(check_patience(self, awaited));
  return GALOP_OK;
}

static galop_status_t fail_gone(int rank) {
  return GALOP_FAIL(GALOP_ERR_PEER_LOST, "rank %d has ended or given up", rank);
}

static galop_status_t receive(rendezvous_t *self, int fd, int from, void *data, size_t bytes) {
  GALOP_TRY(await_input(self, fd, from));
  return recv(fd, data, bytes, 0) == (ssize_t)bytes ? GALOP_OK : fail_gone(from);
}

static galop_status_t send_to(const rendezvous_t *self, int rank, const void *data, size_t bytes) {
  bool sent = send(self->sockets[rank], data, bytes, MSG_NOSIGNAL) == (ssize_t)bytes;
  return sent ? GALOP_OK : fail_gone(rank);
}

static galop_status_t open_socket(int *out) {
  standard_streams_reserve();
  *out = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
  return *out < 0 ? FAIL_ERRNO("cannot make a socket") : GALOP_OK;
}

static bool is_our_users(int fd) {
  struct ucred peer;
  return getsockopt(fd, SOL_SOCKET, SO_PEERCRED, &peer, &(socklen_t){sizeof peer}) == 0 &&
         peer.uid == geteuid();
}

/* Takes over `fd` on success. */
static galop_status_t admit(rendezvous_t *self, int fd, int awaited) {
  claim_t claim;
  GALOP_TRY(receive(self, fd, awaited, &claim, sizeof claim));
  if (claim.size != self->size || claim.rank < 0 || claim.rank >= self->size)
    return GALOP_FAIL(GALOP_ERR_MISMATCH, "rank %d counts %d ranks, and rank 0 counts %d",
                      claim.rank, claim.size, self->size);
  if (self->sockets[claim.rank] >= 0)
    return GALOP_FAIL(GALOP_ERR_MISMATCH, "two holders of the token are both rank %d", claim.rank);
  self->sockets[claim.rank] = fd;
  return GALOP_OK;
}

static galop_status_t accept_all(rendezvous_t *self) {
  GALOP_TRY(open_socket(&self->listener));
  if (bind(self->listener, (struct sockaddr *)&self->address, sizeof self->address) != 0 ||
      listen(self->listener, self->size) != 0)
    return errno == EADDRINUSE
               ? GALOP_FAIL(GALOP_ERR_MISMATCH, "two holders of the token are both rank 0")
               : FAIL_ERRNO("cannot listen for the other ranks");
  for (int awaited = 1; awaited < self->size; awaited++)
    while (self->sockets[awaited] < 0) {
      GALOP_TRY(await_input(self, self->listener, awaited));
      int fd = accept4(self->listener, NULL, NULL, SOCK_CLOEXEC | SOCK_NONBLOCK);
      if (fd < 0)
        return FAIL_ERRNO("cannot accept another rank");
      bool is_ours = is_our_users(fd);
      galop_status_t status = is_ours ? admit(self, fd, awaited) : check_patience(self, awaited);
      if (status != GALOP_OK || !is_ours)
        close(fd);
      GALOP_TRY(status);
    }
  return GALOP_OK;
}

static galop_status_t connect_to_first(rendezvous_t *self) {
  GALOP_TRY(open_socket(&self->sockets[0]));
  while (connect(self->sockets[0], (struct sockaddr *)&self->address, sizeof self->address) != 0) {
    if (errno != ECONNREFUSED && errno != EAGAIN)
      return FAIL_ERRNO("cannot reach rank 0");
    GALOP_TRY(check_patience(self, 0));
    nanosleep(&(struct timespec){.tv_nsec = MILLISECOND}, NULL);
  }
  if (!is_our_users(self->sockets[0]))
    return GALOP_FAIL(GALOP_ERR_MISMATCH, "rank 0 runs as another user than rank %d", self->rank);
  return send_to(self, 0, &(claim_t){self->rank, self->size}, sizeof(claim_t));
}

static galop_status_t all_gather(void *context, const void *mine, size_t bytes, void *all) {
  rendezvous_t *self = context;
  if (self->rank != 0) {
    GALOP_TRY(send_to(self, 0, mine, bytes));
    return receive(self, self->sockets[0], 0, all, (size_t)self->size * bytes);
  }
  memcpy(all, mine, bytes);
  for (int rank = 1; rank < self->size; rank++)
    GALOP_TRY(receive(self, self->sockets[rank], rank, (char *)all + (size_t)rank * bytes, bytes));
  for (int rank = 1; rank < self->size; rank++)
    GALOP_TRY(send_to(self, rank, all, (size_t)self->size * bytes));
  return GALOP_OK;
}

galop_status_t galop_bootstrap_create_token(int rank, int size, const galop_token_t *token,
                                            double timeout, galop_bootstrap_t **out) {
  GALOP_TRY(bootstrap_check_size(size, GALOP_MAX_HOST_RANKS));
  REQUIRE(rank >= 0 && rank < size && token && out);
  if (memcmp(token->bytes, TOKEN_PREFIX, strlen(TOKEN_PREFIX)) != 0)
    return GALOP_FAIL(GALOP_ERR_ARGUMENT, "that is no token of Galop " GALOP_VERSION);
  rendezvous_t self = {
      .address = {.sun_family = AF_UNIX}, .rank = rank, .size = size, .listener = -1};
  GALOP_TRY(timeout_to_ns(timeout, &self.timeout_ns));
  memcpy(self.address.sun_path + 1, token->bytes, sizeof token->bytes);
  memset(self.sockets, -1, sizeof self.sockets);
  galop_status_t status = rank == 0 ? accept_all(&self) : connect_to_first(&self);
  if (self.listener >= 0)
    close(self.listener);
  if (status == GALOP_OK)
    status = bootstrap_introduce(rank, size, all_gather, &self, false, timeout, out);
  for (int peer = 0; peer < size; peer++)
    if (self.sockets[peer] >= 0)
      close(self.sockets[peer]);
  return status;
}
