/* Polling a queue's transfers and events, and finding out when they cannot finish. */
#include "comm/choice.h"
#include "comm/host.h"
#include "comm/queue_state.h"
#include "device/device.h"

/* NOLINTBEGIN(bugprone-macro-parentheses): `task` is declared here */
#define FOR_EACH_TASK(task, list)                                                                  \
  for (task_t *task = TAILQ_FIRST(list), *next_; task && (next_ = TAILQ_NEXT(task, link), true);   \
       task = next_)
/* NOLINTEND(bugprone-macro-parentheses) */

static void move_task(task_t *task, struct task_list *from, struct task_list *to) {
  TAILQ_REMOVE(from, task, link);
  TAILQ_INSERT_TAIL(to, task, link);
}

static void fail_all(queue_t *q, struct task_list *list) {
  FOR_EACH_TASK(task, list) {
    task->has_failed = true;
    queue_retire(q, list, task);
  }
}

void queue_fail_transfers(queue_t *q) {
  if (!TAILQ_EMPTY(&q->matched) || !TAILQ_EMPTY(&q->staging))
    matcher_clear(q->comm->matcher);
  fail_all(q, &q->matched);
  fail_all(q, &q->staging);
  fail_all(q, &q->unstaging);
  fail_all(q, &q->driven);
}

/* Drops the task's event once it is done. */
static galop_status_t query_event(task_t *task) {
  bool done = false;
  if (task->event)
    GALOP_TRY(galop_event_query(task->event, &done));
  if (done) {
    galop_release(task->event);
    task->event = NULL;
  }
  return GALOP_OK;
}

static galop_status_t copy_staged(queue_t *q, void *to, const void *from, size_t bytes) {
  if (!q->copy_stream)
    GALOP_TRY(galop_stream_create(q->comm->device, &q->copy_stream));
  bool was_cancellable = wait_set_cancellable(false); /* a signal handler could want the lock */
  galop_status_t status = copy_and_wait(to, from, bytes, q->copy_stream);
  wait_set_cancellable(was_cancellable);
  return status;
}

static galop_status_t stage_sends(queue_t *q) {
  FOR_EACH_TASK(task, &q->staging) {
    GALOP_TRY(query_event(task));
    if (task->event)
      continue;
    GALOP_TRY(copy_staged(q, task->staged, task->call.send, task->call.send_bytes));
    task->transfer.is_held = false;
    move_task(task, &q->staging, &q->matched);
  }
  return GALOP_OK;
}

static galop_status_t unstage_receives(queue_t *q) {
  FOR_EACH_TASK(task, &q->unstaging) {
    GALOP_TRY(query_event(task));
    if (task->event)
      continue;
    GALOP_TRY(copy_staged(q, task->call.recv, task->staged, task->call.recv_bytes));
    queue_retire(q, &q->unstaging, task);
  }
  return GALOP_OK;
}

/* For a task whose transfer is done. */
static galop_status_t take_next_step(queue_t *q, task_t *task, struct task_list *ended) {
  bool goes_on = false;
  if (task->handshake.step != HANDSHAKE_OVER)
    GALOP_TRY(handshake_continue(task, &goes_on));
  if (!goes_on)
    move_task(task, &q->matched, task->staged && !task->transfer.sends ? &q->unstaging : ended);
  else if (task->transfer.is_held)
    move_task(task, &q->matched, &q->staging);
  return goes_on ? matcher_add(q->comm->matcher, &task->transfer) : GALOP_OK;
}

static galop_status_t poll_matched(queue_t *q, bool *moved) {
  enum { MOST_ROUNDS = 16 }; /* before others get the lock */
  matcher_t *matcher = q->comm->matcher;
  GALOP_TRY(stage_sends(q));
  galop_status_t status = GALOP_OK;
  bool again = true;
  for (int round = 0;
       again && round < MOST_ROUNDS && status == GALOP_OK && !TAILQ_EMPTY(&q->matched); round++) {
    again = false;
    status = matcher_poll(matcher, &again);
    *moved |= again;
    struct task_list ended = TAILQ_HEAD_INITIALIZER(ended);
    for (host_transfer_t *done; (done = matcher_take_done(matcher));) {
      galop_status_t next =
          take_next_step(q, (task_t *)((char *)done - offsetof(task_t, transfer)), &ended);
      status = status == GALOP_OK ? next : status;
    }
    FOR_EACH_TASK(task, &ended) /* only now: after the last, a blocking call may use the matcher */
      queue_retire(q, &ended, task);
  }
  return status == GALOP_OK ? unstage_receives(q) : status;
}

