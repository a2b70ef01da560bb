#include "comm/watchdog.h"

#include "base/object.h"
#include "base/thread.h"
#include "comm/host.h"

#include <sys/queue.h>

/* The one thread that serves all of a process's watchdogs. They count its references. */
typedef struct patrol {
  galop_object_t header;
  pthread_t thread;
  bool started;
  eventcount_t wakeup;
  _Atomic bool done;
} patrol_t;

struct watchdog {
  galop_object_t header;
  void (*look)(void *context);
  void *context;
  pthread_mutex_t lock;
  patrol_t *patrol;
  LIST_ENTRY(watchdog) all;
};

static pthread_mutex_t list_lock = PTHREAD_MUTEX_INITIALIZER;
static LIST_HEAD(, watchdog) watchdogs;

static void *run_patrol(void *argument) {
  patrol_t *self = argument;
  for (; !self->done; eventcount_sleep_unless(&self->wakeup, &self->done, WATCHDOG_PERIOD_NS)) {
    pthread_mutex_lock(&list_lock);
    for (watchdog_t *each = LIST_FIRST(&watchdogs); each; each = LIST_NEXT(each, all))
      if (pthread_mutex_trylock(&each->lock) == 0) {
        each->look(each->context);
        pthread_mutex_unlock(&each->lock);
      }
    pthread_mutex_unlock(&list_lock);
  }
  return NULL;
}

static void destroy_patrol(void *object) {
  patrol_t *self = object;
  self->done = true;
  eventcount_wake(&self->wakeup);
  if (self->started)
    pthread_join(self->thread, NULL);
}

static galop_status_t find_patrol_locked(patrol_t **out) {
  static const galop_class_t patrol_class = {"patrol", destroy_patrol};
  if (!LIST_EMPTY(&watchdogs)) {
    *out = galop_retain(LIST_FIRST(&watchdogs)->patrol);
    return GALOP_OK;
  }
  patrol_t *self = object_new(&patrol_class, sizeof *self);
  if (!self)
    return FAIL_MEMORY();
  galop_status_t status = thread_start(&self->thread, run_patrol, self);
  self->started = status == GALOP_OK;
  RETURN_OBJECT(status, self, out);
}

static void destroy_watchdog(void *object) {
  watchdog_t *self = object;
  pthread_mutex_lock(&list_lock);
  if (self->patrol)
    LIST_REMOVE(self, all);
  pthread_mutex_unlock(&list_lock);
  galop_release(self->patrol);
  pthread_mutex_destroy(&self->lock);
}

galop_status_t watchdog_start(void (*look)(void *context), void *context, watchdog_t **out) {
  static const galop_class_t watchdog_class = {"watchdog", destroy_watchdog};
  watchdog_t *self = object_new(&watchdog_class, sizeof *self);
  if (!self)
    return FAIL_MEMORY();
  self->look = look;
  self->context = context;
  pthread_mutex_init(&self->lock, NULL);
  pthread_mutex_lock(&list_lock);
  galop_status_t status = find_patrol_locked(&self->patrol);
  if (status == GALOP_OK)
    LIST_INSERT_HEAD(&watchdogs, self, all);
  pthread_mutex_unlock(&list_lock);
  RETURN_OBJECT(status, self, out);
}

void watchdog_pause(watchdog_t *watchdog) {
  pthread_mutex_lock(&watchdog->lock);
}

void watchdog_resume(watchdog_t *watchdog) {
  pthread_mutex_unlock(&watchdog->lock);
}

bool watchdog_sees_failure(const galop_comm_t *comm) {
  const status_page_t *page = comm->bootstrap->page;
  return page->supervised ? status_page_failed_by(page, 0) : comm_work_may_be_stuck(comm);
}
