/* The nccl back end's life, over the stand-in NCCL. */
#include "ranks.h"

#if GALOP_WITH_CUDA
#include <cuda.h>

enum { BYTES = 200000 }; /* more than a send can buffer */

typedef struct rig {
  galop_stream_t *stream;
  galop_tensor_t *x, *y;
} rig_t;

static rig_t open_rig(uint8_t byte) {
  rig_t r;
  assert_ok(galop_stream_create(test_device(), &r.stream));
  assert_ok(galop_tensor_create(GALOP_UINT8, 1, (int64_t[]){BYTES}, NULL, r.stream, &r.x));
  assert_ok(galop_tensor_create(GALOP_UINT8, 1, (int64_t[]){BYTES}, NULL, r.stream, &r.y));
  assert_ok(galop_fill(r.x->dl.data, byte, BYTES, r.stream));
  return r;
}

static void close_rig(const rig_t *r) {
  release_all(r->x, r->y, r->stream);
}

static galop_op_t op_of(galop_comm_t *comm, galop_op_kind_t kind, int peer, const rig_t *r) {
  return (galop_op_t){sizeof(galop_op_t),
                      comm,
                      kind,
                      .send = kind == GALOP_OP_RECV ? NULL : &r->x->dl,
                      .recv = kind == GALOP_OP_SEND ? NULL : &r->y->dl,
                      .stream = r->stream,
                      .root = peer};
}

static void run_on_threads(int size, body_t *body) {
  need_nccl();
  on_threads(size, 20, body);
}

static void nap_long(void *unused) {
  sleep_seconds(2.5);
}

static void release_with_work_queued(galop_comm_t *world, int rank) {
  rig_t r = open_rig(3);
  galop_comm_t *comm;
  assert_ok(galop_comm_split(world, 0, 0, &comm));
  if (rank == 1)
    assert_ok(galop_stream_call(r.stream, nap_long, NULL));
  assert_ok(galop_comm_allreduce(comm, &r.x->dl, &r.y->dl, GALOP_SUM, r.stream));
  galop_release(comm);
  assert_filled(r.y->dl.data, 6, BYTES, r.stream);
  close_rig(&r);
}

TEST_ON(releasing_lets_queued_work_finish, "standin2-nccl-heavy") {
  run_on_threads(2, release_with_work_queued);
}

static void sum_once(galop_comm_t *comm, int rank) {
  rig_t r = open_rig(3);
  assert_ok(galop_comm_allreduce(comm, &r.x->dl, &r.y->dl, GALOP_SUM, r.stream));
  assert_filled(r.y->dl.data, 6, BYTES, r.stream);
  close_rig(&r);
}

/* The stand-in aborts a process that exits during ncclCommDestroy. */
TEST_ON(an_exit_waits_for_a_slow_close, "standin2-nccl-heavy") {
  setenv("STAND_IN_NCCL", "slow", 1);
  run_on_threads(2, sum_once);
}

static void abort_and_go_on(galop_comm_t *world, int rank) {
  static _Atomic bool open;
  rig_t r = open_rig(3);
  galop_comm_t *comm, *survivors;
  assert_ok(galop_comm_split(world, 0, 0, &comm));
  if (rank == 2)
    close_gate(r.stream, &open);
  assert_ok(galop_comm_allreduce(comm, &r.x->dl, &r.y->dl, GALOP_SUM, r.stream));
  assert_ok(galop_comm_barrier(world));
  if (rank == 2) {
    galop_comm_abort(comm, "enough");
  } else {
    assert_filled(r.y->dl.data, 0xff, BYTES, r.stream);
    assert_fails(galop_comm_status(comm), GALOP_ERR_CANCELLED, "enough");
    assert_ok(galop_comm_subset(comm, (int[]){0, 1}, 2, &survivors));
    assert_ok(galop_comm_allreduce(survivors, &r.x->dl, &r.y->dl, GALOP_SUM, r.stream));
    assert_filled(r.y->dl.data, 6, BYTES, r.stream);
    galop_release(survivors);
  }
  assert_ok(galop_comm_barrier(world));
  open = true;
  assert_ok(galop_comm_allreduce(world, &r.x->dl, &r.y->dl, GALOP_SUM, r.stream));
  assert_filled(r.y->dl.data, 9, BYTES, r.stream);
  galop_release(comm);
  close_rig(&r);
}

TEST_ON(an_abort_poisons_and_stays_in_its_communicator, "standin4-nccl") {
  run_on_threads(3, abort_and_go_on);
}

