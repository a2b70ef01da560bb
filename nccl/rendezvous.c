#include "rendezvous.h"

#include "address.h"
#include "error.h"
#include "libraries.h"

#include <math.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/random.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

enum { MAX_RANKS = 1 << 20, SECRET_BYTES = 16 };

static const char magic[8] = "galop-1";
static const double greeting_seconds = 5; /* for a rank that has connected to speak */

typedef struct invitation {
  char magic[sizeof magic];
  char secret[SECRET_BYTES];
  address_t address;
} invitation_t;

_Static_assert(sizeof(invitation_t) <= sizeof(ncclUniqueId), "it is the unique id");

typedef struct greeting {
  char secret[SECRET_BYTES];
  int rank, size; /* a size of 0 cancels */
  double timeout;
  char host[224];
} greeting_t;

typedef struct answer {
  galop_status_t status;
  char message[MESSAGE_BYTES / 2];
  meeting_place_t place;
} answer_t;

typedef struct server {
  int listener;
  char secret[SECRET_BYTES];
  greeting_t first;
  int *sockets; /* by rank, or -1 */
  int stray;    /* that of a rank which does not fit with the others, or -1 */
} server_t;

static double now(void) {
  struct timespec time;
  clock_gettime(CLOCK_MONOTONIC, &time);
  return (double)time.tv_sec + 1e-9 * (double)time.tv_nsec;
}

/* Bounds each later connect, accept, send and receive. */
static void set_timeout(int socket, double seconds) {
  long long microseconds = (long long)(fmax(1e-3, fmin(seconds, 1e9)) * 1e6);
  struct timeval time = {microseconds / 1000000, microseconds % 1000000};
  setsockopt(socket, SOL_SOCKET, SO_RCVTIMEO, &time, sizeof time);
  setsockopt(socket, SOL_SOCKET, SO_SNDTIMEO, &time, sizeof time);
}

static bool receive_all(int socket, void *to, size_t bytes) {
  for (size_t done = 0; done < bytes;) {
    errno = ECONNRESET;
    ssize_t got = TEMP_FAILURE_RETRY(recv(socket, (char *)to + done, bytes - done, 0));
    if (got <= 0)
      return false;
    done += (size_t)got;
  }
  return true;
}

static bool send_all(int socket, const void *from, size_t bytes) {
  return TEMP_FAILURE_RETRY(send(socket, from, bytes, MSG_NOSIGNAL)) == (ssize_t)bytes;
}

/* Gives -1 at the deadline. Connections that do not know the secret are dropped. */
static int accept_rank(const server_t *server, double deadline, greeting_t *greeting) {
  while (now() < deadline) {
    set_timeout(server->listener, deadline - now());
    int socket = accept4(server->listener, NULL, NULL, SOCK_CLOEXEC);
    if (socket < 0 && errno != EINTR && errno != EAGAIN && errno != ECONNABORTED)
      return -1;
    if (socket < 0)
      continue;
    set_timeout(socket, greeting_seconds);
    if (receive_all(socket, greeting, sizeof *greeting) &&
        memcmp(greeting->secret, server->secret, SECRET_BYTES) == 0)
      return socket;
    close(socket);
  }
  errno = ETIMEDOUT;
  return -1;
}

static galop_status_t fail_for_missing_rank(const server_t *server) {
  if (errno != ETIMEDOUT)
    return FAIL_ERRNO("cannot accept a rank's connection");
  int rank = 0;
  while (server->sockets[rank] >= 0)
    rank++;
  return GALOP_FAIL(GALOP_ERR_TIMEOUT, "rank %d of %d has not arrived after %g s", rank,
                    server->first.size, server->first.timeout);
}

static galop_status_t admit(server_t *server, int socket, const greeting_t *greeting) {
  const greeting_t *first = &server->first;
  server->stray = socket;
  if (greeting->size != first->size || greeting->rank < 0 || greeting->rank >= first->size)
    return GALOP_FAIL(GALOP_ERR_MISMATCH, "ranks disagree: rank %d counts %d, rank %d counts %d",
                      first->rank, first->size, greeting->rank, greeting->size);
  if (server->sockets[greeting->rank] >= 0)
    return GALOP_FAIL(GALOP_ERR_MISMATCH, "two ranks have the number %d", greeting->rank);
  server->sockets[greeting->rank] = socket;
  server->stray = -1;
  return GALOP_OK;
}

static galop_status_t gather_ranks(server_t *server, meeting_place_t *place) {
  const greeting_t *first = &server->first;
  server->stray = accept_rank(server, INFINITY, &server->first);
  if (server->stray < 0 || first->size < 1 || first->size > MAX_RANKS)
    return GALOP_FAIL(GALOP_ERR_ARGUMENT, "cannot make a communicator of %d ranks", first->size);
  server->sockets = malloc((size_t)first->size * sizeof(int));
  if (!server->sockets)
    return FAIL_MEMORY();
  memset(server->sockets, -1, (size_t)first->size * sizeof(int));
  GALOP_TRY(admit(server, server->stray, first));
  double deadline = now() + first->timeout;
  place->is_one_host = true;
  for (int count = 1; count < first->size; count++) {
    greeting_t greeting;
    int socket = accept_rank(server, deadline, &greeting);
    GALOP_TRY(socket < 0 ? fail_for_missing_rank(server) : admit(server, socket, &greeting));
    place->is_one_host &= memcmp(greeting.host, first->host, sizeof first->host) == 0;
  }
  if (place->is_one_host)
    return galop_token_create(&place->token);
  GALOP_TRY(real_open());
  return REAL(ncclGetUniqueId, &place->id);
}

