/* The status page: shared memory where a set of ranks note who they are, what each is doing, and
 * the first thing that went wrong. It holds no pointers, so every process may map it anywhere.
 *
 * A failure here stops all that share the page, which is what a session wants. It has a position:
 * the number of the worker's command, so that it stops the collectives from that command on and
 * lets earlier ones finish. Position 0 stops everything. Outside a session only a broken network is
 * noted here, and each bootstrap keeps its own failure. */
#ifndef GALOP_STATUS_PAGE_H
#define GALOP_STATUS_PAGE_H

#include "base/wait.h"
#include "status/failure.h"

#include <sys/types.h>

#define NO_FAILURE UINT64_MAX

typedef struct rank_status {
  OWN_LINE eventcount_t wakeup; /* notified by whoever gives this rank what it may be awaiting */
  OWN_LINE _Atomic uint64_t position; /* in a session: of its next command; 0 until it is ready */
  OWN_LINE _Atomic uint64_t activity[8]; /* a label: the function that it is in, if any */
  _Atomic uint64_t calls;                /* that it has begun, the steps of programs included */
  _Atomic uint64_t operations;  /* collectives, transfers and exchanges that it has begun */
  _Atomic int awaited;          /* 1 + the rank that it is in a long wait for, or 0 */
  _Atomic int awaited_name;     /* that rank's number in the communicator */
  _Atomic int64_t waited_at_ns; /* when it was last seen waiting long for a peer */
  _Atomic pid_t pid;            /* 0 if it is on another host */
  _Atomic int64_t asked_at_ns;  /* these are for a rank across a network */
  _Atomic bool answered, left;
  _Atomic bool is_lost; /* it has left without a word */
  failure_t failure; /* outside a session it stops nothing, and only explains why the rank left */
} rank_status_t;

typedef struct status_page {
  OWN_LINE _Atomic uint64_t failed_at; /* the lowest position of any failure */
  uint64_t identity; /* not 0; tells status pages apart, and is the same on all ranks of one */
  int size;
  bool supervised; /* something else watches the processes and reports their deaths */
  failure_t outside, death;
  rank_status_t ranks[];
} status_page_t;

static inline size_t status_page_bytes(int size) {
  return sizeof(status_page_t) + (size_t)size * sizeof(rank_status_t);
}

/* The memory must be zeroed. */
void status_page_init(status_page_t *page, int size, bool supervised);

static inline bool status_page_failed_by(const status_page_t *page, uint64_t position) {
  return atomic_load_explicit(&page->failed_at, memory_order_acquire) <= position;
}

/* At any position. */
static inline bool status_page_has_failed(const status_page_t *page) {
  return status_page_failed_by(page, NO_FAILURE - 1);
}

static inline bool status_page_has_death(const status_page_t *page) {
  return atomic_load(&page->death.written);
}

static inline bool rank_is_waiting(const rank_status_t *member) {
  return clock_ns() - atomic_load(&member->waited_at_ns) < 200 * MILLISECOND;
}

static inline void status_page_set_activity(status_page_t *page, int rank, const label_t *label) {
  for (size_t i = 0; i < LENGTH(label->words); i++)
    atomic_store_explicit(&page->ranks[rank].activity[i], label->words[i], memory_order_relaxed);
}

label_t status_page_activity(const status_page_t *page, int rank);

/* "its process is stopped", "it does not answer", or NULL if nothing of the kind is known. */
const char *status_page_diagnose(const status_page_t *page, int rank);

/* Notes a rank's failure, unless one at or before `position` already explains it. */
void status_page_raise(status_page_t *page, int rank, uint64_t position, galop_status_t status,
                       const char *message);

/* Notes that `rank` has failed at `position` because of `cause`, which is what gets reported. */
void status_page_raise_because(status_page_t *page, int rank, uint64_t position,
                               const failure_t *cause);

/* Stops everything, from any thread or a signal handler. `rank` is the one at fault, or -1. */
void status_page_raise_outside(status_page_t *page, int rank, galop_status_t status,
                               const char *message);

/* Stops everything until the rank is replaced, and outranks every other cause. */
void status_page_raise_death(status_page_t *page, int rank, const char *message);

/* The first cause, or NULL. */
const failure_t *status_page_cause(const status_page_t *page);

/* Forgets all but a death. No rank may be using the status page. */
void status_page_clear(status_page_t *page);

/* Makes way for a new process in a dead rank's place, and forgets the death. */
void status_page_forget_rank(status_page_t *page, int rank);

#endif
