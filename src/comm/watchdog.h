/* A watchdog ends a GPU back end's stuck work while the rank waits by means of its own, such as a
 * PyTorch tensor's item(), and so makes no call in which Galop could. */
#ifndef GALOP_COMM_WATCHDOG_H
#define GALOP_COMM_WATCHDOG_H

#include "comm/comm.h"

typedef struct watchdog watchdog_t;

/* Counting looks measures time, and leaves out any that the process spends stopped. */
#define WATCHDOG_PERIOD_NS (50 * MILLISECOND)

/* Runs `look` once a period, until the counted object that this gives is released. One thread runs
 * the looks of a whole process, so none may block. */
galop_status_t watchdog_start(void (*look)(void *context), void *context, watchdog_t **out);

/* `look` does not run between these two. */
void watchdog_pause(watchdog_t *watchdog);
void watchdog_resume(watchdog_t *watchdog);

/* As comm_work_may_be_stuck, for the watchdog's thread. That cannot know how far a session's worker
 * has come, so there it counts only the failures that stop everything. */
bool watchdog_sees_failure(const galop_comm_t *comm);

#endif
