/* Ranks that disagree get an error that shows both sides, and the session recovers. */
#include "check.h"

/* A reference that is `first` on worker 0 and `rest` elsewhere. */
static galop_value_t differing(galop_session_t *session, galop_value_t first, galop_value_t rest) {
  galop_ref_t *ref = builtin(session, "identity", ARGS(rest));
  assert_ok(galop_session_set(session, ref, 0, first));
  return galop_object(ref);
}

static galop_value_t tensor(galop_session_t *session, galop_value_t shape, galop_value_t dtype) {
  return galop_object(builtin(session, "empty", ARGS(shape, dtype)));
}

static void expect(galop_session_t *session, galop_status_t status, const char *one,
                   const char *other) {
  assert_fails(galop_session_sync(session, GALOP_ALL_WORKERS), status, one);
  assert_fails(galop_session_sync(session, GALOP_ALL_WORKERS), status, other);
  assert_ok(galop_session_recover(session));
  galop_ref_t *sum = builtin(session, "allreduce_sum", ARGS(galop_object(ramp(session, 2))));
  assert_floats(session, sum, 1, 30, 33);
}

#define F32 galop_dtype(GALOP_FLOAT32)
#define WORLD galop_bool(false)
#define SUM galop_int(GALOP_SUM)

TEST_ON(on_count_dtype_reduction_or_root, MODES_AND_DEVICES " gpu-nccl" NETWORKS) {
  galop_session_t *s = open_session(3, 1, 30);
  galop_value_t x = tensor(s, differing(s, SHAPE(8), SHAPE(100000)), F32);
  builtin(s, "allreduce", ARGS(x, SUM, WORLD, x));
  expect(s, GALOP_ERR_MISMATCH, "rank 0 called allreduce(sum, 8 of float32", "100000 of float32");

  x = tensor(s, SHAPE(8), differing(s, galop_dtype(GALOP_INT32), F32));
  builtin(s, "allreduce", ARGS(x, SUM, WORLD, x));
  expect(s, GALOP_ERR_MISMATCH, "8 of int32", "8 of float32");

  x = tensor(s, SHAPE(8), F32);
  builtin(s, "allreduce", ARGS(x, differing(s, galop_int(GALOP_MAX), SUM), WORLD, x));
  expect(s, GALOP_ERR_MISMATCH, "allreduce(max", "allreduce(sum");

  builtin(s, "broadcast", ARGS(x, WORLD, x, differing(s, galop_int(0), galop_int(2))));
  expect(s, GALOP_ERR_MISMATCH, "root 0", "root 2");
}

/* Each count takes another way across hosts. */
static void disagree_on_the_way(int workers) {
  galop_session_t *s = open_session(workers, 1, 1000);
  const int64_t counts[][2] = {{8, 300000}, {300000, 8}, {300000, 20000}, {20000, 300000}};
  for (size_t i = 0; i < COUNT_OF(counts); i++)
    for (int first = 0; first < workers; first += workers > 2 ? 2 : 1) { /* a whole host differs */
      galop_ref_t *shape = builtin(s, "identity", ARGS(SHAPE(counts[i][0])));
      for (int worker = first; worker < first + (workers > 2 ? 2 : 1); worker++)
        assert_ok(galop_session_set(s, shape, worker, SHAPE(counts[i][1])));
      galop_value_t x = tensor(s, galop_object(shape), F32);
      builtin(s, "allreduce", ARGS(x, SUM, WORLD, x));
      assert_fails(galop_session_sync(s, GALOP_ALL_WORKERS), GALOP_ERR_MISMATCH,
                   "300000 of float32");
      assert_ok(galop_session_recover(s));
    }
  assert_floats(s, builtin(s, "allreduce_sum", ARGS(galop_object(ramp(s, 1)))), 1,
                (float)(5 * workers * (workers - 1)));
}

TEST_ON(on_the_way_between_two_ranks, "mpich ucx") {
  disagree_on_the_way(2);
}

TEST_ON(on_the_way_among_three_hosts, "mpich ucx") {
  disagree_on_the_way(6);
}

