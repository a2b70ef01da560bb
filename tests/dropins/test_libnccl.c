/* Galop's libnccl, with one thread that drives all ranks. The stand-in driver runs no kernels, so
 * there the data goes through the host. With "hosts" it goes through the stand-in NCCL, whose calls
 * to itself AddressSanitizer would send to ours. */
#include "check.h"

TEST_ON(rows_are_reduced_in_order, DEVICES) {
  const float rows[3][4] = {{1e8f, 1, 2}, {1, 1, 3}, {-1e8f, 1, 4}};
  float sums[3];
  galop_stream_t *stream = open_stream();
  galop_resource_t *resource = open_plain_resource();
  char *memory = take(resource, 2 * sizeof rows, stream);
  int64_t shape[] = {3, 3}, strides[] = {4, 1};
  DLTensor from = {memory, test_device(), 2, GALOP_FLOAT32, shape, strides, 0};
  DLTensor to = {memory + sizeof rows, test_device(), 1, GALOP_FLOAT32, shape, NULL, 0};
  assert_ok(galop_copy(memory, rows, sizeof rows, stream));
  assert_ok(galop_reduce_rows(&to, &from, GALOP_SUM, stream));
  assert_ok(galop_copy(sums, to.data, sizeof sums, stream));
  assert_ok(galop_stream_sync(stream, 0));
  assert_memory_equal(sums, ((float[]){0, 3, 9}), sizeof sums);
  from.strides = NULL;
  assert_fails(galop_reduce_rows(&to, &from, GALOP_SUM, stream), GALOP_ERR_ARGUMENT, "of 16 bytes");
  assert_ok(galop_free(resource, memory, 2 * sizeof rows, stream));
}

#ifdef WITH_NCCL_HEADER
#include "comm/cuda/protocol.h"
#include "stand_in.h"

#include <cuda.h>
#include <math.h>
#include <nccl.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>

#define ONE_HOST "standin4 gpu"
/* NOLINTNEXTLINE(bugprone-macro-parentheses) */
#define EACH(rank) for (int rank = 0; rank < RANKS; rank++)

enum { RANKS = 4, COUNT = 3, ALL = RANKS * COUNT };

static ncclComm_t comms[RANKS];
static galop_stream_t *streams[RANKS];
static float *inputs[RANKS], *outputs[RANKS];

static void check_result(ncclResult_t got, ncclResult_t wanted, const char *fragment, int line) {
  const char *message = ncclGetLastError(NULL);
  if (got != wanted || !strstr(message, fragment))
    fail_status(GALOP_FAIL((int)got, "%s", message), (int)wanted, fragment, __FILE__, line);
}

#define assert_result(call, wanted, fragment) check_result(call, wanted, fragment, __LINE__)
#define assert_nccl(call) assert_result(call, ncclSuccess, "")

#define IN_GROUP(call)                                                                             \
  do {                                                                                             \
    assert_nccl(ncclGroupStart());                                                                 \
    EACH(r) assert_nccl(call);                                                                     \
    assert_nccl(ncclGroupEnd());                                                                   \
  } while (0)

/* The stand-in NCCL has no groups that span ranks, and none of its calls blocks. */
#define IN_TURN(call) EACH(r) assert_nccl((make_current(r), call))

#define BUFFERS(r) inputs[r], outputs[r], COUNT, ncclFloat
#define ON(r) comms[r], galop_stream_handle(streams[r])

static int gpu_of(int rank) {
  return stand_in_gpus() ? rank : 0;
}

static void make_current(int rank) {
  void *driver = dlopen("libcuda.so.1", RTLD_NOW);
  __typeof__(cuDevicePrimaryCtxRetain) *retain = dlsym(driver, "cuDevicePrimaryCtxRetain");
  __typeof__(cuCtxSetCurrent) *set = dlsym(driver, "cuCtxSetCurrent");
  CUcontext context;
  assert_int_equal(retain(&context, gpu_of(rank)) || set(context), 0);
}

static float input(int rank, int index) {
  return (float)(100 * rank + index);
}

static float sum(int index) {
  return (float)(600 + RANKS * index);
}

static void prepare(void) {
  setenv("NCCL_SOCKET_IFNAME", "lo", 1);
  setenv("GALOP_TIMEOUT", "20", 1);
  if (stand_in_gpus())
    setenv("GALOP_BACKEND", strstr(test_variant(), "strict") ? "strict" : "shm", 1);
  EACH(r) {
    float values[2 * ALL] = {0};
    for (int i = 0; i < ALL; i++)
      values[i] = input(r, i);
    use_gpu_of_rank(gpu_of(r));
    streams[r] = open_stream();
    make_current(r);
    assert_nccl(ncclMemAlloc((void **)&inputs[r], sizeof values));
    outputs[r] = inputs[r] + ALL;
    assert_ok(galop_copy(inputs[r], values, sizeof values, streams[r]));
    assert_ok(galop_stream_sync(streams[r], 0));
  }
}

