/* The library's own kernels, which are loaded once on each GPU and stay. */
#ifndef GALOP_COMM_CUDA_KERNELS_H
#define GALOP_COMM_CUDA_KERNELS_H

#include "comm/cuda/protocol.h"

#include <galop/device.h>

enum { TUNED_TYPES = 3, RANK_BOUNDS = 3 };

/* A tuned one comes in a version for each type, or for each type and bound on the ranks. */
typedef enum kernel_id {
  KERNEL_LANES,
  KERNEL_CHUNKS,
  KERNEL_BULK,
  KERNEL_NORM,
  KERNEL_STAGE,
  KERNEL_COLLECT,
  KERNEL_TRANSFERS,
  KERNEL_NOTE_REPLAY,
  KERNEL_LOCAL_REDUCE,
  KERNEL_SCALE,
  KERNEL_PROBE_WRITE,
  KERNEL_PROBE_CHECK,
  TUNED_NORM,
  TUNED_ONE_SHOT = TUNED_NORM + TUNED_TYPES,
  TUNED_FUSED = TUNED_ONE_SHOT + TUNED_TYPES * RANK_BOUNDS,
  TUNED_SHORT_SUM = TUNED_FUSED + TUNED_TYPES * RANK_BOUNDS,
  TUNED_ONE_ROW = TUNED_SHORT_SUM + TUNED_TYPES * RANK_BOUNDS,
  TUNED_TWO_ROWS = TUNED_ONE_ROW + TUNED_TYPES * RANK_BOUNDS,
  TUNED_BULK = TUNED_TWO_ROWS + TUNED_TYPES * RANK_BOUNDS,
  KERNEL_COUNT = TUNED_BULK + TUNED_TYPES * RANK_BOUNDS,
} kernel_id_t;

static inline bool is_tuned(number_t number) {
  return number == NUMBER_FLOAT32 || number == NUMBER_FLOAT16 || number == NUMBER_BFLOAT16;
}

kernel_id_t kernel_version(kernel_id_t tuned, number_t number, int ranks);

/* Comes before any launch on that GPU. The first call waits for its running kernels. */
galop_status_t kernels_load(DLDevice device);

galop_status_t kernels_launch(kernel_id_t id, size_t blocks, int threads, const void *argument,
                              galop_stream_t *stream);

/* Whether the tuned kernels can take these pointers and rows. */
bool norm_is_aligned(const norm_t *norm);

/* Of a block, which takes a row at a time. */
int norm_threads(const norm_t *norm);

galop_status_t norm_on_gpu(const norm_t *norm, galop_stream_t *stream);

#endif
