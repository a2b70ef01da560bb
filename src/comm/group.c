/* Planning a group, and choosing each operation's way. */
#include "comm/group.h"

#include "base/object.h"
#include "base/sized.h"
#include "comm/choice.h"
#include "comm/request.h"
#include "comm/run.h"

#include <stdlib.h>

static void note_comm(group_t *g, galop_comm_t *comm) {
  for (int i = 0; i < g->comm_count; i++)
    if (g->comms[i] == comm)
      return;
  g->comms[g->comm_count++] = comm;
}

share_t *group_share_of(const group_t *g, const task_t *task) {
  int i = 0;
  while (g->comms[i] != task->comm)
    i++;
  return &g->shares[i];
}

galop_status_t op_read(const galop_op_t *ops, int index, galop_op_t *out) {
  GALOP_TRY(
      sized_struct_read(out, sizeof *out, (const char *)ops + (size_t)index * ops->struct_size));
  return out->comm ? GALOP_OK
                   : GALOP_FAIL(GALOP_ERR_ARGUMENT, "operation %d has no communicator", index);
}

static galop_status_t plan_op(group_t *g, const galop_op_t *op) {
  task_t *task;
  GALOP_TRY(comm_enter(op->comm));
  GALOP_TRY(task_plan(op, &task));
  TAILQ_INSERT_TAIL(&g->tasks, task, link);
  if (g->timeout_ns) {
    task->own_timeout_ns = task->call.timeout_ns = g->timeout_ns;
    task->has_default_deadline = false;
  }
  if (g->gives_request && task_is_on_gpu(task) && stream_capture_id(task->call.stream))
    return GALOP_FAIL(GALOP_ERR_STATE, "captured work does not run yet, so it can give no request");
  return GALOP_OK;
}

/* Finds all the communicators first, so that a failure aborts them all. */
static galop_status_t plan_all(group_t *g, const galop_op_t *ops, double timeout) {
  galop_op_t op;
  galop_status_t status = GALOP_OK;
  for (int i = 0; i < g->op_count; i++) {
    galop_status_t read = op_read(ops, i, &op);
    if (read == GALOP_OK)
      note_comm(g, op.comm);
    else
      status = read;
  }
  GALOP_TRY(status);
  if (timeout != 0)
    GALOP_TRY(timeout_to_ns(timeout, &g->timeout_ns));
  g->timeout_ns += timeout != 0 && !g->timeout_ns; /* 0 would mean none of its own */
  for (int i = 0; i < g->op_count; i++) {
    GALOP_TRY(op_read(ops, i, &op));
    if ((status = plan_op(g, &op)) != GALOP_OK)
      return GALOP_FAIL(status, "%s: %s", operation_name((operation_t)op.kind),
                        galop_error_message());
  }
  return GALOP_OK;
}

static bool is_own_gpu_transfer(const task_t *task) {
  return task_is_transfer(task) && task_is_on_gpu(task) && task->call.tag == 0 &&
         task->call.signature.root == task->comm->bootstrap->rank;
}

/* They must pair up, and overtake none that is under way. */
static bool can_copy_own(const group_t *g, const galop_comm_t *comm) {
  int surplus = 0;
  const task_t *task;
  TAILQ_FOREACH(task, &g->tasks, link) {
    if (task->comm != comm || !is_own_gpu_transfer(task))
      continue;
    if (queue_is_ahead_of(comm->queue, &task->call))
      return false;
    surplus += task->call.signature.operation == OP_SEND ? 1 : -1;
  }
  return surplus == 0;
}

