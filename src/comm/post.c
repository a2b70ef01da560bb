/* Posting a group: planning all of it, choosing each operation's way, and then starting them. */
#include "comm/post.h"

#include "base/object.h"
#include "base/sized.h"
#include "comm/choice.h"
#include "comm/request.h"
#include "comm/run.h"

#include <stdlib.h>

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
  galop_request_t *queued; /* what must be done before the call returns; maybe the same */
} group_t;

static bool is_on_gpu(const task_t *task) {
  return !device_is_host(task->call.device);
}

static void note_comm(group_t *g, galop_comm_t *comm) {
  for (int i = 0; i < g->comm_count; i++)
    if (g->comms[i] == comm)
      return;
  g->comms[g->comm_count++] = comm;
}

static share_t *share_of(const group_t *g, const task_t *task) {
  int i = 0;
  while (g->comms[i] != task->comm)
    i++;
  return &g->shares[i];
}

static galop_status_t read_op(const galop_op_t *ops, int index, galop_op_t *out) {
  GALOP_TRY(
      sized_struct_read(out, sizeof *out, (const char *)ops + (size_t)index * ops->struct_size));
  return out->comm ? GALOP_OK
                   : GALOP_FAIL(GALOP_ERR_ARGUMENT, "operation %d has no communicator", index);
}

static galop_status_t plan_op(group_t *g, const galop_op_t *op) {
  task_t *task;
  GALOP_TRY(comm_check(op->comm));
  GALOP_TRY(task_plan(op, &task));
  TAILQ_INSERT_TAIL(&g->tasks, task, link);
  if (g->timeout_ns) {
    task->own_timeout_ns = task->call.timeout_ns = g->timeout_ns;
    task->has_default_deadline = false;
  }
  if (g->gives_request && is_on_gpu(task) && stream_capture_id(task->call.stream))
    return GALOP_FAIL(GALOP_ERR_STATE, "captured work does not run yet, so it can give no request");
  return GALOP_OK;
}

/* Finds all the communicators first, so that a failure aborts them all. */
static galop_status_t plan_all(group_t *g, const galop_op_t *ops, double timeout) {
  galop_op_t op;
  galop_status_t status = GALOP_OK;
  for (int i = 0; i < g->op_count; i++) {
    galop_status_t read = read_op(ops, i, &op);
    if (read == GALOP_OK)
      note_comm(g, op.comm);
    else
      status = read;
  }
  GALOP_TRY(status);
  if (timeout != 0)
    GALOP_TRY(timeout_to_ns(timeout, &g->timeout_ns));
  g->timeout_ns += timeout != 0 && !g->timeout_ns;
  for (int i = 0; i < g->op_count; i++) {
    GALOP_TRY(read_op(ops, i, &op));
    if ((status = plan_op(g, &op)) != GALOP_OK)
      return GALOP_FAIL(status, "%s: %s", operation_name((operation_t)op.kind),
                        galop_error_message());
  }
  return GALOP_OK;
}

static bool is_own_gpu_transfer(const task_t *task) {
  return task_is_transfer(task) && is_on_gpu(task) && task->call.tag == 0 &&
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
  const backend_t *backend = is_on_gpu(task) ? comm_choose(task->comm, c, NULL)->backend : NULL;
  bool from_any = c->signature.root == ANY_RANK;
  if (!backend || backend->stages || c->tag != 0)
    task->kind = TASK_MATCHED;
  else if (is_own_gpu_transfer(task))
    task->kind = share_of(g, task)->copies_own ? TASK_JOB : TASK_MATCHED;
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
  if (!is_on_gpu(task))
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
      if (task->comm == comm && task->kind == TASK_JOB && is_on_gpu(task) && may_wait(task))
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
  bool has_gpu_work = false;
  TAILQ_FOREACH(task, &g->tasks, link) {
    share_t *share = share_of(g, task);
    has_gpu_work |= is_on_gpu(task);
    share->has_jobs |= task->kind == TASK_JOB && (!is_on_gpu(task) || share->uses_own_thread);
    if (g->gives_request || share->has_jobs)
      GALOP_TRY(check_threads_allowed(task->comm));
    if (g->gives_request && task->kind == TASK_JOB && is_on_gpu(task))
      GALOP_TRY(prepare_end(task, share));
  }
  return g->gives_request && has_gpu_work ? request_create(g->comms, g->comm_count, &g->queued)
                                          : GALOP_OK;
}

/* Whether later work on its stream may rely on it once the call has returned. */
static bool is_in_stream_order(const group_t *g, const task_t *task) {
  return is_on_gpu(task) && (task->kind == TASK_JOB || (task->call.tag == 0 && g->op_count > 1));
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
    if (task->kind != TASK_JOB || !is_on_gpu(task) || share_of(g, task)->uses_own_thread)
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

static galop_status_t abort_all_on(const group_t *g, galop_status_t status) {
  for (int i = 0; i < g->comm_count; i++)
    bootstrap_abort_on(g->comms[i]->bootstrap, status);
  return status;
}

/* On failure, nothing of the group is still running on the host. */
static galop_status_t run_group(group_t *g) {
  galop_status_t status = prepare(g);
  if (status == GALOP_OK)
    start_all(g);
  if (g->queued) {
    request_finish_part(g->queued, GALOP_OK);
    status = galop_request_wait(g->queued);
  }
  if (status == GALOP_OK)
    status = record_ends(g);
  abort_all_on(g, status);
  if (!g->request)
    return status;
  request_finish_part(g->request, status);
  return g->gives_request && status == GALOP_OK ? GALOP_OK : galop_request_wait(g->request);
}

static galop_status_t post_group(const galop_op_t *ops, int count, double timeout,
                                 galop_request_t **out) {
  enum { FEW = 8 }; /* need no allocation */
  galop_comm_t *few_comms[FEW];
  share_t few_shares[FEW] = {0};
  group_t g = {.op_count = count, .comms = few_comms, .shares = few_shares, .gives_request = out};
  TAILQ_INIT(&g.tasks);
  if (count > FEW) {
    g.comms = calloc((size_t)count, sizeof(galop_comm_t *));
    g.shares = calloc((size_t)count, sizeof *g.shares);
  }
  galop_status_t status = g.comms && g.shares ? plan_all(&g, ops, timeout) : FAIL_MEMORY();
  if ((!g.comms || !g.shares) && ops->comm)
    bootstrap_abort_on(ops->comm->bootstrap, status);
  status = status == GALOP_OK ? run_group(&g) : abort_all_on(&g, status);
  for (task_t *task = TAILQ_FIRST(&g.tasks), *next; task; task = next) {
    next = TAILQ_NEXT(task, link);
    task_free(task);
  }
  for (int i = 0; i < g.comm_count; i++)
    task_free(g.shares[i].end);
  if (count > FEW) {
    free(g.comms);
    free(g.shares);
  }
  object_discard(g.queued);
  if (status == GALOP_OK && out)
    *out = g.request;
  else
    object_discard(g.request);
  return status;
}

galop_status_t galop_comm_post(const galop_op_t *ops, int count, double timeout,
                               galop_request_t **out) {
  REQUIRE(count >= 0 && (ops || !count));
  galop_op_t op;
  if (count == 1 && !out && timeout == 0 && read_op(ops, 0, &op) == GALOP_OK &&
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
