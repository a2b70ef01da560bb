/* Opening the UCX plug-in, on the one network interface that the job implies. */
#ifndef GALOP_TRANSPORT_UCX_H
#define GALOP_TRANSPORT_UCX_H

#include "transport/ops.h"

#include <sys/socket.h>

/* Fails with what to install if UCX cannot be used. */
galop_status_t ucx_check(void);

/* Local. It listens on the interface that has the address `local`, or with NULL on the one that
 * leads to $MASTER_ADDR, unless $UCX_NET_DEVICES names others. Call `begin` next. */
galop_status_t ucx_open(const struct sockaddr *local, transport_t **out);

#endif
