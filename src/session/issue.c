/* Issuing commands: encoding them into the ring. */
#include "base/value.h"
#include "session/controller.h"

#include <string.h>

enum { MOST_RELEASES = 4096 }; /* in one command; the rest ride with the next */
#define MOST_ARGUMENT_BYTES (RING_BYTES / 4)
#define MOST_PENDING_UPLOAD_BYTES ((size_t)256 << 20) /* beyond which the queue counts as full */

_Static_assert(sizeof(command_t) + MOST_ARGUMENT_BYTES + MOST_RELEASES * sizeof(operand_t) +
                       CACHE_LINE <=
                   RING_LARGEST_COMMAND,
               "the largest command fits");

/* The type that a string, bytes or a shape has in a command, with its data; else 0. */
static int32_t data_of(const galop_value_t *value, galop_bytes_t *out) {
  if (value_as_string(value, out))
    return GALOP_TYPE_STRING;
  if (value_as_bytes(value, out))
    return GALOP_TYPE_BYTES;
  if (value->type != GALOP_TYPE_SHAPE)
    return 0;
  const galop_shape_t *shape = value->as.pointer;
  *out = (galop_bytes_t){(const char *)shape->dims, shape->ndim * sizeof *shape->dims};
  return GALOP_TYPE_SHAPE;
}

/* Leaves room for a NUL, and keeps a shape that follows aligned. */
static size_t padded(size_t bytes) {
  return round_up(bytes + 1, sizeof(int64_t));
}

/* How an argument that is neither plain nor a reference travels. */
typedef struct arg_form {
  int32_t type;       /* in the command */
  galop_bytes_t data; /* only its size, if it is to be encoded or uploaded */
} arg_form_t;

/* `*used` counts the bytes of the arguments so far. What does not fit after them is uploaded. */
static galop_status_t choose_form(const galop_value_t *arg, size_t *used, arg_form_t *form) {
  form->type = data_of(arg, &form->data);
  if (form->type == GALOP_TYPE_STRING && memchr(form->data.data, 0, form->data.size))
    return GALOP_FAIL(GALOP_ERR_ARGUMENT, "it is a string with a NUL: pass bytes");
  if (!form->type) {
    value_size_t size;
    GALOP_TRY(pipe_measure(arg, &size));
    if (size.on_gpu)
      return GALOP_FAIL(GALOP_ERR_ARGUMENT, "a tensor must be on the CPU");
    *form = (arg_form_t){ARG_ENCODED, {NULL, size.bytes}};
  }
  if (padded(form->data.size) > MOST_ARGUMENT_BYTES - *used)
    form->type = ARG_UPLOADED;
  else
    *used += padded(form->data.size);
  return GALOP_OK;
}

static int32_t count_args(const order_t *order) {
  return order->count + (order->timeout_ns != 0);
}

static bool has_form(const galop_value_t *arg) {
  return !value_is_plain(arg) && arg->type != GALOP_TYPE_REF;
}

static galop_status_t measure_args(const galop_session_t *session, const order_t *order,
                                   size_t *bytes, size_t *upload_bytes) {
  *bytes = (size_t)count_args(order) * sizeof(galop_value_t);
  *upload_bytes = 0;
  for (int32_t i = 0; i < order->count; i++) {
    const galop_value_t *arg = &order->args[i];
    arg_form_t form;
    if (arg->type == GALOP_TYPE_REF && !(order->flags & COMMAND_RESTORES))
      GALOP_TRY(ref_check(session, arg->as.pointer));
    if (!has_form(arg))
      continue;
    if (choose_form(arg, bytes, &form) != GALOP_OK)
      return GALOP_FAIL(GALOP_ERR_ARGUMENT, "a call cannot carry argument %d, of type %s: %s", i,
                        value_type_name(arg), galop_error_message());
    *upload_bytes += form.type == ARG_UPLOADED ? padded(form.data.size) : 0;
  }
  return GALOP_OK;
}

/* They take the numbers after `session->uploads`, in order. */
static galop_status_t upload_args(galop_session_t *session, const order_t *order, size_t bytes) {
  if (session->upload_bytes + bytes > MOST_PENDING_UPLOAD_BYTES) {
    GALOP_TRY(session_await(session, GALOP_ALL_WORKERS, session->uploads_used_at, UNTIL_STOPPED));
    session->upload_bytes = 0;
  }
  session->upload_bytes += bytes;
  size_t used = (size_t)count_args(order) * sizeof(galop_value_t);
  for (const galop_value_t *arg = order->args; arg < order->args + order->count; arg++) {
    arg_form_t form;
    if (has_form(arg) && choose_form(arg, &used, &form) == GALOP_OK && form.type == ARG_UPLOADED)
      GALOP_TRY(session_upload(session, order->worker, arg, ++session->uploads));
  }
  return GALOP_OK;
}

/* measure_args has accepted them. `end` is the position after the command, and `upload` the number
 * before that of its first upload. */
