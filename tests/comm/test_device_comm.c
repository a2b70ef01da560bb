/* The allreduce inside a kernel, with the kernel in device_comm.cu. */
#include "ranks.h"

#include <math.h>
#include <stdlib.h>

enum { PAIRS = 1000, ROWS = 200, FLOATS = 2 * PAIRS * ROWS, BLOCK = 256 };

typedef struct rank {
  galop_stream_t *stream;
  galop_kernel_t *kernel;
  galop_device_comm_t *device_comm;
  galop_tensor_t *rows;
  float *host;
} rank_t;

/* The magnitudes vary, so that the order of a sum shows in its bits. */
static rank_t open_rank(galop_comm_t *comm) {
  rank_t r = {.host = malloc(FLOATS * sizeof(float))};
  galop_module_t *module;
  unsigned seed = (unsigned)galop_comm_rank(comm) + 1;
  for (int i = 0; i < FLOATS; i++)
    r.host[i] = ldexpf((float)(rand_r(&seed) - RAND_MAX / 2), rand_r(&seed) % 16);
  assert_ok(galop_stream_create(test_device(), &r.stream));
  assert_ok(galop_module_load(TEST_FOLDER "/device_comm.ptx", &module));
  assert_ok(galop_module_kernel(module, "sum_rows", &r.kernel));
  assert_ok(galop_kernel_preload(r.kernel, test_device()));
  assert_ok(galop_tensor_create(GALOP_FLOAT32, 1, (int64_t[]){FLOATS}, NULL, r.stream, &r.rows));
  assert_ok(galop_copy(r.rows->dl.data, r.host, FLOATS * sizeof(float), r.stream));
  assert_ok(galop_device_comm_create(comm, PAIRS, &r.device_comm));
  galop_release(module);
  return r;
}

static void launch(const rank_t *r) {
  galop_launch_t how = {.struct_size = sizeof how, .grid = {PAIRS / BLOCK + 1}, .block = {BLOCK}};
  void *args[] = {(void *)galop_device_comm_view(r->device_comm), &r->rows->dl.data, &(int){ROWS}};
  assert_ok(galop_kernel_launch(r->kernel, &how, args, r->stream));
}

static void read_rows(const rank_t *r, float *to) {
  assert_ok(galop_copy(to, r->rows->dl.data, FLOATS * sizeof(float), r->stream));
  assert_ok(galop_stream_sync(r->stream, 20));
}

static void close_rank(rank_t *r) {
  release_all(r->device_comm, r->rows, r->kernel, r->stream);
  free(r->host);
}

static void sum_both_ways(galop_comm_t *comm, int rank) {
  rank_t r = open_rank(comm);
  float *got = malloc(FLOATS * sizeof(float));
  DLTensor *expected = HOST(r.host, GALOP_FLOAT32, FLOATS);
  assert_ok(galop_comm_allreduce(comm, expected, expected, GALOP_SUM, NULL));
  launch(&r);
  assert_ok(galop_comm_barrier(comm));
  assert_ok(galop_device_comm_sync(r.device_comm, r.stream));
  read_rows(&r, got);
  assert_memory_equal(got, r.host, FLOATS * sizeof(float));
  assert_ok(galop_comm_barrier(comm));
  free(got);
  close_rank(&r);
}

TEST_ON(a_kernel_sums_to_the_bits_of_an_allreduce, "gpu") {
  for (int size = 1; size <= GALOP_DEVICE_MAX_RANKS; size++)
    on_threads(size, 20, sum_both_ways);
}

static _Atomic bool has_given_up;

static void leave_rank_0_waiting(galop_comm_t *comm, int rank) {
  rank_t r = open_rank(comm);
  if (rank == 0) {
    launch(&r);
    read_rows(&r, r.host); /* by its own means, so the kernel alone ends the wait */
    for (int i = 0; i < FLOATS; i++)
      assert_true(isnan(r.host[i]));
    assert_fails(galop_device_comm_sync(r.device_comm, r.stream), GALOP_ERR_TIMEOUT,
                 "a kernel of rank 0 gave up");
    has_given_up = true;
  }
  while (!has_given_up)
    sleep_seconds(0.01);
  close_rank(&r);
}

TEST_ON(a_kernel_whose_peer_never_sends_gives_nan_and_an_error, "gpu") {
  on_threads(2, 3, leave_rank_0_waiting);
}

static void ask_without_a_gpu(galop_comm_t *comm, int rank) {
  galop_device_comm_t *device_comm;
  assert_fails(galop_device_comm_create(comm, PAIRS, &device_comm), GALOP_ERR_ARGUMENT,
               "needs a communicator with a GPU");
}

TEST(a_communicator_of_cpus_is_refused) {
  on_threads(1, 20, ask_without_a_gpu);
}
