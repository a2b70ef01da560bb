/* Posting: starting the tasks of a group. */
#include "comm/post.h"

#include "base/object.h"
#include "comm/group.h"
#include "comm/host.h"
#include "comm/request.h"

/* Whether later work on its stream may rely on it once the call has returned. */
static bool is_in_stream_order(const group_t *g, const task_t *task) {
  return task_is_on_gpu(task) &&
         (task->kind == TASK_JOB || (task->call.tag == 0 && g->op_count > 1));
}

static void start_task(group_t *g, task_t *task, bool runs_here) {
  TAILQ_REMOVE(&g->tasks, task, link);
  task->request =
      request_add_part(g->queued && is_in_stream_order(g, task) ? g->queued : g->request);
  if (runs_here) {
    task_finish(task, task_run(task));
    return;
  }
  if (task->kind != TASK_JOB)
    bootstrap_count_operation(task->comm->bootstrap);
  queue_add(task->comm->queue, task);
}

static void start_queues(const group_t *g) {
  bool has_jobs = false, waits_next = !g->gives_request && TAILQ_EMPTY(&g->tasks);
  for (int i = 0; i < g->comm_count; i++)
    has_jobs |= g->shares[i].has_jobs;
  /* A waiter runs the jobs of one communicator, or polls, but not both at once. */
  for (int i = 0; i < g->comm_count; i++)
    queue_start(g->comms[i]->queue, !waits_next || g->comm_count > 1, !waits_next || has_jobs);
}

/* All that goes to the queues is under way before anything runs here, since that may block. */
static void start_all(group_t *g) {
  for (task_t *task = TAILQ_FIRST(&g->tasks), *next; task; task = next) {
    next = TAILQ_NEXT(task, link);
    if (task->kind != TASK_JOB || !task_is_on_gpu(task) || group_share_of(g, task)->uses_own_thread)
      start_task(g, task, false);
  }
  start_queues(g);
  while (!TAILQ_EMPTY(&g->tasks))
    start_task(g, TAILQ_FIRST(&g->tasks), true);
}

static galop_status_t record_ends(const group_t *g) {
  for (int i = 0; i < g->comm_count; i++) {
    task_t *end = g->shares[i].end;
    if (!end)
      continue;
    GALOP_TRY(stream_mark(end->call.stream, &end->event));
    g->shares[i].end = NULL;
    end->request = request_add_part(g->request);
    queue_add(g->comms[i]->queue, end);
    if (g->timeout_ns)
      queue_start(g->comms[i]->queue, false, true);
  }
  return GALOP_OK;
}

/* On failure, nothing of the group is still running on the host. */
static galop_status_t run_group(group_t *g, const galop_op_t *ops, double timeout) {
  galop_status_t status = group_plan(g, ops, timeout);
  if (status == GALOP_OK)
    start_all(g);
  if (g->queued) {
    request_finish_part(g->queued, GALOP_OK);
    status = galop_request_wait(g->queued);
  }
  if (status == GALOP_OK)
    status = record_ends(g);
  for (int i = 0; i < g->comm_count; i++)
    bootstrap_abort_on(g->comms[i]->bootstrap, status);
  if (!g->request)
    return status;
  request_finish_part(g->request, status);
  return g->gives_request && status == GALOP_OK ? GALOP_OK : galop_request_wait(g->request);
}

static galop_status_t post_group(const galop_op_t *ops, int count, double timeout,
                                 galop_request_t **out) {
  group_t g = {.op_count = count, .gives_request = out};
  galop_status_t status = run_group(&g, ops, timeout);
  if (status == GALOP_OK && out)
    *out = galop_retain(g.request);
  group_clear(&g);
  return status;
}

galop_status_t galop_comm_post(const galop_op_t *ops, int count, double timeout,
                               galop_request_t **out) {
  REQUIRE(count >= 0 && (ops || !count));
  galop_op_t op;
  if (count == 1 && !out && timeout == 0 && op_read(ops, 0, &op) == GALOP_OK &&
      op_check_fields(&op) == GALOP_OK && !op.residual && !op.weight && !op.scale)
    return op.kind == GALOP_OP_BARRIER ? galop_comm_barrier(op.comm) : operation_run(&op);
  return post_group(ops, count, timeout, out);
}

galop_status_t post_and_wait(galop_comm_t *comm, const galop_op_t *op) {
  galop_op_t whole = *op;
  whole.struct_size = sizeof whole;
  whole.comm = comm;
  return post_group(&whole, 1, 0, NULL);
}

galop_status_t post_signal(galop_comm_t *comm, const host_transfer_t *signal) {
  galop_request_t *request;
  task_t *task = task_new(comm);
  galop_status_t status = task ? request_create(&comm, 1, &request) : FAIL_MEMORY();
  if (status != GALOP_OK) {
    task_free(task);
    return status;
  }
  task->kind = TASK_MATCHED;
  task->call.signature = signal->signature;
  task->call.tag = TAG_SIGNAL;
  task->transfer = *signal;
  task->request = request; /* its first part */
  queue_add(comm->queue, task);
  status = galop_request_wait(request);
  object_discard(request);
  return status;
}
