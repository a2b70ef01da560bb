/* The thread behind galop_session_notify. It waits as any collector does, so workers know nothing
 * of it, and deadlines run while it has something to wait for. */
#include "session/controller.h"

#include <stdlib.h>
#include <sys/queue.h>

typedef struct watch {
  TAILQ_ENTRY(watch) link;
  goal_t goal;
  void (*callback)(void *context);
  void *context;
} watch_t;

typedef TAILQ_HEAD(watch_list, watch) watch_list_t;

/* It may outlive its session, if a callback releases the last reference to that. */
typedef struct notifier {
  galop_session_t *session;
  pthread_t thread;
  eventcount_t wakeup;
  _Atomic bool has_news, stopping;
  bool is_detached;
  watch_list_t arrived; /* under the session's lock */
  int queue_count;
  watch_list_t queues[]; /* by position: one for all workers, then one for each */
} notifier_t;

static void sort_arrivals(notifier_t *notifier) {
  for (watch_t *watch; (watch = TAILQ_FIRST(&notifier->arrived));) {
    watch_list_t *queue = &notifier->queues[watch->goal.worker + 1];
    watch_t *before = TAILQ_LAST(queue, watch_list);
    while (before && before->goal.position > watch->goal.position)
      before = TAILQ_PREV(before, watch_list, link);
    TAILQ_REMOVE(&notifier->arrived, watch, link);
    if (before)
      TAILQ_INSERT_AFTER(queue, before, watch, link);
    else
      TAILQ_INSERT_HEAD(queue, watch, link);
  }
}

static watch_list_t *any_queue(notifier_t *notifier) {
  for (int i = 0; i < notifier->queue_count; i++)
    if (!TAILQ_EMPTY(&notifier->queues[i]))
      return &notifier->queues[i];
  return NULL;
}

/* Gives a queue whose first watch is done, or NULL once there is news. */
static watch_list_t *await_any(notifier_t *notifier, deadline_t *deadline) {
  galop_session_t *session = notifier->session;
  for (waiter_t waiter = session_waiter(session); !atomic_load(&notifier->has_news);) {
    goal_t next = {0};
    for (int i = 0; i < notifier->queue_count; i++) {
      const watch_t *watch = TAILQ_FIRST(&notifier->queues[i]);
      if (watch && session_is_done(session, watch->goal, &next))
        return &notifier->queues[i];
      if (watch)
        session_ask_to_wake(session, &waiter, next);
    }
    if (waiter_pause(&waiter))
      deadline_check(session, deadline, next.worker);
  }
  return NULL;
}

static void run_first(watch_list_t *queue) {
  watch_t *watch = TAILQ_FIRST(queue);
  TAILQ_REMOVE(queue, watch, link);
  watch->callback(watch->context);
  free(watch);
}

static void *notify(void *argument) {
  notifier_t *notifier = argument;
  galop_session_t *session = notifier->session;
  deadline_t deadline = {0};
  while (!atomic_load(&notifier->stopping)) {
    if (atomic_exchange(&notifier->has_news, false)) {
      pthread_mutex_lock(&session->lock);
      sort_arrivals(notifier);
      pthread_mutex_unlock(&session->lock);
      continue;
    }
    watch_list_t *queue = any_queue(notifier);
    if (!queue) {
      deadline = (deadline_t){0};
      eventcount_sleep_unless(&notifier->wakeup, &notifier->has_news, SECOND - 1);
      continue;
    }
    if (gate_enter(session) == GALOP_OK) { /* else it is closed, and all are done */
      queue = await_any(notifier, &deadline);
      gate_leave(session);
    }
    if (queue)
      run_first(queue);
  }
  sort_arrivals(notifier);
  for (watch_list_t *queue; (queue = any_queue(notifier));)
    run_first(queue);
  if (notifier->is_detached)
    free(notifier);
  return NULL;
}

static galop_status_t start(galop_session_t *session) {
  int count = galop_session_workers(session) + 1;
  notifier_t *notifier = calloc(1, sizeof *notifier + (size_t)count * sizeof(watch_list_t));
  if (!notifier)
    return FAIL_MEMORY();
  notifier->session = session;
  notifier->queue_count = count;
  TAILQ_INIT(&notifier->arrived);
  for (int i = 0; i < count; i++)
    TAILQ_INIT(&notifier->queues[i]);
  galop_status_t status = thread_start(&notifier->thread, notify, notifier);
  if (status == GALOP_OK)
    session->notifier = notifier;
  else
    free(notifier);
  return status;
}

static galop_status_t add_locked(galop_session_t *session, watch_t watch) {
  if (atomic_load(&session->control->closing))
    return FAIL_CLOSED();
  if (!session->notifier)
    GALOP_TRY(start(session));
  notifier_t *notifier = session->notifier;
  watch_t *kept = malloc(sizeof *kept);
  if (!kept)
    return FAIL_MEMORY();
  *kept = watch;
  TAILQ_INSERT_TAIL(&notifier->arrived, kept, link);
  atomic_store(&notifier->has_news, true);
  eventcount_wake(&notifier->wakeup);
  eventcount_wake(&session->control->controller_wakeup);
  return GALOP_OK;
}

galop_status_t galop_session_notify(galop_session_t *session, galop_ref_t *ref, int worker,
                                    void (*callback)(void *context), void *context) {
  REQUIRE(callback);
  GALOP_TRY(session_check_worker(session, worker));
  GALOP_TRY(ref_check_has_value(session, ref));
  watch_t watch = {.goal = {worker, ref->made_at}, .callback = callback, .context = context};
  pthread_mutex_lock(&session->lock);
  galop_status_t status = add_locked(session, watch);
  pthread_mutex_unlock(&session->lock);
  return status;
}

void notifier_stop(galop_session_t *session) {
  pthread_mutex_lock(&session->lock);
  notifier_t *notifier = session->notifier;
  session->notifier = NULL;
  pthread_mutex_unlock(&session->lock);
  if (!notifier)
    return;
  atomic_store(&notifier->stopping, true);
  atomic_store(&notifier->has_news, true);
  eventcount_wake(&notifier->wakeup);
  if (pthread_equal(notifier->thread, pthread_self())) {
    notifier->is_detached = true;
    pthread_detach(notifier->thread);
    return;
  }
  pthread_join(notifier->thread, NULL);
  free(notifier);
}
