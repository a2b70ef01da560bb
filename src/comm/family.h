/* A communicator and all that are split from it, on one rank. They fail and recover together. */
#ifndef GALOP_COMM_FAMILY_H
#define GALOP_COMM_FAMILY_H

#include "comm/comm.h"

typedef struct family family_t;

/* Gives a counted object, which its members retain. */
galop_status_t family_create(family_t **out);
void family_join(family_t *family, galop_comm_t *comm);

/* Does nothing if it never joined. Stops any of its work that is stuck. */
void family_leave(galop_comm_t *comm);

/* After a failure, stops the family's queued work that cannot finish. */
void comm_stop_stuck_work(galop_comm_t *comm);

/* Together these make an aborted family usable again. Every rank resets, while none is in a call
 * and all its streams are idle. Once all have, every rank resumes. */
galop_status_t comm_reset_family(galop_comm_t *comm);
galop_status_t comm_resume_family(galop_comm_t *comm);

#endif
