/* What gpu_collectives.c shares with its kernels. */
#ifndef GALOP_BENCH_GPU_KERNELS_H
#define GALOP_BENCH_GPU_KERNELS_H

#include <stdint.h>

enum { MOST_RANKS = 8, MOST_BLOCKS = 256, THREADS = 512 };

/* In symmetric memory, and zero at first. */
typedef struct signals {
  uint32_t entry[MOST_BLOCKS][MOST_RANKS], exit[MOST_BLOCKS][MOST_RANKS];
  uint32_t rounds[MOST_BLOCKS];
} signals_t;

typedef struct two_barrier {
  float *inputs[MOST_RANKS];
  signals_t *signals[MOST_RANKS];
  const float *private_input; /* if not NULL, it is copied to this rank's input first */
  float *output;
  uint32_t vectors; /* of four elements */
  int32_t rank;
} two_barrier_t;

#endif
