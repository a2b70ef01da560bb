/* One token on a GPU. With one stage whose workers can address each other, that is one launch of
 * the kernel in decode.cuh. Otherwise it is cut wherever the host's collectives must step in. */
#include "forward.h"
#include "gpu.h"

#include <sched.h>
#include <string.h>
#include <sys/param.h>

static galop_status_t make_device_comm(const model_t *model, gpu_t *gpu) {
  galop_comm_t *stage = model->worker->group, *alone = NULL;
  if (galop_comm_size(stage) > 1 && strcmp(galop_comm_backend(stage), "cuda") != 0)
    GALOP_TRY(galop_comm_split(stage, galop_comm_rank(stage), 0, &alone));
  galop_status_t status = galop_device_comm_create(
      alone ? alone : stage, padded_rows(model->shape.width) / 2, &gpu->device_comm);
  galop_release(alone);
  return status;
}

/* Shared memory holds a product's input, the block's rows of the stream, and then the ring. */
static galop_status_t plan_launch(const model_t *model, gpu_t *gpu) {
  const shape_t *s = &model->shape;
  decode_t *k = &gpu->decode;
  int blocks = MIN(k->comm.processors, k->comm.pairs); /* each must have rows of the stream */
  int longest = MAX(s->width, MAX(s->mlp_width, s->heads * s->head_dim));
  k->input_floats = MAX(pitch_of(longest), WARPS * attention_scratch(head_pitch(s)));
  int bytes = (k->input_floats + 2 * divide_up(k->comm.pairs, blocks)) * (int)sizeof(float);
  galop_device_info_t device = {.struct_size = sizeof device};
  GALOP_TRY(galop_device_describe(model->worker->device, &device));
  int spare = device.shared_bytes - gpu->abilities.fixed_shared_bytes - bytes;
  if (spare < (gpu->abilities.has_bulk_copy ? SLOT_BYTES : 0))
    return GALOP_FAIL(GALOP_ERR_ARGUMENT,
                      "rows of %d weights do not fit this GPU's shared memory: use more workers",
                      longest);
  k->slots = gpu->abilities.has_bulk_copy ? MIN(spare / SLOT_BYTES, MOST_SLOTS) : 0;
  gpu->decode_launch = (galop_launch_t){.struct_size = sizeof gpu->decode_launch,
                                        .grid = {blocks},
                                        .block = {THREADS + (k->slots ? WARP : 0)},
                                        .shared_bytes = k->slots * SLOT_BYTES + bytes};
  return GALOP_OK;
}

galop_status_t decode_open(model_t *model) {
  gpu_t *gpu = model->state;
  GALOP_TRY(make_device_comm(model, gpu));
  gpu->decode.comm = *galop_device_comm_view(gpu->device_comm);
  GALOP_TRY(plan_launch(model, gpu));
  galop_resource_t *pinned;
  int64_t bytes = gpu->decode_launch.grid[0] * sizeof(candidate_t);
  GALOP_TRY(galop_plain_resource_create((DLDevice){kDLCUDAHost, 0}, &pinned));
  galop_status_t status =
      galop_tensor_create(GALOP_UINT8, 1, &bytes, pinned, NULL, &gpu->candidates);
  galop_release(pinned);
  return status;
}

static galop_status_t alloc_words(model_t *model, int count, uint64_t **out) {
  return model_alloc(model, (size_t)count * sizeof **out, out);
}

galop_status_t decode_reserve(model_t *model) {
  gpu_t *gpu = model->state;
  decode_t *k = &gpu->decode;
  const shape_t *s = &model->shape;
  size_t layer_bytes = (size_t)model->layer_count * sizeof *model->layers;
  int partials = WARPS * MAX((int)gpu->decode_launch.grid[0], s->heads);
  k->shape = *s;
  k->embedding = model->embedding;
  k->output = model->output;
  k->final_norm = model->final_norm;
  k->last_step = 2 * model->layer_count;
  k->stream = model->stream;
  k->logits = model->logits->dl.data;
  k->candidates = gpu->candidates->dl.data;
  GALOP_TRY(alloc_words(model, padded_rows(model->layers->qkv.rows), &k->qkv));
  GALOP_TRY(alloc_words(model, partials * partial_words(head_pitch(s)), &k->partials));
  GALOP_TRY(alloc_words(model, s->heads * s->head_dim, &k->heads));
  GALOP_TRY(alloc_words(model, padded_rows(2 * s->mlp_width) / 2, &k->hidden));
  GALOP_TRY(model_alloc(model, layer_bytes, &k->layers));
  return galop_copy((void *)k->layers, model->layers, layer_bytes, model->worker->stream);
}

