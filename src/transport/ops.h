/* The table behind a network: it carries messages between ranks, whole and in order for each pair.
 * The MPI and UCX plug-ins implement it. Its user makes one call at a time, and none waits for
 * another rank. */
#ifndef GALOP_TRANSPORT_OPS_H
#define GALOP_TRANSPORT_OPS_H

#include "transport/message.h"

#include <galop/status.h>

#include <stdbool.h>
#include <stdint.h>

typedef struct transport transport_t;

/* All that another rank needs in order to send to one. It holds a key, so it is a secret. */
typedef struct card {
  uint64_t words[256];
} card_t;

struct transport {
  int rank, size;
  bool any_thread;             /* if false, only the thread that opened it may call it */
  _Atomic bool doubtful;       /* set by its user: some rank may never close */
  _Atomic uint64_t *delivered; /* for each rank, the sends to it that need no more calls here */

  /* Keeps its own reference to `message`, which may not be empty. */
  galop_status_t (*send)(transport_t *transport, int to, message_t *message);
  /* Moves transfers on, and gives the next message or NULL. An empty one is a rank's last. */
  galop_status_t (*receive)(transport_t *transport, message_t **out);
  /* Has the other ranks get the empty message, and frees the transport. It may wait briefly. */
  void (*close)(transport_t *transport);

  /* The rest is UCX's alone, since an MPI job has its ranks from the launcher and ends with the
   * first that it loses. A rank's generation counts the processes that it has replaced. */
  card_t card;
  galop_status_t (*begin)(transport_t *transport, int rank, int size, uint32_t generation);
  galop_status_t (*meet)(transport_t *transport, int rank, uint32_t generation, const card_t *card);
  /* Gives a rank up as lost. That ends the use of memory which messages to it have lent, so only a
   * transport that has this takes such messages. */
  void (*cut)(transport_t *transport, int rank);
  /* The user may set these. Its calls then offer it the lent part of the very next message, from
   * the transport's own buffer. If it returns true, the message comes without that part. */
  bool (*offer)(void *user, int from, galop_bytes_t head, galop_bytes_t body);
  void *user;
};

#endif