TEST_ON(on_the_operation, MODES_AND_DEVICES NETWORKS) {
  galop_session_t *s = open_session(3, 1, 30);
  galop_value_t x = tensor(s, SHAPE(8), F32);
  call_on(s, 0, "barrier", NO_ARGS);
  call_on(s, 1, "broadcast", ARGS(x, WORLD, x));
  call_on(s, 2, "broadcast", ARGS(x, WORLD, x));
  expect(s, GALOP_ERR_MISMATCH, "rank 0 called barrier", "called broadcast(8 of float32, root 0");
}

TEST_ON(on_uneven_counts, "thread process gpu-thread" NETWORKS) {
  galop_session_t *s = open_session(3, 1, 30);
  galop_value_t part = tensor(s, SHAPE(2), F32), whole = tensor(s, SHAPE(6), F32);
  builtin(s, "allgather", ARGS(part, WORLD, whole, differing(s, SHAPE(2, 1, 3), SHAPE(2, 2, 2))));
  expect(s, GALOP_ERR_MISMATCH, "the count of part 1", "1 on rank 0");

  builtin(s, "all_to_all",
          ARGS(whole, WORLD, tensor(s, SHAPE(6), F32), differing(s, SHAPE(2, 1, 3), SHAPE(2, 2, 2)),
               SHAPE(2, 2, 2)));
  expect(s, GALOP_ERR_MISMATCH, "rank 0 sends", "which expects 2");
}

TEST_ON(between_a_send_and_its_receive,
        MODES_AND_DEVICES " gpu-nccl standin4-nccl-thread" NETWORKS) {
  galop_session_t *s = open_session(3, 1, 30);
  galop_value_t x = tensor(s, differing(s, SHAPE(8), SHAPE(9)), F32);
  builtin(s, "send_recv", ARGS(x, WORLD, x, galop_int(0), galop_int(2)));
  expect(s, GALOP_ERR_MISMATCH, "send(8 of float32, to rank 2", "recv(9 of float32, from rank 0");
}

TEST_ON(ranks_that_wait_for_each_other_are_told_at_once, MODES " mpich-together") {
  galop_session_t *s = open_session(3, 1, 200);
  galop_value_t x = tensor(s, SHAPE(8), F32);
  call_on(s, 0, "recv_from_worker", ARGS(x, galop_int(1)));
  call_on(s, 1, "allreduce", ARGS(x, SUM, WORLD, x));
  call_on(s, 2, "allreduce", ARGS(x, SUM, WORLD, x));
  expect(s, GALOP_ERR_MISMATCH, "rank 0 called recv(8 of float32", "rank 1 called allreduce(sum");

  galop_value_t large = tensor(s, SHAPE(1 << 20), F32);
  for (int worker = 0; worker < 3; worker++)
    call_on(s, worker, "send_to_worker", ARGS(large, galop_int((worker + 1) % 3)));
  expect(s, GALOP_ERR_MISMATCH, "wait for each other", "rank 2 called send(1048576 of float32");
}

