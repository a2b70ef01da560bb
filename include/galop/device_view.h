/* What a kernel knows of a device communicator. It is plain data, to be passed by value, and apart
 * from device_comm.h so that kernels need none of Galop's host headers. */
#ifndef GALOP_DEVICE_VIEW_H
#define GALOP_DEVICE_VIEW_H

#include <stdint.h>

#define GALOP_DEVICE_MAX_RANKS 8

/* In host memory. */
typedef struct galop_device_watch {
  uint64_t clock;     /* the host counts it up from 1, so it stops when the process does */
  uint32_t abandoned; /* nonzero once the host or a kernel has given up */
} galop_device_watch_t;

typedef struct galop_device_view {
  int32_t rank, size;
  int32_t pairs;      /* the most pairs of floats in one allreduce */
  int32_t processors; /* a rank's share of the multiprocessors, where ranks share a GPU */
  int32_t shares_gpu; /* nonzero if any ranks do; the same on all */
  uint64_t timeout;   /* on the watch's clock */
  uint64_t *inboxes[GALOP_DEVICE_MAX_RANKS]; /* each is [2][size][2 * pairs] words */
  volatile galop_device_watch_t *watch;
} galop_device_view_t;

#endif
