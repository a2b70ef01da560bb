/* One rank's mailbox and its view of the peers', and what the kernels report about them. */
#ifndef GALOP_COMM_CUDA_MAILBOXES_H
#define GALOP_COMM_CUDA_MAILBOXES_H

#include "comm/comm.h"
#include "comm/cuda/overlap.h"
#include "comm/watchdog.h"

typedef struct mailboxes {
  galop_object_t header;
  const galop_comm_t *comm; /* its owner */
  watchdog_t *watchdog;
  struct symmetric *memory;
  galop_stream_t *stream; /* the default one: another would take a hardware queue from the ranks */
  team_t team;            /* with no greeting */
  uint32_t found_gone;    /* a bit for each value of the report's `awaited` */
  int overdue_looks;
  overlap_t latest_captured;
} mailboxes_t;

/* These are the back end's own. A single rank has no mailboxes, so its state is NULL. */
galop_status_t mailboxes_open(galop_comm_t *comm, void **state);
galop_status_t mailboxes_poll(galop_comm_t *comm, void *state);
galop_status_t mailboxes_reset(galop_comm_t *comm, void *state);

#endif
