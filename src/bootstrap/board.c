#include "bootstrap/board.h"

#include "base/hash.h"
#include "base/host.h"
#include "base/log.h"

#include <string.h>
#include <unistd.h>

void board_init(board_t *board, int size, bool supervised) {
  atomic_init(&board->failed_at, NO_FAILURE);
  board->identity =
      hash_mix(hash_mix((uint64_t)clock_ns(), (uint64_t)getpid()), (uintptr_t)board) | 1;
  board->size = size;
  board->supervised = supervised;
}

label_t board_activity(const board_t *board, int rank) {
  label_t label;
  for (size_t i = 0; i < LENGTH(label.words); i++)
    label.words[i] = atomic_load_explicit(&board->members[rank].activity[i], memory_order_relaxed);
  label.text[sizeof label.text - 1] = 0;
  return label;
}

const char *board_ailment(const board_t *board, int rank) {
  const member_t *member = &board->members[rank];
  pid_t pid = atomic_load(&member->pid);
  if (pid && process_state(pid) == PROCESS_STOPPED)
    return "its process is stopped";
  int64_t asked_at_ns = atomic_load(&member->asked_at_ns);
  bool silent = asked_at_ns && !atomic_load(&member->answered) &&
                clock_ns() - asked_at_ns > 200 * MILLISECOND;
  return silent ? "it does not answer" : NULL;
}

static void lower_failed_at(board_t *board, uint64_t position) {
  uint64_t known = atomic_load(&board->failed_at);
  while (position < known && !atomic_compare_exchange_weak(&board->failed_at, &known, position))
    continue;
  for (int rank = 0; rank < board->size; rank++)
    bell_wake(&board->members[rank].bell);
}

/* With a NULL `activity`, takes the rank's present one. */
static void record(board_t *board, failure_t *failure, int rank, uint64_t position,
                   galop_status_t status, const char *message, const label_t *activity) {
  if (atomic_exchange(&failure->claimed, 1))
    return;
  failure->position = position;
  failure->status = status;
  failure->rank = rank;
  failure->activity = activity    ? *activity
                      : rank >= 0 ? board_activity(board, rank)
                                  : (label_t){""};
  size_t length = strnlen(message, sizeof failure->message - 1);
  memcpy(failure->message, message, length);
  failure->message[length] = 0;
  atomic_store(&failure->written, 1);
  lower_failed_at(board, position);
}

void board_raise(board_t *board, int rank, uint64_t position, galop_status_t status,
                 const char *message) {
  if (board_failed_by(board, position))
    return;
  log_line(LOG_ERROR, "rank %d: %s", rank, message);
  record(board, &board->members[rank].failure, rank, position, status, message, NULL);
}

void board_raise_because(board_t *board, int rank, uint64_t position, const failure_t *cause) {
  if (!board_failed_by(board, position))
    record(board, &board->members[rank].failure, cause->rank, position, cause->status,
           cause->message, &cause->activity);
}

void board_raise_outside(board_t *board, int rank, galop_status_t status, const char *message) {
  record(board, &board->outside, rank, 0, status, message, NULL);
}

void board_raise_death(board_t *board, int rank, const char *message) {
  if (!board_has_death(board))
    log_line(LOG_ERROR, "%s", message);
  record(board, &board->death, rank, 0, GALOP_ERR_PEER_LOST, message, NULL);
}

const failure_t *board_cause(const board_t *board) {
  if (board_has_death(board))
    return &board->death;
  const failure_t *first = NULL;
  for (int rank = 0; rank < board->size; rank++) {
    const failure_t *failure = &board->members[rank].failure;
    if (atomic_load(&failure->written) && (!first || failure->position < first->position))
      first = failure;
  }
  /* Nothing is noted after an outside failure, so whatever is noted came before it. */
  return first || !atomic_load(&board->outside.written) ? first : &board->outside;
}

static void forget(failure_t *failure) {
  atomic_store(&failure->written, 0);
  atomic_store(&failure->claimed, 0);
}

void board_clear(board_t *board) {
  for (int rank = 0; rank < board->size; rank++)
    forget(&board->members[rank].failure);
  forget(&board->outside);
  atomic_store(&board->failed_at, NO_FAILURE);
  if (board_has_death(board) || atomic_load(&board->outside.written))
    lower_failed_at(board, 0); /* raised meanwhile */
}
