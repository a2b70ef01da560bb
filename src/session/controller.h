/* The controller's side of a session. */
#ifndef GALOP_SESSION_CONTROLLER_H
#define GALOP_SESSION_CONTROLLER_H

#include "session/folder.h"
#include "session/journal.h"
#include "session/launcher.h"
#include "session/sharing.h"

#include <pthread.h>

/* A reference owns its register for good, so reusing one reuses the other. */
struct galop_ref {
  galop_object_t header;
  galop_session_t *session;
  galop_ref_t *next;
  operand_t own_register;
  operand_t operand;  /* that register, or a program's local */
  uint64_t recording; /* which program's, or 0 */
  /* The positions after the command that gave it its value, and after the last that named it. */
  _Atomic uint64_t made_at, used_at;
  recipe_t *recipe; /* owned, or NULL */
  repeat_t repeat;  /* of the calls of this function */
  bool takes_path;  /* it is a function whose first argument names a file */
  bool has_string;  /* it was set to one, or is a program that passes one */
};

/* How long the workers have made no progress. It starts zeroed. */
typedef struct deadline {
  uint64_t progress;
  stopwatch_t since_progress;
  bool is_recovering; /* a call then has at least the session's timeout in which to move on */
} deadline_t;

/* Of the workers that have had one id. */
typedef struct history {
  _Atomic int replacements;
  int replacements_in_a_row; /* with no successful wait in between */
  bool is_bare;              /* the latest has yet to get its communicators and values */
} history_t;

/* One thread at a time submits: it issues commands. Others may meanwhile collect results. */
struct galop_session {
  galop_object_t header;
  region_t *region;
  control_t *control;
  status_page_t *page;
  launcher_t *launcher; /* NULL once closed */

  /* These are the submitter's. */
  uint64_t last_position; /* of the latest command */
  uint64_t read_position; /* that all workers are known to have reached */
  galop_ref_t *spare;     /* their registers are empty */
  galop_ref_t *unsent;    /* released, but the workers do not know yet */
  operand_t next_register;
  uint64_t recordings, recording; /* how many were begun, and the present one or 0 */
  operand_t next_local;
  bool recorded_string; /* a step of the present recording passes one */
  bool is_traced;
  bool sleep_drops; /* the contents, in the latest sleep */
  folder_t folder;  /* that process workers will be in, once they have run the queue */
  journal_t journal;
  int max_replacements;
  int64_t uploads;          /* ever made */
  size_t upload_bytes;      /* that workers may still hold */
  uint64_t uploads_used_at; /* the position of the last call that takes one */

  _Atomic uint64_t position;        /* of the next command */
  _Atomic pthread_t recorder;       /* the thread that began the present recording, or 0 */
  _Atomic(const failure_t *) cause; /* on the status page, once a wait has reported it */
  _Atomic(galop_ref_t *) released;  /* by any thread, since the last command */
  _Atomic unsigned cancels;
  _Atomic bool is_asleep;
  _Atomic bool has_served; /* a wait has succeeded since the last recovery */

  pthread_rwlock_t gate;        /* collectors share it; recovering and closing hold it alone */
  pthread_mutex_t request_lock; /* held from a request until the end of its answer */
  pthread_mutex_t lock;         /* over the next three */
  loans_t loans;
  deadline_t polled_deadline; /* which waits that return early hand on to each other */
  struct notifier *notifier;

  history_t histories[];
};

#define FAIL_CLOSED() GALOP_FAIL(GALOP_ERR_STATE, "the session is closed")
#define FAIL_ASLEEP() GALOP_FAIL(GALOP_ERR_STATE, "the session is asleep: wake it first")

static inline uint64_t session_position(const galop_session_t *session) {
  return atomic_load_explicit(&session->position, memory_order_acquire);
}

static inline uint64_t position_of(const galop_session_t *session, int worker) {
  return atomic_load_explicit(&session->page->ranks[worker].position, memory_order_acquire);
}

/* Ends one of the user's waits. */
static inline galop_status_t session_end_wait(galop_session_t *session, galop_status_t status) {
  if (status == GALOP_OK && !atomic_load_explicit(&session->has_served, memory_order_relaxed) &&
      !status_page_has_death(session->page))
    atomic_store(&session->has_served, true);
  return status;
}

/* issue.c */

/* A command before it is encoded. */
typedef struct order {
  command_kind_t kind;
  operand_t subject;
  int worker;
  const galop_value_t *args;
  int32_t count;
  uint8_t flags;
  int64_t timeout_ns; /* 0 for the session's */
  operand_t result;   /* only with COMMAND_RESTORES, whose arguments hold operands for references */
} order_t;

#define ORDER_FOR_ALL(...) (&(order_t){.worker = GALOP_ALL_WORKERS, .kind = __VA_ARGS__})

/* Puts a command in the ring. With `result`, also makes the reference that it fills. */
galop_status_t session_issue(galop_session_t *session, const order_t *order, galop_ref_t **result);

/* Issues a command and waits until its worker has run it. */
galop_status_t session_run(galop_session_t *session, const order_t *order);

/* ref.c */

