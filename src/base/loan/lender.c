/* This process's offers, and the thread that serves them. */
#include "base/list.h"
#include "base/loan/wire.h"
#include "base/object.h"
#include "base/thread.h"

#include <poll.h>
#include <search.h>
#include <stdio.h>
#include <string.h>
#include <sys/random.h>

/* One loan, as its lender sees it. */
typedef struct grant {
  uint64_t number;
  const lender_ops_t *ops;
  void *subject, *attachment;
} grant_t;

/* The first socket is the listener, and each other has a tree of grants. The thread alone changes
 * them, under the lock. */
typedef struct server {
  uint64_t name;
  void *offers;
  struct pollfd *sockets;
  void **grants;
  size_t count, socket_capacity, grant_capacity;
  uint64_t grants_made;
  struct server *forked_from;
} server_t;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static server_t *server, *parents_server; /* the latter only so that it does not count as a leak */

static int compare_offers(const void *a, const void *b) {
  return memcmp(a, b, sizeof(loan_id_t));
}

static int compare_grants(const void *a, const void *b) {
  return memcmp(a, b, sizeof(uint64_t));
}

static void end_grant(void *self) {
  grant_t *grant = self;
  galop_release(grant->attachment);
  galop_release(grant->subject);
  free(grant);
}

static galop_status_t begin_grant(grant_t *grant, const loan_id_t *id) {
  pthread_mutex_lock(&lock);
  loan_offer_t **offer = tfind(id, &server->offers, compare_offers);
  if (offer && object_try_retain((*offer)->subject))
    *grant = (grant_t){++server->grants_made, (*offer)->ops, (*offer)->subject, NULL};
  pthread_mutex_unlock(&lock);
  if (!grant->subject)
    return GALOP_FAIL(GALOP_ERR_NOT_FOUND, "its owner has released it");
  return grant->ops->begin ? grant->ops->begin(grant->subject, &grant->attachment) : GALOP_OK;
}

static galop_status_t add_grant(void **grants, const loan_id_t *id, uint64_t *number) {
  grant_t *grant = calloc(1, sizeof *grant);
  galop_status_t status = grant ? begin_grant(grant, id) : FAIL_MEMORY();
  if (status == GALOP_OK && !tsearch(grant, grants, compare_grants))
    status = FAIL_MEMORY();
  if (status == GALOP_OK)
    *number = grant->number;
  else if (grant) {
    object_discard(grant->attachment);
    object_discard(grant->subject);
    free(grant);
  }
  return status;
}

/* False if the borrower has gone. */
static bool serve_request(int socket, void **grants) {
  loan_request_t request;
  loan_reply_t reply;
  int fd;
  if (!wire_receive(socket, &request, sizeof request, &fd))
    return errno == EAGAIN;
  wire_close(&fd);
  memset(&reply, 0, sizeof reply);
  reply.serial = request.serial;
  grant_t **found = tfind(&request.grant, grants, compare_grants), *grant = found ? *found : NULL;
  grant_t *returned = NULL;
  if (request.kind == LOAN_TAKE) {
    reply.status = add_grant(grants, &request.id, &reply.grant);
  } else if (!grant) {
    return false;
  } else if (request.kind == LOAN_ASK) {
    reply.status =
        grant->ops->answer(grant->subject, grant->attachment, request.question, reply.answer, &fd);
  } else { /* the subject goes after the reply, since that may take long */
    tdelete(grant, grants, compare_grants);
    galop_release(grant->attachment);
    grant->attachment = NULL;
    returned = grant;
  }
  if (reply.status != GALOP_OK)
    snprintf(reply.answer, sizeof reply.answer, "%s", galop_error_message());
  wire_send(socket, &reply, sizeof reply, fd); /* if that fails, the borrower's deadline passes */
  wire_close(&fd);
  if (returned)
    end_grant(returned);
  return true;
}

/* With the lock. */
static galop_status_t add_socket(server_t *self, int socket) {
  TRY_MAKE_ROOM(self->sockets, self->count, self->socket_capacity);
  TRY_MAKE_ROOM(self->grants, self->count, self->grant_capacity);
  self->sockets[self->count] = (struct pollfd){.fd = socket, .events = POLLIN};
  self->grants[self->count++] = NULL;
  return GALOP_OK;
}

