/* Replaying the journal for new workers. What cannot be restored is left as they found it: lost. */
#include "base/object.h"
#include "session/recipe.h"

#include <stdlib.h>

/* NOLINTBEGIN(bugprone-macro-parentheses): `input` is declared here */
#define FOR_EACH_INPUT(recipe, input)                                                              \
  for (size_t step_ = 0; step_ < (recipe)->step_count; step_++)                                    \
    for (int32_t index_ = 0; index_ < (recipe)->steps[step_].count; index_++)                      \
      for (recipe_t *input = recipe_in(&(recipe)->steps[step_].values[index_]); input; input = NULL)
/* NOLINTEND(bugprone-macro-parentheses) */

static galop_status_t issue_step(galop_session_t *session, const recipe_t *recipe,
                                 const recipe_step_t *step, int worker) {
  galop_value_t *values = calloc((size_t)step->count, sizeof *values);
  if (!values)
    return FAIL_MEMORY();
  for (int32_t i = 0; i < step->count; i++) {
    const recipe_t *input = recipe_in(&step->values[i]);
    values[i] = input ? galop_scalar_(GALOP_TYPE_REF, input->operand) : step->values[i];
  }
  /* A failure that stays in a register is reported when that is used. */
  bool is_quiet = !recipe->is_permanent && !recipe->is_collective;
  order_t order = {.kind = step->kind,
                   .subject = (operand_t)values->as.integer,
                   .worker = worker,
                   .args = values + 1,
                   .count = step->count - 1,
                   .flags = COMMAND_RESTORES | (is_quiet ? COMMAND_IS_QUIET : 0),
                   .timeout_ns = step->timeout_ns,
                   .result = step->kind == COMMAND_CALL || step->kind == COMMAND_END
                                 ? recipe->operand
                                 : NO_OPERAND};
  galop_status_t status = session_issue(session, &order, NULL);
  free(values);
  return status;
}

static galop_status_t issue_steps(galop_session_t *session, recipe_t *recipe, int worker) {
  for (size_t i = 0; i < recipe->step_count; i++)
    if (recipe->steps[i].kind != COMMAND_SKIP)
      GALOP_TRY(issue_step(session, recipe, &recipe->steps[i], worker));
  recipe->position = session->last_position;
  return GALOP_OK;
}

/* The register of its reference, if that lives. Else one that only the replay uses. */
static galop_status_t choose_register(galop_session_t *session, recipe_t *recipe) {
  if (recipe->ref && object_try_retain(recipe->ref))
    recipe->holder = recipe->ref;
  else if (!recipe->is_permanent && !(recipe->ref && recipe->keeps_register))
    GALOP_TRY(ref_create(session, &recipe->holder));
  const galop_ref_t *ref = recipe->holder ? recipe->holder : recipe->ref;
  recipe->operand = ref ? ref->own_register : NO_OPERAND;
  return GALOP_OK;
}

static void let_go(recipe_t *recipe) {
  galop_release(recipe->holder);
  recipe->holder = NULL;
}

static galop_status_t restore(galop_session_t *session, recipe_t *recipe, const int64_t *workers,
                              size_t count) {
  GALOP_TRY(choose_register(session, recipe));
  if (recipe->is_collective)
    GALOP_TRY(issue_steps(session, recipe, GALOP_ALL_WORKERS));
  for (size_t i = 0; i < count && !recipe->is_collective; i++)
    GALOP_TRY(issue_steps(session, recipe, (int)workers[i]));
  FOR_EACH_INPUT(recipe, input)
    if (input->last_user == recipe)
      let_go(input);
  return GALOP_OK;
}

galop_status_t journal_replay(galop_session_t *session, const int64_t *workers, size_t count) {
  struct recipe_list *recipes = &session->journal.recipes;
  recipe_t *recipe, *next;
  TAILQ_FOREACH(recipe, recipes, link) {
    galop_retain(recipe); /* since issuing takes note of released references */
    recipe->is_spoiled |= recipe->path && stamp_files(recipe->path) != recipe->stamp;
    FOR_EACH_INPUT(recipe, input) {
      recipe->is_spoiled |= input->is_spoiled;
      input->last_user = recipe;
    }
  }
  galop_status_t status = GALOP_OK;
  TAILQ_FOREACH(recipe, recipes, link)
    if (status == GALOP_OK && !recipe->is_spoiled)
      status = restore(session, recipe, workers, count);
  for (recipe = TAILQ_FIRST(recipes); recipe; recipe = next) {
    next = TAILQ_NEXT(recipe, link);
    let_go(recipe);
    galop_release(recipe);
  }
  return status;
}
