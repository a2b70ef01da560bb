/* A transport over UCX's active messages.
 *
 * Each rank draws a random key, which its card tells to the others. A message counts only if its
 * envelope has the receiver's key. Envelopes are numbered, since UCX keeps no order between its
 * protocols. An endpoint is made when a rank is first sent to or heard from, and its failure is the
 * loss of that rank alone. The functions here need the link's lock. */
#ifndef GALOP_PLUGINS_UCX_LINK_H
#define GALOP_PLUGINS_UCX_LINK_H

#include "library.h"
#include "transport/ops.h"

#include <pthread.h>
#include <sys/queue.h>
#include <sys/types.h>

typedef struct link {
  transport_t transport;
  LIST_ENTRY(link) all;
  pthread_mutex_t lock;
  pid_t opener;
  ucp_context_h context;
  ucp_worker_h worker; /* NULL once it is closed */
  uint32_t generation;
  struct peer *peers;
  message_t *ready, **ready_end; /* in order, and not yet given out */
  bool has_news;                 /* some peer needs a look */
  bool lacks_memory;             /* for a message, which is lost */
} link_t;

/* For a zeroed link. `interface` is as in library_start. */
galop_status_t link_open(link_t *link, const char *interface);

/* These are as in transport_t. */
galop_status_t link_begin(link_t *link, int rank, int size, uint32_t generation);
galop_status_t link_meet(link_t *link, int rank, uint32_t generation, const card_t *card);
galop_status_t link_send(link_t *link, int to, message_t *message);
galop_status_t link_receive(link_t *link, message_t **out);
void link_cut(link_t *link, int rank);

/* Says farewell, waits briefly until that has arrived, and frees all but the link itself. */
void link_close(link_t *link);

#endif
