/* Reads what the last of three workers needs of a matrix, from the folder `checkpoint`. */
#include "check.h"

#include <inttypes.h>

int main(void) {
  int workers = 3, rank = 2;

  galop_weights_t *weights;
  const galop_weight_info_t *info;
  galop_slice_t columns;
  galop_tensor_t *part;
  check(galop_weights_open("checkpoint", &weights));
  check(galop_weights_find(weights, "model.layers.0.self_attn.o_proj.weight", &info));
  check(galop_slice_split(1, info->shape[1], 64, workers, rank, &columns));
  check(galop_weights_read(weights, info->name, &columns, NULL, NULL, &part));

  printf("columns %" PRId64 " to %" PRId64 "\n", columns.begin, columns.end);
  check(galop_npy_write("part.npy", &part->dl));
  galop_release(part);
  galop_release(weights);
  return 0;
}
