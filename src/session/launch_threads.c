/* Workers as threads of the controller's process. */
#include "session/launcher.h"
#include "session/worker.h"

#include <stdlib.h>
#include <time.h>

typedef struct thread_launcher {
  launcher_t base;
  int first, started;
  pthread_t threads[];
} thread_launcher_t;

/* The thread owns this, so it can outlive the session. */
typedef struct assignment {
  region_t *region;
  relay_t *relay;
  int id;
} assignment_t;

static void free_assignment(assignment_t *assignment) {
  galop_release(assignment->relay);
  galop_release(assignment->region);
  free(assignment);
}

static void *work(void *argument) {
  assignment_t *assignment = argument;
  worker_run(assignment->region, assignment->relay, assignment->id);
  free_assignment(assignment);
  return NULL;
}

static bool join_within(pthread_t thread, stopwatch_t *waited, int64_t grace_ns) {
  do {
    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    int64_t ns = now.tv_nsec + LONGEST_NAP_NS;
    struct timespec soon = {now.tv_sec + ns / SECOND, ns % SECOND};
    if (pthread_timedjoin_np(thread, NULL, &soon) == 0)
      return true;
  } while (stopwatch_read(waited) < grace_ns);
  return false;
}

static galop_status_t shut_down(launcher_t *base, int64_t grace_ns) {
  thread_launcher_t *launcher = (thread_launcher_t *)base;
  stopwatch_t waited = {0};
  galop_status_t status = GALOP_OK;
  for (int id = 0; id < launcher->started; id++) {
    if (join_within(launcher->threads[id], &waited, grace_ns))
      continue;
    pthread_detach(launcher->threads[id]);
    status = GALOP_FAIL(GALOP_ERR_TIMEOUT, "worker %d did not stop, and was left running",
                        launcher->first + id);
  }
  free(launcher);
  return status;
}

galop_status_t launch_threads(region_t *region, relay_t *relay, launcher_t **out) {
  const settings_t *settings = region->base;
  int workers = settings->mode == GALOP_MODE_THREAD ? settings->workers : 1;
  thread_launcher_t *launcher = calloc(1, sizeof *launcher + (size_t)workers * sizeof(pthread_t));
  if (!launcher)
    return FAIL_MEMORY();
  launcher->base.shut_down = shut_down;
  launcher->first = relay ? relay->rank : 0;
  *out = &launcher->base;
  for (; launcher->started < workers; launcher->started++) {
    assignment_t *assignment = malloc(sizeof *assignment);
    if (!assignment)
      return FAIL_MEMORY();
    *assignment = (assignment_t){galop_retain(region), galop_retain(relay),
                                 launcher->first + launcher->started};
    galop_status_t status = thread_start(&launcher->threads[launcher->started], work, assignment);
    if (status != GALOP_OK) {
      free_assignment(assignment);
      return status;
    }
  }
  return GALOP_OK;
}
