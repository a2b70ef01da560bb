/* One worker's part of the model.
 *
 * Each group of workers is a pipeline stage with a run of layers. Within a group, attention heads
 * and MLP columns are split. The vocabulary is split over all workers, for the embedding and the
 * output alike, so tied weights are held once.
 *
 * The embedding and each half of a layer leave this worker's share of their result in `share`. One
 * fused collective then sums the shares, adds that to the residual stream, and applies the norm
 * that the next step begins with. */
#ifndef LLAMA_MODEL_H
#define LLAMA_MODEL_H

#include "config.h"

enum { EMBED, LINEAR, ATTEND, NOMINATE, ADVANCE, KERNELS };

typedef struct layer {
  linear_t to_qkv;
  attend_t attend;
  linear_t from_heads, to_mlp, from_mlp;
  galop_tensor_t *mlp_norm, *next_norm;
} layer_t;

/* Loading fills in every kernel's arguments, so a step only launches them. */
typedef struct model {
  galop_object_t header;
  const galop_worker_t *worker;
  int first_layer, layer_count;
  layer_t *layers;
  embed_t embed;
  linear_t to_logits;
  nominate_t nominate;
  advance_t advance;
  float epsilon;
  galop_tensor_t *state; /* what a stage passes on: the residual stream, then its norm */
  DLTensor residual, normed;
  galop_tensor_t *share, *first_norm;
  galop_tensor_t *tokens, *chosen, *logits, *candidate, *candidates;
  galop_kernel_t *kernels[KERNELS]; /* NULL on a CPU */
  galop_tensor_t **owned;           /* every tensor, those above included */
  size_t owned_count;
  struct loader *loader; /* until every layer is loaded */
} model_t;

extern const galop_class_t model_class;

/* load(folder, context): starts a model with a cache for `context` positions, and no layers yet. */
galop_callback_t model_load;

/* load_layer(model): reads this worker's slices of its next layer, if one is left. */
galop_callback_t model_load_layer;

#endif
