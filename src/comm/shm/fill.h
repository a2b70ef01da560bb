/* Copying into shared memory that a peer has read, and will read again.
 *
 * Where only groups of cores share a cache, taking those lines from another group costs twice as
 * much as sending the data through memory. Within a group it is the other way round, and threads
 * move between groups. So now and then both ways are timed. */
#ifndef GALOP_COMM_SHM_FILL_H
#define GALOP_COMM_SHM_FILL_H

#include "base/common.h"
#include "comm/reduce.h"

#include <string.h>

typedef void copy_t(char *to, const char *from, size_t bytes);

/* For less, memcpy is the fastest. */
enum { LEAST_FILLED_BYTES = 16384 };

/* For the FIFO from one rank to one peer. */
typedef struct filler {
  copy_t *ways[2]; /* the second is NULL, or bypasses the caches */
  float ns_per_byte[2];
  unsigned fills;
  bool bypasses;
} filler_t;

filler_t filler_for_host(const cpu_loops_t *loops);
void fill(filler_t *filler, char *to, const char *from, size_t bytes);

static inline void copy_plainly(char *to, const char *from, size_t bytes) {
  memcpy(to, from, bytes);
}

/* Follows a gain at once and a loss slowly, since an interruption can only make a copy slower. */
static inline void note_cost(float *known, float cost) {
  if (*known == 0 || cost < *known)
    *known = cost;
  else
    *known += (MIN(cost, 2 * *known) - *known) / 4;
}

#endif
