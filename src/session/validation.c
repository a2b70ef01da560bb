#include "session/validation.h"

#include "base/error.h"
#include "base/value.h"

#include <galop/session.h>

#include <string.h>

#define DEMAND(condition, fault)                                                                   \
  do {                                                                                             \
    if (!(condition))                                                                              \
      return GALOP_FAIL(GALOP_ERR_FORMAT, "a malformed command has arrived: %s", fault);           \
  } while (0)

/* `locals` is how many of them the operand may name. */
static galop_status_t check_source(operand_t operand, uint64_t locals) {
  DEMAND(!(operand & OPERAND_LOCAL) || (operand & ~OPERAND_LOCAL) < locals,
         "it names a value that no program has");
  return GALOP_OK;
}

/* A worker makes room for any register that is written. The controller numbers them in order, and
 * only a program's parameters take numbers that no command shows. */
static galop_status_t check_target(validator_t *validator, operand_t target) {
  DEMAND(target >= FIXED_REGISTERS && target < OPERAND_LOCAL &&
             target < validator->registers + FIXED_REGISTERS + 2 * GALOP_MAX_ARGUMENTS,
         "it writes to a register that it may not");
  validator->registers = MAX(validator->registers, target + 1);
  return GALOP_OK;
}

static galop_status_t check_arg(const command_t *command, const galop_value_t *arg,
                                uint64_t locals) {
  if (arg->type == ARG_UPLOADED || arg->type == ARG_ENCODED)
    DEMAND(command->flags & COMMAND_HAS_COPIES, "it has a copy that it does not declare");
  if (value_is_plain(arg) || arg->type == ARG_UPLOADED)
    return GALOP_OK;
  if (arg->type == GALOP_TYPE_REF)
    return check_source((operand_t)arg->as.integer, locals);
  DEMAND(arg->type == GALOP_TYPE_STRING || arg->type == GALOP_TYPE_BYTES ||
             arg->type == GALOP_TYPE_SHAPE || arg->type == ARG_ENCODED,
         "an argument is of a type that cannot be sent");
  uint64_t offset = (uint64_t)arg->as.integer;
  DEMAND(offset >= sizeof *command && offset < command->bytes &&
             arg->small_size < command->bytes - offset,
         "an argument lies outside it");
  DEMAND(arg->type != GALOP_TYPE_STRING || !((const char *)command)[offset + arg->small_size],
         "a string has no end");
  DEMAND(arg->type != GALOP_TYPE_SHAPE || (offset | arg->small_size) % sizeof(int64_t) == 0,
         "a shape is not aligned");
  return GALOP_OK;
}

static galop_status_t check_lists(const command_t *command, uint64_t locals) {
  int is_timed = (command->flags & COMMAND_IS_TIMED) != 0;
  DEMAND(command->arg_count >= is_timed && command->arg_count <= GALOP_MAX_ARGUMENTS + is_timed &&
             sizeof *command + (size_t)command->arg_count * sizeof(galop_value_t) +
                     command->release_count * sizeof(operand_t) <=
                 command->bytes,
         "its lists do not fit in it");
  for (int32_t i = 0; i < command->arg_count; i++)
    GALOP_TRY(check_arg(command, &command->args[i], locals));
  DEMAND(!is_timed || (command->args[command->arg_count - 1].as.integer > 0 &&
                       command->args[command->arg_count - 1].as.integer < INT64_MAX / 4),
         "its timeout is out of range");
  for (uint16_t i = 0; i < command->release_count; i++)
    DEMAND(command_releases(command)[i] >= FIXED_REGISTERS, "it releases a fixed register");
  return GALOP_OK;
}

static galop_status_t check_subject(validator_t *validator, const command_t *command) {
  switch (command->kind) {
  case COMMAND_BEGIN:
    DEMAND(command->subject <= GALOP_MAX_ARGUMENTS, "a program has too many parameters");
    validator->is_recording = true;
    validator->locals = command->subject;
    validator->registers += command->subject;
    return GALOP_OK;
  case COMMAND_RECORD:
    DEMAND(validator->is_recording, "no program has been begun");
    return check_source(command->subject, validator->locals++);
  case COMMAND_END:
    DEMAND(validator->is_recording, "no program has been begun");
    DEMAND(command->arg_count == 1, "a program has no flags");
    validator->is_recording = false;
    return command->subject == NO_OPERAND ? GALOP_OK
                                          : check_source(command->subject, validator->locals);
  case COMMAND_WRITE:
    DEMAND(command->arg_count == 2, "a copy lacks its dtype and count");
    return check_source(command->subject, 0);
  case COMMAND_CALL: return check_source(command->subject, 0);
  case COMMAND_ASSIGN:
    DEMAND(command->arg_count == 1, "an assignment has no value");
    return check_target(validator, command->subject);
  case COMMAND_SET: return check_target(validator, command->subject);
  case COMMAND_RESET:
    DEMAND(!command->arg_count || command->args->type == GALOP_TYPE_SHAPE, "it lists no workers");
    break;
  case COMMAND_REJOIN: DEMAND(command->arg_count == 1, "it lacks its epoch"); break;
  case COMMAND_AUDIT: return check_source(command->subject, 0);
  case COMMAND_LOSE: return check_target(validator, command->subject);
  case COMMAND_TRACE: DEMAND(command->subject <= TRACE_STOP, "tracing has no such step"); break;
  default:
    DEMAND(command->kind <= COMMAND_RESUME && command->kind != COMMAND_CHDIR,
           "it is of no known kind");
  }
  return GALOP_OK;
}

static galop_status_t check_command(validator_t *validator, const command_t *command) {
  if (command->kind == COMMAND_SKIP) { /* the rest of it is whatever the ring held */
    DEMAND(!command->release_count, "padding releases registers");
    return GALOP_OK;
  }
  DEMAND(command->flags < 2 * COMMAND_IS_QUIET, "it has an unknown flag");
  GALOP_TRY(check_lists(command, command->kind == COMMAND_RECORD ? validator->locals : 0));
  GALOP_TRY(check_subject(validator, command));
  return command->result == NO_OPERAND ? GALOP_OK : check_target(validator, command->result);
}

galop_status_t validate_and_publish(validator_t *validator, const void *commands, size_t bytes,
                                    ring_t *ring, uint64_t read_position, uint64_t *position) {
  const size_t body = offsetof(command_t, bytes);
  for (size_t done = 0; done < bytes;) {
    const command_t *command = (const command_t *)((const char *)commands + done);
    DEMAND(bytes - done >= sizeof *command && command->bytes <= bytes - done, "it is cut short");
    DEMAND(command->bytes && command->bytes % CACHE_LINE == 0, "its size is not whole lines");
    DEMAND(!ring_padding(*position, command->bytes) &&
               ring_must_be_read(*position + command->bytes) <= MAX(read_position, RING_START),
           "the ring has no room for it");
    GALOP_TRY(check_command(validator, command));
    memcpy((char *)ring_at(ring, *position) + body, (const char *)command + body,
           command->bytes - body);
    *position = ring_publish(ring, *position);
    done += command->bytes;
  }
  return GALOP_OK;
}
