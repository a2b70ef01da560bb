/* A task is one posted operation, from its post until it is done. A request stands for some tasks.
 */
#ifndef GALOP_COMM_TASK_H
#define GALOP_COMM_TASK_H

#include "comm/handshake.h"

#define NO_DEADLINE_NS (1000000000 * SECOND) /* what timeout_to_ns makes of infinity */

typedef enum task_kind {
  TASK_JOB,     /* code that blocks: a host collective, or handing GPU work to its back end */
  TASK_MATCHED, /* a transfer through the matcher; GPU data is staged in host memory */
  TASK_DRIVEN,  /* a GPU transfer that its back end's `advance` moves */
  TASK_EVENT,   /* GPU work that is queued, and ends with `event` */
} task_kind_t;

typedef struct task {
  task_kind_t kind;
  galop_comm_t *comm;       /* not retained: it cancels its tasks before it goes */
  galop_request_t *request; /* a weak reference, once it is started */
  collective_t call; /* it points only into the task and the tensors, and retains its stream */
  norm_t norm;
  scaling_t scaling; /* of no bytes if there is no scale */
  collective_t
      *batch; /* of a job that queues GPU transfers: all of them, copied from `followers` */
  int batch_size;
  struct task *followers;

  host_transfer_t transfer;
  handshake_t handshake;
  char *staged;                  /* the host's copy of GPU data */
  galop_event_t *event;          /* for a GPU transfer, NULL once its stream has reached the post */
  uint64_t scratch[2];           /* for `advance` */
  galop_request_t *tells_source; /* if it is the first receive of that one, and from any source */

  int64_t own_timeout_ns; /* or 0 */
  bool has_default_deadline;
  stopwatch_t age;
  bool is_watched; /* by the queue's progress thread */
  bool has_failed; /* with its communicator */

  TAILQ_ENTRY(task) link;
  span_t spans[]; /* two for each rank, and then room for the counts */
} task_t;

TAILQ_HEAD(task_list, task);

/* A job with no call. NULL when memory is short. */
task_t *task_new(galop_comm_t *comm);

/* Refuses fields that its kind does not take. */
galop_status_t op_check_fields(const galop_op_t *op);

/* Checks and plans `op`, as a job. */
galop_status_t task_plan(const galop_op_t *op, task_t **out);

/* Has the transfer of a GPU's data go through a copy on the host. */
galop_status_t task_stage(task_t *task);

/* Accepts NULL. */
void task_free(task_t *task);

/* Runs a job. A failure aborts its communicator. */
galop_status_t task_run(task_t *task);

/* Frees a task that was started, and tells its request, with this thread's message if `status` is
 * a failure. The request's callback may run, and may release the communicator. */
void task_finish(task_t *task, galop_status_t status);

static inline bool task_is_transfer(const task_t *task) {
  return is_pairwise(task->call.signature.operation);
}

#endif
