#ifndef GALOP_NCCL_ADDRESS_H
#define GALOP_NCCL_ADDRESS_H

#include <galop/status.h>

#include <netinet/in.h>
#include <sys/socket.h>

typedef union address {
  struct sockaddr any;
  struct sockaddr_in v4;
  struct sockaddr_in6 v6;
} address_t;

typedef struct address_name {
  char text[INET6_ADDRSTRLEN];
} address_name_t;

/* One that other hosts can reach, if there is any, with port 0. NCCL_SOCKET_IFNAME chooses among
 * the interfaces as it does in NCCL. */
galop_status_t address_of_this_host(address_t *out);

address_name_t address_name(const address_t *address);

#endif
