/* The communicators that a session's worker has made. They fail and recover together. */
#ifndef GALOP_COMM_RECOVERY_H
#define GALOP_COMM_RECOVERY_H

#include "comm/comm.h"

void comm_register(galop_comm_t *comm);

/* Does nothing if it is not registered. Stops any of its work that is stuck. */
void comm_unregister(galop_comm_t *comm);

/* Reports a failure of their queued GPU work, or of the session. Any thread may call it. */
galop_status_t comms_poll(galop_bootstrap_t *root);

/* After a failure, stops their queued work that cannot finish. */
void comms_stop_stuck_work(galop_bootstrap_t *root);

/* Together these make them usable again, with the bootstraps that only a symmetric heap still uses.
 * Every rank cancels, before the failure is cleared. Every rank then resets, while none is in a
 * call and all its streams are idle. Once all have, every rank resumes. */
void comms_cancel_posted(galop_bootstrap_t *root);
galop_status_t comms_reset(galop_bootstrap_t *root);
galop_status_t comms_resume(galop_bootstrap_t *root);

/* For a worker that has outlived another. They are as galop_comm_create and galop_comm_split, which
 * the new worker calls meanwhile, but make `comm` anew in place, with the same options, rank and
 * size. If that fails, `comm` is left aborted for good, and can be made anew again. */
galop_status_t comm_recreate(galop_comm_t *comm, galop_bootstrap_t *bootstrap);
galop_status_t comm_resplit(galop_comm_t *comm, galop_comm_t *parent, int color, int key);

#endif
