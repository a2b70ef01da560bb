#include <galop/device_comm.cuh>

/* Sums each row of `rows` in place, a round for each. A thread has one pair of every row. */
extern "C" __global__ void sum_rows(galop_device_view_t view, float2 *rows, int count) {
  int pair = blockIdx.x * blockDim.x + threadIdx.x;
  for (int row = 0; row < count && pair < view.pairs; row++) {
    float2 &own = rows[row * view.pairs + pair], sum[1];
    galop::allreduce_send(view, row + 1, pair, own);
    galop::allreduce_receive(view, row + 1, pair, 1, view.pairs, sum);
    own = sum[0];
  }
}
