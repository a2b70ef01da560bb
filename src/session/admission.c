#include "session/admission.h"

#include "base/standard_streams.h"
#include "base/wait.h"

#include <galop/galop.h>

#include <dlfcn.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <sys/random.h>
#include <unistd.h>

#define MAGIC "galop\r\n"
#define LIBCRYPTO "libcrypto.so.3"

enum { SHORTEST_SECRET = 16, LONGEST_SECRET = 4096 };

static struct {
  const void *(*sha256)(void);
  unsigned char *(*hmac)(const void *digest, const void *key, int key_bytes, const void *data,
                         size_t bytes, unsigned char *out, unsigned *out_bytes);
  int (*compare)(const void *a, const void *b, size_t bytes);
} crypto;

static void open_crypto(void) {
  void *library = dlopen(LIBCRYPTO, RTLD_NOW);
  if (!library)
    return;
  *(void **)&crypto.sha256 = dlsym(library, "EVP_sha256");
  *(void **)&crypto.hmac = dlsym(library, "HMAC");
  *(void **)&crypto.compare = dlsym(library, "CRYPTO_memcmp");
}

galop_status_t secret_choose(const char *given, const char **out) {
  static pthread_once_t once = PTHREAD_ONCE_INIT;
  *out = given ? given : getenv("GALOP_SECRET");
  if (!*out || strlen(*out) < SHORTEST_SECRET || strlen(*out) > LONGEST_SECRET)
    return GALOP_FAIL(GALOP_ERR_ARGUMENT,
                      "workers on other hosts need a secret of %d to %d characters: give all hosts "
                      "the same GALOP_SECRET, such as one from `openssl rand -hex 16`",
                      SHORTEST_SECRET, LONGEST_SECRET);
  pthread_once(&once, open_crypto);
  if (!crypto.sha256 || !crypto.hmac || !crypto.compare ||
      !crypto.hmac(crypto.sha256(), *out, (int)strlen(*out), "", 0, (proof_t){0}.bytes, NULL))
    return GALOP_FAIL(GALOP_ERR_UNAVAILABLE,
                      "proving the secret needs OpenSSL 3's " LIBCRYPTO ": install libssl3");
  return GALOP_OK;
}

galop_status_t greeting_make(greeting_t *out) {
  *out = (greeting_t){MAGIC, GALOP_VERSION, {0}};
  return getentropy(out->nonce, sizeof out->nonce) == 0 ? GALOP_OK
                                                        : FAIL_ERRNO("cannot draw a nonce");
}

bool greeting_is_galops(const greeting_t *greeting) {
  return memcmp(greeting->magic, MAGIC, sizeof greeting->magic) == 0;
}

bool greeting_is_of_this_version(const greeting_t *greeting) {
  return strncmp(greeting->version, GALOP_VERSION, sizeof greeting->version) == 0;
}

proof_t proof_make(const char *secret, side_t prover, const greeting_t *controller,
                   const greeting_t *worker) {
  const struct {
    greeting_t controller, worker;
    char prover;
  } claim = {*controller, *worker, (char)prover};
  proof_t proof;
  if (!crypto.hmac(crypto.sha256(), secret, (int)strlen(secret), &claim, sizeof claim, proof.bytes,
                   NULL) &&
      getentropy(proof.bytes, sizeof proof.bytes) != 0) /* so that it equals no other */
    abort();
  return proof;
}

bool proofs_are_equal(const proof_t *a, const proof_t *b) {
  return crypto.compare(a, b, sizeof *a) == 0;
}

galop_status_t address_resolve(const char *text, struct addrinfo **out) {
  const char *colon = text ? strrchr(text, ':') : NULL;
  char host[NI_MAXHOST] = "", *end = NULL;
  long port = colon ? strtol(colon + 1, &end, 10) : 0;
  if (!colon || colon == text || *end || port < 1 || port > UINT16_MAX)
    return GALOP_FAIL(GALOP_ERR_ARGUMENT, "the address must be HOST:PORT, not '%s'",
                      text ? text : "");
  int brackets = *text == '[' && colon[-1] == ']';
  text_append(host, sizeof host, "%.*s", (int)(colon - text) - 2 * brackets, text + brackets);
  int error = getaddrinfo(host, colon + 1, &(struct addrinfo){.ai_socktype = SOCK_STREAM}, out);
  return error ? GALOP_FAIL(GALOP_ERR_NOT_FOUND, "cannot find '%s': %s", host, gai_strerror(error))
               : GALOP_OK;
}

