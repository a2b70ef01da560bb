/* How a region gets from one rank to another of this host. */
#ifndef GALOP_BOOTSTRAP_OFFER_H
#define GALOP_BOOTSTRAP_OFFER_H

#include "base/region.h"

#include <sys/types.h>

typedef struct region_offer {
  uint64_t host;
  pid_t pid;
  int fd; /* -1 if the rank offers none */
  uint64_t inode;
} region_offer_t;

region_offer_t region_offer(const region_t *region);

/* Fails if the offering rank has let go of its region. */
galop_status_t region_accept(const region_offer_t *offer, region_t **out);

#endif
