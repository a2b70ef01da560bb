/* Opening the UCX plug-in, on the one network interface that the job implies. */
#ifndef GALOP_TRANSPORT_UCX_H
#define GALOP_TRANSPORT_UCX_H

#include "transport/ops.h"

#include <sys/socket.h>

/* Fails with what to install if UCX cannot be used. */
galop_status_t ucx_check(void);

/* This host's address on the way to $MASTER_ADDR, or zeros if $UCX_NET_DEVICES is set. */
galop_status_t ucx_find_own_address(struct sockaddr_storage *out);

/* A host's own name often stands for a loopback address there. Then `own` becomes the address on
 * the way to the first of `all` ranks that has a real one. */
void ucx_leave_loopback(struct sockaddr_storage *own, const struct sockaddr_storage *all,
                        int count);

/* Local. It listens on the interface that has the address `local`, unless $UCX_NET_DEVICES names
 * others. Call `begin` next. */
galop_status_t ucx_open(const struct sockaddr *local, transport_t **out);

#endif
