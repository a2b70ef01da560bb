/* One worker's part of the model.
 *
 * Each group of workers is a pipeline stage with a run of layers. Within a stage, attention heads
 * and MLP columns are split. The vocabulary is split over all workers, for the embedding and the
 * output alike, so tied weights are held once.
 *
 * The residual stream is float32. The embedding and each half of a layer replace it with this
 * worker's share of its next value, and an allreduce sums the shares. One worker of the stage keeps
 * the residual in its share, and has the biases of the matrices that write to the stream. */
#ifndef GALOP_GENERATE_MODEL_H
#define GALOP_GENERATE_MODEL_H

#include "config.h"

typedef struct model {
  galop_object_t header;
  const galop_worker_t *worker;
  const struct backend *backend;
  void *state; /* the back end's */
  config_t config;
  shape_t shape;
  int first_layer, layer_count;
  layer_t *layers;
  matrix_t embedding, output; /* with the same data if they are tied */
  float *final_norm;
  galop_tensor_t *logits; /* of this worker's part of the vocabulary */

  int chunk_capacity; /* the most tokens that go through a layer together */
  float *stream;      /* [chunk_capacity][width] */
  float *spare;       /* likewise: later stages help to embed a chunk while they hold another */
  rope_t rope;        /* for the tokens in the stream */

  galop_tensor_t **owned; /* the weights, then the cache and scratch */
  size_t owned_count, weight_count;
  struct loader *loader; /* until every layer is loaded */
} model_t;

/* Consecutive tokens, with a row of the stream each. */
typedef struct chunk {
  int position, count;
} chunk_t;

/* The arithmetic, for one kind of device. On a GPU the steps only queue their work. */
typedef struct backend {
  /* Called once the shape is known, but for its context. `close` is called even if it fails. */
  galop_status_t (*open)(model_t *model);
  void (*close)(model_t *model);

  /* A matrix begins as this many zeroed bytes. `place` then fills some of its rows, from a tensor
   * on the device in any of the formats; if that is not the model's, the model's is float32. */
  size_t (*matrix_bytes)(const model_t *model, const matrix_t *matrix);
  galop_status_t (*place)(model_t *model, const matrix_t *matrix, int first_row,
                          const DLTensor *rows);

  /* Collective. Makes every layer's cache, and the scratch for a chunk, with model_alloc. */
  galop_status_t (*reserve)(model_t *model);

  /* Writes a row of `out` for each token: its embedding, or zeros if another worker has that. */
  galop_status_t (*embed)(model_t *model, const int32_t *tokens, int count, float *out);

  /* The halves of a layer. Each begins with its norm, and leaves a share in the stream. */
  galop_status_t (*attend)(model_t *model, const layer_t *layer, chunk_t chunk);
  galop_status_t (*mlp)(model_t *model, const layer_t *layer, chunk_t chunk);

  /* A back end has one of these two, which wait for the best of this worker's logits. `predict`
   * computes them from the stream's first row. `decode` is collective, and takes one token through
   * the whole model in a way of its own. */
  galop_status_t (*predict)(model_t *model, candidate_t *best);
  galop_status_t (*decode)(model_t *model, int32_t token, int position, candidate_t *best);
} backend_t;

extern const backend_t cpu_backend, cuda_backend;
extern const galop_class_t model_class;

/* Zeroed memory of the worker's device. It lasts as long as the model if that is still loading, and
 * otherwise until the next model_reserve. 0 bytes give a pointer all the same. */
galop_status_t model_alloc(model_t *model, size_t bytes, void *out_pointer);

/* Collective. Replaces the cache with an empty one of `context` positions. */
galop_status_t model_reserve(model_t *model, int context, int chunk_capacity);

/* Starts a model with its vocabulary, and no layers yet. */
galop_status_t model_load(const char *folder, model_t *model);

/* Reads this worker's slices of its next layer, if one is left. */
galop_status_t model_load_layer(model_t *model);

void loader_destroy(struct loader *loader);

#endif