TEST_ON(wrong_arguments_are_refused, "thread") {
  galop_session_t *s = open_session(3, 1, 30);
  galop_value_t x = tensor(s, SHAPE(4), F32), y = tensor(s, SHAPE(11), F32);
  builtin(s, "allgather", ARGS(x, WORLD, y));
  expect(s, GALOP_ERR_ARGUMENT, "allgather: the recv tensor has 11 elements", "12 are needed");
  builtin(s, "scatter", ARGS(y, WORLD, x));
  expect(s, GALOP_ERR_ARGUMENT, "worker 0: scatter: the send tensor has 11", "12 are needed");
  builtin(s, "all_to_all", ARGS(y, WORLD, y));
  expect(s, GALOP_ERR_ARGUMENT, "cannot divide 11 elements among 3 ranks", "give counts");
  builtin(s, "allreduce", ARGS(x, galop_int(8), WORLD, x));
  expect(s, GALOP_ERR_ARGUMENT, "unknown reduction 8", "7 xor");
  builtin(s, "allreduce_xor", ARGS(x));
  expect(s, GALOP_ERR_ARGUMENT, "float32 has no reduction 'xor'", "sum, prod, min, max, avg");
  builtin(s, "allreduce", ARGS(x, SUM, WORLD, tensor(s, SHAPE(4), galop_dtype(GALOP_INT32))));
  expect(s, GALOP_ERR_ARGUMENT, "int32", "float32");
  builtin(s, "allreduce_max", ARGS(tensor(s, SHAPE(4), galop_dtype(GALOP_DTYPE(kDLComplex, 64)))));
  expect(s, GALOP_ERR_ARGUMENT, "complex64 has no reduction 'max'", "it has sum, prod, avg");
  builtin(s, "allreduce", ARGS(x, SUM, WORLD, x, y));
  expect(s, GALOP_ERR_ARGUMENT, "allreduce", "the scale has 11 elements");
  galop_value_t integers = tensor(s, SHAPE(4), galop_dtype(GALOP_INT32));
  builtin(s, "allreduce", ARGS(integers, SUM, WORLD, integers, galop_float(0.5)));
  expect(s, GALOP_ERR_ARGUMENT, "a scale for int32", "not float64");
  builtin(s, "broadcast", ARGS(x, WORLD, x, galop_int(3)));
  expect(s, GALOP_ERR_ARGUMENT, "broadcast", "no rank 3 among 3");
  builtin(s, "broadcast", ARGS(galop_none(), WORLD, x));
  expect(s, GALOP_ERR_ARGUMENT, "worker 0", "needs a send tensor");
  builtin(s, "allgather", ARGS(x, WORLD, y, SHAPE(4, -1, 8)));
  expect(s, GALOP_ERR_ARGUMENT, "rank 1", "out of range");
  builtin(s, "allgather", ARGS(x, WORLD, y, SHAPE(4, 7)));
  expect(s, GALOP_ERR_ARGUMENT, "a list of 2", "3 ranks");
  call_on(s, 0, "recv_from_worker0", ARGS(x));
  expect(s, GALOP_ERR_ARGUMENT, "rank 0", "its own peer");
}

TEST_ON(wrong_arguments_of_the_norm_are_refused, "thread") {
  galop_session_t *s = open_session(3, 1, 30);
  galop_value_t x = tensor(s, SHAPE(8), F32), y = tensor(s, SHAPE(8), F32),
                epsilon = galop_float(0);
  galop_value_t weight = tensor(s, SHAPE(4), F32),
                bytes = tensor(s, SHAPE(8), galop_dtype(GALOP_UINT8));
  builtin(s, "allreduce_rms_norm", ARGS(x, y, tensor(s, SHAPE(3), F32), epsilon, WORLD, x));
  expect(s, GALOP_ERR_ARGUMENT, "8 elements are not rows", "of 3 weights");
  builtin(s, "allreduce_rms_norm", ARGS(x, y, tensor(s, SHAPE(0), F32), epsilon, WORLD, x));
  expect(s, GALOP_ERR_ARGUMENT, "weights", "not 0");
  builtin(s, "allreduce_rms_norm", ARGS(x, weight, weight, epsilon, WORLD, x));
  expect(s, GALOP_ERR_ARGUMENT, "the residual tensor has 4 elements", "8 are needed");
  builtin(s, "allreduce_rms_norm", ARGS(x, y, weight, epsilon, WORLD, tensor(s, SHAPE(4), F32)));
  expect(s, GALOP_ERR_ARGUMENT, "has 4 elements", "8 are needed");
  builtin(s, "allreduce_rms_norm", ARGS(x, y, weight, epsilon, WORLD, y));
  expect(s, GALOP_ERR_ARGUMENT, "the residual", "overlaps");
  builtin(s, "allreduce_rms_norm", ARGS(x, y, bytes, epsilon, WORLD, x));
  expect(s, GALOP_ERR_ARGUMENT, "the weight tensor is uint8", "bfloat16");
  builtin(s, "allreduce_rms_norm", ARGS(x, y, weight, galop_float(-1), WORLD, x));
  expect(s, GALOP_ERR_ARGUMENT, "epsilon is -1", "negative");
}
