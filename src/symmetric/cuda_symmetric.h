/* GPU memory that ranks allocate together, each able to address every other's. Threads share plain
 * pointers; processes exchange IPC handles. */
#ifndef GALOP_SYMMETRIC_CUDA_SYMMETRIC_H
#define GALOP_SYMMETRIC_CUDA_SYMMETRIC_H

#include "bootstrap/bootstrap.h"

typedef struct symmetric {
  galop_object_t header;
  int rank, size, gpu;
  region_t *lifetime;  /* keeps the memory of this process's ranks until the last lets go */
  region_t *importers; /* for each rank and peer, the process that has its memory open, or 0 */
  struct peer_memory {
    void *address;
    bool imported;
  } peers[];
} symmetric_t;

/* Collective. The memory is uninitialised. If a rank cannot get or reach it, all fail alike and the
 * bootstrap stays usable. Releasing it is local and waits for no peer: a rank's memory is freed
 * only once no other can address it. */
galop_status_t symmetric_create(galop_bootstrap_t *bootstrap, int gpu, size_t bytes,
                                symmetric_t **out);

/* Frees memory that was still open in another process when it was released, waiting up to
 * `patience_ns` for them to close it or end. */
void symmetric_free_orphans(int64_t patience_ns);

#endif
