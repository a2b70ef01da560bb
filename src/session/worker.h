/* The worker's side of a session. */
#ifndef GALOP_SESSION_WORKER_H
#define GALOP_SESSION_WORKER_H

#include "session/relay.h"

typedef struct program program_t;

/* A register whose call failed holds the reason instead of a value. */
typedef struct cell {
  galop_value_t value;
  galop_status_t status; /* unless GALOP_OK, `value` is the message, or None */
} cell_t;

/* What one argument needs besides its 16 bytes. */
typedef struct arg_storage {
  galop_bytes_t bytes;
  galop_value_t shape; /* kept for the next call, which can usually reuse it */
} arg_storage_t;

typedef struct worker {
  galop_worker_t public;
  control_t *control;
  status_page_t *page;
  relay_t *relay; /* NULL unless the workers are MPI ranks */
  galop_bootstrap_t *bootstrap;
  cell_t *registers;
  size_t register_count;
  galop_value_t *args;
  arg_storage_t *arg_storage;
  size_t arg_capacity;
  program_t *recording;
  void **kept; /* from galop_worker_keep */
  size_t kept_count, kept_capacity;
  uint64_t calls;
} worker_t;

/* Serves the session whose control block is in `region`, until it closes. */
void worker_run(region_t *region, relay_t *relay, int id);

void worker_set_current(worker_t *worker);

/* Fails on a thread that is no worker. */
galop_status_t worker_current(worker_t **out);

static inline void announce(const worker_t *worker, const label_t *label) {
  status_page_set_activity(worker->page, worker->public.id, label);
}

/* So that an error outside any function is not put down to the latest one. */
static inline galop_status_t fail_outside_calls(const worker_t *worker, galop_status_t status) {
  static const label_t nothing;
  if (status != GALOP_OK)
    announce(worker, &nothing);
  return status;
}

/* Adds the pool's figures to the trace, if one is being recorded. */
void worker_trace_memory(const worker_t *worker);

/* Calls `function`, having told the status page, unless the session is stopped. */
galop_status_t worker_call(worker_t *worker, const galop_value_t *function,
                           const galop_value_t *args, int32_t count, galop_value_t *result);

/* Waits for the worker's stream and the collectives on it. */
galop_status_t worker_settle(worker_t *worker);

/* Runs a write, read, get or set. */
galop_status_t worker_transfer(worker_t *worker, const command_t *command);

/* registers.c */

/* Lends a register's value. Fails with the original cause if its call failed. */
galop_status_t register_read(const worker_t *worker, operand_t index, galop_value_t *out);

/* Takes over `value`. If `status` is a failure, keeps this thread's message instead. */
galop_status_t register_write(worker_t *worker, operand_t index, galop_status_t status,
                              galop_value_t value);

void register_clear(worker_t *worker, operand_t index);

/* Fills `worker->args` with borrowed values, valid during the command. A program's locals stay as
 * they are in the command. */
galop_status_t decode_args(worker_t *worker, const command_t *command);

void free_registers(worker_t *worker);

#endif
