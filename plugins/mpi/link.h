/* A transport over a private duplicate of an MPI communicator.
 *
 * Only non-blocking sends, probes and receives are used, so every wait is Galop's own and has its
 * deadline. Every message is received whether it is wanted or not, so no request is ever cancelled.
 * The functions here need the job's lock. */
#ifndef GALOP_PLUGINS_MPI_LINK_H
#define GALOP_PLUGINS_MPI_LINK_H

#include "transport/ops.h"

#include <mpi.h>

typedef struct transfer transfer_t;

/* Transfers under way. They leave it in order for each peer. */
typedef struct queue {
  transfer_t *first, **end;
} queue_t;

typedef struct link {
  transport_t transport;
  struct link *next;
  MPI_Comm comm;
  queue_t sending, receiving;
  uint64_t sweeps; /* over a queue */
  bool closed;
  int farewells; /* from other ranks */
  struct {
    uint64_t held_in_sweep; /* the latest in which a transfer with this peer was unfinished */
    bool gone;
  } peers[];
} link_t;

/* Fails with MPI's own words unless `code` is MPI_SUCCESS. */
galop_status_t mpi_status(int code, const char *call);

/* Takes over `comm` on success. The caller fills in the transport's functions. */
galop_status_t link_create(MPI_Comm comm, link_t **out);

galop_status_t link_send(link_t *link, int to, message_t *message);
galop_status_t link_receive(link_t *link, message_t **out);

/* Says farewell to every rank, once. */
void link_close(link_t *link);

/* Drops what has come for a closed link. True once nothing more will come or go. */
bool link_drain(link_t *link);

void link_free(link_t *link);

#endif
