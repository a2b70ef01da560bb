#include "comm/cuda/kernels.h"

#include "base/error.h"
#include "device/cuda_driver.h"
#include "device/device.h"

#include <galop/kernel.h>

/* From kernels/entries.cu, embedded by the build. */
extern const char collectives_image[], collectives_image_end[];

#define BY_TYPE(X, name) X(name "_float32"), X(name "_float16"), X(name "_bfloat16")
#define BY_RANKS(name) name "_2", name "_4", name "_8"
#define ALONE(name) name

static const char *const names[] = {"galop_lanes",
                                    "galop_chunks",
                                    "galop_bulk",
                                    "galop_norm",
                                    "galop_stage",
                                    "galop_collect",
                                    "galop_transfers",
                                    "galop_note_replay",
                                    "galop_local_reduce",
                                    "galop_scale",
                                    "galop_probe_write",
                                    "galop_probe_check",
                                    BY_TYPE(ALONE, "galop_norm"),
                                    BY_TYPE(BY_RANKS, "galop_one_shot"),
                                    BY_TYPE(BY_RANKS, "galop_fused"),
                                    BY_TYPE(BY_RANKS, "galop_short_sum"),
                                    BY_TYPE(BY_RANKS, "galop_one_row"),
                                    BY_TYPE(BY_RANKS, "galop_two_rows"),
                                    BY_TYPE(BY_RANKS, "galop_bulk")};
_Static_assert(LENGTH(names) == KERNEL_COUNT, "in the order of kernel_id_t");

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static galop_module_t *module;
static galop_kernel_t *kernels[KERNEL_COUNT];
static _Atomic bool is_loaded[MAX_GPUS];

kernel_id_t kernel_version(kernel_id_t tuned, number_t number, int ranks) {
  int type = number == NUMBER_FLOAT32 ? 0 : number == NUMBER_FLOAT16 ? 1 : 2;
  return tuned + (tuned == TUNED_NORM ? type : type * RANK_BOUNDS + (ranks > 2) + (ranks > 4));
}

static galop_status_t load(DLDevice device) {
  size_t bytes = (uintptr_t)collectives_image_end - (uintptr_t)collectives_image;
  GALOP_TRY(cuda_check_driver());
  if (!module)
    GALOP_TRY(galop_cuda_module_create(collectives_image, bytes, &module));
  for (int id = 0; id < KERNEL_COUNT; id++) {
    if (!kernels[id])
      GALOP_TRY(galop_module_kernel(module, names[id], &kernels[id]));
    GALOP_TRY(galop_kernel_preload(kernels[id], device));
  }
  is_loaded[device.device_id] = true;
  return GALOP_OK;
}

galop_status_t kernels_load(DLDevice device) {
  pthread_mutex_lock(&lock);
  galop_status_t status = is_loaded[device.device_id] ? GALOP_OK : load(device);
  pthread_mutex_unlock(&lock);
  return status;
}

galop_status_t kernels_launch(kernel_id_t id, size_t blocks, int threads, const void *argument,
                              galop_stream_t *stream) {
  if (!is_loaded[stream->device.device_id]) /* under a back end that can do without them */
    GALOP_TRY(kernels_load(stream->device));
  galop_launch_t launch = {.struct_size = sizeof launch,
                           .grid = {(uint32_t)MIN(blocks, INT32_MAX)},
                           .block = {(uint32_t)threads}};
  return galop_kernel_launch(kernels[id], &launch, (void *[]){(void *)argument}, stream);
}

static size_t row_bytes(const norm_t *norm) {
  return norm->width * (size_t)(norm->number == NUMBER_FLOAT32 ? 4 : 2);
}

bool norm_is_aligned(const norm_t *norm) {
  uintptr_t pointers = (uintptr_t)norm->sum | (uintptr_t)norm->residual | (uintptr_t)norm->out;
  return (pointers | row_bytes(norm)) % VECTOR_BYTES == 0 &&
         (uintptr_t)norm->weight % NORM_WORD_BYTES == 0;
}

int norm_threads(const norm_t *norm) {
  return (int)MIN(round_up(divide_up(row_bytes(norm), VECTOR_BYTES), WARP_THREADS), BLOCK_THREADS);
}

galop_status_t norm_on_gpu(const norm_t *norm, galop_stream_t *stream) {
  kernel_id_t id =
      norm_is_aligned(norm) ? kernel_version(TUNED_NORM, norm->number, 1) : KERNEL_NORM;
  return norm->rows ? kernels_launch(id, norm->rows, norm_threads(norm), norm, stream) : GALOP_OK;
}
