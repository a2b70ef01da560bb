/* What journal.c records and restore.c replays. */
#ifndef GALOP_SESSION_RECIPE_H
#define GALOP_SESSION_RECIPE_H

#include "session/controller.h"

/* A command. Its values are owned. One that was a reference is that reference's recipe, and one
 * that was a program's local or a fixed register is a GALOP_TYPE_REF with its operand. */
typedef struct recipe_step {
  command_kind_t kind;
  int64_t timeout_ns;
  int32_t count;
  galop_value_t *values; /* the subject, then the arguments */
} recipe_step_t;

struct recipe {
  galop_object_t header;
  TAILQ_ENTRY(recipe) link;
  journal_t *journal; /* NULL until it is listed there */
  galop_ref_t *ref;   /* not retained; NULL once the register has another use */
  recipe_step_t *steps;
  size_t step_count, step_capacity;
  uint64_t position;   /* of its last command, when that was last issued */
  const char *path;    /* that it reads, or NULL */
  uint64_t stamp;      /* of the files there */
  bool is_collective;  /* the survivors repeat it too, from their own registers and in place */
  bool needs_audit;    /* it reads a weight that only calls with no recipe could have changed */
  bool keeps_register; /* for either purpose, even once `ref` has been released */
  bool is_parked;      /* which it has */
  bool is_permanent;   /* it has no result, and the journal holds it */
  bool is_spoiled;     /* it would not give the value that was lost */
  bool is_tainted;     /* because it is or takes a weight that has changed */

  /* During a replay. */
  operand_t operand;
  galop_ref_t *holder; /* retained, so that the operand keeps its value until the last use */
  const recipe_t *last_user;
};

/* NULL unless `value` is a recipe. */
recipe_t *recipe_in(const galop_value_t *value);

/* NOLINTBEGIN(bugprone-macro-parentheses): `input` is declared here */
#define FOR_EACH_INPUT(recipe, input)                                                              \
  for (size_t step_ = 0; step_ < (recipe)->step_count; step_++)                                    \
    for (int32_t index_ = 0; index_ < (recipe)->steps[step_].count; index_++)                      \
      for (recipe_t *input = recipe_in(&(recipe)->steps[step_].values[index_]); input; input = NULL)
/* NOLINTEND(bugprone-macro-parentheses) */

/* Changes when the file does, or for a checkpoint's folder or index when any of its files does. */
uint64_t stamp_files(const char *path);

#endif
