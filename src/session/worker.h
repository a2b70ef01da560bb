/* The worker's side of a session. */
#ifndef GALOP_SESSION_WORKER_H
#define GALOP_SESSION_WORKER_H

#include "session/relay.h"

#include <pthread.h>

typedef struct program program_t;

/* A register whose call failed holds the reason instead of a value. */
typedef struct cell {
  galop_value_t value;
  galop_status_t status; /* unless GALOP_OK, `value` is a call_failure_t, or None */
} cell_t;

/* What one argument needs besides its 16 bytes. */
typedef struct arg_storage {
  galop_bytes_t bytes;
  galop_value_t shape; /* kept for the next call, which can usually reuse it */
  galop_value_t copy;  /* of an encoded or uploaded value, until the command ends */
} arg_storage_t;

/* What is known about a failure besides its status and message. */
typedef struct failure_notes {
  galop_value_t details;
  bool declines;
} failure_notes_t;

/* An event that is done once the stream has run the commands before `position`. */
typedef struct mark {
  uint64_t position;
  galop_event_t *event;
} mark_t;

/* Answers requests while the worker is in a call. */
typedef struct server {
  pthread_t thread;
  bool is_running;
  _Atomic bool stopping;
  pthread_mutex_t answering; /* held by whichever thread does; over these two */
  galop_stream_t *stream;    /* for copies, which must not wait for later calls */
  mark_t own_mark;           /* made for a result that had none */
} server_t;

typedef struct worker {
  galop_worker_t public;
  control_t *control;
  status_page_t *page;
  worker_slot_t *slot;
  relay_t *relay; /* NULL unless the workers are MPI ranks */
  galop_bootstrap_t *bootstrap;
  wait_policy_t policy;
  galop_value_t *args;
  arg_storage_t *arg_storage;
  size_t arg_capacity;
  program_t *recording;
  bool is_asleep;
  void **kept; /* from galop_worker_keep */
  size_t kept_count, kept_capacity;
  uint64_t calls, declines; /* so far; the latter since the last recovery */
  uint64_t position;        /* of the present command */
  bool outlasts_death;      /* the present command does */
  galop_comm_t *remade;     /* what the present command, a split, is to make anew in place */
  failure_notes_t notes;
  uint64_t noted_at; /* the position that `notes` are about */
  server_t server;

  /* The server reads all below. The worker changes them under this lock, except for a register that
   * no live reference has a value in. */
  pthread_mutex_t lock;
  cell_t *registers;
  size_t register_count;
  galop_function_t *packer;
  bool has_failed;                      /* since the last recovery */
  galop_value_t first_details;          /* of the first such failure */
  mark_t marks[64];                     /* after the latest calls that reply */
  size_t mark_count;                    /* ever made */
  struct upload *uploads, *last_upload; /* oldest first; the server adds to them */
} worker_t;

/* Serves the session whose control block is in `region`, until it closes. */
void worker_run(region_t *region, relay_t *relay, int id);

/* Collective. Makes `world` and `group`, in place if the worker has them. */
galop_status_t worker_join_peers(worker_t *worker);

/* Asks the next recovery for a new process, if the worker has one of its own. */
void worker_break(worker_t *worker);

/* worker_loop.c: runs commands until the session closes. */
void worker_serve(worker_t *worker);

/* Raises this thread's failure for the whole session. */
void worker_report_failure(worker_t *worker, uint64_t position, galop_status_t status);

/* worker.c */

void worker_set_current(worker_t *worker);

/* The notes on the present command, which start empty. */
failure_notes_t *worker_notes(worker_t *worker);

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

/* Whether the present command must give up, after a cancel, a timeout or a death. */
static inline bool worker_is_stopped(const worker_t *worker) {
  return status_page_failed_by(worker->page, 0) &&
         (!worker->outlasts_death || atomic_load(&worker->page->outside.written));
}

/* Adds the pool's figures to the trace, if one is being recorded. */
void worker_trace_memory(const worker_t *worker);

/* Calls `function`, having told the status page, unless the session is stopped. */
galop_status_t worker_call(worker_t *worker, const galop_value_t *function,
                           const galop_value_t *args, int32_t count, galop_value_t *result);

/* Waits for the worker's stream and the collectives on it. */
galop_status_t worker_settle(worker_t *worker);

/* worker_transfer.c */

/* Runs a write, a set or an assignment. */
galop_status_t worker_transfer(worker_t *worker, const command_t *command);

/* The worker's end of a pipe, whose waits last until `check` fails. It must stay where it is. */
typedef struct worker_pipe {
  worker_t *worker;
  galop_status_t (*check)(void *worker);
  pipe_end_t end;
} worker_pipe_t;

void worker_pipe_open(worker_pipe_t *out, worker_t *worker, pipe_t *pipe,
                      galop_status_t (*check)(void *worker));

/* Fails unless `value` is a tensor that can be copied to, or else from, `count` of `dtype`. */
galop_status_t worker_check_copy(const galop_value_t *value, bool is_target, DLDataType dtype,
                                 int64_t count);

/* server.c */

/* The worker and its server take turns by way of the controller, which ThreadSanitizer cannot see
 * in another process. So each shows it the counter that the other last raised. */
static inline void sanitizer_acquire(const _Atomic uint64_t *counter) {
#ifdef __SANITIZE_THREAD__
  atomic_load_explicit(counter, memory_order_acquire);
#endif
}

galop_status_t server_start(worker_t *worker);
void server_stop(worker_t *worker);

/* On the worker's thread, between commands: answers the request, unless the server has taken it. */
void server_answer(worker_t *worker);

/* For a recovery: waits until an abandoned answer has been given up, and drops what is pending. */
void server_reset(worker_t *worker);

/* After a call with COMMAND_REPLIES that has succeeded. */
void server_offer_result(worker_t *worker, const command_t *command);

/* decline.c */

/* For a call that this worker declines. True if all do, and so none is left in a collective. */
bool all_workers_decline(worker_t *worker);

/* registers.c */

/* Lends a register's value. Fails with the original cause and its notes if its call failed. */
galop_status_t register_read(worker_t *worker, operand_t index, galop_value_t *out);

/* For the server: the same, but gives a value to clear, which after a failure is the details. */
galop_status_t register_copy(worker_t *worker, operand_t index, galop_value_t *out);

/* Takes over `value`, for a register that the server may be reading. */
galop_status_t register_replace(worker_t *worker, operand_t index, galop_value_t value);

/* Takes over `value`. If `status` is a failure, keeps this thread's message instead. */
galop_status_t register_write(worker_t *worker, operand_t index, galop_status_t status,
                              galop_value_t value);

void register_clear(worker_t *worker, operand_t index);

/* On a new worker: fails the registers that its predecessor had, up to `count`. */
galop_status_t registers_mark_lost(worker_t *worker, operand_t count);

/* The same for one that was restored from a weight that a call had changed. */
galop_status_t register_lose(worker_t *worker, operand_t index);

void free_registers(worker_t *worker);

/* arguments.c */

/* Fills `worker->args` with borrowed values, valid during the command. A program's locals stay as
 * they are in the command. */
galop_status_t decode_args(worker_t *worker, const command_t *command);

/* Ends a command with COMMAND_HAS_COPIES, whether it was decoded or not. */
void drop_copied_args(worker_t *worker, const command_t *command);

/* Takes over `value`. */
galop_status_t upload_add(worker_t *worker, int64_t number, galop_value_t value);

/* Drops those up to that number. */
void uploads_drop(worker_t *worker, int64_t number);

void free_args(worker_t *worker);

#endif
