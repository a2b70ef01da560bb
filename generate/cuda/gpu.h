/* The GPU back end's state. Prompts are in prompt.c, and single tokens in decode.c. */
#ifndef GALOP_GENERATE_CUDA_GPU_H
#define GALOP_GENERATE_CUDA_GPU_H

#include "cublas.h"
#include "model.h"
#include "protocol.h"

typedef enum kernel_id {
  PLACE,
  EMBED,
  RMS_NORM,
  GATE,
  ADD_BIAS,
  STORE_HEADS,
  ATTEND,
  DECODE,
  KERNELS
} kernel_id_t;

typedef struct gpu {
  galop_module_t *module;
  galop_kernel_t *kernels[KERNELS];
  abilities_t abilities;

  cublas_t *cublas;
  int32_t *tokens;                         /* the rest of these have a row for each of a chunk */
  void *normed, *queries, *heads, *hidden; /* in the weights' format */
  float *product;

  galop_device_comm_t *device_comm; /* of the stage's workers if it can be, else of this one */
  galop_tensor_t *candidates;
  galop_launch_t decode_launch;
  decode_t decode;
} gpu_t;

/* Queues a kernel with THREADS threads in each block. */
galop_status_t gpu_launch(const model_t *model, kernel_id_t id, int blocks, const void *argument);

galop_status_t prompt_reserve(model_t *model);
galop_status_t prompt_embed(model_t *model, const int32_t *tokens, int count, float *out);
galop_status_t prompt_attend(model_t *model, const layer_t *layer, chunk_t chunk);
galop_status_t prompt_mlp(model_t *model, const layer_t *layer, chunk_t chunk);

galop_status_t decode_open(model_t *model);
galop_status_t decode_reserve(model_t *model);
galop_status_t decode_token(model_t *model, int32_t token, int position, candidate_t *best);

#endif