/* Workers that share a GPU launch between barriers, because one that loaded or freed anything would
 * wait for a kernel that waits for it. They take turns, or all but one would sleep on the driver's
 * lock. */
static galop_status_t launch_in_turn(const galop_worker_t *w, gpu_t *gpu) {
  const galop_device_view_t *comm = &gpu->decode.comm;
  int turns = comm->shares_gpu && comm->size > 1 ? comm->size : 0;
  for (int turn = 0; turn <= turns; turn++) {
    if (turns)
      GALOP_TRY(galop_comm_barrier(w->group));
    if (!turns || turn == comm->rank)
      GALOP_TRY(galop_kernel_launch(gpu->kernels[DECODE], &gpu->decode_launch,
                                    (void *[]){&gpu->decode}, w->stream));
  }
  return GALOP_OK;
}

/* Queues steps `first` up to `end`. */
static galop_status_t launch(const model_t *model, int32_t token, int first, int end) {
  gpu_t *gpu = model->state;
  decode_t *k = &gpu->decode;
  k->token = token;
  k->first_step = first;
  k->end_step = end;
  GALOP_TRY(launch_in_turn(model->worker, gpu));
  k->round += (uint32_t)(1 + MIN(end, k->last_step) - first);
  return GALOP_OK;
}

static galop_status_t launch_in_parts(model_t *model, int32_t token) {
  const galop_worker_t *w = model->worker;
  const decode_t *k = &((gpu_t *)model->state)->decode;
  bool kernel_sums = k->comm.size == galop_comm_size(w->group);
  int steps = kernel_sums ? k->last_step : 1;
  GALOP_TRY(prompt_embed(model, &token, 1, model->stream));
  GALOP_TRY(stream_sum(model, w->world, 1));
  GALOP_TRY(stream_receive(model, 1));
  for (int step = 0; step < k->last_step; step += steps) {
    GALOP_TRY(launch(model, -1, step, step + steps));
    if (!kernel_sums)
      GALOP_TRY(stream_sum(model, w->group, 1));
  }
  GALOP_TRY(stream_send(model, 1));
  GALOP_TRY(stream_broadcast(model));
  return launch(model, -1, k->last_step, k->last_step + 1);
}

/* Watches the blocks' candidates arrive, and gives the best; false if that takes too many polls. */
static bool collect(const gpu_t *gpu, candidate_t *best) {
  int polls_left = 1 << 16;
  *best = no_candidate();
  for (uint32_t block = 0; block < gpu->decode_launch.grid[0]; block++) {
    const volatile candidate_t *candidate = &gpu->decode.candidates[block];
    for (; __atomic_load_n(&candidate->token, __ATOMIC_ACQUIRE) < 0; sched_yield())
      if (!polls_left--)
        return false;
    *best = better(*best, candidate->logit, candidate->token);
  }
  return true;
}

galop_status_t decode_token(model_t *model, int32_t token, int position, candidate_t *best) {
  gpu_t *gpu = model->state;
  decode_t *k = &gpu->decode;
  k->position = position;
  k->rope = model->rope;
  for (uint32_t block = 0; block < gpu->decode_launch.grid[0]; block++)
    k->candidates[block].token = -1;
  galop_status_t status = k->comm.size == model->worker->workers
                              ? launch(model, token, 0, k->last_step + 1)
                              : launch_in_parts(model, token);
  if (status != GALOP_OK) {
    k->comm.watch->abandoned = 1;
    return status;
  }
  /* Waiting for the stream is slower, so it is kept for a long token, and for the NaN that an
   * abandoned one gives. */
  if (collect(gpu, best) && best->logit != INFINITY)
    return GALOP_OK;
  GALOP_TRY(galop_device_comm_sync(gpu->device_comm, model->worker->stream));
  collect(gpu, best); /* all have arrived */
  return GALOP_OK;
}
