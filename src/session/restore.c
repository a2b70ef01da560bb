/* Replaying the journal for new workers. What cannot be restored is left as they found it: lost. */
#include "base/object.h"
#include "session/recipe.h"

#include <stdlib.h>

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

static galop_status_t sync_all(galop_session_t *session) {
  return session_run(session, ORDER_FOR_ALL(COMMAND_SYNC));
}

/* The survivors that show best what a call did on `workers`: of the first one's group, if any. */
static size_t choose_auditors(galop_session_t *session, const int64_t *workers, int *out) {
  const settings_t *settings = &session->control->settings;
  int group_size = settings->workers / settings->groups;
  size_t count = 0;
  for (int anywhere = 0; anywhere < 2 && !count; anywhere++)
    for (int id = 0; id < settings->workers; id++)
      if (!session->histories[id].is_bare && (anywhere || id / group_size == *workers / group_size))
        out[count++] = id;
  return count;
}

/* They take the weights in turn. With `one_by_one`, it waits, and taints the changed ones. */
static galop_status_t audit_weights(galop_session_t *session, const int64_t *workers,
                                    bool one_by_one) {
  int auditors[GALOP_MAX_RANKS];
  size_t count = choose_auditors(session, workers, auditors), turn = 0;
  recipe_t *recipe;
  TAILQ_FOREACH(recipe, &session->journal.recipes, link) {
    if (!count || !recipe->needs_audit || recipe->is_spoiled || !recipe->ref ||
        recipe->ref->used_at == recipe->ref->made_at)
      continue;
    order_t order = {COMMAND_AUDIT, recipe->ref->own_register, .worker = auditors[turn++ % count]};
    if (one_by_one)
      session->control->has_changed_weight = false;
    GALOP_TRY((one_by_one ? session_run(session, &order) : session_issue(session, &order, NULL)));
    recipe->is_tainted = one_by_one && session->control->has_changed_weight;
  }
  return GALOP_OK;
}

static galop_status_t take_back_tainted(galop_session_t *session, const int64_t *workers,
                                        size_t count) {
  recipe_t *recipe;
  TAILQ_FOREACH(recipe, &session->journal.recipes, link) {
    FOR_EACH_INPUT(recipe, input)
      recipe->is_tainted |= input->is_tainted;
    recipe->is_spoiled |= recipe->is_tainted;
    for (size_t i = 0; recipe->is_tainted && recipe->ref && i < count; i++)
      GALOP_TRY(session_issue(
          session, &(order_t){COMMAND_LOSE, recipe->ref->own_register, .worker = (int)workers[i]},
          NULL));
  }
  return sync_all(session);
}

/* Weights have seldom changed, so the survivors check them while the new workers read theirs. */
static galop_status_t restore_all(galop_session_t *session, const int64_t *workers, size_t count) {
  session->control->has_changed_weight = false;
  GALOP_TRY(audit_weights(session, workers, false));
  recipe_t *recipe;
  TAILQ_FOREACH(recipe, &session->journal.recipes, link)
    if (!recipe->is_spoiled)
      GALOP_TRY(restore(session, recipe, workers, count));
  GALOP_TRY(sync_all(session));
  if (!session->control->has_changed_weight)
    return GALOP_OK;
  GALOP_TRY(audit_weights(session, workers, true));
  return take_back_tainted(session, workers, count);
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
  galop_status_t status = restore_all(session, workers, count);
  for (recipe = TAILQ_FIRST(recipes); recipe; recipe = next) {
    next = TAILQ_NEXT(recipe, link);
    let_go(recipe);
    galop_release(recipe);
  }
  return status;
}
