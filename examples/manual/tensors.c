/* A tensor, a view of it, and memory that is not Galop's. */
#include "check.h"

int main(void) {
  float numbers[] = {1, 2, 3, 4, 5, 6};
  int64_t shape[] = {2, 3};
  DLTensor mine = {numbers, {kDLCPU, 0}, 2, GALOP_FLOAT32, shape, NULL, 0};

  galop_tensor_t *matrix, *row;
  check(galop_tensor_create(GALOP_FLOAT32, 2, shape, NULL, NULL, &matrix));
  check(galop_tensor_copy(&matrix->dl, &mine, NULL));
  check(galop_tensor_view(matrix, 3 * sizeof(float), GALOP_FLOAT32, 1, &shape[1], &row));
  galop_release(matrix); /* the view keeps the memory */

  const float *x = galop_tensor_data(&row->dl);
  printf("%g %g %g\n", x[0], x[1], x[2]); /* 4 5 6 */
  galop_release(row);
  return 0;
}
