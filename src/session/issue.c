/* Issuing commands: encoding them into the ring. */
#include "base/value.h"
#include "session/controller.h"

#include <string.h>

enum { MOST_RELEASES = 4096 }; /* in one command; the rest ride with the next */
#define MOST_ARGUMENT_BYTES (RING_BYTES / 4)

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

static galop_status_t measure_args(const galop_session_t *session, const order_t *order,
                                   size_t *bytes) {
  *bytes = (size_t)order->count * sizeof(galop_value_t);
  for (int32_t i = 0; i < order->count; i++) {
    const galop_value_t *arg = &order->args[i];
    galop_bytes_t data;
    if (value_is_plain(arg))
      continue;
    if (arg->type == GALOP_TYPE_REF)
      GALOP_TRY(ref_check(session, arg->as.pointer));
    else if (value_as_string(arg, &data) && memchr(data.data, 0, data.size))
      return GALOP_FAIL(GALOP_ERR_ARGUMENT, "argument %d is a string with a NUL: pass bytes", i);
    else if (data_of(arg, &data))
      *bytes += padded(MIN(data.size, MOST_ARGUMENT_BYTES));
    else
      return GALOP_FAIL(GALOP_ERR_ARGUMENT,
                        "argument %d is of type %s, which a call cannot carry: put it on the "
                        "workers first, and pass the reference",
                        i, value_type_name(arg));
  }
  if (*bytes > MOST_ARGUMENT_BYTES)
    return GALOP_FAIL(GALOP_ERR_ARGUMENT,
                      "a call's arguments may take %zu bytes, and these take more",
                      MOST_ARGUMENT_BYTES);
  return GALOP_OK;
}

static void encode_args(command_t *command, const order_t *order, size_t data_offset) {
  for (int32_t i = 0; i < order->count; i++) {
    const galop_value_t *arg = &order->args[i];
    galop_bytes_t data = {0};
    if (value_is_plain(arg)) {
      command->args[i] = *arg;
    } else if (arg->type == GALOP_TYPE_REF) {
      command->args[i] = galop_scalar_(GALOP_TYPE_REF, ((galop_ref_t *)arg->as.pointer)->operand);
    } else {
      command->args[i] = galop_scalar_(data_of(arg, &data), (int64_t)data_offset);
      command->args[i].small_size = (uint32_t)data.size;
      if (data.size)
        memcpy((char *)command + data_offset, data.data, data.size);
      ((char *)command)[data_offset + data.size] = 0;
      data_offset += padded(data.size);
    }
  }
}

static uint16_t count_releases(galop_session_t *session) {
  if (!session->unsent && atomic_load_explicit(&session->released, memory_order_relaxed))
    session->unsent = atomic_exchange(&session->released, NULL);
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

static galop_status_t make_room(galop_session_t *session, size_t bytes, patience_t patience) {
  ring_t *ring = &session->control->ring;
  size_t padding = ring_padding(session->position, bytes);
  uint64_t needed = ring_must_be_read(session->position + padding + bytes);
  if (needed > session->read_position) {
    /* Asks for more than it needs, so that it seldom touches the workers' cache lines. */
    needed = MIN(needed + RING_BYTES / 8, session->position);
    GALOP_TRY(session_await(session, GALOP_ALL_WORKERS, needed, patience));
  }
  if (padding) {
    command_t *skip = ring_at(ring, session->position);
    skip->bytes = (uint32_t)padding;
    skip->kind = COMMAND_SKIP;
    skip->release_count = 0;
    session->position = ring_publish(ring, session->position);
  }
  return GALOP_OK;
}

galop_status_t session_issue(galop_session_t *session, const order_t *order, galop_ref_t **result) {
  if (!session->launcher)
    return GALOP_FAIL(GALOP_ERR_STATE, "the session is closed");
  size_t arg_bytes;
  GALOP_TRY(measure_args(session, order, &arg_bytes));
  uint16_t releases = count_releases(session);
  size_t release_bytes = round_up(releases * sizeof(operand_t), sizeof(int64_t));
  size_t bytes = round_up(sizeof(command_t) + arg_bytes + release_bytes, CACHE_LINE);
  GALOP_TRY(
      make_room(session, bytes, order->kind == COMMAND_DRAIN ? UNTIL_HOPELESS : UNTIL_STOPPED));
  galop_ref_t *ref = NULL;
  if (result)
    GALOP_TRY(ref_create(session, &ref));

  command_t *command = ring_at(&session->control->ring, session->position);
  command->bytes = (uint32_t)bytes;
  command->kind = order->kind;
  command->release_count = releases;
  command->subject = order->subject;
  command->result = ref ? ref->operand : NO_OPERAND;
  command->arg_count = order->count;
  command->worker = order->worker;
  encode_releases(session, command);
  encode_args(command, order,
              sizeof(command_t) + (size_t)order->count * sizeof(galop_value_t) + release_bytes);
  session->position = ring_publish(&session->control->ring, session->position);
  if (result)
    *result = ref;
  return GALOP_OK;
}

galop_status_t session_run(galop_session_t *session, const order_t *order) {
  GALOP_TRY(session_status(session));
  GALOP_TRY(session_issue(session, order, NULL));
  return session_await(session, order->worker, session->position, UNTIL_ANY_FAILURE);
}
