/* Where workers that were started elsewhere wait until the controller has a use for them. A thread
 * admits them as in admission.h, so a stranger or a slow connection holds nobody up. */
#ifndef GALOP_SESSION_LOBBY_H
#define GALOP_SESSION_LOBBY_H

#include "bootstrap/hosts.h"

#include <sys/socket.h>

/* What the ranks of a session know of one another. */
typedef struct member {
  host_address_t address;
  uint32_t generation; /* how many processes had its rank before */
  card_t card;
} member_t;

typedef struct lobby lobby_t;

/* Listens on `address` alone. `secret` is as in secret_choose. It is a counted object. */
galop_status_t lobby_open(const char *address, const char *secret, lobby_t **out);

const struct sockaddr *lobby_address(const lobby_t *lobby);

/* Takes the `count` workers that have waited longest. Fails, and takes none, if there are too few
 * and none has come for `timeout_ns`. The caller closes the connections, which are in `fds`. */
galop_status_t lobby_take(lobby_t *lobby, int count, int64_t timeout_ns, member_t *members,
                          int *fds);

#endif
