/* What a call on GPU tensors does to its caller's thread and stream, in graphs and outside. */
#include "ranks.h"

#include <string.h>
#include <sys/mman.h>

#define RANKS "gpu-thread gpu-forked"
#define BYTES(data, count)                                                                         \
  (&(DLTensor){(char *)(data), test_device(), 1, GALOP_UINT8,                                      \
               .shape = (int64_t[]){(int64_t)(count)}})

enum { SMALL = 100, LARGE = (9 << 20) + 5 };

/* Shared by all ranks of a case. */
static _Atomic bool *flags;

static void run(int size, double timeout, body_t *body) {
  flags = mmap(NULL, 4096, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
  on_ranks(size, timeout, body);
}

static void await_flag(int which) {
  for (double began = seconds_now(); !flags[which]; sleep_seconds(0.001))
    assert_ok(seconds_now() < began + 30 ? GALOP_OK : GALOP_FAIL(GALOP_ERR_TIMEOUT, "no flag"));
}

static galop_stream_t *new_stream(void) {
  galop_stream_t *stream;
  assert_ok(galop_stream_create(test_device(), &stream));
  return stream;
}

static galop_stream_t *borrowed(const galop_stream_t *stream) {
  galop_stream_t *wrapper;
  assert_ok(galop_stream_borrow(test_device(), galop_stream_handle(stream), &wrapper));
  return wrapper;
}

static galop_tensor_t *filled(size_t bytes, int byte, galop_stream_t *stream) {
  galop_tensor_t *x;
  assert_ok(galop_tensor_create(GALOP_UINT8, 1, &(int64_t){(int64_t)bytes}, NULL, stream, &x));
  assert_ok(galop_fill(x->dl.data, (uint8_t)byte, bytes, stream));
  assert_ok(galop_stream_sync(stream, 0));
  return x;
}

static void add_up(galop_comm_t *comm, const galop_tensor_t *x, galop_stream_t *stream) {
  assert_ok(galop_comm_allreduce(comm, &x->dl, &x->dl, GALOP_SUM, stream));
}

static galop_op_t transfer(galop_comm_t *comm, bool sends, const DLTensor *tensor, int peer,
                           galop_stream_t *stream) {
  return (galop_op_t){sizeof(galop_op_t),
                      comm,
                      sends ? GALOP_OP_SEND : GALOP_OP_RECV,
                      .send = sends ? tensor : NULL,
                      .recv = sends ? NULL : tensor,
                      .stream = stream,
                      .root = peer};
}

/* Rank 1 makes its first call only once rank 0 has returned from its last. */
static void call_before_the_peer(galop_comm_t *comm, int rank) {
  galop_stream_t *stream = new_stream();
  galop_tensor_t *small = filled(SMALL, 1, stream), *large = filled(LARGE, 2, stream);
  galop_tensor_t *parts = filled(SMALL, rank, stream), *passed = filled(LARGE, 7 + rank, stream);
  const int64_t counts[2][2] = {{30, 70}, {70, 30}};
  if (rank == 1)
    await_flag(0);
  add_up(comm, small, stream);
  add_up(comm, large, stream);
  assert_ok(
      galop_comm_all_to_all(comm, &parts->dl, &parts->dl, counts[rank], counts[rank], stream));
  assert_ok((rank ? galop_comm_recv : galop_comm_send)(comm, &passed->dl, !rank, stream));
  flags[0] = true;
  assert_ok(galop_comm_sync(comm, NULL));
  assert_filled(small->dl.data, 2, SMALL, stream);
  assert_filled(large->dl.data, 4, LARGE, stream);
  assert_filled((char *)parts->dl.data + (rank ? 0 : 30), !rank, 70, stream);
  assert_filled(passed->dl.data, 7, LARGE, stream);
  release_all(small, large, parts, passed, stream);
}

TEST_ON(a_process_does_not_wait_for_a_late_peer, "gpu-forked") {
  run(2, 60, call_before_the_peer);
}

/* These bytes mark an empty place in a lane, and a word that stands for another. */
static void pass_sentinels(galop_comm_t *comm, int rank) {
  const uint64_t words[] = {0xfdfdfdfdfdfdfdfd, 0xfdfdfdfdfdfdfdfc, 0xfdfdfdfd00000000,
                            0xfdfdfdfdfdfdfdfd, 0xfdfdfdfdfdfdfdfc, 0xfdfdfdfdfdfdfdfc};
  uint64_t found[3][COUNT_OF(words)];
  galop_stream_t *stream = new_stream();
  galop_tensor_t *x = filled(sizeof found, 0, stream);
  DLTensor own = {x->dl.data, test_device(), 1, GALOP_FLOAT32,
                  .shape = (int64_t[]){sizeof words / 4}};
  DLTensor all = own;
  all.shape = (int64_t[]){sizeof found / 4};
  own.byte_offset = (size_t)rank * sizeof words;
  assert_ok(galop_copy((char *)x->dl.data + own.byte_offset, words, sizeof words, stream));
  galop_graph_t *graph;
  assert_ok(galop_graph_begin(stream)); /* since plain calls on one GPU use no lanes */
  for (int round = 0; round < 3; round++) {
    assert_ok(galop_comm_allreduce(comm, &own, &own, GALOP_MAX, stream));
    assert_ok(galop_comm_allgather(comm, &own, &all, NULL, stream));
  }
  assert_ok(galop_graph_end(stream, &graph));
  assert_ok(galop_graph_launch(graph, stream));
  assert_ok(galop_copy(found, x->dl.data, sizeof found, stream));
  assert_ok(galop_comm_sync(comm, stream));
  for (int peer = 0; peer < 3; peer++)
    assert_ok(memcmp(found[peer], words, sizeof words) != 0 ? GALOP_ERR_MISMATCH : GALOP_OK);
  release_all(graph, x, stream);
}

TEST_ON(data_may_look_like_a_sentinel, "gpu-thread") {
  run(3, 30, pass_sentinels);
}

static void swap_with_neighbours(galop_comm_t *comm, size_t bytes, int messages,
                                 galop_stream_t *stream) {
  enum { MOST = 40 };
  int rank = galop_comm_rank(comm), size = galop_comm_size(comm), before = (rank + size - 1) % size;
  galop_tensor_t *out[MOST], *in[MOST];
  galop_op_t ops[2 * MOST];
  for (int i = 0; i < messages; i++) {
    out[i] = filled(bytes + i, 10 * rank + i, stream);
    in[i] = filled(bytes + i, 0xff, stream);
    ops[i] = transfer(comm, true, &out[i]->dl, (rank + 1) % size, stream);
    ops[messages + i] = transfer(comm, false, &in[i]->dl, before, stream);
  }
  assert_ok(galop_comm_post(ops, 2 * messages, 0, NULL));
  assert_ok(galop_comm_sync(comm, stream));
  for (int i = 0; i < messages; i++) {
    assert_filled(in[i]->dl.data, (uint8_t)(10 * before + i), bytes + i, stream);
    release_all(out[i], in[i]);
  }
}

static void send_first_in_groups(galop_comm_t *comm, int rank) {
  galop_stream_t *stream = new_stream();
  swap_with_neighbours(comm, LARGE, 2, stream);
  swap_with_neighbours(comm, 16370, 40, stream); /* more than a launch takes, in both slot sizes */
  release_all(stream);
}

TEST_ON(grouped_transfers_advance_together, RANKS) {
  run(3, 60, send_first_in_groups);
}

static void use_the_default_stream(galop_comm_t *comm, int rank) {
  galop_stream_t *stream = borrowed(NULL), *own = new_stream();
  galop_tensor_t *small = filled(SMALL, 1, stream), *large = filled(LARGE, 1, stream);
  for (int round = 0; round < 2; round++) {
    add_up(comm, small, stream);
    add_up(comm, large, stream);
  }
  assert_filled(small->dl.data, 9, SMALL, stream);
  assert_filled(large->dl.data, 9, LARGE, stream);
  swap_with_neighbours(comm, LARGE, 1, stream);

  galop_graph_t *graph;
  assert_ok(galop_graph_begin(own));
  add_up(comm, small, own);
  assert_ok(galop_graph_end(own, &graph));
  assert_ok(galop_comm_barrier(comm));
  assert_fails(galop_graph_launch(graph, stream), GALOP_ERR_ARGUMENT, "a stream of its own");
  release_all(graph, small, large, stream, own);
}

TEST_ON(threads_may_share_a_stream_outside_graphs, "gpu-thread") {
  run(3, 30, use_the_default_stream);
}

/* To a second wrapper of the stream, the capture is another library's. */
static galop_graph_t *capture_as_another_library(galop_comm_t *comm, const galop_tensor_t *small,
                                                 const galop_tensor_t *large,
                                                 galop_stream_t *stream) {
  galop_stream_t *wrapper = borrowed(stream);
  galop_graph_t *graph;
  int rank = galop_comm_rank(comm);
  assert_ok(galop_graph_begin(stream));
  add_up(comm, small, wrapper);
  add_up(comm, large, wrapper);
  assert_ok((rank ? galop_comm_recv : galop_comm_send)(comm, &large->dl, !rank, wrapper));
  add_up(comm, small, wrapper);
  assert_ok(galop_graph_end(stream, &graph));
  release_all(wrapper);
  return graph;
}

/* Rank 0's stream is held, so its later call on another could overtake the earlier. */
static void mix_graphs_and_streams(galop_comm_t *comm, int rank) {
  galop_stream_t *first = new_stream(), *second = new_stream();
  galop_tensor_t *small = filled(SMALL, 1, first), *large = filled(LARGE, 1, first);
  galop_tensor_t *plain = filled(SMALL, 1, first);
  galop_graph_t *graph = capture_as_another_library(comm, small, large, first);
  for (int round = 0; round < 2; round++) {
    assert_ok(galop_comm_barrier(comm));
    if (rank == 0)
      delay_stream(first);
    for (int turn = 0; turn < 2; turn++) {
      galop_stream_t *stream = turn ? second : first, *wrapper = borrowed(stream);
      if (turn == round)
        assert_ok(galop_graph_launch(graph, stream));
      else
        add_up(comm, plain, wrapper);
      release_all(wrapper);
    }
    assert_ok(galop_comm_sync(comm, NULL));
  }
  assert_filled(small->dl.data, 16, SMALL, first);
  assert_filled(large->dl.data, 4, LARGE, first);
  assert_filled(plain->dl.data, 4, SMALL, first);
  release_all(graph, small, large, plain, first, second);
}

TEST_ON(foreign_graphs_and_plain_calls_keep_their_order_on_any_streams, RANKS) {
  run(2, 30, mix_graphs_and_streams);
}

static void call_with_other_lengths(galop_comm_t *comm, int rank) {
  size_t bytes = rank ? SMALL : strstr(test_variant(), "large") ? LARGE : SMALL + 1;
  galop_stream_t *stream = new_stream();
  galop_tensor_t *x = filled(bytes, 1, stream);
  galop_graph_t *graph;
  galop_stream_t *wrapper = borrowed(stream);
  assert_ok(galop_graph_begin(stream)); /* in which threads do not meet either */
  add_up(comm, x, wrapper);
  assert_ok(galop_graph_end(stream, &graph));
  assert_ok(galop_comm_barrier(comm));
  assert_ok(galop_graph_launch(graph, stream));
  assert_filled(x->dl.data, 0xff, bytes, stream);
  assert_fails(galop_comm_status(comm), GALOP_ERR_MISMATCH, "called allreduce(sum, 100 of uint8");
  release_all(graph, x, wrapper, stream);
}

TEST_ON(kernels_that_disagree_leave_poison, RANKS " gpu-thread-large gpu-forked-large") {
  run(2, 60, call_with_other_lengths);
}

static void call_with_other_counts(galop_comm_t *comm, int rank) {
  galop_stream_t *stream = new_stream();
  galop_tensor_t *x = filled(SMALL, 1, stream), *y = filled(SMALL, 1, stream);
  const int64_t counts[] = {40 + rank, 60 - rank};
  assert_ok(galop_comm_barrier(comm));
  galop_status_t status =
      strstr(test_variant(), "all_to_all")
          ? galop_comm_all_to_all(comm, &x->dl, &y->dl, counts, counts, stream)
          : galop_comm_allgather(comm, BYTES(x->dl.data, counts[rank]), &y->dl, counts, stream);
  assert_ok(status);
  assert_filled(y->dl.data, 0xff, SMALL, stream);
  assert_fails(galop_comm_status(comm), GALOP_ERR_MISMATCH, "the counts of ranks");
  release_all(x, y, stream);
}

TEST_ON(kernels_compare_uneven_counts, "gpu-forked gpu-forked-all_to_all") {
  run(2, 60, call_with_other_counts);
}

/* Rank 1 never calls, and rank 0 is in a plain wait for its stream. */
static void wait_in_vain(galop_comm_t *comm, int rank) {
  bool aborts = strstr(test_variant(), "abort"), leaves = strstr(test_variant(), "leave");
  if (rank == 1) {
    await_flag(0);
    if (aborts)
      galop_comm_abort(comm, "on purpose");
    if (!leaves)
      await_flag(1);
    return;
  }
  galop_stream_t *stream = new_stream();
  galop_tensor_t *x = filled(SMALL, 1, stream), *y = filled(SMALL, 1, stream);
  if (strstr(test_variant(), "recv"))
    assert_ok(galop_comm_recv(comm, &x->dl, 1, stream));
  else
    add_up(comm, x, stream);
  add_up(comm, y, stream);
  flags[0] = true;
  assert_ok(galop_stream_sync(stream, 20));
  assert_filled(x->dl.data, 0xff, SMALL, stream);
  assert_filled(y->dl.data, 0xff, SMALL, stream);
  assert_fails(galop_comm_status(comm),
               aborts   ? GALOP_ERR_CANCELLED
               : leaves ? GALOP_ERR_PEER_LOST
                        : GALOP_ERR_TIMEOUT,
               aborts ? "on purpose" : "rank 1 has ");
  flags[1] = true;
  release_all(x, y, stream);
}

TEST_ON(a_stream_that_waits_in_vain_is_released,
        "gpu-forked-abort gpu-forked-leave gpu-forked-late gpu-forked-recv-abort "
        "gpu-forked-recv-leave gpu-forked-recv-late") {
  run(2, strstr(test_variant(), "late") ? 8 : 200, wait_in_vain);
}
