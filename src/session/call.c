/* Calls, run at once or recorded into a program. */
#include "base/sized.h"
#include "base/value.h"
#include "session/controller.h"

#include <limits.h>
#include <stdlib.h>

static void make_local(galop_session_t *session, galop_ref_t *ref) {
  ref->recording = session->recording;
  ref->operand = OPERAND_LOCAL | session->next_local;
}

static galop_status_t call(galop_session_t *session, const order_t *order, galop_ref_t *function,
                           repeat_t repeat, galop_ref_t **out) {
  GALOP_TRY(journal_issue(session, order, function, repeat, out));
  if (order->kind != COMMAND_RECORD)
    return GALOP_OK;
  if (out)
    make_local(session, *out);
  session->next_local++;
  return GALOP_OK;
}

static galop_status_t call_fixed(galop_session_t *session, operand_t function,
                                 const galop_value_t *args, int32_t count, bool recorded,
                                 galop_ref_t **out) {
  command_kind_t kind = recorded ? COMMAND_RECORD : COMMAND_CALL;
  return call(session, ORDER_FOR_ALL(kind, .subject = function, .args = args, .count = count), NULL,
              function == REGISTER_EMPTY ? REPEAT_NEVER : REPEAT_ON_NEW_WORKERS, out);
}

static galop_status_t apply_options(const galop_call_options_t *given, order_t *order,
                                    repeat_t *repeat) {
  galop_call_options_t options;
  GALOP_TRY(sized_struct_read(&options, sizeof options, given));
  if (options.flags & ~(uint64_t)(GALOP_CALL_REPLY | GALOP_CALL_RESTORE | GALOP_CALL_UNRECORDED))
    return GALOP_FAIL(GALOP_ERR_ARGUMENT, "a call has unknown flags");
  if (options.flags & GALOP_CALL_UNRECORDED)
    order->kind = COMMAND_CALL;
  if ((options.flags & GALOP_CALL_REPLY) && order->kind == COMMAND_CALL)
    order->flags |= COMMAND_REPLIES;
  if ((options.flags & GALOP_CALL_RESTORE) && *repeat == REPEAT_NEVER)
    *repeat = REPEAT_ON_NEW_WORKERS;
  if (options.timeout == 0)
    return GALOP_OK;
  if (order->kind == COMMAND_RECORD)
    return GALOP_FAIL(GALOP_ERR_ARGUMENT,
                      "a program's step has no timeout of its own: give it to the program's call");
  GALOP_TRY(timeout_to_ns(options.timeout, &order->timeout_ns));
  order->timeout_ns = MAX(order->timeout_ns, 1);
  return GALOP_OK;
}

static galop_status_t refuse_locals(const galop_ref_t *function, const order_t *order) {
  bool has_local = function->recording;
  for (const galop_value_t *arg = order->args; arg < order->args + order->count; arg++)
    has_local |= arg->type == GALOP_TYPE_REF && ref_is_ours(arg->as.object) &&
                 ((const galop_ref_t *)arg->as.pointer)->recording;
  return has_local ? GALOP_FAIL(GALOP_ERR_STATE,
                                "a call that is not recorded cannot take a program's reference")
                   : GALOP_OK;
}

galop_status_t galop_session_submit(galop_session_t *session, galop_ref_t *function,
                                    const galop_value_t *args, int32_t count,
                                    const galop_call_options_t *options, galop_ref_t **out) {
  REQUIRE(session && (args || !count));
  if (count < 0 || count > GALOP_MAX_ARGUMENTS)
    return GALOP_FAIL(GALOP_ERR_ARGUMENT, "a call takes 0 to %d arguments, not %d",
                      GALOP_MAX_ARGUMENTS, count);
  GALOP_TRY(ref_check(session, function));
  order_t order = *ORDER_FOR_ALL(session->recording ? COMMAND_RECORD : COMMAND_CALL,
                                 .subject = function->operand, .args = args, .count = count);
  repeat_t repeat = function->repeat;
  if (options)
    GALOP_TRY(apply_options(options, &order, &repeat));
  if (session->recording && order.kind == COMMAND_CALL)
    GALOP_TRY(refuse_locals(function, &order));
  galop_value_t *resolved = NULL;
  if (function->takes_path || session->control->settings.mode == GALOP_MODE_PROCESS)
    GALOP_TRY(folder_prepare_call(session, function, args, count, &resolved));
  order.args = resolved ? resolved : args;
  galop_status_t status = call(session, &order, function, repeat, out);
  if (status == GALOP_OK)
    ref_note_use(function);
  if (resolved)
    free(resolved);
  return status;
}