static void answer_and_close(int socket, const answer_t *answer) {
  if (socket >= 0) {
    send_all(socket, answer, sizeof *answer); /* if that rank is gone, the others find out later */
    close(socket);
  }
}

static void *serve(void *context) {
  server_t *server = context;
  answer_t answer = {0};
  answer.status = gather_ranks(server, &answer.place);
  if (answer.status != GALOP_OK)
    snprintf(answer.message, sizeof answer.message, "%s", galop_error_message());
  close(server->listener);
  answer_and_close(server->stray, &answer);
  for (int rank = 0; server->sockets && rank < server->first.size; rank++)
    answer_and_close(server->sockets[rank], &answer);
  free(server->sockets);
  free(server);
  return NULL;
}

static galop_status_t start_server(server_t *server, invitation_t *invitation) {
  address_t *address = &invitation->address;
  socklen_t length = sizeof *address;
  GALOP_TRY(address_of_this_host(address));
  server->listener = socket(address->any.sa_family, SOCK_STREAM | SOCK_CLOEXEC, 0);
  if (server->listener < 0 || bind(server->listener, &address->any, length) != 0 ||
      listen(server->listener, SOMAXCONN) != 0 ||
      getsockname(server->listener, &address->any, &length) != 0)
    return FAIL_ERRNO("cannot listen for ranks");
  if (getrandom(invitation->secret, SECRET_BYTES, 0) != SECRET_BYTES)
    return FAIL_ERRNO("cannot get random bytes");
  memcpy(invitation->magic, magic, sizeof magic);
  memcpy(server->secret, invitation->secret, SECRET_BYTES);
  pthread_t thread;
  if ((errno = pthread_create(&thread, NULL, serve, server)) != 0)
    return FAIL_ERRNO("cannot start a thread");
  pthread_detach(thread);
  return GALOP_OK;
}

galop_status_t rendezvous_open(ncclUniqueId *out) {
  server_t *server = calloc(1, sizeof *server);
  if (!server)
    return FAIL_MEMORY();
  server->listener = -1;
  invitation_t invitation = {0};
  galop_status_t status = start_server(server, &invitation);
  if (status != GALOP_OK) {
    if (server->listener >= 0)
      close(server->listener);
    free(server);
    return status;
  }
  *out = (ncclUniqueId){0};
  memcpy(out, &invitation, sizeof invitation);
  return GALOP_OK;
}

/* Equal for processes that can share memory. NCCL_HOSTID sets hosts apart, as it does in NCCL. */
static void describe_host(char *text, size_t bytes) {
  char boot[40] = "";
  FILE *file = fopen("/proc/sys/kernel/random/boot_id", "re");
  if (!file || !fgets(boot, sizeof boot, file))
    gethostname(boot, sizeof boot - 1);
  if (file)
    fclose(file);
  struct stat processes = {0}, network = {0};
  stat("/proc/self/ns/pid", &processes);
  stat("/proc/self/ns/net", &network);
  const char *name = getenv("NCCL_HOSTID");
  snprintf(text, bytes, "%s %lu %lu %u %s", boot, (unsigned long)processes.st_ino,
           (unsigned long)network.st_ino, geteuid(), name ? name : "");
}

static galop_status_t greet(const ncclUniqueId *id, greeting_t *greeting, answer_t *answer) {
  invitation_t invitation;
  memcpy(&invitation, id, sizeof invitation);
  if (memcmp(invitation.magic, magic, sizeof magic) != 0)
    return GALOP_FAIL(GALOP_ERR_ARGUMENT, "the unique id is not from Galop's ncclGetUniqueId; run "
                                          "its maker and every rank under `galop nccl`");
  memcpy(greeting->secret, invitation.secret, SECRET_BYTES);
  const address_t *address = &invitation.address;
  int peer = socket(address->any.sa_family, SOCK_STREAM | SOCK_CLOEXEC, 0);
  if (peer < 0)
    return FAIL_ERRNO("cannot make a socket");
  set_timeout(peer, greeting->timeout + 2 * greeting_seconds); /* the server's deadline is first */
  galop_status_t status = GALOP_OK;
  if (TEMP_FAILURE_RETRY(connect(peer, &address->any, sizeof *address)) != 0 ||
      !send_all(peer, greeting, sizeof *greeting) || !receive_all(peer, answer, sizeof *answer))
    status = GALOP_FAIL(GALOP_ERR_PEER_LOST,
                        "no answer from the maker of the unique id at %s: %s; an id serves once, "
                        "while its maker runs, and NCCL_SOCKET_IFNAME chooses its network",
                        address_name(address).text, strerror(errno));
  close(peer);
  return status;
}

galop_status_t rendezvous_join(const ncclUniqueId *id, int rank, int size, double timeout,
                               meeting_place_t *out) {
  greeting_t greeting = {.rank = rank, .size = size, .timeout = timeout};
  describe_host(greeting.host, sizeof greeting.host);
  answer_t answer;
  GALOP_TRY(greet(id, &greeting, &answer));
  if (answer.status != GALOP_OK)
    return GALOP_FAIL(answer.status, "%.*s", (int)sizeof answer.message, answer.message);
  *out = answer.place;
  return GALOP_OK;
}

void rendezvous_cancel(const ncclUniqueId *id) {
  answer_t answer;
  greet(id, &(greeting_t){0}, &answer);
}
