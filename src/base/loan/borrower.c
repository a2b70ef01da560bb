/* This process's loans. Those of one lender share a connection. */
#include "base/loan/wire.h"
#include "base/object.h"
#include "base/wait.h"

#include <poll.h>
#include <pthread.h>
#include <string.h>
#include <sys/queue.h>

typedef struct connection {
  galop_object_t header;
  uint64_t lender;
  int socket; /* NO_DESCRIPTOR in a child that has inherited it */
  pthread_mutex_t turn;
  uint64_t requests;
  LIST_ENTRY(connection) all;
} connection_t;

struct loan {
  galop_object_t header;
  connection_t *connection;
  uint64_t grant; /* 0 until it is granted */
  int64_t timeout_ns;
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static LIST_HEAD(, connection) connections;

static void lock_for_fork(void) {
  pthread_mutex_lock(&lock);
}

static void unlock_after_fork(void) {
  pthread_mutex_unlock(&lock);
}

/* The loans stay the parent's. */
static void close_parents_connections(void) {
  for (connection_t *each = LIST_FIRST(&connections); each; each = LIST_NEXT(each, all))
    wire_close(&each->socket);
  pthread_mutex_unlock(&lock);
}

static void watch_forks(void) {
  pthread_atfork(lock_for_fork, unlock_after_fork, close_parents_connections);
}

static void destroy_connection(void *self) {
  connection_t *connection = self;
  pthread_mutex_lock(&lock);
  LIST_REMOVE(connection, all);
  wire_close(&connection->socket);
  pthread_mutex_unlock(&lock);
}

static galop_status_t fail_socket(void) {
  if (errno == ECONNREFUSED || errno == ECONNRESET || errno == EPIPE)
    return GALOP_FAIL(GALOP_ERR_PEER_LOST, "the process that owns it has ended, or is on another "
                                           "host or in another network namespace");
  return FAIL_ERRNO("cannot reach the process that owns it");
}

/* With the lock. `*out` is the caller's to release, even after a failure. */
static galop_status_t connect_to(uint64_t lender, connection_t **out) {
  static const galop_class_t connection_class = {"connection to a lender", destroy_connection};
  for (*out = LIST_FIRST(&connections); *out; *out = LIST_NEXT(*out, all))
    if ((*out)->lender == lender && (*out)->socket != NO_DESCRIPTOR && object_try_retain(*out))
      return GALOP_OK;
  connection_t *connection = *out = object_new(&connection_class, sizeof *connection);
  if (!connection)
    return FAIL_MEMORY();
  pthread_mutex_init(&connection->turn, NULL);
  LIST_INSERT_HEAD(&connections, connection, all);
  struct sockaddr_un address;
  socklen_t length;
  GALOP_TRY(wire_open(lender, &connection->socket, &address, &length));
  if (connect(connection->socket, (struct sockaddr *)&address, length) != 0)
    return fail_socket();
  if (!wire_peer_is_same_user(connection->socket))
    return GALOP_FAIL(GALOP_ERR_UNAVAILABLE, "the process that owns it is another user's");
  connection->lender = lender;
  return GALOP_OK;
}

/* Passes over the replies to requests that were given up. */
static galop_status_t await_reply(const loan_t *loan, loan_reply_t *reply, int *fd) {
  const connection_t *connection = loan->connection;
  for (stopwatch_t stopwatch = {0}; stopwatch_read(&stopwatch) <= loan->timeout_ns;) {
    struct pollfd readable = {.fd = connection->socket, .events = POLLIN};
    if (poll(&readable, 1, LONGEST_NAP_NS / MILLISECOND) <= 0) {
      GALOP_TRY(wait_check_cancelled());
      continue;
    }
    if (!wire_receive(connection->socket, reply, sizeof *reply, fd))
      return fail_socket();
    if (reply->serial == connection->requests)
      return GALOP_OK;
    wire_close(fd);
  }
  return GALOP_FAIL(GALOP_ERR_TIMEOUT, "the process that owns it has not answered after %.3g s",
                    to_seconds(loan->timeout_ns));
}

static galop_status_t exchange(loan_t *loan, loan_request_t request, loan_reply_t *reply, int *fd) {
  connection_t *connection = loan->connection;
  *fd = NO_DESCRIPTOR;
  pthread_mutex_lock(&connection->turn);
  request.serial = ++connection->requests;
  request.grant = loan->grant;
  galop_status_t status = wire_send(connection->socket, &request, sizeof request, NO_DESCRIPTOR)
                              ? await_reply(loan, reply, fd)
                              : fail_socket();
  pthread_mutex_unlock(&connection->turn);
  GALOP_TRY(status);
  if (reply->status == GALOP_OK)
    return GALOP_OK;
  wire_close(fd);
  return GALOP_FAIL(reply->status, "%.*s", (int)sizeof reply->answer, reply->answer);
}

static void return_loan(void *self) {
  loan_t *loan = self;
  if (loan->grant && loan->connection->socket != NO_DESCRIPTOR) {
    loan_reply_t reply;
    int fd;
    loan->timeout_ns = SECOND; /* a lender that is slower still reads the request */
    exchange(loan, (loan_request_t){.kind = LOAN_RETURN}, &reply, &fd);
    wire_close(&fd);
  }
  galop_release(loan->connection);
}

static galop_status_t request_grant(loan_t *loan, const loan_id_t *id) {
  static pthread_once_t once = PTHREAD_ONCE_INIT;
  pthread_once(&once, watch_forks);
  pthread_mutex_lock(&lock);
  galop_status_t status = connect_to(id->lender, &loan->connection);
  pthread_mutex_unlock(&lock);
  GALOP_TRY(status);
  loan_reply_t reply;
  int fd;
  GALOP_TRY(exchange(loan, (loan_request_t){.kind = LOAN_TAKE, .id = *id}, &reply, &fd));
  wire_close(&fd);
  loan->grant = reply.grant;
  return GALOP_OK;
}

galop_status_t loan_take(const loan_id_t *id, int64_t timeout_ns, loan_t **out) {
  static const galop_class_t loan_class = {"loan", return_loan};
  loan_t *loan = object_new(&loan_class, sizeof *loan);
  if (!loan)
    return FAIL_MEMORY();
  loan->timeout_ns = timeout_ns;
  RETURN_OBJECT(request_grant(loan, id), loan, out);
}

galop_status_t loan_ask(loan_t *loan, uint64_t question, void *answer, size_t bytes, int *fd) {
  loan_reply_t reply;
  GALOP_TRY(exchange(loan, (loan_request_t){.kind = LOAN_ASK, .question = question}, &reply, fd));
  if (bytes)
    memcpy(answer, reply.answer, bytes);
  return GALOP_OK;
}
