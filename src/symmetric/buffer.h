/* Symmetric buffers, and finding one from an address. */
#ifndef GALOP_SYMMETRIC_BUFFER_H
#define GALOP_SYMMETRIC_BUFFER_H

#include "bootstrap/bootstrap.h"
#include "symmetric/leases.h"

#include <galop/symmetric.h>

typedef struct segment {
  struct segment *next;
  void *handle;
  size_t bytes;
  void *peers[];
} segment_t;

/* What lies in front of each rank's data. */
typedef struct signals {
  uint32_t entry[GALOP_BARRIER_WORDS], exit[GALOP_BARRIER_WORDS];
  _Alignas(GALOP_ALIGNMENT) uint32_t round;
} signals_t;

typedef struct provenance {
  void *keeper; /* the counted object that owns the lease and the bootstrap */
  const galop_bootstrap_t *bootstrap;
  const char *scope;
  uint64_t identity; /* the same on every rank, and for no other buffer */
} provenance_t;

/* Wraps a lease as a buffer that drops it when it goes, as does a failure here. */
galop_status_t buffer_create(const provenance_t *provenance, const segment_t *segment,
                             lease_t *lease, size_t bytes, galop_symmetric_t **out);

bool symmetric_holds(const void *pointer);

/* If `bytes` at `pointer` lie in a symmetric buffer in which this rank can address every rank of
 * `bootstrap`, fills `peers` with the same place on each, and gives a mark that is equal on ranks
 * that name the same place. Otherwise gives 0. */
uint64_t symmetric_locate(const galop_bootstrap_t *bootstrap, const void *pointer, size_t bytes,
                          char **peers);

#endif
