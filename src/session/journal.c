#include "base/hash.h"
#include "base/list.h"
#include "base/object.h"
#include "base/value.h"
#include "session/recipe.h"

#include <dirent.h>
#include <fcntl.h>
#include <fnmatch.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>

static void destroy_recipe(void *self) {
  recipe_t *recipe = self;
  if (recipe->journal)
    TAILQ_REMOVE(&recipe->journal->recipes, recipe, link);
  if (recipe->is_parked)
    ref_recycle(recipe->ref);
  for (size_t i = 0; i < recipe->step_count; i++) {
    for (int32_t j = 0; j < recipe->steps[i].count; j++)
      if (recipe->steps[i].values[j].type != GALOP_TYPE_REF)
        galop_value_clear(&recipe->steps[i].values[j]);
    free(recipe->steps[i].values);
  }
  free(recipe->steps);
}

static const galop_class_t recipe_class = {"recipe", destroy_recipe};

recipe_t *recipe_in(const galop_value_t *value) {
  return value->type == GALOP_TYPE_OBJECT ? value->as.pointer : NULL;
}

static uint64_t stamp_file(int folder, const char *name) {
  struct stat file;
  if (fstatat(folder, name, &file, 0) != 0 || S_ISDIR(file.st_mode))
    return 0;
  return hash_mix(hash_mix(file.st_ino, (uint64_t)file.st_size),
                  (uint64_t)(file.st_mtim.tv_sec * SECOND + file.st_mtim.tv_nsec));
}

uint64_t stamp_files(const char *path) {
  char name[PATH_MAX];
  snprintf(name, sizeof name, "%s", path);
  if (fnmatch("*/*.json", name, 0) == 0)
    strrchr(name, '/')[1] = 0;
  uint64_t stamp = stamp_file(AT_FDCWD, path);
  DIR *folder = opendir(name);
  for (const struct dirent *item; folder && (item = readdir(folder));)
    if (fnmatch("*.@(safetensors|npy|bin|index.json)", item->d_name, FNM_EXTMATCH) == 0)
      stamp += stamp_file(dirfd(folder), item->d_name);
  if (folder)
    closedir(folder);
  return stamp;
}

repeat_t journal_repeats(const char *function) {
  if (strcmp(function, "split") == 0)
    return REPEAT_ON_ALL;
  if (strcmp(function, "read_weight") == 0)
    return REPEAT_IF_UNCHANGED;
  static const char *const names[] = {"load_module", "get_function", "open_weights",
                                      "bind_worker_to_cpu_core", "runtime.disco.load_vm_module"};
  for (size_t i = 0; i < LENGTH(names); i++)
    if (strcmp(function, names[i]) == 0)
      return REPEAT_ON_NEW_WORKERS;
  return REPEAT_NEVER;
}

/* A wrong reference has none, and is refused when the order is issued. */
static bool can_be_restored(const galop_session_t *session, const galop_ref_t *ref) {
  return ref_check(session, ref) == GALOP_OK && (ref->recipe || ref->recording);
}

static bool takes_only_recipes(const galop_session_t *session, const order_t *order,
                               const galop_ref_t *subject) {
  for (const galop_value_t *arg = order->args; arg < order->args + order->count; arg++)
    if (arg->type == GALOP_TYPE_REF && !can_be_restored(session, arg->as.pointer))
      return false;
  return !subject || can_be_restored(session, subject);
}

static galop_value_t keep_ref(const galop_ref_t *ref) {
  return ref->recording ? galop_scalar_(GALOP_TYPE_REF, ref->operand)
                        : galop_object(galop_retain(ref->recipe));
}

/* A whole copy, since the caller may go on to change a tensor. What a call cannot carry is left
 * out, and is refused when the order is issued. */
static galop_status_t keep_arg(const galop_value_t *arg, galop_value_t *out) {
  value_size_t size;
  if (arg->type == GALOP_TYPE_REF || value_is_plain(arg)) {
    *out = arg->type == GALOP_TYPE_REF ? keep_ref(arg->as.pointer) : *arg;
    return GALOP_OK;
  }
  if (pipe_measure(arg, &size) != GALOP_OK || size.on_gpu)
    return GALOP_OK;
  void *encoded = malloc(size.bytes);
  galop_status_t status = encoded ? pipe_encode(arg, encoded, size.bytes) : FAIL_MEMORY();
  if (status == GALOP_OK)
    status = pipe_decode(encoded, size.bytes, out);
  free(encoded);
  return status;
}

static galop_status_t add_step(recipe_t *recipe, const order_t *order, const galop_ref_t *subject) {
  TRY_MAKE_ROOM(recipe->steps, recipe->step_count, recipe->step_capacity);
  galop_value_t *values = calloc((size_t)order->count + 1, sizeof *values);
  if (!values)
    return FAIL_MEMORY();
  recipe->steps[recipe->step_count++] =
      (recipe_step_t){order->kind, order->timeout_ns, order->count + 1, values};
  values[0] = subject ? keep_ref(subject) : galop_scalar_(GALOP_TYPE_REF, order->subject);
  for (int32_t i = 0; i < order->count; i++)
    GALOP_TRY(keep_arg(&order->args[i], &values[i + 1]));
  return GALOP_OK;
}