static void exchange_every_way(galop_comm_t *comm, int rank) {
  rig_t r = open_rig((uint8_t)(1 + rank));
  galop_op_t ops[] = {op_of(comm, GALOP_OP_SEND, !rank, &r), op_of(comm, GALOP_OP_RECV, !rank, &r)};
  for (int alone = 0; alone < 4; alone++) { /* a bit for each rank that posts them one by one */
    galop_request_t *requests[2];
    assert_ok(galop_fill(r.y->dl.data, 0, BYTES, r.stream));
    if (alone >> rank & 1) {
      for (int i = 0; i < 2; i++)
        assert_ok(galop_comm_post(&ops[i], 1, 0, &requests[i]));
      for (int i = 0; i < 2; i++)
        assert_ok(galop_request_wait(requests[i]));
      release_all(requests[0], requests[1]);
    } else {
      assert_ok(galop_comm_post(ops, 2, 0, NULL));
    }
    assert_filled(r.y->dl.data, (uint8_t)(1 + !rank), BYTES, r.stream);
  }
  close_rig(&r);
}

TEST_ON(grouped_transfers_and_lone_ones_match_each_other, "standin2-nccl") {
  run_on_threads(2, exchange_every_way);
}

static void replay_in_another_librarys_graph(galop_comm_t *comm, int rank) {
  rig_t r = open_rig(0);
  CUstream stream = galop_stream_handle(r.stream);
  galop_stream_t *other;
  assert_ok(galop_stream_create(test_device(), &other));
  CUcontext context;
  CUgraph graph;
  CUgraphExec exec;
  galop_op_t ops[] = {op_of(comm, GALOP_OP_SEND, !rank, &r), op_of(comm, GALOP_OP_RECV, !rank, &r)};
  int failed = DRIVER(cuStreamGetCtx)(stream, &context) || DRIVER(cuCtxSetCurrent)(context) ||
               DRIVER(cuStreamBeginCapture)(stream, CU_STREAM_CAPTURE_MODE_THREAD_LOCAL);
  assert_ok(galop_comm_post(ops, 2, 0, NULL));
  assert_ok(galop_comm_allreduce(comm, &r.y->dl, &r.y->dl, GALOP_SUM, r.stream));
  failed = failed || DRIVER(cuStreamEndCapture)(stream, &graph) ||
           DRIVER(cuGraphInstantiateWithFlags)(&exec, graph, 0) || DRIVER(cuGraphDestroy)(graph);
  for (uint8_t byte = 1; byte < 4 && !failed; byte++) {
    assert_ok(galop_fill(r.x->dl.data, byte + rank, BYTES, r.stream));
    delay_stream(r.stream);
    failed = DRIVER(cuGraphLaunch)(exec, stream);
    assert_ok(galop_comm_allreduce(comm, &r.y->dl, &r.y->dl, GALOP_SUM, other));
    assert_filled(r.y->dl.data, 2 * (2 * byte + 1), BYTES, other);
  }
  assert_ok(failed || DRIVER(cuGraphExecDestroy)(exec) ? GALOP_ERR_DEVICE : GALOP_OK);
  galop_release(other);
  close_rig(&r);
}

TEST_ON(anyones_graph_holds_its_calls_in_order_with_plain_ones, "standin2-nccl") {
  run_on_threads(2, replay_in_another_librarys_graph);
}

TEST_ON(one_thread_drives_all_ranks, "standin4") {
  enum { SIZE = 4 };
  galop_comm_t *comms[SIZE];
  DLDevice devices[SIZE];
  rig_t rigs[SIZE];
  galop_op_t ops[2 * SIZE];
  need_nccl();
  for (int rank = 0; rank < SIZE; rank++) {
    use_gpu_of_rank(rank);
    devices[rank] = test_device();
    rigs[rank] = open_rig((uint8_t)rank);
  }
  assert_ok(galop_comm_create_all(SIZE, devices, "nccl", 20, comms));
  for (int rank = 0; rank < SIZE; rank++)
    ops[rank] = op_of(comms[rank], GALOP_OP_ALLREDUCE, 0, &rigs[rank]);
  assert_ok(galop_comm_post(ops, SIZE, 0, NULL));
  for (int rank = 0; rank < SIZE; rank++) {
    assert_filled(rigs[rank].y->dl.data, 6, BYTES, rigs[rank].stream);
    ops[rank] = op_of(comms[rank], GALOP_OP_SEND, (rank + SIZE - 1) % SIZE, &rigs[rank]);
    ops[SIZE + rank] = op_of(comms[rank], GALOP_OP_RECV, (rank + 1) % SIZE, &rigs[rank]);
  }
  assert_ok(galop_comm_post(ops, 2 * SIZE, 0, NULL));
  for (int rank = 0; rank < SIZE; rank++) {
    assert_filled(rigs[rank].y->dl.data, (rank + 1) % SIZE, BYTES, rigs[rank].stream);
    galop_release(comms[rank]);
    close_rig(&rigs[rank]);
  }
}
#endif
