/* How a region gets from one rank to another of this host. */
#ifndef GALOP_BOOTSTRAP_MEMFD_HANDLE_H
#define GALOP_BOOTSTRAP_MEMFD_HANDLE_H

#include "base/region.h"

#include <sys/types.h>

typedef struct memfd_handle {
  uint64_t host;
  pid_t pid;
  int fd; /* -1 for no region */
  uint64_t inode;
} memfd_handle_t;

memfd_handle_t region_export(const region_t *region);

/* Fails if its maker has let go of its region. */
galop_status_t region_import(const memfd_handle_t *handle, region_t **out);

#endif