/* A job is a transfer in stream order. */
static galop_status_t choose_kind(const group_t *g, task_t *task) {
  const collective_t *c = &task->call;
  const backend_t *backend =
      task_is_on_gpu(task) ? comm_choose(task->comm, c, NULL)->backend : NULL;
  bool from_any = c->signature.root == ANY_RANK;
  if (!backend || backend->stages || c->tag != 0)
    task->kind = TASK_MATCHED;
  else if (is_own_gpu_transfer(task))
    task->kind = group_share_of(g, task)->copies_own ? TASK_JOB : TASK_MATCHED;
  else if (backend->needs_handshake)
    task->kind = from_any || (g->gives_request && g->op_count == 1) ? TASK_MATCHED : TASK_JOB;
  else if (from_any && !(backend->advance && backend->has_send_from))
    return GALOP_FAIL(GALOP_ERR_ARGUMENT,
                      "on the %s back end, a receive from any source needs a tag other than 0",
                      backend->name);
  else if (backend->advance && (from_any || (g->gives_request && g->op_count == 1) ||
                                queue_is_ahead_of(task->comm->queue, c)))
    task->kind = TASK_DRIVEN;
  return GALOP_OK;
}

/* Those that name a peer follow one from any source, or they could take its message. */
static void keep_receives_in_order(const group_t *g, task_t *task) {
  for (const task_t *earlier = TAILQ_FIRST(&g->tasks); earlier != task;
       earlier = TAILQ_NEXT(earlier, link))
    if (earlier->kind == TASK_DRIVEN && earlier->comm == task->comm && !is_own_gpu_transfer(task) &&
        comm_choose(task->comm, &task->call, NULL)->backend->advance)
      task->kind = TASK_DRIVEN;
}

static galop_status_t prepare_transfer(const group_t *g, task_t *task) {
  GALOP_TRY(choose_kind(g, task));
  if (task->kind == TASK_JOB)
    keep_receives_in_order(g, task);
  if (task->kind == TASK_JOB)
    return GALOP_OK;
  task->transfer = host_transfer_of(&task->call);
  if (!task_is_on_gpu(task))
    return GALOP_OK;
  if (stream_capture_id(task->call.stream))
    return GALOP_FAIL(GALOP_ERR_STATE, "it passes through the host, so it cannot be captured");
  if (task->kind == TASK_MATCHED)
    GALOP_TRY(task_stage(task));
  if (task->call.tag == 0 && !is_own_gpu_transfer(task) &&
      task->comm->engines[MAIN_ENGINE].backend->needs_handshake)
    handshake_begin(task);
  return stream_mark(task->call.stream, &task->event);
}

static bool is_in_batch(const task_t *task, const galop_comm_t *comm) {
  return task->comm == comm && task->kind == TASK_JOB && task_is_transfer(task);
}

/* Makes one job of a communicator's transfers in stream order, and puts it last. */
static galop_status_t make_batch(group_t *g, const galop_comm_t *comm) {
  task_t *first = NULL;
  for (task_t *task = TAILQ_FIRST(&g->tasks), *next; task; task = next) {
    next = TAILQ_NEXT(task, link);
    if (!is_in_batch(task, comm))
      continue;
    if (!first && !((first = task)->batch = malloc((size_t)g->op_count * sizeof *task->batch)))
      return FAIL_MEMORY();
    first->batch[first->batch_size++] = task->call;
    if (task == first)
      continue;
    TAILQ_REMOVE(&g->tasks, task, link);
    task->followers = first->followers;
    first->followers = task;
  }
  if (first) {
    TAILQ_REMOVE(&g->tasks, first, link);
    TAILQ_INSERT_TAIL(&g->tasks, first, link);
  }
  return GALOP_OK;
}

static bool may_wait(const task_t *task) {
  bool waits = !task->batch && comm_queueing_waits(task->comm, &task->call);
  for (int i = 0; i < task->batch_size; i++)
    waits |= comm_queueing_waits(task->comm, &task->batch[i]);
  return waits;
}

/* Whether a communicator's GPU work must be handed over by its own thread: if that may wait for a
 * rank that this thread also drives, or past a deadline that only the queue keeps. */
static bool queues_on_own_thread(const group_t *g, const galop_comm_t *comm) {
  const task_t *task;
  if (g->comm_count > 1 || g->timeout_ns)
    TAILQ_FOREACH(task, &g->tasks, link)
      if (task->comm == comm && task->kind == TASK_JOB && task_is_on_gpu(task) && may_wait(task))
        return true;
  return false;
}

