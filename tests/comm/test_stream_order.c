/* A communicator that is used on several streams. */
#include "ranks.h"

static _Atomic bool gate_is_open;

/* Rank 0's second kernel could otherwise run first, and meet its peer's first. */
static void reduce_on_two_streams(galop_comm_t *comm, int rank) {
  galop_stream_t *streams[2];
  galop_tensor_t *x[2];
  for (int i = 0; i < 2; i++) {
    assert_ok(galop_stream_create(test_device(), &streams[i]));
    assert_ok(galop_tensor_create(GALOP_UINT8, 1, (int64_t[]){8}, NULL, streams[i], &x[i]));
    assert_ok(galop_fill(x[i]->dl.data, (uint8_t)(10 * i + rank + 1), 8, streams[i]));
  }
  if (rank == 0)
    close_gate(streams[0], &gate_is_open);
  for (int i = 0; i < 2; i++)
    assert_ok(galop_comm_allreduce(comm, &x[i]->dl, &x[i]->dl, GALOP_SUM, streams[i]));
  sleep_seconds(0.2);
  gate_is_open = true;
  assert_ok(galop_comm_sync(comm, streams[1]));
  assert_filled(x[0]->dl.data, 3, 8, streams[0]);
  assert_filled(x[1]->dl.data, 23, 8, streams[1]);
  release_all(x[0], x[1], streams[0], streams[1]);
}

TEST_ON(collectives_on_different_streams_run_in_the_order_of_their_calls, "gpu") {
  on_threads(2, 60, reduce_on_two_streams);
}
