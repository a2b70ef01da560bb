/* The communicators of one bootstrap's family, on one rank. They fail and recover together. */
#ifndef GALOP_COMM_RECOVERY_H
#define GALOP_COMM_RECOVERY_H

#include "comm/comm.h"

void family_join(galop_comm_t *comm);

/* Does nothing if it never joined. Stops any of its work that is stuck. */
void family_leave(galop_comm_t *comm);

/* After a failure, stops the family's queued work that cannot finish. */
void comms_stop_stuck_work(galop_bootstrap_t *root);

/* Together these make an aborted family usable again, with the bootstraps that only a symmetric
 * heap still uses. Every rank resets, while none is in a call and all its streams are idle. Once
 * all have, every rank resumes. */
galop_status_t comms_reset(galop_bootstrap_t *root);
galop_status_t comms_resume(galop_bootstrap_t *root);

#endif
