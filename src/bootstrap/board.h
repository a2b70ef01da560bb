/* The board: shared memory where a set of ranks note who they are, what each is doing, and the
 * first thing that went wrong. It holds no pointers, so every process may map it anywhere.
 *
 * Failures have a position. Ranks that run a numbered sequence of commands use the command's
 * number, so that a failure stops the collectives from that command on and lets earlier ones
 * finish. Position 0 stops everything. */
#ifndef GALOP_BOOTSTRAP_BOARD_H
#define GALOP_BOOTSTRAP_BOARD_H

#include "base/error.h"
#include "base/function.h"
#include "base/wait.h"

#include <sys/types.h>

#define NO_FAILURE UINT64_MAX

typedef struct failure {
  _Atomic uint32_t claimed, written;
  uint64_t position;
  galop_status_t status;
  int rank; /* the one at fault, or -1 */
  label_t activity;
  char message[MESSAGE_BYTES];
} failure_t;

typedef struct member {
  OWN_LINE bell_t bell; /* rung by whoever gives this rank something that it may be waiting for */
  OWN_LINE _Atomic uint64_t position; /* in a session: of its next command; 0 until it is ready */
  OWN_LINE _Atomic uint64_t activity[8]; /* a label: the function that it is in, if any */
  _Atomic uint64_t calls;                /* that it has begun, the steps of programs included */
  _Atomic uint64_t operations;  /* collectives, transfers and exchanges that it has begun */
  _Atomic int awaited;          /* 1 + the rank that it is in a long wait for, or 0 */
  _Atomic int awaited_name;     /* that rank's number in the communicator */
  _Atomic int64_t waited_at_ns; /* when it was last seen waiting long for a peer */
  _Atomic pid_t pid;            /* 0 if it is on another host */
  _Atomic int64_t asked_at_ns;  /* these three are for a rank across a network */
  _Atomic bool answered, left;
  failure_t failure;
} member_t;

typedef struct board {
  OWN_LINE _Atomic uint64_t failed_at; /* the lowest position of any failure */
  uint64_t identity; /* not 0; tells boards apart, and is the same on all ranks of one */
  int size;
  bool supervised; /* something else watches the processes and reports their deaths */
  failure_t outside, death;
  member_t members[];
} board_t;

static inline size_t board_bytes(int size) {
  return sizeof(board_t) + (size_t)size * sizeof(member_t);
}

/* The memory must be zeroed. */
void board_init(board_t *board, int size, bool supervised);

static inline bool board_failed_by(const board_t *board, uint64_t position) {
  return atomic_load_explicit(&board->failed_at, memory_order_acquire) <= position;
}

static inline bool board_has_death(const board_t *board) {
  return atomic_load(&board->death.written);
}

static inline bool member_is_waiting(const member_t *member) {
  return clock_ns() - atomic_load(&member->waited_at_ns) < 200 * MILLISECOND;
}

static inline void board_set_activity(board_t *board, int rank, const label_t *label) {
  for (size_t i = 0; i < LENGTH(label->words); i++)
    atomic_store_explicit(&board->members[rank].activity[i], label->words[i], memory_order_relaxed);
}

label_t board_activity(const board_t *board, int rank);

/* "its process is stopped", "it does not answer", or NULL if nothing of the kind is known. */
const char *board_ailment(const board_t *board, int rank);

/* Notes a rank's failure, unless one at or before `position` already explains it. */
void board_raise(board_t *board, int rank, uint64_t position, galop_status_t status,
                 const char *message);

/* Notes that `rank` has failed at `position` because of `cause`, which is what gets reported. */
void board_raise_because(board_t *board, int rank, uint64_t position, const failure_t *cause);

/* Stops everything, from any thread or a signal handler. `rank` is the one at fault, or -1. */
void board_raise_outside(board_t *board, int rank, galop_status_t status, const char *message);

/* Stops everything for good, and outranks every other cause. */
void board_raise_death(board_t *board, int rank, const char *message);

/* The first cause, or NULL. */
const failure_t *board_cause(const board_t *board);

/* Forgets all but a death. No rank may be using the board. */
void board_clear(board_t *board);

#endif
