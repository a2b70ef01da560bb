/* The choice among the ways to move large data.
 *
 * Which is fastest depends on whether the cores share a cache, and under a hypervisor that changes
 * from one second to the next; each can win by a factor of two. So they are timed as they are used,
 * and rank 0's figures decide. */
#ifndef GALOP_COMM_SHM_TUNING_H
#define GALOP_COMM_SHM_TUNING_H

#include "comm/shm/transport.h"

#define SMALLEST_TUNED ((size_t)256 << 10)

/* As shm_move, for spans of at least that size. */
galop_status_t move_by_best_way(shm_t *shm, const collective_t *collective);

#endif
