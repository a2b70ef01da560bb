/* Adding tasks, and the threads. progress.c has the polling. */
#include "base/object.h"
#include "base/thread.h"
#include "comm/host.h"
#include "comm/queue_state.h"

static _Thread_local const queue_t *running_job_of;

static void destroy_queue(void *self) {
  queue_t *q = self;
  galop_release(q->copy_stream);
  pthread_cond_destroy(&q->job_thread.wakeup);
  pthread_cond_destroy(&q->progress_thread.wakeup);
  pthread_mutex_destroy(&q->lock);
}

galop_status_t queue_create(galop_comm_t *comm, queue_t **out) {
  static const galop_class_t queue_class = {"queue", destroy_queue};
  queue_t *q =
      object_new(&queue_class, sizeof *q + (size_t)comm->bootstrap->size * sizeof *q->peers);
  if (!q)
    return FAIL_MEMORY();
  q->comm = comm;
  q->looks = 1;
  pthread_mutex_init(&q->lock, NULL);
  pthread_cond_init(&q->job_thread.wakeup, NULL);
  pthread_cond_init(&q->progress_thread.wakeup, NULL);
  struct task_list *lists[] = {&q->jobs,      &q->events, &q->matched, &q->staging,
                               &q->unstaging, &q->driven, &q->finished};
  for (size_t i = 0; i < LENGTH(lists); i++)
    TAILQ_INIT(lists[i]);
  *out = q;
  return GALOP_OK;
}

static void unlist(queue_t *q, struct task_list *list, task_t *task) {
  TAILQ_REMOVE(list, task, link);
  q->watched -= task->is_watched;
  atomic_fetch_sub(&q->tasks, 1);
  if (task->kind != TASK_EVENT)
    atomic_fetch_sub_explicit(&q->comm->bootstrap->posted, 1, memory_order_release);
}

void queue_retire(queue_t *q, struct task_list *list, task_t *task) {
  unlist(q, list, task);
  TAILQ_INSERT_TAIL(&q->finished, task, link);
}

/* Call it with the lock, which it lets go of meanwhile. */
static void finish_next(queue_t *q) {
  task_t *task = TAILQ_FIRST(&q->finished);
  TAILQ_REMOVE(&q->finished, task, link);
  galop_status_t status = task->has_failed ? bootstrap_check(q->comm->bootstrap) : GALOP_OK;
  if (task->has_failed && status == GALOP_OK)
    status = GALOP_FAIL(GALOP_ERR_CANCELLED, "the communicator was released or reset first");
  pthread_mutex_unlock(&q->lock);
  task_finish(task, status);
  pthread_mutex_lock(&q->lock);
}

/* As finish_next. */
static bool poll_locked(queue_t *q, bool is_waited_for) {
  bool moved = queue_progress(q, is_waited_for);
  while (!TAILQ_EMPTY(&q->finished))
    finish_next(q);
  return moved;
}

/* Likewise. */
static void run_next_job(queue_t *q) {
  task_t *task = TAILQ_FIRST(&q->jobs);
  const queue_t *outer = running_job_of;
  q->runs_job = true;
  pthread_mutex_unlock(&q->lock);
  running_job_of = q;
  galop_status_t status = task_run(task);
  running_job_of = outer;
  pthread_mutex_lock(&q->lock);
  q->runs_job = false;
  unlist(q, &q->jobs, task);
  if (!TAILQ_EMPTY(&q->jobs))
    pthread_cond_signal(&q->job_thread.wakeup);
  pthread_mutex_unlock(&q->lock);
  task_finish(task, status);
  pthread_mutex_lock(&q->lock);
}

static bool has_job_to_run(const queue_t *q) {
  return !q->runs_job && !TAILQ_EMPTY(&q->jobs);
}

/* Each thread has a reference to the queue, since a callback may close it. */
static void *run_jobs(void *argument) {
  queue_t *q = argument;
  pthread_mutex_lock(&q->lock);
  while (!q->is_closing) {
    if (has_job_to_run(q))
      run_next_job(q);
    else
      pthread_cond_wait(&q->job_thread.wakeup, &q->lock);
  }
  pthread_mutex_unlock(&q->lock);
  galop_release(q);
  return NULL;
}