static ncclUniqueId id;

static void *join_as_first(void *unused) {
  make_current(0);
  assert_nccl(ncclCommInitRank(&comms[0], RANKS, id, 0));
  return NULL;
}

/* Rank 0 names its host, and has said so once both ends of its connection are open. */
static pthread_t start_other_host(void) {
  pthread_t thread;
  int before = open_descriptors();
  setenv("NCCL_HOSTID", "first", 1);
  assert_int_equal(pthread_create(&thread, NULL, join_as_first, NULL), 0);
  while (open_descriptors() < before + 2)
    sleep_seconds(0.001);
  setenv("NCCL_HOSTID", "second", 1);
  return thread;
}

static void connect_all(void) {
  prepare();
  assert_nccl(ncclGetUniqueId(&id));
  bool has_hosts = strstr(test_variant(), "hosts");
  pthread_t first = has_hosts ? start_other_host() : 0;
  assert_nccl(ncclGroupStart());
  for (int rank = has_hosts; rank < RANKS; rank++) {
    make_current(rank);
    assert_nccl(ncclCommInitRank(&comms[rank], RANKS, id, rank));
  }
  assert_nccl(ncclGroupEnd());
  if (has_hosts)
    pthread_join(first, NULL);
}

static void leave_all(void) {
  EACH(r) {
    assert_nccl(ncclCommDestroy(comms[r]));
    assert_nccl(ncclMemFree(inputs[r]));
  }
}

static float output(int rank, int index) {
  float value;
  assert_ok(galop_copy(&value, outputs[rank] + index, sizeof value, streams[rank]));
  assert_ok(galop_stream_sync(streams[rank], 0));
  return value;
}

/* `wanted` may use the element's index, `i`. */
#define assert_output(rank, count, wanted)                                                         \
  for (int i = 0; i < (count); i++)                                                                \
  assert_float_equal(output(rank, i), wanted, 0)

TEST_ON(every_collective, ONE_HOST) {
  connect_all();
  IN_GROUP(ncclAllReduce(BUFFERS(r), ncclSum, ON(r)));
  EACH(r) assert_output(r, COUNT, sum(i));
  IN_GROUP(ncclAllReduce(BUFFERS(r), ncclMax, ON(r)));
  EACH(r) assert_output(r, COUNT, input(3, i));
  IN_GROUP(ncclReduce(inputs[r], r == 2 ? outputs[r] : NULL, COUNT, ncclFloat, ncclMin, 2, ON(r)));
  assert_output(2, COUNT, input(0, i));
  IN_GROUP(ncclReduceScatter(BUFFERS(r), ncclSum, ON(r)));
  EACH(r) assert_output(r, COUNT, sum(r * COUNT + i));
  IN_GROUP(ncclAllGather(BUFFERS(r), ON(r)));
  EACH(r) assert_output(r, ALL, input(i / COUNT, i % COUNT));
  IN_GROUP(ncclBroadcast(BUFFERS(r), 1, ON(r)));
  EACH(r) assert_output(r, COUNT, input(1, i));
#if NCCL_VERSION_CODE >= NCCL_VERSION(2, 28, 0)
  IN_GROUP(ncclAlltoAll(BUFFERS(r), ON(r)));
  EACH(r) assert_output(r, ALL, input(i / COUNT, r * COUNT + i % COUNT));
  IN_GROUP(ncclGather(BUFFERS(r), 3, ON(r)));
  assert_output(3, ALL, input(i / COUNT, i % COUNT));
  IN_GROUP(ncclScatter(BUFFERS(r), 2, ON(r)));
  EACH(r) assert_output(r, COUNT, input(2, r * COUNT + i));
#endif
  leave_all();
}

TEST_ON(groups_nest_and_their_transfers_advance_together, ONE_HOST) {
  connect_all();
  assert_result(ncclGroupEnd(), ncclInvalidUsage, "no group to end");
  assert_nccl(ncclGroupStart());
  EACH(r) {
    assert_nccl(ncclGroupStart());
    EACH(peer) assert_nccl(ncclRecv(outputs[r] + peer * COUNT, COUNT, ncclFloat, peer, ON(r)));
    EACH(peer) assert_nccl(ncclSend(inputs[r], COUNT, ncclFloat, peer, ON(r)));
    assert_nccl(ncclGroupEnd());
  }
  EACH(r) assert_output(r, ALL, 0);
  assert_nccl(ncclGroupEnd());
  EACH(r) assert_output(r, ALL, input(i / COUNT, i % COUNT));
  leave_all();
}

