/* Between the blocking calls and posting: each may turn out to be the other. */
#ifndef GALOP_COMM_POST_H
#define GALOP_COMM_POST_H

#include "comm/comm.h"

/* As the blocking call that `op` stands for. It is no barrier, and has no norm or scale. */
galop_status_t operation_run(const galop_op_t *op);

/* `op` needs no size or communicator. */
galop_status_t post_and_wait(galop_comm_t *comm, const galop_op_t *op);

galop_status_t post_signal(galop_comm_t *comm, const host_transfer_t *signal);

#endif