static bool has_only_jobs(const queue_t *q) {
  return TAILQ_EMPTY(&q->events) && TAILQ_EMPTY(&q->matched) && TAILQ_EMPTY(&q->staging) &&
         TAILQ_EMPTY(&q->unstaging) && TAILQ_EMPTY(&q->driven);
}

/* It naps and does not sleep on the rank's eventcount, or the peers of a rank that keeps a receive
 * posted would pay a system call in every collective. */
static void *make_progress(void *argument) {
  queue_t *q = argument;
  const waiter_t fresh = waiter_start(NULL, true);
  waiter_t waiter = fresh;
  pthread_mutex_lock(&q->lock);
  while (!q->is_closing) {
    if (!q->watched) {
      pthread_cond_wait(&q->progress_thread.wakeup, &q->lock);
      waiter = fresh;
      continue;
    }
    bool stands_back = atomic_exchange(&q->is_helped, false);
    bool moved = !stands_back && poll_locked(q, false);
    stands_back |= !moved && has_only_jobs(q); /* then it only keeps their deadlines */
    pthread_mutex_unlock(&q->lock);
    if (stands_back)
      nanosleep(&(struct timespec){.tv_nsec = MILLISECOND / 2}, NULL);
    else if (moved)
      waiter = fresh;
    else
      waiter_pause(&waiter);
    pthread_mutex_lock(&q->lock);
  }
  pthread_mutex_unlock(&q->lock);
  galop_release(q);
  return NULL;
}

static galop_status_t wake(queue_t *q, helper_t *helper, void *(*body)(void *)) {
  if (helper->is_started) {
    pthread_cond_signal(&helper->wakeup);
    return GALOP_OK;
  }
  galop_status_t status = thread_start(&helper->thread, body, galop_retain(q));
  helper->is_started = status == GALOP_OK;
  if (!helper->is_started)
    object_discard(q);
  return status;
}

static void watch(queue_t *q, task_t *task) {
  q->watched += !task->is_watched;
  task->is_watched = true;
}

static struct task_list *list_for(queue_t *q, const task_t *task) {
  switch (task->kind) {
  case TASK_JOB: return &q->jobs;
  case TASK_MATCHED: return task->transfer.is_held ? &q->staging : &q->matched;
  case TASK_DRIVEN: return &q->driven;
  default: return &q->events;
  }
}

void queue_add(queue_t *q, task_t *task) {
  galop_bootstrap_t *bootstrap = q->comm->bootstrap;
  pthread_mutex_lock(&q->lock);
  if (task->kind != TASK_EVENT)
    atomic_fetch_add(&bootstrap->posted, 1);
  atomic_fetch_add(&q->tasks, 1);
  TAILQ_INSERT_TAIL(list_for(q, task), task, link);
  if (task->kind == TASK_MATCHED || task->kind == TASK_DRIVEN ||
      (task->own_timeout_ns && task->own_timeout_ns < NO_DEADLINE_NS))
    watch(q, task);
  galop_status_t status =
      task->kind == TASK_MATCHED ? matcher_add(q->comm->matcher, &task->transfer) : GALOP_OK;
  if (status != GALOP_OK) {
    comm_fail_in(q->comm, OP_RECV, status);
    queue_fail_transfers(q);
  }
  pthread_mutex_unlock(&q->lock);
}

void queue_start(queue_t *q, bool needs_job_thread, bool needs_progress_thread) {
  pthread_mutex_lock(&q->lock);
  if (!queue_is_empty(q) || !TAILQ_EMPTY(&q->finished))
    poll_locked(q, false); /* a small transfer often needs no more */
  bool has_jobs = needs_job_thread && !TAILQ_EMPTY(&q->jobs);
  galop_status_t status = has_jobs ? wake(q, &q->job_thread, run_jobs) : GALOP_OK;
  if (status == GALOP_OK && q->watched && needs_progress_thread)
    status = wake(q, &q->progress_thread, make_progress);
  pthread_mutex_unlock(&q->lock);
  if (bootstrap_abort_on(q->comm->bootstrap, status) != GALOP_OK)
    queue_cancel(q);
}

galop_status_t queue_watch_events(queue_t *q, const galop_request_t *request) {
  pthread_mutex_lock(&q->lock);
  task_t *task;
  TAILQ_FOREACH(task, &q->events, link)
    if (task->request == request)
      watch(q, task);
  galop_status_t status = q->watched ? wake(q, &q->progress_thread, make_progress) : GALOP_OK;
  pthread_mutex_unlock(&q->lock);
  return status;
}

