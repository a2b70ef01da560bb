/* The state of the cuda back end: a rank's mailbox and annex, and its view of the peers'. */
#ifndef GALOP_COMM_CUDA_MAILBOXES_H
#define GALOP_COMM_CUDA_MAILBOXES_H

#include "comm/comm.h"
#include "comm/cuda/protocol.h"
#include "comm/watchdog.h"

#include <pthread.h>

/* How far a rank's host has come with its transfers in one direction, outside graphs. It counts
 * rows: a slot of each queue. */
typedef struct transfer_counts {
  _Atomic uint64_t called, launched;
} transfer_counts_t;

/* What a rank's host shows the others. */
typedef struct host_status {
  OWN_LINE _Atomic uint64_t nudges; /* how often a peer's driven transfer with it has moved */
  _Atomic bool needs_annex;         /* set by peers */
  OWN_LINE transfer_counts_t transfers[2][CUDA_MAX_RANKS]; /* receives, and sends */
} host_status_t;

typedef struct shared_page {
  report_t reports[CUDA_MAX_RANKS];
  host_status_t hosts[CUDA_MAX_RANKS];
} shared_page_t;

typedef struct mailboxes {
  galop_object_t header;
  galop_comm_t *comm; /* its owner */
  team_t team;        /* with no header */
  struct symmetric *memory, *annexes;
  region_t *region;
  shared_page_t *page;    /* in the region */
  galop_stream_t *stream; /* the default one: another would take a hardware queue from the ranks */
  galop_stream_t *driven; /* made when first needed; see transfers.h */
  galop_event_t *driven_ends[2][CUDA_MAX_RANKS]; /* of the latest kernel of each route there */
  _Atomic uint32_t reached; /* a bit for each rank whose annex this one has mapped */

  /* The watchdog's. */
  watchdog_t *watchdog;
  bool has_allocator;
  pthread_t allocator; /* of the annex, when a peer has asked for it */
  uint32_t found_gone; /* a bit for each rank */
  int overdue_looks;
  uint32_t gates_reached;
  uint64_t gate_waited_ns;
} mailboxes_t;

static inline report_t *mailboxes_report(const mailboxes_t *self) {
  return &self->page->reports[self->team.rank];
}

/* Whether its ranks meet on the host around a launch. */
static inline bool ranks_meet(const galop_comm_t *comm) {
  return comm->topology.shares_process;
}

static inline bool threads_share_gpu(const galop_comm_t *comm) {
  return comm->topology.gpu_is_shared && comm->topology.shares_process;
}

/* Processes that share a GPU do, so they always wait in their streams. */
static inline bool ranks_take_turns(const galop_comm_t *comm) {
  return comm->topology.gpu_is_shared && !comm->topology.shares_process;
}

/* Waiting blocks must all run at once, with those of every rank that runs beside them. */
static inline size_t most_blocks(const galop_comm_t *comm) {
  const topology_t *topology = &comm->topology;
  int processors = ranks_take_turns(comm) ? topology->processors : topology->processors_each;
  return (size_t)MAX(1, MIN(processors, MAX_BLOCKS));
}

/* These are the back end's own. A single rank has no mailboxes, so its state is NULL. */
galop_status_t mailboxes_open(galop_comm_t *comm, void **state);
galop_status_t mailboxes_reset(galop_comm_t *comm, void *state);

/* Gives the kernels' view of that call. */
team_t mailboxes_team_for(const mailboxes_t *self, const collective_t *c, uint64_t position);

/* Holds the stream until the gate is open, and closes it again. */
galop_status_t mailboxes_wait_at_gate(const mailboxes_t *self, galop_stream_t *stream);

#endif