/* `is_busy` has the peers that an earlier receive is waiting for. */
static void choose_source(galop_comm_t *comm, const engine_t *engine, const bool *is_busy,
                          collective_t *c) {
  for (int step = 1; step < comm->bootstrap->size && c->signature.root == ANY_RANK; step++) {
    int peer = (comm->bootstrap->rank + step) % comm->bootstrap->size;
    if (!is_busy[peer] && engine->backend->has_send_from(comm, engine->state, peer))
      c->signature.root = (uint16_t)peer;
  }
}

static galop_status_t poll_driven(queue_t *q, bool *moved) {
  if (TAILQ_EMPTY(&q->driven))
    return GALOP_OK;
  bool is_busy[2][GALOP_MAX_RANKS] = {0}, awaits_source = false;
  FOR_EACH_TASK(task, &q->driven) {
    collective_t *c = &task->call;
    const engine_t *engine = comm_choose(q->comm, c, NULL);
    bool receives = c->signature.operation == OP_RECV, done = false;
    if (receives && awaits_source)
      continue;
    choose_source(q->comm, engine, is_busy[true], c);
    awaits_source |= c->signature.root == ANY_RANK;
    if (c->signature.root == ANY_RANK || is_busy[receives][c->signature.root])
      continue;
    uint64_t before[] = {task->scratch[0], task->scratch[1]};
    GALOP_TRY(query_event(task));
    if (!task->event)
      GALOP_TRY(engine->backend->advance(q->comm, engine->state, c, task->scratch, &done));
    is_busy[receives][c->signature.root] = !done;
    if (done || memcmp(before, task->scratch, sizeof before) != 0) {
      q->peers[c->signature.root].driven_steps++;
      *moved = true;
    }
    if (done)
      queue_retire(q, &q->driven, task);
  }
  return GALOP_OK;
}

/* They end in order, as the communicator's GPU work does. Work that gave up fails the back end. */
static galop_status_t poll_events(queue_t *q, bool *moved) {
  FOR_EACH_TASK(task, &q->events) {
    GALOP_TRY(query_event(task));
    if (task->event)
      break;
    task->has_failed = comm_progress(q->comm) != GALOP_OK;
    queue_retire(q, &q->events, task);
    *moved = true;
  }
  return GALOP_OK;
}

static int awaited_rank(const task_t *task) {
  return task->kind == TASK_MATCHED ? task->transfer.peer : task->call.signature.root;
}

static galop_status_t fail_overdue(const task_t *task, int64_t timeout_ns) {
  bool is_running = task->kind == TASK_JOB && task->comm->queue->runs_job;
  int late = is_running ? bootstrap_find_late(task->comm->bootstrap) : -1;
  char detail[64] = "";
  if (late >= 0)
    text_append(detail, sizeof detail, "; rank %d has not arrived", late);
  return GALOP_FAIL(GALOP_ERR_TIMEOUT, "%s is not done after %.3g s%s",
                    signature_text(&task->call.signature).text, to_seconds(timeout_ns), detail);
}

static galop_status_t check_own_deadlines(struct task_list *list) {
  FOR_EACH_TASK(task, list)
    if (task->own_timeout_ns && stopwatch_read(&task->age) > task->own_timeout_ns)
      return fail_overdue(task, task->own_timeout_ns);
  return GALOP_OK;
}

/* A little past the kernels' own deadline, whose error names the rank. */
static galop_status_t check_stream_deadline(task_t *oldest) {
  if (!oldest || !oldest->has_default_deadline)
    return GALOP_OK;
  int64_t timeout_ns = oldest->comm->bootstrap->timeout_ns;
  return stopwatch_read(&oldest->age) > timeout_ns + SECOND ? fail_overdue(oldest, timeout_ns)
                                                            : GALOP_OK;
}

static uint64_t traffic_with(const queue_t *q, int peer) {
  bool uses_matcher = !TAILQ_EMPTY(&q->matched); /* otherwise a blocking call may be in it */
  return q->peers[peer].driven_steps + (uses_matcher ? matcher_traffic(q->comm->matcher, peer) : 0);
}

