/* The journal: the controller's record of how to make values again on a worker that replaces
 * another. Only sessions of processes keep one, and only the submitter touches it.
 *
 * A recipe holds the commands that made one value. It lives as long as that value's reference, or
 * any recipe that takes the value. */
#ifndef GALOP_SESSION_JOURNAL_H
#define GALOP_SESSION_JOURNAL_H

#include <galop/session.h>

#include <sys/queue.h>

typedef struct recipe recipe_t;
struct order;

typedef struct journal {
  TAILQ_HEAD(recipe_list, recipe) recipes; /* oldest first, and so each after those that it takes */
  recipe_t *program;                       /* that is being recorded */
} journal_t;

/* Who repeats a call after a replacement. */
typedef enum repeat {
  REPEAT_NEVER,
  REPEAT_ON_NEW_WORKERS,
  REPEAT_IF_UNCHANGED, /* the same for a weight, unless the survivors' differ from the file */
  REPEAT_ON_ALL
} repeat_t;

/* For calls of the built-in function of that name. */
repeat_t journal_repeats(const char *function);

/* As session_issue, and keeps a recipe if the order is part of a program or to be repeated, and all
 * that it takes has one. `subject` is NULL unless the order's is a reference. With no `out`, the
 * recipe is kept for good. */
galop_status_t journal_issue(galop_session_t *session, const struct order *order,
                             galop_ref_t *subject, repeat_t repeat, galop_ref_t **out);

/* For a reference that gets another value, or whose tensor `is_overwritten`. */
void journal_forget(galop_ref_t *ref, bool is_overwritten);

/* For a released reference that has a recipe. True if the journal still needs its register, and
 * will recycle it later. */
bool journal_keeps_register(galop_ref_t *ref);

/* Gives up on the recipe whose command, at `position`, has failed. */
void journal_note_failure(galop_session_t *session, uint64_t position);

/* Restores the values on `count` new workers, and waits for that. */
galop_status_t journal_replay(galop_session_t *session, const int64_t *workers, size_t count);

void journal_free(galop_session_t *session);

#endif
