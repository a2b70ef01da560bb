#include "session/lobby.h"

#include "base/log.h"
#include "base/object.h"
#include "base/thread.h"
#include "session/admission.h"

#include <poll.h>
#include <string.h>
#include <unistd.h>

enum { MOST_GUESTS = 2 * GALOP_MAX_RANKS, MOST_UNPROVEN = 256 };

typedef struct guest {
  int fd;
  stopwatch_t stay;
  greeting_t greeted_with;
  size_t heard; /* bytes of `said` */
  struct {
    knock_t knock;
    member_t member;
  } said;
} guest_t;

struct lobby {
  galop_object_t header;
  char *address, *secret;
  struct sockaddr_storage bound;
  int fd;
  pthread_t thread;
  bool has_thread;
  _Atomic bool is_closing;
  _Atomic int refusals;
  pthread_mutex_t lock; /* over the guests, who are in the order of their coming */
  int count;
  guest_t *guests[MOST_GUESTS];
};

static bool is_proven(const guest_t *guest) {
  return guest->heard >= sizeof(knock_t);
}

static bool is_ready(const guest_t *guest) {
  return guest->heard == sizeof guest->said;
}

/* Returns its connection. */
static int remove_guest(lobby_t *lobby, int index) {
  int fd = lobby->guests[index]->fd;
  free(lobby->guests[index]);
  for (lobby->count--; index < lobby->count; index++)
    lobby->guests[index] = lobby->guests[index + 1];
  return fd;
}

/* One that is refused gets zeros for a proof, and so learns nothing of the secret. */
static bool answer_knock(lobby_t *lobby, const guest_t *guest) {
  const knock_t *knock = &guest->said.knock;
  proof_t proof = proof_make(lobby->secret, SIDE_WORKER, &guest->greeted_with, &knock->greeting);
  bool is_good = greeting_is_galops(&knock->greeting) &&
                 greeting_is_of_this_version(&knock->greeting) &&
                 proofs_are_equal(&proof, &knock->proof);
  proof = is_good
              ? proof_make(lobby->secret, SIDE_CONTROLLER, &guest->greeted_with, &knock->greeting)
              : (proof_t){0};
  if (!is_good) {
    atomic_fetch_add(&lobby->refusals, 1);
    log_line(LOG_INFO, "refused a connection to %s that lacks the secret", lobby->address);
  }
  return send(guest->fd, &proof, sizeof proof, MSG_NOSIGNAL) == sizeof proof && is_good;
}

/* Reads what has come. False if the guest must go. A ready one says no more, unless it hangs up. */
static bool listen_to(lobby_t *lobby, guest_t *guest) {
  size_t end = is_proven(guest) ? sizeof guest->said : sizeof(knock_t);
  char *to = is_ready(guest) ? &(char){0} : (char *)&guest->said + guest->heard;
  /* NOLINTNEXTLINE(clang-analyzer-unix.BlockInCriticalSection): the socket does not block */
  ssize_t got = recv(guest->fd, to, is_ready(guest) ? 1 : end - guest->heard, 0);
  if (got < 0 && (errno == EAGAIN || errno == EINTR))
    return is_ready(guest) || stopwatch_read(&guest->stay) < (is_proven(guest) ? 120 : 10) * SECOND;
  if (got <= 0 || is_ready(guest))
    return false;
  guest->heard += (size_t)got;
  return guest->heard != sizeof(knock_t) || answer_knock(lobby, guest);
}

/* Strangers that say nothing must not use up the descriptors, so the oldest makes way. */
static void limit_unproven(lobby_t *lobby) {
  for (int index = lobby->count - 1, unproven = 0; index >= 0; index--)
    if (!is_proven(lobby->guests[index]) && ++unproven > MOST_UNPROVEN)
      close(remove_guest(lobby, index));
}

static bool greet_one(lobby_t *lobby) {
  int fd = lobby->count < MOST_GUESTS ? accept4(lobby->fd, NULL, NULL, SOCK_CLOEXEC | SOCK_NONBLOCK)
                                      : -1;
  if (fd < 0)
    return false;
  guest_t *guest = calloc(1, sizeof *guest);
  if (guest && greeting_make(&guest->greeted_with) == GALOP_OK &&
      send(fd, &guest->greeted_with, sizeof(greeting_t), MSG_NOSIGNAL) == sizeof(greeting_t)) {
    guest->fd = fd;
    lobby->guests[lobby->count++] = guest;
    limit_unproven(lobby);
  } else {
    free(guest);
    close(fd);
  }
  return true;
}

