/* What gpu_collectives.c shares with its kernels and with its peer from FlashInfer. */
#ifndef GALOP_BENCH_GPU_KERNELS_H
#define GALOP_BENCH_GPU_KERNELS_H

#include <stdbool.h>
#include <stdint.h>

enum { MOST_RANKS = 8, THREADS = 512, WIDTH = 4096 };

#define EPSILON 1e-5f

/* One rank's rows of bfloat16. Without a norm, `residual` is NULL. */
typedef struct rows {
  void *input, *output, *residual, *weight;
  uint32_t elements;
  int32_t rank, ranks, seed;
} rows_t;

#ifdef __cplusplus
extern "C" {
#endif

/* For all ranks, and for tensors of up to `bytes`. */
void flashinfer_prepare(int ranks, uint32_t bytes);
bool flashinfer_allreduce(const rows_t *rows, bool admits_next_at_end, void *stream);

#ifdef __cplusplus
}
#endif

#endif
