#ifndef GALOP_SYMMETRIC_LOCATE_H
#define GALOP_SYMMETRIC_LOCATE_H

#include "bootstrap/bootstrap.h"

/* If `bytes` at `pointer` lie in a symmetric buffer in which this rank can address every rank of
 * `bootstrap`, fills `peers` with the same place on each, and gives a mark that is equal on ranks
 * that name the same place. Otherwise gives 0. */
uint64_t symmetric_locate(const galop_bootstrap_t *bootstrap, const void *pointer, size_t bytes,
                          char **peers);

#endif
