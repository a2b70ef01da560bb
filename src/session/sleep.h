/* A session's sleep. The controller has all workers take each step before any takes the next. */
#ifndef GALOP_SESSION_SLEEP_H
#define GALOP_SESSION_SLEEP_H

#include "session/worker.h"

typedef enum sleep_step {
  SLEEP_POOL_KEEPING, /* either also waits for all of the worker's work */
  SLEEP_POOL_DROPPING,
  SLEEP_SYMMETRIC,
  WAKE_OWN,
  WAKE_PEERS,
} sleep_step_t;

/* Waking does nothing on a worker that is awake. */
galop_status_t worker_sleep_step(worker_t *worker, sleep_step_t step);

#endif
