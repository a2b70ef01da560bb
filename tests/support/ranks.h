/* Ranks with no session. */
#ifndef GALOP_TESTS_RANKS_H
#define GALOP_TESTS_RANKS_H

#include "check.h"

#include <sys/types.h>

typedef void body_t(galop_comm_t *comm, int rank);

/* Runs `body` on up to 16 threads, with a communicator on the variant's device. Under the
 * stand-in driver, "nccl" in the variant selects that back end. */
void on_threads(int size, double timeout, body_t *body);

/* The same, or for a variant with "forked", on processes. */
void on_ranks(int size, double timeout, body_t *body);

/* As fork. The child is rank 1 of two, joined by a callback. */
pid_t fork_second_rank(double timeout, galop_bootstrap_t **out);

#endif
