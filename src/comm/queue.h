/* A communicator's posted tasks, and the two threads that advance them. Each starts at first need.
 *
 * The job thread runs jobs in order. They are the same straight-line code that a blocking call
 * runs. The progress thread never blocks: it polls transfers and events, and keeps deadlines. A
 * thread that waits for a request does both itself when it can.
 *
 * `posted` in the bootstrap counts the jobs and transfers here. While it is 0, nothing here touches
 * the matcher or a back end's `post`, so blocking calls take no lock. */
#ifndef GALOP_COMM_QUEUE_H
#define GALOP_COMM_QUEUE_H

#include "comm/task.h"

typedef struct queue queue_t;

/* A counted object. Close it before `comm` loses its back ends. */
galop_status_t queue_create(galop_comm_t *comm, queue_t **out);

/* Fails all its tasks, and waits until they are done. If one is a job, it aborts the communicator.
 */
void queue_cancel(queue_t *queue);

/* The same, and ends its threads. It may be called on one of them, from a callback. */
void queue_close(queue_t *queue);

/* Takes over a task that has its request. If it cannot start, it fails with the communicator. */
void queue_add(queue_t *queue, task_t *task);

/* Has the threads take up what was added. The caller may spare either, if it will do that part. */
void queue_start(queue_t *queue, bool needs_job_thread, bool needs_progress_thread);

/* Has the progress thread watch the events of that request. */
galop_status_t queue_watch_events(queue_t *queue, const galop_request_t *request);

/* Advances what it can without blocking. True if anything moved. */
bool queue_poll(queue_t *queue);

/* The same for a thread that waits for `request`, and so may run a job that it needs. */
bool queue_help(queue_t *queue, const galop_request_t *request);

bool queue_runs_job_here(const queue_t *queue); /* on this thread */

/* Waits until no job is left, unless this thread is running one. */
galop_status_t queue_await_jobs(queue_t *queue);

bool queue_is_empty(const queue_t *queue);

/* Whether a transfer in stream order would overtake a posted one. */
bool queue_is_ahead_of(queue_t *queue, const collective_t *transfer);

#endif
