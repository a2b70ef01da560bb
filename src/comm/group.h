/* A group is the operations of one post. All of it is planned, and all that it needs is allocated,
 * before any of it starts. */
#ifndef GALOP_COMM_GROUP_H
#define GALOP_COMM_GROUP_H

#include "comm/task.h"
#include "device/device.h"

/* What one communicator does in a group. */
typedef struct share {
  bool copies_own;      /* its GPU transfers to itself are copies in stream order */
  bool uses_own_thread; /* to queue its GPU work */
  bool has_jobs;        /* in its queue */
  task_t *end;          /* of its GPU work, if the request needs one */
} share_t;

typedef struct group {
  struct task_list tasks; /* that have not been started */
  int op_count;
  galop_comm_t **comms; /* each once */
  share_t *shares;      /* likewise */
  int comm_count;
  int64_t timeout_ns; /* or 0 */
  bool gives_request;
  galop_request_t *request;
  galop_request_t *queued; /* beside a request that is given: what the call itself waits for */
} group_t;

/* Reads the caller's operation number `index`. */
galop_status_t op_read(const galop_op_t *ops, int index, galop_op_t *out);

/* Fills in a group whose `op_count` and `gives_request` are set, and the rest zero. Clear it
 * afterwards, even on failure. */
galop_status_t group_plan(group_t *group, const galop_op_t *ops, double timeout);
void group_clear(group_t *group);

share_t *group_share_of(const group_t *group, const task_t *task);

static inline bool task_is_on_gpu(const task_t *task) {
  return !device_is_host(task->call.device);
}

#endif
