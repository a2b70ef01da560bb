#include "comm/watchdog.h"

#include "base/object.h"
#include "base/thread.h"
#include "comm/meeting.h"

struct watchdog {
  galop_object_t header;
  void (*look)(void *context);
  void *context;
  pthread_mutex_t lock;
  pthread_t thread;
  bool started;
  bell_t bell;
  _Atomic bool done;
};

static void *watch(void *argument) {
  watchdog_t *self = argument;
  while (!self->done) {
    watchdog_pause(self);
    self->look(self->context);
    watchdog_resume(self);
    bell_sleep_unless(&self->bell, &self->done, 50 * MILLISECOND);
  }
  return NULL;
}

static void destroy_watchdog(void *object) {
  watchdog_t *self = object;
  self->done = true;
  bell_wake(&self->bell);
  if (self->started)
    pthread_join(self->thread, NULL);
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
  galop_status_t status = thread_start(&self->thread, watch, self);
  self->started = status == GALOP_OK;
  RETURN_OBJECT(status, self, out);
}

void watchdog_pause(watchdog_t *watchdog) {
  pthread_mutex_lock(&watchdog->lock);
}

void watchdog_resume(watchdog_t *watchdog) {
  pthread_mutex_unlock(&watchdog->lock);
}

bool watchdog_sees_failure(const galop_comm_t *comm) {
  const board_t *board = comm->bootstrap->board;
  return board->supervised ? board_failed_by(board, 0) : comm_work_may_be_stuck(comm);
}
