/* What queue.c and progress.c share. */
#ifndef GALOP_COMM_QUEUE_STATE_H
#define GALOP_COMM_QUEUE_STATE_H

#include "comm/queue.h"

#include <pthread.h>

typedef struct helper {
  pthread_t thread;
  pthread_cond_t wakeup;
  bool is_started;
} helper_t;

/* How long the transfers with one rank have stood still. */
typedef struct stalled_peer {
  peer_watch_t watch;
  stopwatch_t stopwatch;
  uint64_t driven_steps;
  uint64_t traffic, looked_in; /* as of the latest look, and its number */
  bool was_hopeless;
} stalled_peer_t;

struct queue {
  galop_object_t header;
  galop_comm_t *comm;
  _Atomic int tasks;      /* that have been added and not retired */
  _Atomic bool is_helped; /* a waiter has polled since the progress thread last looked */

  pthread_mutex_t lock; /* over all below, and the communicator's matcher */
  helper_t job_thread, progress_thread;
  bool is_closing;
  bool runs_job; /* the first of `jobs` */
  int watched;   /* tasks that need the progress thread */
  struct task_list jobs, events;
  struct task_list matched;   /* in the matcher */
  struct task_list staging;   /* the same, but sends of GPU data that wait for its stream */
  struct task_list unstaging; /* received, but waiting for its stream */
  struct task_list driven;
  struct task_list finished; /* whose requests have yet to be told */
  galop_stream_t *copy_stream;
  int64_t looked_at_ns; /* for trouble */
  uint64_t looks;
  stalled_peer_t peers[];
};

/* These need the lock. */

/* Moves a task to `finished`. */
void queue_retire(queue_t *queue, struct task_list *list, task_t *task);

/* Retires all transfers as failed. */
void queue_fail_transfers(queue_t *queue);

/* Advances transfers and events, and now and then looks for trouble. True if anything moved. */
bool queue_progress(queue_t *queue, bool is_waited_for);

#endif
