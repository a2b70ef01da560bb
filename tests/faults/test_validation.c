/* Malformed commands are refused where they arrive. tests/fuzz/fuzz_command.c looks for more. */
#include "check.h"

#include "session/controller.h"

#include <string.h>

typedef union received {
  command_t command;
  char bytes[2 * CACHE_LINE];
} received_t;

static received_t message;
static command_t *const command = &message.command;
static validator_t validator;

static void start_command(command_kind_t kind, operand_t subject, galop_value_t arg) {
  memset(&message, 'x', sizeof message);
  *command = (command_t){0, sizeof message, kind, 0, 0, subject, FIXED_REGISTERS, 1, 0};
  command->args[0] = arg;
}

static galop_status_t send_at(uint64_t position, uint64_t read_position) {
  static ring_t ring;
  uint64_t next = position;
  galop_status_t status =
      validate_and_publish(&validator, &message, sizeof message, &ring, read_position, &next);
  assert_int_equal(next, position + (status == GALOP_OK ? sizeof message : 0));
  return status;
}

static galop_status_t send_one(command_kind_t kind, operand_t subject, galop_value_t arg) {
  start_command(kind, subject, arg);
  return send_at(RING_START, RING_START);
}

static galop_value_t data(int32_t type, int64_t offset, uint32_t bytes) {
  return (galop_value_t){type, bytes, {offset}};
}

#define assert_refused(call, fragment) assert_fails(call, GALOP_ERR_FORMAT, fragment)

TEST(arguments_must_lie_in_the_command) {
  assert_ok(send_one(COMMAND_CALL, 0, data(GALOP_TYPE_BYTES, 64, 63)));
  assert_refused(send_one(COMMAND_CALL, 0, data(GALOP_TYPE_BYTES, 64, 65)), "outside");
  assert_refused(send_one(COMMAND_CALL, 0, data(GALOP_TYPE_BYTES, -8, 16)), "outside");
  assert_refused(send_one(COMMAND_CALL, 0, data(GALOP_TYPE_STRING, 64, 8)), "no end");
  assert_refused(send_one(COMMAND_CALL, 0, data(GALOP_TYPE_SHAPE, 65, 8)), "not aligned");
  assert_refused(send_one(COMMAND_CALL, 0, galop_string("a pointer")), "cannot be sent");
  assert_refused(send_one(COMMAND_CALL, 0, data(GALOP_TYPE_TENSOR, 64, 8)), "cannot be sent");
  assert_refused(send_one(COMMAND_WRITE, 0, galop_none()), "lacks");
}

TEST(operands_must_exist) {
  galop_value_t second_local = galop_scalar_(GALOP_TYPE_REF, OPERAND_LOCAL | 1);
  assert_refused(send_one(COMMAND_SET, 1 << 30, galop_none()), "register");
  assert_refused(send_one(COMMAND_RECORD, 0, galop_none()), "no program has been begun");
  assert_ok(send_one(COMMAND_BEGIN, 1, galop_none()));
  assert_refused(send_one(COMMAND_RECORD, 0, second_local), "no program has");
  assert_ok(send_one(COMMAND_RECORD, OPERAND_LOCAL, galop_none()));
  assert_ok(send_one(COMMAND_RECORD, 0, second_local));
  assert_refused(send_one(COMMAND_CALL, 0, second_local), "no program has");
  assert_refused(send_one(COMMAND_END, OPERAND_LOCAL | 3, galop_int(0)), "no program has");
}

TEST(a_command_must_fit_its_message_and_the_ring) {
  start_command(COMMAND_CALL, 0, galop_none());
  assert_refused(send_at(2 * RING_START - CACHE_LINE, 2 * RING_START - CACHE_LINE), "no room");
  assert_refused(send_at(2 * RING_START, RING_START), "no room");
  command->arg_count = 7;
  assert_refused(send_at(RING_START, RING_START), "do not fit");
  command->bytes = 0;
  assert_refused(send_at(RING_START, RING_START), "whole lines");
  command->bytes = 3 * CACHE_LINE;
  assert_refused(send_at(RING_START, RING_START), "cut short");
}

/* Worker 0 reads the controller's own ring, and ignores the result of a sync. */
TEST_ON(a_refusal_ends_the_session_with_its_cause, "mpich") {
  galop_session_t *s = open_session(2, 1, 30);
  *ring_at(&s->control->ring, s->position) =
      (command_t){.bytes = CACHE_LINE, .kind = COMMAND_SYNC, .result = REGISTER_LOAD};
  s->position = ring_publish(&s->control->ring, s->position);
  assert_fails(galop_session_close(s), GALOP_ERR_PEER_LOST,
               "worker 1: a malformed command has arrived: it writes to a register");
}
