/* Learning which slices of a weight a compiled shard function gives one worker.
 *
 * Such a function takes the whole weight, and writes every worker's part along a new first axis.
 * A library does not say what it does: a fused matrix, for one, is cut within each of its blocks.
 * Once that is known, a worker can read its slices of each such weight, and no more. */
#ifndef GALOP_PLUGINS_TVM_SPLIT_H
#define GALOP_PLUGINS_TVM_SPLIT_H

#include "runtime.h"

enum { MAX_SLICES = 16 };

/* A worker's part is these slices of one axis, joined. With none, it is something else. */
typedef struct split {
  galop_slice_t slices[MAX_SLICES];
  int count;
} split_t;

/* Runs `function(whole, parts)` on noise that is shaped like `weight`, and looks for this worker's
 * part in that noise. `parts` is on the worker's device, and has a part for each of its group. */
galop_status_t split_learn(const galop_worker_t *worker, galop_function_t *function,
                           const galop_weight_info_t *weight, galop_tensor_t *parts, split_t *out);

/* Reads the slices of `weight`, and joins them on the worker's device. */
galop_status_t split_read(const galop_worker_t *worker, const split_t *split,
                          const galop_weights_t *weights, const galop_weight_info_t *weight,
                          galop_tensor_t **out);

#endif
