/* What a worker gets over a network. The input is a count of cache lines, that many lines of
 * commands, and then the contents of the pipe. The commands that the validator accepts run on a
 * real worker, and the pipe's contents are also read as one value. */
#include "fuzz.h"

#include "session/reply.h"
#include "session/validation.h"
#include "session/worker.h"

#include <stdlib.h>
#include <string.h>

enum { MOST_TENSOR_BYTES = 16 << 20 };

static region_t *region;
static control_t *control;
static galop_resource_t *limited;

static galop_status_t stop(void *context, const galop_value_t *args, int32_t count,
                           galop_value_t *result) {
  atomic_store(&control->closing, true);
  return GALOP_OK;
}

static galop_status_t refuse(void *context, const galop_value_t *args, int32_t count,
                             galop_value_t *result) {
  return GALOP_FAIL(GALOP_ERR_UNAVAILABLE, "not while fuzzing");
}

static void provide(const char *name, galop_callback_t *callback) {
  galop_function_t *function;
  FUZZ_CHECK(galop_function_create(name, callback, NULL, NULL, &function) == GALOP_OK);
  FUZZ_CHECK(galop_function_register(name, function) == GALOP_OK);
  galop_release(function);
}

/* There is no controller, so a wait for more of the pipe would never end. */
static bool give_up(void *context) {
  return true;
}

/* Well-formed commands may use any amount of memory, any file and any core. These may not. */
static void prepare(void) {
  galop_resource_t *plain;
  FUZZ_CHECK(galop_plain_resource_create((DLDevice){kDLCPU, 0}, &plain) == GALOP_OK);
  FUZZ_CHECK(galop_limit_create(plain, MOST_TENSOR_BYTES, &limited) == GALOP_OK);
  FUZZ_CHECK(galop_default_resource_set((DLDevice){kDLCPU, 0}, limited) == GALOP_OK);
  galop_release(plain);
  static const char *const barred[] = {"load_module", "open_weights", "bind_worker_to_cpu_core",
                                       "symmetric_empty", "refuse"};
  for (size_t i = 0; i < LENGTH(barred); i++)
    provide(barred[i], refuse);
  provide("stop", stop);
  galop_interrupt_set(give_up, NULL);
  FUZZ_CHECK(region_create(control_replies_offset(1) + replies_bytes(1), &region) == GALOP_OK);
  control = region->base;
}

static void fill_pipe(const uint8_t *data, size_t size) {
  memcpy(control->to_worker.bytes, data, size);
  atomic_store(&control->to_worker.written, size);
  atomic_store(&control->to_worker.read, 0);
}

static galop_status_t never_wait(void *context, const _Atomic uint64_t *counter, uint64_t target) {
  return atomic_load(counter) >= target ? GALOP_OK : GALOP_FAIL(GALOP_ERR_TIMEOUT, "no more");
}

/* A value that is accepted can be sent back, in as many bytes as it came in. */
static void read_value(const uint8_t *data, size_t size) {
  pipe_end_t end = {.pipe = &control->to_worker,
                    .other_wakeup = &control->controller_wakeup,
                    .wait_for_other = never_wait,
                    .resource = limited};
  galop_value_t value;
  fill_pipe(data, size);
  error_clear();
  if (pipe_read_value(&end, &value) != GALOP_OK) {
    FUZZ_CHECK(*galop_error_message());
    return;
  }
  uint64_t taken = atomic_load(&control->to_worker.read);
  fill_pipe(data, 0);
  FUZZ_CHECK(pipe_measure(&value, &(value_size_t){0}) == GALOP_OK &&
             pipe_write_value(&end, &value) == GALOP_OK);
  FUZZ_CHECK(atomic_load(&control->to_worker.written) == taken);
  galop_value_clear(&value);
}

/* Publishes a call of our own, which is a look-up if it has a name. */
static uint64_t publish(uint64_t position, operand_t function, const char *name, operand_t result) {
  command_t *command = ring_at(&control->ring, position);
  *command = (command_t){0, 2 * CACHE_LINE, COMMAND_CALL, 0, 0, function, result, name ? 2 : 0, 0};
  if (name) {
    command->args[0] = galop_none();
    command->args[1] = galop_scalar_(GALOP_TYPE_STRING, CACHE_LINE);
    memcpy((char *)command + CACHE_LINE, name, strlen(name) + 1);
  }
  return ring_publish(&control->ring, position);
}

static void run_commands(const uint8_t *data, size_t size) {
  control->settings = (settings_t){.workers = 1,
                                   .groups = 1,
                                   .mode = GALOP_MODE_PROCESS,
                                   .device_type = kDLCPU,
                                   .backend = "auto",
                                   .timeout_ns = 1};
  atomic_store(&control->closing, false);
  memset(control->slots, 0, sizeof *control->slots);
  status_page_init(memset(control_status_page(control), 0, bootstrap_root_bytes(1)), 1, true);
  uint64_t position = publish(RING_START, REGISTER_LOOKUP, "refuse", REGISTER_LOAD);
  position = publish(position, REGISTER_LOOKUP, "refuse", REGISTER_BIND);
  void *commands = malloc(size); /* aligned, and with nothing after it */
  FUZZ_CHECK(commands);
  galop_status_t status = validate_and_publish(&(validator_t){0}, memcpy(commands, data, size),
                                               size, &control->ring, RING_START, &position);
  FUZZ_CHECK(status == GALOP_OK || strstr(galop_error_message(), "malformed command"));
  free(commands);
  position = publish(position, REGISTER_LOOKUP, "stop", REGISTER_LOAD);
  publish(position, REGISTER_LOAD, NULL, NO_OPERAND);
  worker_run(region, NULL, 0);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
  if (!size || size > PIPE_BYTES)
    return 0;
  if (!control)
    prepare();
  size_t command_bytes = MIN((size_t)data[0] * CACHE_LINE, size - 1);
  const uint8_t *rest = data + 1 + command_bytes;
  read_value(rest, size - 1 - command_bytes);
  fill_pipe(rest, size - 1 - command_bytes);
  run_commands(data + 1, command_bytes);
  galop_memory_stats_t stats = {.struct_size = sizeof stats};
  FUZZ_CHECK(galop_resource_stats(limited, &stats) == GALOP_OK && !stats.live_bytes);
  return 0;
}
