#include "comm/task.h"

#include "base/object.h"
#include "comm/plan.h"
#include "comm/request.h"
#include "comm/rows.h"
#include "comm/run.h"
#include "comm/scale.h"

#include <stdlib.h>

task_t *task_new(galop_comm_t *comm) {
  size_t size = (size_t)comm->bootstrap->size;
  task_t *task = calloc(1, sizeof *task + size * (2 * sizeof(span_t) + sizeof(int64_t)));
  if (!task)
    return NULL;
  task->comm = comm;
  task->call = (collective_t){.to = task->spans, .from = task->spans + size, .device = CPU_DEVICE};
  task->has_default_deadline = bootstrap_keeps_deadline(comm->bootstrap);
  return task;
}

void task_free(task_t *task) {
  for (task_t *next; task; task = next) {
    next = task->followers;
    object_discard(task->call.stream);
    object_discard(task->event);
    free(task->batch);
    free(task->staged);
    free(task);
  }
}

galop_status_t op_check_fields(const galop_op_t *op) {
  if ((unsigned)op->kind > GALOP_OP_RECV)
    return GALOP_FAIL(GALOP_ERR_ARGUMENT, "there is no kind of operation %d", (int)op->kind);
  const pattern_t *pattern = &patterns[op->kind];
  bool is_transfer = is_pairwise((operation_t)op->kind);
  const char *stray = NULL;
  if (op->reduction && !pattern->reduces)
    stray = "reduction";
  else if (op->scale && (!pattern->reduces || op->residual || op->weight))
    stray = "scale";
  else if (op->root && !is_transfer && !pattern->send.root_only && !pattern->recv.root_only)
    stray = "root";
  else if (op->tag && !is_transfer)
    stray = "tag";
  else if (op->counts && !pattern->send.parted && !pattern->recv.parted)
    stray = "counts";
  else if (op->recv_counts && op->kind != GALOP_OP_ALL_TO_ALL)
    stray = "recv_counts";
  else if ((op->residual || op->weight) && (op->kind != GALOP_OP_ALLREDUCE || op->reduction))
    stray = "norm, which needs an allreduce that sums";
  return stray ? GALOP_FAIL(GALOP_ERR_ARGUMENT, "it takes no %s", stray) : GALOP_OK;
}

static galop_status_t plan(const galop_op_t *op, task_t *task) {
  const galop_bootstrap_t *bootstrap = op->comm->bootstrap;
  collective_t c = task->call;
  bool has_norm = op->residual || op->weight;
  GALOP_TRY(op_check_fields(op));
  if (op->kind == GALOP_OP_BARRIER)
    return GALOP_OK;
  if (has_norm)
    GALOP_TRY(norm_plan(op->send, op->residual, op->weight, op->epsilon, op->recv, &task->norm));
  GALOP_TRY(collective_plan(op, bootstrap->rank, bootstrap->size, &c));
  GALOP_TRY(comm_plan_device(op->comm, &c));
  if (op->scale)
    GALOP_TRY(scale_plan(op->scale, &c, &task->scaling));
  if (c.counts)
    c.counts =
        memcpy(c.from + bootstrap->size, c.counts, (size_t)bootstrap->size * sizeof *c.counts);
  c.norm = has_norm ? &task->norm : NULL;
  c.stream = device_is_host(c.device) ? NULL : galop_retain(c.stream);
  task->call = c;
  return GALOP_OK;
}

galop_status_t task_plan(const galop_op_t *op, task_t **out) {
  task_t *task = task_new(op->comm);
  galop_status_t status = task ? plan(op, task) : FAIL_MEMORY();
  if (status == GALOP_OK)
    *out = task;
  else
    task_free(task);
  return status;
}

galop_status_t task_stage(task_t *task) {
  if (!(task->staged = malloc(task->transfer.bytes + 1)))
    return FAIL_MEMORY();
  task->transfer.signature.flags &= ~SIGNATURE_ON_GPU; /* the peer's tensor may be on the CPU */
  task->transfer.data = task->staged;
  task->transfer.is_held = task->transfer.sends;
  return GALOP_OK;
}

static galop_status_t run_job(task_t *task) {
  GALOP_TRY(comm_check(task->comm));
  if (task->batch)
    return comm_queue_transfers(task->comm, task->batch, task->batch_size);
  if (task->call.signature.operation == OP_BARRIER)
    return comm_checked_barrier(task->comm, &task->call.signature);
  if (task->scaling.bytes)
    return comm_run_scaled(task->comm, &task->call, &task->scaling);
  return comm_run_collective(task->comm, &task->call);
}

galop_status_t task_run(task_t *task) {
  const signature_t *signature = &task->call.signature;
  bool was_suspended = bootstrap_suspend_deadline(!task->has_default_deadline);
  int64_t began_ns = trace_enter_operation(signature);
  bootstrap_count_operation(task->comm->bootstrap);
  galop_status_t status = run_job(task);
  trace_leave_operation(began_ns, signature);
  bootstrap_suspend_deadline(was_suspended);
  return status == GALOP_OK ? GALOP_OK : comm_fail_in(task->comm, signature->operation, status);
}

void task_finish(task_t *task, galop_status_t status) {
  galop_request_t *request = task->request;
  if (task->tells_source && status == GALOP_OK)
    request_set_source(task->tells_source, task->kind == TASK_MATCHED ? task->transfer.peer
                                                                      : task->call.signature.root);
  task_free(task);
  request_finish_part(request, status);
}