static void encode_args(command_t *command, const order_t *order, size_t data_offset, uint64_t end,
                        int64_t upload) {
  size_t used = (size_t)count_args(order) * sizeof(galop_value_t);
  if (order->timeout_ns)
    command->args[order->count] = galop_int(order->timeout_ns);
  for (int32_t i = 0; i < order->count; i++) {
    const galop_value_t *arg = &order->args[i];
    if (value_is_plain(arg) || (arg->type == GALOP_TYPE_REF && (order->flags & COMMAND_RESTORES))) {
      command->args[i] = *arg;
      continue;
    }
    if (arg->type == GALOP_TYPE_REF) {
      galop_ref_t *ref = arg->as.pointer;
      command->args[i] = galop_scalar_(GALOP_TYPE_REF, ref->operand);
      atomic_store_explicit(&ref->used_at, end, memory_order_relaxed);
      continue;
    }
    arg_form_t form = {0};
    choose_form(arg, &used, &form);
    if (form.type == ARG_ENCODED || form.type == ARG_UPLOADED)
      command->flags |= COMMAND_HAS_COPIES;
    if (form.type == ARG_UPLOADED) {
      command->args[i] = galop_scalar_(ARG_UPLOADED, ++upload);
      continue;
    }
    char *data = (char *)command + data_offset;
    command->args[i] = (galop_value_t){form.type, (uint32_t)form.data.size, {(int64_t)data_offset}};
    if (form.type == ARG_ENCODED)
      pipe_encode(arg, data, form.data.size);
    else if (form.data.size)
      memcpy(data, form.data.data, form.data.size);
    data[form.data.size] = 0;
    data_offset += padded(form.data.size);
  }
}

static uint16_t count_releases(galop_session_t *session) {
  while (atomic_load_explicit(&session->released, memory_order_relaxed))
    refs_take_released(session);
  uint16_t count = 0;
  for (const galop_ref_t *ref = session->unsent; ref && count < MOST_RELEASES; ref = ref->next)
    count++;
  return count;
}

static void encode_releases(galop_session_t *session, command_t *command) {
  for (uint16_t i = 0; i < command->release_count; i++) {
    galop_ref_t *ref = session->unsent;
    command_releases(command)[i] = ref->own_register;
    session->unsent = ref->next;
    ref->next = session->spare;
    session->spare = ref;
  }
}

static void publish(galop_session_t *session) {
  uint64_t next = ring_publish(&session->control->ring, session_position(session));
  atomic_store_explicit(&session->position, next, memory_order_release);
}

static galop_status_t make_room(galop_session_t *session, size_t bytes, until_t until) {
  uint64_t position = session_position(session);
  size_t padding = ring_padding(position, bytes);
  uint64_t needed = ring_must_be_read(position + padding + bytes);
  if (needed > session->read_position) {
    /* Asks for more than it needs, so that it seldom touches the workers' cache lines. */
    needed = MIN(needed + RING_BYTES / 8, position);
    GALOP_TRY(session_await(session, GALOP_ALL_WORKERS, needed, until));
    session->read_position = needed;
  }
  if (padding) {
    command_t *skip = ring_at(&session->control->ring, position);
    skip->bytes = (uint32_t)padding;
    skip->kind = COMMAND_SKIP;
    skip->release_count = 0;
    publish(session);
  }
  return GALOP_OK;
}

galop_status_t session_issue(galop_session_t *session, const order_t *order, galop_ref_t **result) {
  if (!session->launcher)
    return FAIL_CLOSED();
  if (atomic_load_explicit(&session->is_asleep, memory_order_relaxed) &&
      order->kind != COMMAND_SYNC && order->kind < COMMAND_TRACE)
    return FAIL_ASLEEP();
  size_t arg_bytes, upload_bytes;
  int64_t earlier_uploads = session->uploads;
  GALOP_TRY(measure_args(session, order, &arg_bytes, &upload_bytes));
  uint16_t releases = count_releases(session);
  size_t release_bytes = round_up(releases * sizeof(operand_t), sizeof(int64_t));
  size_t bytes = round_up(sizeof(command_t) + arg_bytes + release_bytes, CACHE_LINE);
  GALOP_TRY(
      make_room(session, bytes, order->kind == COMMAND_DRAIN ? UNTIL_HOPELESS : UNTIL_STOPPED));
  uint64_t position = session_position(session);
  if (upload_bytes) {
    GALOP_TRY(upload_args(session, order, upload_bytes));
    session->uploads_used_at = position;
  }
  galop_ref_t *ref = NULL;
  if (result)
    GALOP_TRY(ref_create(session, &ref));

  command_t *command = ring_at(&session->control->ring, position);
  command->bytes = (uint32_t)bytes;
  command->kind = order->kind;
  command->flags = order->flags | (order->timeout_ns ? COMMAND_IS_TIMED : 0);
  command->release_count = releases;
  command->subject = order->subject;
  command->result = ref                               ? ref->operand
                    : order->flags & COMMAND_RESTORES ? order->result
                                                      : NO_OPERAND;
  command->arg_count = count_args(order);
  command->worker = order->worker;
  encode_releases(session, command);
  encode_args(command, order,
              (size_t)((char *)command_releases(command) - (char *)command) + release_bytes,
              position + bytes, earlier_uploads);
  publish(session);
  session->last_position = position;
  if (result) {
    ref_note_value(ref);
    *result = ref;
  }
  return GALOP_OK;
}

galop_status_t session_run(galop_session_t *session, const order_t *order) {
  GALOP_TRY(session_status(session));
  GALOP_TRY(session_issue(session, order, NULL));
  return session_await(session, order->worker, session_position(session), UNTIL_ANY_FAILURE);
}