static void admit_borrower(server_t *self) {
  pthread_mutex_lock(&lock);
  int socket = accept4(self->sockets[0].fd, NULL, NULL, SOCK_CLOEXEC | SOCK_NONBLOCK);
  bool is_short = socket < 0;
  if (socket >= 0 && (!wire_peer_is_same_user(socket) || add_socket(self, socket) != GALOP_OK))
    wire_close(&socket);
  pthread_mutex_unlock(&lock);
  if (is_short) /* of descriptors, and the borrower is still in the queue */
    poll(NULL, 0, 10);
}

static void drop_borrower(server_t *self, size_t index) {
  void *grants = self->grants[index];
  pthread_mutex_lock(&lock);
  wire_close(&self->sockets[index].fd);
  self->sockets[index] = self->sockets[--self->count];
  self->grants[index] = self->grants[self->count];
  pthread_mutex_unlock(&lock);
  tdestroy(grants, end_grant);
}

static void *serve(void *context) {
  for (server_t *self = context;;) {
    if (poll(self->sockets, self->count, -1) <= 0)
      continue;
    for (size_t i = self->count; --i > 0;)
      if (self->sockets[i].revents && !serve_request(self->sockets[i].fd, &self->grants[i]))
        drop_borrower(self, i);
    if (self->sockets[0].revents)
      admit_borrower(self);
  }
  return NULL;
}

static void lock_for_fork(void) {
  pthread_mutex_lock(&lock);
}

static void unlock_after_fork(void) {
  pthread_mutex_unlock(&lock);
}

/* A child has no such thread, and its copies of the sockets would hide the parent's end. */
static void forget_parents_server(void) {
  if (server) {
    for (size_t i = 0; i < server->count; i++)
      wire_close(&server->sockets[i].fd);
    server->forked_from = parents_server;
    parents_server = server;
    server = NULL;
  }
  pthread_mutex_unlock(&lock);
}

static void watch_forks(void) {
  pthread_atfork(lock_for_fork, unlock_after_fork, forget_parents_server);
}

static galop_status_t fill_randomly(void *out, size_t bytes) {
  return getrandom(out, bytes, 0) == (ssize_t)bytes ? GALOP_OK
                                                    : FAIL_ERRNO("cannot get random bytes");
}

static galop_status_t listen_and_serve(server_t *self, int *socket) {
  struct sockaddr_un address;
  socklen_t length;
  pthread_t thread;
  GALOP_TRY(fill_randomly(&self->name, sizeof self->name));
  GALOP_TRY(wire_open(self->name, socket, &address, &length));
  if (bind(*socket, (struct sockaddr *)&address, length) != 0 || listen(*socket, SOMAXCONN) != 0)
    return FAIL_ERRNO("cannot listen on a Unix socket");
  GALOP_TRY(add_socket(self, *socket));
  GALOP_TRY(thread_start(&thread, serve, self));
  pthread_detach(thread);
  return GALOP_OK;
}

static galop_status_t start_server(void) {
  server_t *self = calloc(1, sizeof *self);
  if (!self)
    return FAIL_MEMORY();
  int socket = NO_DESCRIPTOR;
  galop_status_t status = listen_and_serve(self, &socket);
  if (status == GALOP_OK) {
    server = self;
    return GALOP_OK;
  }
  wire_close(&socket);
  free(self->sockets);
  free(self->grants);
  free(self);
  return status;
}

static galop_status_t offer_locked(loan_offer_t *offer) {
  if (!server)
    GALOP_TRY(start_server());
  if (offer->id.lender == server->name)
    return GALOP_OK;
  GALOP_TRY(fill_randomly(offer->id.key, sizeof offer->id.key));
  offer->id.lender = server->name;
  if (tsearch(offer, &server->offers, compare_offers))
    return GALOP_OK;
  offer->id.lender = 0;
  return FAIL_MEMORY();
}

galop_status_t loan_offer(loan_offer_t *offer) {
  static pthread_once_t once = PTHREAD_ONCE_INIT;
  pthread_once(&once, watch_forks);
  pthread_mutex_lock(&lock);
  galop_status_t status = offer_locked(offer);
  pthread_mutex_unlock(&lock);
  return status;
}

void loan_withdraw(loan_offer_t *offer) {
  pthread_mutex_lock(&lock);
  if (server)
    tdelete(offer, &server->offers, compare_offers);
  pthread_mutex_unlock(&lock);
}

bool loan_is_local(const loan_id_t *id) {
  pthread_mutex_lock(&lock);
  bool is_local = server && id->lender == server->name;
  pthread_mutex_unlock(&lock);
  return is_local;
}