bool queue_poll(queue_t *q) {
  if (pthread_mutex_trylock(&q->lock) != 0)
    return false;
  bool moved = poll_locked(q, false);
  pthread_mutex_unlock(&q->lock);
  return moved;
}

static bool has_job_of(const queue_t *q, const galop_request_t *request) {
  const task_t *task = TAILQ_FIRST(&q->jobs);
  while (task && task->request != request)
    task = TAILQ_NEXT(task, link);
  return task;
}

bool queue_help(queue_t *q, const galop_request_t *request) {
  if (pthread_mutex_trylock(&q->lock) != 0)
    return false;
  atomic_store_explicit(&q->is_helped, true, memory_order_relaxed);
  bool moved = poll_locked(q, true);
  if (has_job_to_run(q) && has_job_of(q, request)) {
    run_next_job(q);
    moved = true;
  }
  pthread_mutex_unlock(&q->lock);
  return moved;
}

/* Runs them here, unless another thread is doing so. */
static galop_status_t finish_jobs(queue_t *q, galop_status_t (*check)(void)) {
  galop_status_t status = GALOP_OK;
  waiter_t waiter = waiter_start(NULL, q->comm->bootstrap->root->crowded);
  pthread_mutex_lock(&q->lock);
  while (!TAILQ_EMPTY(&q->jobs) && status == GALOP_OK) {
    if (has_job_to_run(q)) {
      run_next_job(q);
      continue;
    }
    pthread_mutex_unlock(&q->lock);
    if (waiter_pause(&waiter) && check)
      status = check();
    pthread_mutex_lock(&q->lock);
  }
  pthread_mutex_unlock(&q->lock);
  return status;
}

bool queue_runs_job_here(const queue_t *q) {
  return running_job_of == q;
}

galop_status_t queue_await_jobs(queue_t *q) {
  if (queue_runs_job_here(q))
    return GALOP_OK;
  GALOP_TRY(finish_jobs(q, wait_check_cancelled));
  return bootstrap_check(q->comm->bootstrap);
}

bool queue_is_empty(const queue_t *q) {
  return !atomic_load(&q->tasks);
}

bool queue_is_ahead_of(queue_t *q, const collective_t *c) {
  bool receives = c->signature.operation == OP_RECV,
       is_own = c->signature.root == q->comm->bootstrap->rank;
  pthread_mutex_lock(&q->lock);
  bool is_ahead = is_own && matcher_holds_own_message(q->comm->matcher);
  const task_t *task;
  TAILQ_FOREACH(task, is_own ? &q->matched : &q->driven, link) {
    const signature_t *posted = &task->call.signature;
    is_ahead |= task->call.tag == 0 && (is_own || (posted->operation == OP_RECV) == receives) &&
                (posted->root == c->signature.root || posted->root == ANY_RANK);
  }
  pthread_mutex_unlock(&q->lock);
  return is_ahead;
}

void queue_cancel(queue_t *q) {
  if (queue_is_empty(q))
    return;
  pthread_mutex_lock(&q->lock);
  if (!TAILQ_EMPTY(&q->jobs)) /* its peers may be halfway through it */
    bootstrap_abort_on(q->comm->bootstrap,
                       GALOP_FAIL(GALOP_ERR_CANCELLED, "a posted collective was abandoned"));
  queue_progress(q, false);
  queue_fail_transfers(q);
  for (task_t *task; (task = TAILQ_FIRST(&q->events));) {
    task->has_failed = true;
    queue_retire(q, &q->events, task);
  }
  while (!TAILQ_EMPTY(&q->finished))
    finish_next(q);
  pthread_mutex_unlock(&q->lock);
  finish_jobs(q, NULL);
}

static void stop(helper_t *helper) {
  if (!helper->is_started)
    return;
  pthread_cond_signal(&helper->wakeup);
  if (pthread_equal(helper->thread, pthread_self()))
    pthread_detach(helper->thread);
  else
    pthread_join(helper->thread, NULL);
}

void queue_close(queue_t *q) {
  queue_cancel(q);
  pthread_mutex_lock(&q->lock);
  q->is_closing = true;
  pthread_mutex_unlock(&q->lock);
  stop(&q->job_thread);
  stop(&q->progress_thread);
}