int socket_open(const struct addrinfo *address) {
  static const int options[][3] = {{SOL_SOCKET, SO_REUSEADDR, 1},   {SOL_SOCKET, SO_KEEPALIVE, 1},
                                   {IPPROTO_TCP, TCP_KEEPIDLE, 10}, {IPPROTO_TCP, TCP_KEEPINTVL, 5},
                                   {IPPROTO_TCP, TCP_KEEPCNT, 6},   {IPPROTO_TCP, TCP_NODELAY, 1}};
  standard_streams_reserve();
  int fd = socket(address->ai_family, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
  for (size_t i = 0; fd >= 0 && i < LENGTH(options); i++)
    setsockopt(fd, options[i][0], options[i][1], &options[i][2], sizeof(int));
  return fd;
}

static galop_status_t await_ready(int fd, short events, int64_t patience_ns) {
  for (stopwatch_t waited = {0}; poll(&(struct pollfd){fd, events, 0}, 1, 50) <= 0;) {
    GALOP_TRY(wait_check_cancelled());
    if (stopwatch_read(&waited) > patience_ns)
      return GALOP_FAIL(GALOP_ERR_TIMEOUT, "no answer in %.3g s", to_seconds(patience_ns));
  }
  return GALOP_OK;
}

static galop_status_t move(int fd, short events, char *data, size_t bytes, int64_t patience_ns) {
  while (bytes) {
    GALOP_TRY(await_ready(fd, events, patience_ns));
    ssize_t moved =
        events == POLLOUT ? send(fd, data, bytes, MSG_NOSIGNAL) : recv(fd, data, bytes, 0);
    if (moved == 0 || (moved < 0 && errno != EAGAIN && errno != EINTR))
      return GALOP_FAIL(GALOP_ERR_PEER_LOST, "the connection has ended");
    data += MAX(moved, 0);
    bytes -= (size_t)MAX(moved, 0);
  }
  return GALOP_OK;
}

galop_status_t socket_send(int fd, const void *data, size_t bytes, int64_t patience_ns) {
  return move(fd, POLLOUT, (char *)data, bytes, patience_ns);
}

galop_status_t socket_receive(int fd, void *data, size_t bytes, int64_t patience_ns) {
  return move(fd, POLLIN, data, bytes, patience_ns);
}

static galop_status_t connect_once(int fd, const struct addrinfo *to, int64_t patience_ns) {
  if (fd < 0 || (connect(fd, to->ai_addr, to->ai_addrlen) != 0 && errno != EINPROGRESS))
    return FAIL_ERRNO("cannot connect");
  GALOP_TRY(await_ready(fd, POLLOUT, patience_ns));
  int error = 0;
  getsockopt(fd, SOL_SOCKET, SO_ERROR, &error, &(socklen_t){sizeof error});
  errno = error;
  return error ? FAIL_ERRNO("cannot connect") : GALOP_OK;
}

/* The controller may start later than its workers. */
static galop_status_t connect_in_time(const struct addrinfo *all, int64_t timeout_ns, int *fd) {
  stopwatch_t waited = {0};
  for (const struct addrinfo *each = all;; each = each->ai_next ? each->ai_next : all) {
    int own = socket_open(each);
    galop_status_t status = connect_once(own, each, MIN(timeout_ns, 5 * SECOND));
    if (status == GALOP_OK) {
      *fd = own;
      return GALOP_OK;
    }
    if (own >= 0)
      close(own);
    GALOP_TRY(status == GALOP_ERR_CANCELLED ? status : wait_check_cancelled());
    if (stopwatch_read(&waited) > timeout_ns)
      return GALOP_FAIL(GALOP_ERR_TIMEOUT, "no controller is there after %.3g s: %s",
                        to_seconds(timeout_ns), galop_error_message());
    nanosleep(&(struct timespec){.tv_nsec = 50 * MILLISECOND}, NULL);
  }
}

static galop_status_t exchange_proofs(int fd, const char *secret, int64_t timeout_ns) {
  greeting_t theirs;
  knock_t knock;
  proof_t answer;
  GALOP_TRY(socket_receive(fd, &theirs, sizeof theirs, timeout_ns));
  if (!greeting_is_galops(&theirs))
    return GALOP_FAIL(GALOP_ERR_FORMAT, "what listens there is not a Galop controller");
  if (!greeting_is_of_this_version(&theirs))
    return GALOP_FAIL(GALOP_ERR_MISMATCH, "the controller runs Galop %.15s, and this worker %s",
                      theirs.version, GALOP_VERSION);
  GALOP_TRY(greeting_make(&knock.greeting));
  knock.proof = proof_make(secret, SIDE_WORKER, &theirs, &knock.greeting);
  GALOP_TRY(socket_send(fd, &knock, sizeof knock, timeout_ns));
  GALOP_TRY(socket_receive(fd, &answer, sizeof answer, timeout_ns));
  proof_t expected = proof_make(secret, SIDE_CONTROLLER, &theirs, &knock.greeting);
  return proofs_are_equal(&answer, &expected)
             ? GALOP_OK
             : GALOP_FAIL(GALOP_ERR_MISMATCH, "the controller has another secret than this worker");
}

galop_status_t admission_seek(const char *address, const char *secret, int64_t timeout_ns,
                              int *fd) {
  struct addrinfo *all;
  GALOP_TRY(address_resolve(address, &all));
  galop_status_t status = connect_in_time(all, timeout_ns, fd);
  freeaddrinfo(all);
  if (status == GALOP_OK && (status = exchange_proofs(*fd, secret, timeout_ns)) != GALOP_OK)
    close(*fd);
  return status == GALOP_OK ? status : GALOP_FAIL(status, "%s: %s", address, galop_error_message());
}