static void *attend(void *self) {
  lobby_t *lobby = self;
  struct pollfd watched[MOST_GUESTS + 1] = {{lobby->fd, POLLIN, 0}};
  while (!atomic_load(&lobby->is_closing)) {
    pthread_mutex_lock(&lobby->lock);
    bool is_stuck = watched->revents && !greet_one(lobby); /* it is full, or out of descriptors */
    for (int index = lobby->count - 1; index >= 0; index--)
      if (!listen_to(lobby, lobby->guests[index]))
        close(remove_guest(lobby, index));
    int count = lobby->count;
    for (int index = 0; index < count; index++)
      watched[index + 1] = (struct pollfd){lobby->guests[index]->fd, POLLIN, 0};
    pthread_mutex_unlock(&lobby->lock);
    watched->revents = 0;
    poll(watched + is_stuck, (nfds_t)count + !is_stuck, 50);
  }
  return NULL;
}

static void destroy_lobby(void *self) {
  lobby_t *lobby = self;
  atomic_store(&lobby->is_closing, true);
  if (lobby->has_thread)
    pthread_join(lobby->thread, NULL);
  if (lobby->fd >= 0)
    close(lobby->fd);
  while (lobby->count)
    close(remove_guest(lobby, lobby->count - 1));
  pthread_mutex_destroy(&lobby->lock);
  free(lobby->secret);
  free(lobby->address);
}

static galop_status_t listen_on_first(lobby_t *lobby, const struct addrinfo *all) {
  for (const struct addrinfo *each = all; each; each = each->ai_next) {
    if (lobby->fd >= 0)
      close(lobby->fd);
    memcpy(&lobby->bound, each->ai_addr, each->ai_addrlen);
    lobby->fd = socket_open(each);
    if (lobby->fd >= 0 && bind(lobby->fd, each->ai_addr, each->ai_addrlen) == 0 &&
        listen(lobby->fd, GALOP_MAX_RANKS) == 0)
      return GALOP_OK;
  }
  return FAIL_ERRNO("cannot listen on %s", lobby->address);
}

static galop_status_t start(lobby_t *lobby, const char *address, const char *secret) {
  struct addrinfo *all;
  GALOP_TRY(secret_choose(secret, &secret));
  GALOP_TRY(address_resolve(address, &all));
  lobby->address = strdup(address);
  lobby->secret = strdup(secret);
  galop_status_t status =
      lobby->address && lobby->secret ? listen_on_first(lobby, all) : FAIL_MEMORY();
  freeaddrinfo(all);
  GALOP_TRY(status);
  GALOP_TRY(thread_start(&lobby->thread, attend, lobby));
  lobby->has_thread = true;
  return GALOP_OK;
}

galop_status_t lobby_open(const char *address, const char *secret, lobby_t **out) {
  static const galop_class_t lobby_class = {"lobby", destroy_lobby};
  lobby_t *lobby = object_new(&lobby_class, sizeof *lobby);
  if (!lobby)
    return FAIL_MEMORY();
  lobby->fd = -1;
  pthread_mutex_init(&lobby->lock, NULL);
  RETURN_OBJECT(start(lobby, address, secret), lobby, out);
}

const struct sockaddr *lobby_address(const lobby_t *lobby) {
  return (const struct sockaddr *)&lobby->bound;
}

/* Returns how many were ready. */
static int take_if_enough(lobby_t *lobby, int count, member_t *members, int *fds) {
  int ready = 0;
  pthread_mutex_lock(&lobby->lock);
  for (int index = 0; index < lobby->count; index++)
    ready += is_ready(lobby->guests[index]);
  for (int index = 0, taken = 0; ready >= count && taken < count;) {
    if (!is_ready(lobby->guests[index])) {
      index++;
      continue;
    }
    members[taken] = lobby->guests[index]->said.member;
    fds[taken++] = remove_guest(lobby, index);
  }
  pthread_mutex_unlock(&lobby->lock);
  return ready;
}

galop_status_t lobby_take(lobby_t *lobby, int count, int64_t timeout_ns, member_t *members,
                          int *fds) {
  stopwatch_t waited = {0};
  for (int most = 0, ready; (ready = take_if_enough(lobby, count, members, fds)) < count;) {
    GALOP_TRY(wait_check_cancelled());
    waited = ready > most ? (stopwatch_t){0} : waited;
    most = MAX(most, ready);
    if (stopwatch_read(&waited) > timeout_ns)
      return GALOP_FAIL(GALOP_ERR_TIMEOUT,
                        "%d of %d workers have come after %.3g s: start them with `galop worker "
                        "%s`%s",
                        ready, count, to_seconds(timeout_ns), lobby->address,
                        atomic_load(&lobby->refusals) ? ". Some came with the wrong secret" : "");
    nanosleep(&(struct timespec){.tv_nsec = 2 * MILLISECOND}, NULL);
  }
  return GALOP_OK;
}
