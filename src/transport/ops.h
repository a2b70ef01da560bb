/* The table behind a network: it carries messages between ranks, whole and in order for each pair.
 * The MPI plug-ins implement it. Its user makes one call at a time, and no call blocks. */
#ifndef GALOP_TRANSPORT_OPS_H
#define GALOP_TRANSPORT_OPS_H

#include "transport/message.h"

#include <galop/status.h>

#include <stdbool.h>
#include <stdint.h>

typedef struct transport transport_t;

struct transport {
  int rank, size;
  bool any_thread;             /* if false, only the thread that opened it may call it */
  _Atomic bool doubtful;       /* set by its user: some rank may never close */
  _Atomic uint64_t *delivered; /* for each rank, the sends to it that need no more calls here */

  /* Keeps its own reference to `message`, which may not be empty. */
  galop_status_t (*send)(transport_t *transport, int to, message_t *message);
  /* Moves transfers on, and gives the next message or NULL. An empty one is a rank's last. */
  galop_status_t (*receive)(transport_t *transport, message_t **out);
  /* Sends every rank the empty message, and frees the transport once they have done the same. */
  void (*close)(transport_t *transport);
};

#endif
