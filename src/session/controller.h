/* The controller's side of a session. */
#ifndef GALOP_SESSION_CONTROLLER_H
#define GALOP_SESSION_CONTROLLER_H

#include "session/folder.h"
#include "session/launcher.h"
#include "session/sharing.h"

/* A reference owns its register for good, so reusing one reuses the other. */
struct galop_ref {
  galop_object_t header;
  galop_session_t *session;
  galop_ref_t *next;
  operand_t own_register;
  operand_t operand;  /* that register, or a program's local */
  uint64_t recording; /* which program's, or 0 */
  bool takes_path;    /* it is a function whose first argument names a file */
  bool has_string;    /* it was set to one, or is a program that passes one */
};

struct galop_session {
  galop_object_t header;
  region_t *region;
  control_t *control;
  status_page_t *page;
  launcher_t *launcher;   /* NULL once closed */
  const failure_t *cause; /* on the status page, once a wait has reported it */

  uint64_t position;      /* of the next command */
  uint64_t read_position; /* that all workers are known to have reached */

  galop_ref_t *spare;  /* their registers are empty */
  galop_ref_t *unsent; /* released, but the workers do not know yet */
  operand_t next_register;

  uint64_t recordings, recording; /* how many were begun, and the present one or 0 */
  operand_t next_local;
  bool recorded_string; /* a step of the present recording passes one */
  bool is_traced;
  loans_t loans;
  folder_t folder; /* that process workers will be in, once they have run the queue */

  _Atomic(galop_ref_t *) released; /* by any thread, since the last command */
  _Atomic unsigned cancels;
};

/* A command before it is encoded. */
typedef struct order {
  command_kind_t kind;
  operand_t subject;
  int worker;
  const galop_value_t *args;
  int32_t count;
} order_t;

/* Puts a command in the ring. With `result`, also makes the reference that it fills. */
galop_status_t session_issue(galop_session_t *session, const order_t *order, galop_ref_t **result);

/* Fails unless `ref` may be used in this session now. */
galop_status_t ref_check(const galop_session_t *session, const galop_ref_t *ref);

/* A reference with an empty register. */
galop_status_t ref_create(galop_session_t *session, galop_ref_t **out);

/* Undoes ref_create, for a reference that no command has named. */
void ref_take_back(galop_ref_t *ref);

bool ref_is_ours(const galop_object_t *object);

void ref_free_all(galop_session_t *session);

typedef enum patience {
  UNTIL_ANY_FAILURE,
  UNTIL_STOPPED,  /* outlasts a function's failure, after which workers go on */
  UNTIL_HOPELESS, /* outlasts all but a death, a new cancel, or the deadline */
} patience_t;

/* Waits until `worker`, or all, have run the commands before `position`. */
galop_status_t session_await(galop_session_t *session, int worker, uint64_t position,
                             patience_t patience);

/* Waits until `worker` has raised `*counter` to `target`. */
galop_status_t session_await_counter(galop_session_t *session, int worker,
                                     const _Atomic uint64_t *counter, uint64_t target);

/* The session's failure, if it has one. It first waits for the calls before a failed one. */
galop_status_t session_status(galop_session_t *session);

/* After session_status has failed: waits for the rest of the queue and the streams, if the workers
 * go on after that failure. True if they are then idle. */
bool session_finish_queue(galop_session_t *session);

/* Fails unless the session may wait for `worker`, or all, now. */
galop_status_t session_check_can_wait(const galop_session_t *session, int worker);

/* Issues a command and waits until its worker has run it. */
galop_status_t session_run(galop_session_t *session, const order_t *order);

#endif
