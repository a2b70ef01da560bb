/* For blocking calls that must go through the queue. */
#ifndef GALOP_COMM_POST_H
#define GALOP_COMM_POST_H

#include "comm/comm.h"

/* `op` needs no size or communicator. */
galop_status_t post_and_wait(galop_comm_t *comm, const galop_op_t *op);

galop_status_t post_signal(galop_comm_t *comm, const host_transfer_t *signal);

#endif