TEST_ON(several_hosts_hand_over, "standin4-hosts-heavy") {
  connect_all();
  IN_TURN(ncclAllReduce(BUFFERS(r), ncclSum, ON(r)));
  EACH(r) assert_output(r, COUNT, sum(i));
  EACH(r)
  assert_result(ncclAllReduce(BUFFERS(r), ncclMax, ON(r)), ncclInvalidArgument, "real NCCL");
  leave_all();
}

static void take_the_largest(int gpu, void **parameters) {
  const local_reduce_t *call = *parameters;
  float *out = (float *)call->out;
  for (size_t i = 0; i < call->bytes / sizeof *out; i++) {
    out[i] = 0;
    for (int row = 0; row < call->count; row++)
      out[i] = fmaxf(out[i], ((const float *)(call->inputs + row * call->stride))[i]);
  }
}

/* The stand-in NCCL has no such reduction. With 3 elements, one rank's slice is empty. */
TEST_ON(strict_reductions_only_move_data_through_it, "standin4-hosts-strict-heavy") {
  connect_all();
  DRIVER(stand_in_replace_kernel)("galop_local_reduce", take_the_largest);
  IN_TURN(ncclAllReduce(BUFFERS(r), ncclMax, ON(r)));
  EACH(r) assert_output(r, COUNT, input(3, i));
  IN_TURN(ncclReduceScatter(BUFFERS(r), ncclMax, ON(r)));
  EACH(r) assert_output(r, COUNT, input(3, r * COUNT + i));
  IN_TURN(ncclReduce(inputs[r], r == 2 ? outputs[r] : NULL, ALL, ncclFloat, ncclMax, 2, ON(r)));
  assert_output(2, ALL, input(3, i));
  EACH(r) assert_ok(galop_stream_sync(streams[r], 0));
  leave_all();
}

TEST_ON(a_refused_call_fails_its_group_and_nothing_more, ONE_HOST) {
  connect_all();
  assert_nccl(ncclGroupStart());
  EACH(r) assert_nccl(ncclAllReduce(BUFFERS(r), ncclSum, ON(r)));
  assert_result(ncclBroadcast(BUFFERS(0), RANKS, ON(0)), ncclInvalidArgument, "has no rank 4");
  assert_result(ncclGroupEnd(), ncclInvalidArgument, "has no rank 4");
  EACH(r) assert_output(r, COUNT, 0);
  assert_result(ncclAllReduce(BUFFERS(0), (ncclRedOp_t)9, ON(0)), ncclInvalidArgument,
                "reduction 9");
  assert_result(ncclSend(NULL, 0, (ncclDataType_t)12, 1, ON(0)), ncclInvalidArgument, "type 12");
  IN_GROUP(ncclAllReduce(BUFFERS(r), ncclAvg, ON(r)));
  EACH(r) assert_output(r, COUNT, sum(i) / RANKS);
  leave_all();
  assert_result(ncclCommDestroy(comms[0]), ncclInvalidArgument, "has been destroyed");
}

TEST_ON(premultiplied_sums_outlive_their_operator, "gpu") {
  connect_all();
  assert_nccl(ncclGroupStart());
  EACH(r) {
    ncclRedOp_t op;
    float two = 2;
    assert_nccl(
        r % 2
            ? ncclRedOpCreatePreMulSum(&op, &two, ncclFloat, ncclScalarHostImmediate, comms[r])
            : ncclRedOpCreatePreMulSum(&op, inputs[0] + 2, ncclFloat, ncclScalarDevice, comms[r]));
    assert_nccl(ncclAllReduce(BUFFERS(r), op, ON(r)));
    assert_nccl(ncclRedOpDestroy(op, comms[r]));
  }
  assert_nccl(ncclGroupEnd());
  EACH(r) assert_output(r, COUNT, 2 * sum(i));
  leave_all();
}

TEST_ON(a_group_spans_split_communicators, ONE_HOST) {
  ncclComm_t halves[RANKS];
  int rank, size, gpu;
  connect_all();
  IN_GROUP(ncclCommSplit(comms[r], r == 3 ? NCCL_SPLIT_NOCOLOR : r % 2, -r, &halves[r], NULL));
  assert_null(halves[3]);
  assert_nccl(ncclCommUserRank(halves[2], &rank));
  assert_nccl(ncclCommCount(halves[2], &size));
  assert_nccl(ncclCommCuDevice(halves[2], &gpu));
  assert_true(rank == 0 && size == 2 && gpu == gpu_of(2));
  assert_nccl(ncclGroupStart());
  EACH(r) {
    if (halves[r])
      assert_nccl(ncclAllReduce(BUFFERS(r), ncclSum, halves[r], galop_stream_handle(streams[r])));
    assert_nccl(ncclAllReduce(inputs[r], outputs[r] + COUNT, 1, ncclFloat, ncclSum, ON(r)));
  }
  assert_nccl(ncclGroupEnd());
  assert_output(0, COUNT + 1, i < COUNT ? input(0, i) + input(2, i) : sum(0));
  assert_output(1, COUNT + 1, i < COUNT ? input(1, i) : sum(0));
  EACH(r) assert_nccl(ncclCommDestroy(halves[r]));
  leave_all();
}