galop_status_t galop_session_call(galop_session_t *session, galop_ref_t *function,
                                  const galop_value_t *args, int32_t count, galop_ref_t **out) {
  return galop_session_submit(session, function, args, count, NULL, out);
}

galop_status_t galop_session_load(galop_session_t *session, const char *path, galop_ref_t **out) {
  REQUIRE(session && path && out);
  char absolute[PATH_MAX]; /* a process worker's folder may no longer be ours */
  if (!realpath(path, absolute))
    return FAIL_ERRNO("cannot open %s", path);
  GALOP_TRY(folder_share(session));
  return call_fixed(session, REGISTER_LOAD, (galop_value_t[]){galop_string(absolute)}, 1, false,
                    out);
}

galop_status_t galop_session_function(galop_session_t *session, galop_ref_t *module,
                                      const char *name, galop_ref_t **out) {
  REQUIRE(session && name && out);
  galop_value_t args[] = {galop_object(module), galop_string(name)};
  GALOP_TRY(folder_share(session));
  GALOP_TRY(
      call_fixed(session, REGISTER_LOOKUP, args, LENGTH(args), module && module->recording, out));
  (*out)->takes_path = !module && function_takes_path(name);
  (*out)->repeat = module ? REPEAT_NEVER : journal_repeats(name);
  return GALOP_OK;
}

galop_status_t galop_session_empty(galop_session_t *session, DLDataType dtype, int ndim,
                                   const int64_t *shape, galop_ref_t **out) {
  REQUIRE(session && ndim >= 0 && (shape || !ndim) && out);
  galop_shape_t dims = {{.type = GALOP_TYPE_SHAPE}, shape, (size_t)ndim};
  galop_value_t args[] = {galop_object(&dims), galop_dtype(dtype)};
  return call_fixed(session, REGISTER_EMPTY, args, LENGTH(args), session->recording, out);
}

galop_status_t galop_session_bind(galop_session_t *session, const int64_t *cores, size_t count) {
  REQUIRE(session && cores);
  if (count < (size_t)galop_session_workers(session))
    return GALOP_FAIL(GALOP_ERR_ARGUMENT, "%zu cores are too few for %d workers", count,
                      galop_session_workers(session));
  galop_shape_t list = {{.type = GALOP_TYPE_SHAPE}, cores, count};
  return call_fixed(session, REGISTER_BIND, (galop_value_t[]){galop_object(&list)}, 1, false, NULL);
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
    status = call(session, ORDER_FOR_ALL(COMMAND_BEGIN, .subject = (operand_t)count), NULL,
                  REPEAT_NEVER, NULL);
  if (status != GALOP_OK) {
    while (made--)
      ref_take_back(parameters[made]);
    return status;
  }
  session->recording = ++session->recordings;
  session->recorder = pthread_self();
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
  galop_value_t argument = galop_int(flags);
  order_t order = *ORDER_FOR_ALL(COMMAND_END, .subject = result ? result->operand : NO_OPERAND,
                                 .args = &argument, .count = 1);
  galop_status_t status = call(session, &order, result, REPEAT_NEVER, out);
  session->recording = 0;
  session->recorder = 0;
  GALOP_TRY(status);
  (*out)->has_string = session->recorded_string;
  return GALOP_OK;
}