/* Fails unless `ref` may be used in this session now. */
galop_status_t ref_check(const galop_session_t *session, const galop_ref_t *ref);

/* The same for any thread, which refuses every reference of a program. */
galop_status_t ref_check_has_value(const galop_session_t *session, const galop_ref_t *ref);

/* Notes that the latest command names it. */
static inline void ref_note_use(galop_ref_t *ref) {
  atomic_store_explicit(&ref->used_at, session_position(ref->session), memory_order_relaxed);
}

/* Notes that the latest command gives it a value. */
static inline void ref_note_value(galop_ref_t *ref) {
  ref_note_use(ref);
  atomic_store_explicit(&ref->made_at, session_position(ref->session), memory_order_release);
}

/* A reference with an empty register. */
galop_status_t ref_create(galop_session_t *session, galop_ref_t **out);

/* Has the workers clear its register, once nothing names it. Any thread may call it. */
void ref_recycle(galop_ref_t *ref);

/* Moves those that have been recycled to `unsent`. */
void refs_take_released(galop_session_t *session);

/* Undoes ref_create, for a reference that no command has named. */
void ref_take_back(galop_ref_t *ref);

bool ref_is_ours(const galop_object_t *object);

void ref_free_all(galop_session_t *session);

/* await.c */

/* What ends a wait early, besides its deadline. */
typedef enum until {
  UNTIL_ANY_FAILURE,
  UNTIL_STOPPED,  /* outlasts a function's failure, after which workers go on */
  UNTIL_UNSERVED, /* for requests: outlasts that, and the deaths of other workers */
  UNTIL_HOPELESS, /* for recovery: outlasts all but a new cancel or an MPI rank's death, and leaves
                     out workers that must be replaced */
} until_t;

typedef struct wait_state {
  until_t until;
  unsigned cancels;
  deadline_t deadline;
} wait_state_t;

/* What is awaited: that `worker`, or all, reach `position`. */
typedef struct goal {
  int worker;
  uint64_t position;
} goal_t;

wait_state_t session_wait_state(const galop_session_t *session, until_t until);
waiter_t session_waiter(galop_session_t *session);

/* Before each pause: has one worker wake the waiter at its goal, should that sleep. */
void session_ask_to_wake(galop_session_t *session, const waiter_t *waiter, goal_t goal);

/* That, and waiter_pause. An interrupt cancels the session. */
bool session_pause(galop_session_t *session, waiter_t *waiter, goal_t goal);

/* For a wait for `worker` that has grown long. Fails if it should end. */
galop_status_t session_look_for_trouble(galop_session_t *session, int worker, wait_state_t *state);

/* Waits until `worker`, or all, have run the commands before `position`. */
galop_status_t session_await(galop_session_t *session, int worker, uint64_t position,
                             until_t until);

/* Whether the workers go on to the end of the queue after `cause`. */
bool workers_go_on(const galop_session_t *session, const failure_t *cause);

/* The session's failure, if it has one. It first waits for the calls before a failed one. */
galop_status_t session_status(galop_session_t *session);

/* After session_status has failed: waits for the rest of the queue and the streams, if the workers
 * go on after that failure. True if they are then idle. */
bool session_finish_queue(galop_session_t *session);

/* Fails unless there is such a worker, and this thread is not recording a program. */
galop_status_t session_check_worker(const galop_session_t *session, int worker);

/* For the submitter: the same, and the session must be open and not recording. */
galop_status_t session_check_can_wait(const galop_session_t *session, int worker);

/* deadline.c */

/* Times the session out if the workers have made no progress for too long. */
galop_status_t deadline_check(galop_session_t *session, deadline_t *deadline, int awaited);

/* collect.c */

/* Fails if this thread is in the gate already. */
galop_status_t gate_check(const galop_session_t *session);

/* For a collector. Fails if the session is closed. */
galop_status_t gate_enter(galop_session_t *session);

/* For the submitter of an open session, after gate_check, once no collector can wait for long. */
void gate_enter_alone(galop_session_t *session);

void gate_leave(galop_session_t *session);

/* True if the goal is reached, or the session has failed before it. Otherwise gives the one worker
 * and position to wait for next. */
bool session_is_done(galop_session_t *session, goal_t goal, goal_t *next);

/* Waits until it is done. */
void session_await_done(galop_session_t *session, goal_t goal);

/* fetch.c */

/* Gives `worker`, or all, a copy of `value` for the next call, with no wait for earlier calls. */
galop_status_t session_upload(galop_session_t *session, int worker, const galop_value_t *value,
                              int64_t number);

/* transfer.c */

/* The controller's end of a pipe. It must stay where it is. */
typedef struct transfer {
  galop_session_t *session;
  int worker;
  until_t until;
  pipe_end_t end;
} transfer_t;

void transfer_start(transfer_t *transfer, galop_session_t *session, pipe_t *pipe, int worker,
                    until_t until);

/* Fails unless `tensor` can be the controller's side of a read or a write. */
galop_status_t transfer_check_tensor(const DLTensor *tensor);

/* notifier.c */

/* Runs the callbacks that are left, and ends the notifier, once the session is closed. */
void notifier_stop(galop_session_t *session);

#endif