TEST_ON(ranks_that_disagree_get_our_error, ONE_HOST) {
  prepare();
  assert_nccl(ncclCommInitAll(comms, RANKS, stand_in_gpus() ? NULL : (int[RANKS]){0}));
  assert_nccl(ncclGroupStart());
  EACH(r) assert_nccl(ncclAllReduce(inputs[r], outputs[r], r ? 3 : 2, ncclFloat, ncclSum, ON(r)));
  ncclGroupEnd(); /* which may know already */
  EACH(r) {
    ncclResult_t result;
    assert_ok(galop_stream_sync(streams[r], 0));
    assert_nccl(ncclCommGetAsyncError(comms[r], &result));
    assert_result(result, ncclInvalidUsage, "ranks disagree");
  }
  leave_all();
}

static void *wait_for_peers(void *result) {
  *(ncclResult_t *)result = ncclAllReduce(BUFFERS(0), ncclSum, ON(0));
  assert_ok(galop_stream_sync(streams[0], 0));
  return NULL;
}

#if NCCL_VERSION_CODE >= NCCL_VERSION(2, 27, 0)
TEST_ON(an_abort_ends_a_wait_and_the_rest_go_on, ONE_HOST) {
  pthread_t thread;
  ncclResult_t result;
  ncclComm_t rest[RANKS] = {0};
  connect_all();
  assert_int_equal(pthread_create(&thread, NULL, wait_for_peers, &result), 0);
  sleep_seconds(0.05);
  assert_nccl(ncclCommAbort(comms[0]));
  pthread_join(thread, NULL);
  assert_nccl(ncclCommGetAsyncError(comms[1], &result));
  assert_result(result, ncclRemoteError, "ncclCommAbort");
  IN_GROUP(r ? ncclCommShrink(comms[r], (int[]){0}, 1, &rest[r], NULL, NCCL_SHRINK_ABORT) : 0);
  EACH(r) {
    assert_nccl(r ? ncclCommDestroy(comms[r]) : ncclSuccess);
    comms[r] = rest[r];
  }
  IN_GROUP(r ? ncclAllReduce(BUFFERS(r), ncclSum, ON(r)) : ncclSuccess);
  assert_output(3, COUNT, sum(i) - input(0, i));
  leave_all();
}
#endif

static ncclResult_t join_two(int second_rank, int second_size) {
  assert_nccl(ncclGetUniqueId(&id));
  assert_nccl(ncclGroupStart());
  assert_nccl(ncclCommInitRank(&comms[0], 3, id, 0));
  assert_nccl(ncclCommInitRank(&comms[1], second_size, id, second_rank));
  ncclResult_t result = ncclGroupEnd();
  assert_nccl(ncclCommAbort(comms[0]));
  assert_nccl(ncclCommAbort(comms[1]));
  return result;
}

TEST_ON(a_meeting_that_fails_says_why, "standin4") {
  ncclComm_t comm;
  prepare();
  assert_result(join_two(0, 3), ncclInvalidUsage, "two ranks have the number 0");
  assert_result(join_two(1, 2), ncclInvalidUsage, "counts 2");
  assert_result(ncclCommInitRank(&comm, 1, id, 0), ncclRemoteError, "an id serves once");
  assert_null(comm);
  assert_result(ncclCommInitRank(&comm, 1, (ncclUniqueId){0}, 0), ncclInvalidArgument,
                "galop nccl");
  setenv("GALOP_TIMEOUT", "0.1", 1);
  assert_nccl(ncclGetUniqueId(&id));
  assert_result(ncclCommInitRank(&comm, 2, id, 1), ncclRemoteError, "rank 0 of 2 has not arrived");
  setenv("GALOP_TIMEOUT", "soon", 1);
  assert_result(ncclCommInitAll(&comm, 1, NULL), ncclInvalidArgument, "GALOP_TIMEOUT is 'soon'");
  setenv("NCCL_SOCKET_IFNAME", "=l", 1);
  assert_result(ncclGetUniqueId(&id), ncclSystemError, "NCCL_SOCKET_IFNAME==l");
  memset(comms, 0, sizeof comms);
  leave_all();
}
#endif
