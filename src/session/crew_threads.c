/* Workers as threads of the controller's process. */
#include "session/crew.h"
#include "session/worker.h"

#include <stdlib.h>
#include <time.h>

typedef struct thread_crew {
  crew_t base;
  int first, started;
  pthread_t threads[];
} thread_crew_t;

/* The thread owns this, so it can outlive the session. */
typedef struct orders {
  region_t *region;
  relay_t *relay;
  int id;
} orders_t;

static void free_orders(orders_t *orders) {
  galop_release(orders->relay);
  galop_release(orders->region);
  free(orders);
}

static void *work(void *argument) {
  orders_t *orders = argument;
  worker_run(orders->region, orders->relay, orders->id);
  free_orders(orders);
  return NULL;
}

static bool join_within(pthread_t thread, stopwatch_t *waited, int64_t patience_ns) {
  do {
    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    int64_t ns = now.tv_nsec + LONGEST_NAP_NS;
    struct timespec soon = {now.tv_sec + ns / SECOND, ns % SECOND};
    if (pthread_timedjoin_np(thread, NULL, &soon) == 0)
      return true;
  } while (stopwatch_read(waited) < patience_ns);
  return false;
}

static galop_status_t dismiss(crew_t *base, int64_t patience_ns) {
  thread_crew_t *crew = (thread_crew_t *)base;
  stopwatch_t waited = {0};
  galop_status_t status = GALOP_OK;
  for (int id = 0; id < crew->started; id++) {
    if (join_within(crew->threads[id], &waited, patience_ns))
      continue;
    pthread_detach(crew->threads[id]);
    status = GALOP_FAIL(GALOP_ERR_TIMEOUT, "worker %d did not stop, and was left running",
                        crew->first + id);
  }
  free(crew);
  return status;
}

galop_status_t crew_start_threads(region_t *region, relay_t *relay, crew_t **out) {
  int workers = relay ? 1 : ((control_t *)region->base)->settings.workers;
  thread_crew_t *crew = calloc(1, sizeof *crew + (size_t)workers * sizeof(pthread_t));
  if (!crew)
    return FAIL_MEMORY();
  crew->base.dismiss = dismiss;
  crew->first = relay ? relay->rank : 0;
  *out = &crew->base;
  for (; crew->started < workers; crew->started++) {
    orders_t *orders = malloc(sizeof *orders);
    if (!orders)
      return FAIL_MEMORY();
    *orders = (orders_t){galop_retain(region), galop_retain(relay), crew->first + crew->started};
    galop_status_t status = thread_start(&crew->threads[crew->started], work, orders);
    if (status != GALOP_OK) {
      free_orders(orders);
      return status;
    }
  }
  return GALOP_OK;
}
