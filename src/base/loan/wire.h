/* What borrowers and lenders say to each other. Each request has one reply. */
#ifndef GALOP_BASE_LOAN_WIRE_H
#define GALOP_BASE_LOAN_WIRE_H

#include "base/loan/loan.h"

#include <sys/socket.h>
#include <sys/un.h>

typedef struct loan_request {
  uint64_t serial;
  enum { LOAN_TAKE, LOAN_ASK, LOAN_RETURN } kind;
  loan_id_t id;
  uint64_t grant, question;
} loan_request_t;

typedef struct loan_reply {
  uint64_t serial, grant;
  _Alignas(max_align_t) char answer[LOAN_ANSWER_BYTES]; /* or the message of a failure */
  galop_status_t status;
} loan_reply_t;

/* A new socket, which keeps message boundaries and never blocks, and the address of that lender. */
galop_status_t wire_open(uint64_t lender, int *fd, struct sockaddr_un *address, socklen_t *length);

bool wire_peer_is_same_user(int socket);

/* Both are false on failure, and receiving also for a message of another size. */
bool wire_send(int socket, const void *message, size_t bytes, int fd);
bool wire_receive(int socket, void *message, size_t bytes, int *fd);

void wire_close(int *fd);

#endif