/* Fails if `peer` cannot come any more, or has been still for too long. */
static galop_status_t check_peer(queue_t *q, int peer, bool has_deadline, bool is_waited_for) {
  stalled_peer_t *stalled = &q->peers[peer];
  uint64_t traffic = traffic_with(q, peer);
  if (stalled->looked_in != q->looks - 1 || stalled->traffic != traffic) {
    stalled->watch = (peer_watch_t){.bootstrap = q->comm->bootstrap, .peer = peer};
    stalled->stopwatch = (stopwatch_t){0};
    stalled->traffic = traffic;
    stalled->was_hopeless = false;
  }
  stalled->looked_in = q->looks;
  stalled->watch.has_deadline = has_deadline;
  stalled->watch.holds_rank = is_waited_for;
  galop_status_t status = peer_watch_check(&stalled->watch, stopwatch_read(&stalled->stopwatch));
  /* Only the second time in a row, since it may have done its part just before the first. */
  bool is_hopeless = status != GALOP_OK && stalled->was_hopeless;
  stalled->was_hopeless = status != GALOP_OK;
  return is_hopeless ? status : GALOP_OK;
}

enum { IS_AWAITED = 1, HAS_DEADLINE = 2 };

/* A receive from any source fails only when no other rank can come. */
static galop_status_t check_peers(queue_t *q, bool is_waited_for) {
  const galop_bootstrap_t *bootstrap = q->comm->bootstrap;
  uint8_t named[GALOP_MAX_RANKS] = {0}, any = 0;
  struct task_list *lists[] = {&q->matched, &q->driven};
  for (size_t i = 0; i < LENGTH(lists); i++)
    FOR_EACH_TASK(task, lists[i])
      *(awaited_rank(task) == ANY_RANK ? &any : &named[awaited_rank(task)]) |=
          IS_AWAITED | (task->has_default_deadline ? HAS_DEADLINE : 0);
  int candidates = 0, hopeless = 0;
  galop_status_t last = GALOP_OK;
  for (int peer = 0; peer < bootstrap->size; peer++) {
    bool is_candidate = any && (peer != bootstrap->rank || bootstrap->size == 1);
    if (!named[peer] && !is_candidate)
      continue;
    galop_status_t status =
        check_peer(q, peer, (named[peer] ? named[peer] : any) & HAS_DEADLINE, is_waited_for);
    candidates += is_candidate;
    if (status != GALOP_OK && named[peer])
      return peer_watch_give_up(&q->peers[peer].watch, status);
    if (status != GALOP_OK) {
      hopeless++;
      last = status;
    }
  }
  return hopeless && hopeless == candidates
             ? GALOP_FAIL(last, "no rank can send: %s", galop_error_message())
             : GALOP_OK;
}

static galop_status_t look_for_trouble(queue_t *q, bool is_waited_for) {
  const int64_t interval_ns = 5 * MILLISECOND;
  int64_t now_ns = clock_ns();
  if (now_ns - q->looked_at_ns < interval_ns)
    return GALOP_OK;
  q->looked_at_ns = now_ns;
  q->looks++;
  GALOP_TRY(comm_progress(q->comm));
  struct task_list *lists[] = {&q->jobs,    &q->events,    &q->matched,
                               &q->staging, &q->unstaging, &q->driven};
  for (size_t i = 0; i < LENGTH(lists); i++)
    GALOP_TRY(check_own_deadlines(lists[i]));
  GALOP_TRY(check_stream_deadline(TAILQ_FIRST(&q->events)));
  GALOP_TRY(check_stream_deadline(TAILQ_FIRST(&q->staging)));
  GALOP_TRY(check_stream_deadline(TAILQ_FIRST(&q->unstaging)));
  return check_peers(q, is_waited_for);
}

bool queue_progress(queue_t *q, bool is_waited_for) {
  galop_bootstrap_t *bootstrap = q->comm->bootstrap;
  bool moved = bootstrap->network && network_drain(bootstrap->network);
  galop_status_t status = poll_events(q, &moved);
  if (status == GALOP_OK)
    status = poll_matched(q, &moved);
  if (status == GALOP_OK)
    status = poll_driven(q, &moved);
  if (status == GALOP_OK)
    status = look_for_trouble(q, is_waited_for);
  bootstrap_abort_on(bootstrap, status);
  if (bootstrap_is_aborted(bootstrap)) {
    comm_progress(q->comm); /* which stops its kernels */
    queue_fail_transfers(q);
    fail_all(q, &q->events);
  }
  return moved;
}