static galop_status_t prepare_end(const task_t *last, share_t *share) {
  if (!share->end && !(share->end = task_new(last->comm)))
    return FAIL_MEMORY();
  task_t *end = share->end;
  galop_release(end->call.stream);
  end->kind = TASK_EVENT;
  end->call.signature = last->call.signature;
  end->call.stream = galop_retain(last->call.stream);
  end->own_timeout_ns = last->own_timeout_ns;
  end->has_default_deadline = last->has_default_deadline;
  return GALOP_OK;
}

static galop_status_t check_threads_allowed(const galop_comm_t *comm) {
  const network_t *network = comm->bootstrap->network;
  if (!network || network->transport->any_thread)
    return GALOP_OK;
  return GALOP_FAIL(GALOP_ERR_STATE,
                    "posting needs MPI initialized with MPI_THREAD_SERIALIZED or more");
}

static galop_status_t prepare(group_t *g) {
  task_t *task, *first_receive = NULL;
  GALOP_TRY(request_create(g->comms, g->comm_count, &g->request));
  for (int i = 0; i < g->comm_count; i++)
    g->shares[i].copies_own = can_copy_own(g, g->comms[i]);
  TAILQ_FOREACH(task, &g->tasks, link) {
    if (task_is_transfer(task))
      GALOP_TRY(prepare_transfer(g, task));
    if (!first_receive && task->call.signature.operation == OP_RECV)
      first_receive = task;
  }
  if (first_receive && first_receive->call.signature.root == ANY_RANK)
    first_receive->tells_source = g->request;
  else if (first_receive)
    request_set_source(g->request, first_receive->call.signature.root);
  for (int i = 0; i < g->comm_count; i++) {
    GALOP_TRY(make_batch(g, g->comms[i]));
    g->shares[i].uses_own_thread = queues_on_own_thread(g, g->comms[i]);
  }
  bool has_gpu_work = false, needs_threads = g->gives_request;
  TAILQ_FOREACH(task, &g->tasks, link) {
    share_t *share = group_share_of(g, task);
    has_gpu_work |= task_is_on_gpu(task);
    share->has_jobs |= task->kind == TASK_JOB && (!task_is_on_gpu(task) || share->uses_own_thread);
    needs_threads |= share->has_jobs || (task->kind == TASK_JOB && g->op_count > 1);
    if (g->gives_request && task->kind == TASK_JOB && task_is_on_gpu(task))
      GALOP_TRY(prepare_end(task, share));
  }
  for (int i = 0; i < g->comm_count && needs_threads; i++)
    GALOP_TRY(check_threads_allowed(g->comms[i]));
  return g->gives_request && has_gpu_work ? request_create(g->comms, g->comm_count, &g->queued)
                                          : GALOP_OK;
}

galop_status_t group_plan(group_t *g, const galop_op_t *ops, double timeout) {
  TAILQ_INIT(&g->tasks);
  g->comms = calloc((size_t)g->op_count + 1, sizeof(galop_comm_t *));
  g->shares = calloc((size_t)g->op_count + 1, sizeof *g->shares);
  if (!g->comms || !g->shares) {
    galop_op_t op;
    for (int i = 0; i < g->op_count; i++)
      if (op_read(ops, i, &op) == GALOP_OK)
        bootstrap_abort_on(op.comm->bootstrap, FAIL_MEMORY());
    return FAIL_MEMORY();
  }
  GALOP_TRY(plan_all(g, ops, timeout));
  return prepare(g);
}

void group_clear(group_t *g) {
  for (task_t *task = TAILQ_FIRST(&g->tasks), *next; task; task = next) {
    next = TAILQ_NEXT(task, link);
    task_free(task);
  }
  for (int i = 0; i < g->comm_count; i++)
    task_free(g->shares[i].end);
  free(g->comms);
  free(g->shares);
  object_discard(g->queued);
  object_discard(g->request);
}
