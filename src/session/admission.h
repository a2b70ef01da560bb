/* How a worker and a controller that meet over TCP prove to each other that they hold the secret.
 *
 *   controller: greeting          worker: knock, with its proof
 *   controller: its proof         worker: member_t
 *   controller: placement_t and every rank's member_t, once it has a use for the worker
 *
 * A proof is an HMAC-SHA256 of both sides' greetings, so the secret never travels, and a proof is
 * good for one connection. The connection then ends, and all else goes through UCX. */
#ifndef GALOP_SESSION_ADMISSION_H
#define GALOP_SESSION_ADMISSION_H

#include "base/error.h"

#include <netdb.h>

typedef struct greeting {
  char magic[8], version[16];
  unsigned char nonce[24];
} greeting_t;

typedef struct proof {
  unsigned char bytes[32];
} proof_t;

typedef struct knock {
  greeting_t greeting;
  proof_t proof;
} knock_t;

typedef enum side { SIDE_WORKER, SIDE_CONTROLLER } side_t;

/* Gives `given`, or with NULL $GALOP_SECRET. It must succeed before any proof is made. */
galop_status_t secret_choose(const char *given, const char **out);

galop_status_t greeting_make(greeting_t *out);
bool greeting_is_galops(const greeting_t *greeting);
bool greeting_is_of_this_version(const greeting_t *greeting);

proof_t proof_make(const char *secret, side_t prover, const greeting_t *controller,
                   const greeting_t *worker);
bool proofs_are_equal(const proof_t *a, const proof_t *b);

/* `text` is HOST:PORT, with an IPv6 host in brackets. The caller frees `*out` by freeaddrinfo. */
galop_status_t address_resolve(const char *text, struct addrinfo **out);

/* A socket that does not block, and that notices if the other host is gone. -1 with errno. */
int socket_open(const struct addrinfo *address);

/* Whole transfers on such a socket. They fail after `patience_ns` with no progress. */
galop_status_t socket_send(int fd, const void *data, size_t bytes, int64_t patience_ns);
galop_status_t socket_receive(int fd, void *data, size_t bytes, int64_t patience_ns);

/* The worker's part, up to the controller's proof. It keeps trying to connect for `timeout_ns`. */
galop_status_t admission_seek(const char *address, const char *secret, int64_t timeout_ns, int *fd);

#endif
