/* Helpers are threads that share a rank's large copies and sums, where it has cores to spare. One
 * core reaches only a fraction of the memory's bandwidth.
 *
 * The rank offers each helper a part, does its own, and then takes back any that nobody has begun.
 * So it never waits for a helper to wake up, or to get a core. */
#ifndef GALOP_COMM_SHM_HELPERS_H
#define GALOP_COMM_SHM_HELPERS_H

#include <stddef.h>

enum { MOST_THREADS = 8 }; /* the rank's own included */

typedef struct helpers helpers_t;

/* Does `bytes` of `job` from `offset` on, which is a multiple of a cache line. */
typedef void part_t(const void *job, size_t offset, size_t bytes);

/* Returns once all `bytes` are done, and no helper will touch them again. The first call starts
 * helpers in `*helpers`, as far as it can, for `threads` in all. `rank` is among the host's. */
void helpers_share(helpers_t **helpers, int threads, int rank, part_t *part, const void *job,
                   size_t bytes);

/* Accepts NULL. */
void helpers_stop(helpers_t *helpers);

#endif
