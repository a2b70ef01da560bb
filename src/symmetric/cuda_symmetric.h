/* GPU memory that ranks allocate together, each able to address every other's. Threads share
 * addresses; a process maps its peers' pages, which then outlive their owner. */
#ifndef GALOP_SYMMETRIC_CUDA_SYMMETRIC_H
#define GALOP_SYMMETRIC_CUDA_SYMMETRIC_H

#include "bootstrap/bootstrap.h"
#include "symmetric/cuda_part.h"

typedef struct symmetric {
  galop_object_t header;
  int rank, size, gpu;
  part_spec_t each_part;
  bool spans_processes;
  /* Where ranks publish their parts. It keeps those of this process until its last rank lets go. */
  region_t *directory;
  pthread_mutex_t lock;
  struct peer_memory {
    void *address; /* NULL until it is committed or reached */
    part_t *part;
  } peers[];
} symmetric_t;

/* Collective, and takes no GPU memory yet. Releasing it is local, and waits for no peer and no
 * kernel: this rank's work on it must be done. */
galop_status_t symmetric_reserve(galop_bootstrap_t *bootstrap, int gpu, size_t bytes,
                                 symmetric_t **out);

/* The next two are local, and may be repeated, from any thread and during a capture. */

/* Allocates this rank's part, sets its first `fill_bytes`, and then publishes it. */
galop_status_t symmetric_commit(symmetric_t *memory, size_t fill_bytes, uint8_t byte);

/* Maps the peer's part, if that is published. Fails if the peer has since released it, or ended. */
galop_status_t symmetric_try_reach(symmetric_t *memory, int peer, bool *reached);

/* Collective. Reserves, commits and reaches all; the memory is uninitialised. If a rank cannot get
 * or reach it, all fail alike and the bootstrap stays usable. */
galop_status_t symmetric_create(galop_bootstrap_t *bootstrap, int gpu, size_t bytes,
                                symmetric_t **out);

#endif
