/* Collectives in Galop's own graphs. Ranks do not meet while they capture. Where their plain calls
 * meet on the host, as threads and NCCL's ranks do, they meet around each launch: before it, so
 * that no kernel waits for a rank that has failed, is elsewhere or launches other collectives, and
 * after it, so that none goes on to wait for the GPU while a peer has yet to launch. */
#ifndef GALOP_COMM_CAPTURE_H
#define GALOP_COMM_CAPTURE_H

#include "comm/comm.h"

/* Notes that `graph` holds this operation. `foreign` kernels do not survive a restart. */
galop_status_t comm_join_graph(galop_comm_t *comm, galop_graph_t *graph,
                               const signature_t *signature, bool foreign);

#endif