/* Takes over the recipe, whose last command has just been issued. */
static void list_recipe(galop_session_t *session, recipe_t *recipe, galop_ref_t *ref) {
  recipe->journal = &session->journal;
  recipe->position = session->last_position;
  recipe->ref = ref;
  recipe->is_permanent = !ref;
  TAILQ_INSERT_TAIL(&session->journal.recipes, recipe, link);
  if (ref)
    ref->recipe = recipe;
}

static void make_collective(recipe_t *recipe) {
  recipe->is_collective = recipe->keeps_register = true;
  for (int32_t i = 0; i < recipe->steps->count; i++)
    if (recipe_in(&recipe->steps->values[i]))
      recipe_in(&recipe->steps->values[i])->keeps_register = true;
}

/* Only the last of several changes of folder in a row matters. */
static void drop_idle_change_of_folder(journal_t *journal) {
  recipe_t *last = TAILQ_LAST(&journal->recipes, recipe_list);
  if (last && last->steps->kind == COMMAND_CHDIR)
    galop_release(last);
}

static galop_status_t issue_repeated(galop_session_t *session, order_t order, galop_ref_t *subject,
                                     repeat_t repeat, galop_ref_t **out) {
  recipe_t *recipe = object_new(&recipe_class, sizeof *recipe);
  galop_status_t status = recipe ? add_step(recipe, &order, subject) : FAIL_MEMORY();
  bool takes_path =
      subject ? subject->takes_path : order.kind == COMMAND_CALL && order.subject == REGISTER_LOAD;
  if (status == GALOP_OK && takes_path && order.count &&
      galop_unpack(recipe->steps->values + 1, 1, "s", &recipe->path) == GALOP_OK)
    recipe->stamp = stamp_files(recipe->path);
  order.flags |= repeat == REPEAT_ON_ALL ? 0 : COMMAND_OUTLASTS_DEATH;
  if (status == GALOP_OK)
    status = session_issue(session, &order, out);
  if (status != GALOP_OK) {
    object_discard(recipe);
    return status;
  }
  if (order.kind == COMMAND_CHDIR)
    drop_idle_change_of_folder(&session->journal);
  if (repeat == REPEAT_ON_ALL)
    make_collective(recipe);
  recipe->needs_audit = repeat == REPEAT_IF_UNCHANGED;
  FOR_EACH_INPUT(recipe, input) /* this call may change it, and will do so again */
    input->needs_audit = false;
  list_recipe(session, recipe, out ? *out : NULL);
  return GALOP_OK;
}

/* A program that takes a value with no recipe gets none. */
static galop_status_t issue_in_program(galop_session_t *session, const order_t *order,
                                       galop_ref_t *subject, galop_ref_t **out) {
  journal_t *journal = &session->journal;
  bool begins = order->kind == COMMAND_BEGIN;
  if (begins || !takes_only_recipes(session, order, subject)) {
    galop_release(journal->program);
    journal->program = begins ? object_new(&recipe_class, sizeof(recipe_t)) : NULL;
    if (begins && !journal->program)
      return FAIL_MEMORY();
  }
  recipe_t *program = journal->program;
  size_t steps = program ? program->step_count : 0;
  galop_status_t status = program ? add_step(program, order, subject) : GALOP_OK;
  if (status == GALOP_OK)
    status = session_issue(session, order, out);
  if (status != GALOP_OK && program && program->step_count > steps)
    program->steps[steps].kind = COMMAND_SKIP;
  if (status == GALOP_OK && program && order->kind == COMMAND_END) {
    FOR_EACH_INPUT(program, input)
      input->keeps_register |= input->needs_audit;
    list_recipe(session, program, *out);
    journal->program = NULL;
  }
  return status;
}

galop_status_t journal_issue(galop_session_t *session, const order_t *order, galop_ref_t *subject,
                             repeat_t repeat, galop_ref_t **out) {
  if (!replaces_workers(&session->control->settings))
    return session_issue(session, order, out);
  if (order->kind == COMMAND_BEGIN || order->kind == COMMAND_RECORD || order->kind == COMMAND_END)
    return issue_in_program(session, order, subject, out);
  return repeat != REPEAT_NEVER && takes_only_recipes(session, order, subject)
             ? issue_repeated(session, *order, subject, repeat, out)
             : session_issue(session, order, out);
}

void journal_forget(galop_ref_t *ref, bool is_overwritten) {
  recipe_t *recipe = ref->recipe;
  if (!recipe)
    return;
  recipe->is_spoiled |= is_overwritten || (recipe->keeps_register && !recipe->needs_audit);
  recipe->ref = NULL;
  ref->recipe = NULL;
  galop_release(recipe);
}

bool journal_keeps_register(galop_ref_t *ref) {
  recipe_t *recipe = ref->recipe;
  bool keeps = recipe->keeps_register && !object_is_unique(recipe);
  recipe->is_parked = keeps;
  recipe->ref = keeps ? ref : NULL;
  ref->recipe = NULL;
  galop_release(recipe);
  return keeps;
}

void journal_note_failure(galop_session_t *session, uint64_t position) {
  recipe_t *recipe;
  TAILQ_FOREACH(recipe, &session->journal.recipes, link)
    recipe->is_spoiled |= recipe->position == position;
}

void journal_free(galop_session_t *session) {
  galop_release(session->journal.program);
  /* Releasing one can end only earlier ones. */
  for (recipe_t *recipe = TAILQ_FIRST(&session->journal.recipes), *next; recipe; recipe = next) {
    next = TAILQ_NEXT(recipe, link);
    if (recipe->is_permanent)
      galop_release(recipe);
  }
}
