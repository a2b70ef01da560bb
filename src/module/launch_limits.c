#include "module/launch_limits.h"

#include "base/error.h"

#include <inttypes.h>

typedef struct limit {
  const char *what, *whose;
  uint64_t value;
  int most; /* 0 if the driver does not say */
} limit_t;

static int of_kernel(CUfunction function, int gpu, CUfunction_attribute attribute) {
  int value = 0;
  CUDA_RESULT(gpu, cuFuncGetAttribute, &value, attribute, function);
  return value;
}

void launch_limits_explain(const galop_launch_t *launch, CUfunction function, int gpu) {
#define OF_GPU(attribute) cuda_supports(gpu, CU_DEVICE_ATTRIBUTE_##attribute)
  const uint32_t *grid = launch->grid, *block = launch->block;
  uint64_t threads = (uint64_t)block[0] * block[1] * block[2];
  int fixed_bytes = of_kernel(function, gpu, CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES);
  const limit_t limits[] = {
      {"the grid's x", "the", grid[0], OF_GPU(MAX_GRID_DIM_X)},
      {"the grid's y", "the", grid[1], OF_GPU(MAX_GRID_DIM_Y)},
      {"the grid's z", "the", grid[2], OF_GPU(MAX_GRID_DIM_Z)},
      {"the block's x", "the", block[0], OF_GPU(MAX_BLOCK_DIM_X)},
      {"the block's y", "the", block[1], OF_GPU(MAX_BLOCK_DIM_Y)},
      {"the block's z", "the", block[2], OF_GPU(MAX_BLOCK_DIM_Z)},
      {"the block's count of threads", "the", threads, OF_GPU(MAX_THREADS_PER_BLOCK)},
      {"the block's count of threads", "with its registers and launch bounds this kernel's",
       threads, of_kernel(function, gpu, CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK)},
      {fixed_bytes ? "static plus dynamic shared memory" : "shared memory", "the",
       (uint64_t)launch->shared_bytes + (uint64_t)fixed_bytes,
       OF_GPU(MAX_SHARED_MEMORY_PER_BLOCK_OPTIN)}};
  for (const limit_t *limit = limits; limit < limits + LENGTH(limits); limit++)
    if (limit->most > 0 && limit->value > (uint64_t)limit->most) {
      galop_error_set("%s is %" PRIu64 ", and %s limit on cuda:%d is %d; %s", limit->what,
                      limit->value, limit->whose, gpu, limit->most, galop_error_message());
      return;
    }
}
