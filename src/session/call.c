/* Calls, run at once or recorded into a program. */
#include "base/value.h"
#include "session/controller.h"

#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static void make_local(galop_session_t *session, galop_ref_t *ref) {
  ref->recording = session->recording;
  ref->operand = OPERAND_LOCAL | session->next_local;
}

static bool passes_string(const galop_value_t *args, int32_t count) {
  for (int32_t i = 0; i < count; i++) {
    const galop_value_t *arg = &args[i];
    const galop_ref_t *ref = arg->type == GALOP_TYPE_REF ? arg->as.pointer : NULL;
    if (ref ? ref_is_ours(&ref->header) && ref->has_string
            : !value_is_plain(arg) && value_as_string(arg, &(galop_bytes_t){0}))
      return true;
  }
  return false;
}

/* Any string may be a path. */
static galop_status_t prepare_for_paths(galop_session_t *session, const galop_ref_t *function,
                                        const galop_value_t *args, int32_t count) {
  if (!function->takes_path && !function->has_string && !passes_string(args, count))
    return GALOP_OK;
  session->recorded_string = true;
  return folder_share(session);
}

static galop_status_t call(galop_session_t *session, operand_t function, const galop_value_t *args,
                           int32_t count, bool recorded, galop_ref_t **out) {
  order_t order = {recorded ? COMMAND_RECORD : COMMAND_CALL, function, 0, args, count};
  GALOP_TRY(session_issue(session, &order, out));
  if (recorded && out)
    make_local(session, *out);
  session->next_local += recorded;
  return GALOP_OK;
}

/* A relative path means what it does now, to the controller: a worker runs the call later, and a
 * process has a working folder of its own. */
static galop_status_t call_with_path(galop_session_t *session, const galop_ref_t *function,
                                     const char *path, const galop_value_t *args, int32_t count,
                                     galop_ref_t **out) {
  char absolute[2 * PATH_MAX];
  if (!getcwd(absolute, PATH_MAX))
    return FAIL_ERRNO("cannot open %s", path);
  text_append(absolute, sizeof absolute, "/%s", path);
  galop_value_t *resolved = malloc((size_t)count * sizeof *args);
  if (!resolved)
    return FAIL_MEMORY();
  memcpy(resolved, args, (size_t)count * sizeof *args);
  resolved[0] = galop_string(absolute);
  galop_status_t status =
      call(session, function->operand, resolved, count, session->recording, out);
  free(resolved);
  return status;
}

static bool takes_path(const char *function) {
  static const char *const names[] = {"open_weights", "load_module", "runtime.disco.load_vm_module",
                                      "runtime.disco.ShardLoader"};
  for (size_t i = 0; i < LENGTH(names); i++)
    if (strcmp(function, names[i]) == 0)
      return true;
  return false;
}

galop_status_t galop_session_call(galop_session_t *session, galop_ref_t *function,
                                  const galop_value_t *args, int32_t count, galop_ref_t **out) {
  REQUIRE(session && (args || !count));
  if (count < 0 || count > GALOP_MAX_ARGUMENTS)
    return GALOP_FAIL(GALOP_ERR_ARGUMENT, "a call takes 0 to %d arguments, not %d",
                      GALOP_MAX_ARGUMENTS, count);
  GALOP_TRY(ref_check(session, function));
  if (session->control->settings.mode == GALOP_MODE_PROCESS)
    GALOP_TRY(prepare_for_paths(session, function, args, count));
  const char *path;
  if (function->takes_path && count && galop_unpack(args, 1, "s", &path) == GALOP_OK && *path &&
      *path != '/')
    return call_with_path(session, function, path, args, count, out);
  return call(session, function->operand, args, count, session->recording, out);
}

galop_status_t galop_session_load(galop_session_t *session, const char *path, galop_ref_t **out) {
  REQUIRE(session && path && out);
  char absolute[PATH_MAX]; /* a process worker's folder may no longer be ours */
  if (!realpath(path, absolute))
    return FAIL_ERRNO("cannot open %s", path);
  GALOP_TRY(folder_share(session));
  return call(session, REGISTER_LOAD, (galop_value_t[]){galop_string(absolute)}, 1, false, out);
}

galop_status_t galop_session_function(galop_session_t *session, galop_ref_t *module,
                                      const char *name, galop_ref_t **out) {
  REQUIRE(session && name && out);
  galop_value_t args[] = {galop_object(module), galop_string(name)};
  GALOP_TRY(folder_share(session));
  GALOP_TRY(call(session, REGISTER_LOOKUP, args, LENGTH(args), module && module->recording, out));
  (*out)->takes_path = !module && takes_path(name);
  return GALOP_OK;
}

galop_status_t galop_session_empty(galop_session_t *session, DLDataType dtype, int ndim,
                                   const int64_t *shape, galop_ref_t **out) {
  REQUIRE(session && ndim >= 0 && (shape || !ndim) && out);
  galop_shape_t dims = {{.type = GALOP_TYPE_SHAPE}, shape, (size_t)ndim};
  galop_value_t args[] = {galop_object(&dims), galop_dtype(dtype)};
  return call(session, REGISTER_EMPTY, args, LENGTH(args), session->recording, out);
}

galop_status_t galop_session_bind(galop_session_t *session, const int64_t *cores, size_t count) {
  REQUIRE(session && cores);
  if (count < (size_t)galop_session_workers(session))
    return GALOP_FAIL(GALOP_ERR_ARGUMENT, "%zu cores are too few for %d workers", count,
                      galop_session_workers(session));
  galop_shape_t list = {{.type = GALOP_TYPE_SHAPE}, cores, count};
  return call(session, REGISTER_BIND, (galop_value_t[]){galop_object(&list)}, 1, false, NULL);
}

galop_status_t galop_program_begin(galop_session_t *session, int32_t count,
                                   galop_ref_t **parameters) {
  REQUIRE(session && count >= 0 && count <= GALOP_MAX_ARGUMENTS && (parameters || !count));
  if (session->recording)
    return GALOP_FAIL(GALOP_ERR_STATE, "a program is already being recorded");
  galop_status_t status = GALOP_OK;
  int32_t made = 0;
  while (made < count && (status = ref_create(session, &parameters[made])) == GALOP_OK)
    made++;
  if (status == GALOP_OK)
    status = session_issue(session, &(order_t){.kind = COMMAND_BEGIN, .subject = (operand_t)count},
                           NULL);
  if (status != GALOP_OK) {
    while (made--)
      ref_take_back(parameters[made]);
    return status;
  }
  session->recording = ++session->recordings;
  session->recorded_string = false;
  for (session->next_local = 0; session->next_local < (operand_t)count; session->next_local++)
    make_local(session, parameters[session->next_local]);
  return GALOP_OK;
}

galop_status_t galop_program_end(galop_session_t *session, galop_ref_t *result, unsigned flags,
                                 galop_ref_t **out) {
  REQUIRE(session && out && !(flags & ~(unsigned)GALOP_PROGRAM_GRAPH));
  if (!session->recording)
    return GALOP_FAIL(GALOP_ERR_STATE, "no program is being recorded");
  if (result)
    GALOP_TRY(ref_check(session, result));
  session->recording = 0;
  galop_value_t argument = galop_int(flags);
  GALOP_TRY(session_issue(
      session, &(order_t){COMMAND_END, result ? result->operand : NO_OPERAND, 0, &argument, 1},
      out));
  (*out)->has_string = session->recorded_string;
  return GALOP_OK;
}
