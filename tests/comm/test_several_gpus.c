/* Hosts with several GPUs, under the stand-in driver and its NCCL. */
#include "comm/cuda/protocol.h"
#include "ranks.h"
#include "stand_in.h"

#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

static const char *expected_backend, *expected_reason;
static double timeout = 20;

static void check_choice(galop_comm_t *comm, int rank) {
  galop_comm_choice_t choice = {.struct_size = sizeof choice};
  assert_ok(galop_comm_explain(comm, "allreduce", GALOP_UINT8, 100, GALOP_SUM, &choice));
  if (strcmp(choice.backend, expected_backend) != 0 || !strstr(choice.reason, expected_reason))
    assert_ok(GALOP_FAIL(GALOP_ERR_FUNCTION, "%s: %s", choice.backend, choice.reason));
  if (strcmp(choice.backend, "cuda") == 0) /* whose kernels do not run here */
    return;
  galop_stream_t *stream;
  galop_tensor_t *x;
  assert_ok(galop_stream_create(test_device(), &stream));
  assert_ok(galop_tensor_create(GALOP_UINT8, 1, (int64_t[]){100}, NULL, stream, &x));
  assert_ok(galop_fill(x->dl.data, 3, 100, stream));
  assert_ok(galop_comm_allreduce(comm, &x->dl, &x->dl, GALOP_SUM, stream));
  assert_ok(galop_comm_sync(comm, stream));
  assert_filled(x->dl.data, (uint8_t)(3 * galop_comm_size(comm)), 100, stream);
  release_all(x, stream);
}

static void assert_choice(int ranks, const char *backend, const char *reason) {
  expected_backend = backend;
  expected_reason = reason;
  on_threads(ranks, timeout, check_choice);
}

TEST_ON(our_kernels_need_nvlink_beyond_two_gpus, "standin4") {
  need_nccl();
  assert_choice(4, "cuda", "latency");
  setenv("STAND_IN_LINKS", "bridges", 1);
  assert_choice(4, "nccl", "NVLink");
  setenv("STAND_IN_LINKS", "pcie", 1);
  assert_choice(2, "cuda", "latency");
  setenv("GALOP_NCCL_BYTES", "4096", 1);
  assert_choice(3, "cuda", "latency");
}

TEST_ON(without_peer_access_nccl_serves, "standin2 standin8") {
  setenv("STAND_IN_LINKS", "none", 1);
  need_nccl();
  assert_choice(stand_in_gpus(), "nccl", "no cuda: rank 0: cannot reach");
}

TEST_ON(an_nccl_that_cannot_use_pools_is_passed_over, "standin2") {
  setenv("STAND_IN_NCCL", "old", 1);
  need_nccl();
  assert_choice(2, "cuda", "nccl.so is NCCL 2.27; install NCCL 2.28");
}

TEST_ON(a_driver_too_old_for_our_kernels_leaves_the_way_through_the_host, "standin2") {
  setenv("STAND_IN_DRIVER", "11080", 1);
  assert_fails(galop_comm_backend_check("cuda"), GALOP_ERR_UNAVAILABLE, "is for CUDA 11.8, and");
  assert_choice(2, "shm", "update the driver");
  assert_int_equal(DRIVER(stand_in_count)("cuModuleLoadDataEx", ANY_GPU), 0);
}

TEST_ON(an_nccl_that_cannot_connect_is_found_out_before_it_is_chosen, "standin4") {
  setenv("STAND_IN_LINKS", "pcie", 1);
  setenv("STAND_IN_NCCL", "unconnected", 1);
  need_nccl();
  assert_choice(3, "cuda", "no nccl: rank 0: ncclAllReduce: refused");
}

static void reduce_small_then_large(galop_comm_t *comm, int rank) {
  galop_comm_choice_t choice = {.struct_size = sizeof choice};
  galop_stream_t *stream;
  galop_tensor_t *x;
  assert_ok(galop_stream_create(test_device(), &stream));
  assert_ok(galop_tensor_create(GALOP_UINT8, 1, (int64_t[]){8192}, NULL, stream, &x));
  DLTensor small = {x->dl.data, x->dl.device, 1, GALOP_UINT8, .shape = (int64_t[]){8}};
  assert_ok(galop_comm_allreduce(comm, &small, &small, GALOP_SUM, stream));
  bool has_started = DRIVER(stand_in_count)("cuLaunchHostFunc", rank); /* as its calls are */
  assert_ok(has_started ? GALOP_FAIL(GALOP_ERR_STATE, "NCCL has started") : GALOP_OK);
  assert_ok(galop_fill(x->dl.data, 3, 8192, stream));
  assert_ok(galop_comm_allreduce(comm, &x->dl, &x->dl, GALOP_SUM, stream));
  assert_ok(galop_comm_explain(comm, "allreduce", GALOP_UINT8, 8192, GALOP_SUM, &choice));
  assert_ok(strcmp(choice.backend, expected_backend) == 0
                ? GALOP_OK
                : GALOP_FAIL(GALOP_ERR_FUNCTION, "%s", choice.reason));
  assert_filled(x->dl.data, strcmp(expected_backend, "nccl") == 0 ? 6 : 3, 8192, stream);
  release_all(x, stream);
}

TEST_ON(nccl_starts_at_the_first_large_tensor_and_may_still_be_passed_over, "standin2") {
  setenv("GALOP_NCCL_BYTES", "4096", 1);
  need_nccl();
  setenv("STAND_IN_NCCL", "unconnected", 1);
  expected_backend = "cuda";
  on_threads(2, timeout, reduce_small_then_large);
  unsetenv("STAND_IN_NCCL");
  expected_backend = "nccl";
  on_threads(2, timeout, reduce_small_then_large);
}

static void find_nothing_arrived(int gpu, void **parameters) {
  const team_t *team = *parameters;
  team->report->cause = CAUSE(VERDICT_UNREACHED, !team->rank);
}

TEST_ON(where_peer_transfers_are_lost_nccl_is_not_tried_on_the_same_path, "standin2") {
  setenv("STAND_IN_LINKS", "lossy", 1);
  need_nccl();
  DRIVER(stand_in_replace_kernel)("galop_probe_check", find_nothing_arrived);
  assert_choice(2, "shm", "did not arrive; no nccl: it would take the same path");
  setenv("NCCL_P2P_DISABLE", "1", 1);
  assert_choice(2, "nccl", "did not arrive");
}

/* With more ranks than our kernels take, nothing else has tried the links. */
TEST_ON(an_nccl_that_loses_data_is_passed_over, "standin9") {
  setenv("STAND_IN_LINKS", "lossy", 1);
  need_nccl();
  timeout = 6;
  assert_choice(9, "shm", "test transfer has not finished");
}

static _Atomic bool is_watching;
static _Atomic int launches[8];

/* The last rank is slow to launch anything. */
static int delay_last_rank(const char *call, int gpu) {
  if (is_watching && gpu >= 0 && strncmp(call, "cuLaunch", strlen("cuLaunch")) == 0) {
    sleep_seconds(gpu == stand_in_gpus() - 1 ? 0.03 : 0);
    launches[gpu]++;
  }
  return 0;
}

static void check_peers_have_launched(galop_comm_t *comm, int rank) {
  galop_stream_t *stream;
  galop_tensor_t *x;
  int last = galop_comm_size(comm) - 1;
  assert_ok(galop_stream_create(test_device(), &stream));
  assert_ok(galop_tensor_create(GALOP_FLOAT32, 1, (int64_t[]){16}, NULL, stream, &x));
  assert_ok(galop_comm_barrier(comm));
  is_watching = true;
  assert_ok(galop_comm_allreduce(comm, &x->dl, &x->dl, GALOP_SUM, stream));
  int on_return = launches[last];
  assert_ok(galop_comm_barrier(comm));
  bool all_had_launched = on_return > 0 && on_return == launches[last];
  assert_ok(all_had_launched ? GALOP_OK : GALOP_FAIL(GALOP_ERR_STATE, "rank %d left early", rank));
  assert_ok(galop_comm_barrier(comm));
  is_watching = false;
  release_all(x, stream);
}

/* Or it could enter cuMemFree, which waits for its kernel and may hold up the peer's launch. */
TEST_ON(no_thread_leaves_a_collective_before_its_peers_have_launched,
        "standin2 standin8 standin2-nccl standin4-nccl") {
  if (strstr(test_variant(), "nccl"))
    need_nccl();
  DRIVER(stand_in_intercept)(delay_last_rank);
  on_threads(stand_in_gpus(), timeout, check_peers_have_launched);
}

static size_t free_memory(void) {
  galop_resource_t *plain;
  assert_ok(galop_plain_resource_create(test_device(), &plain));
  size_t available = stats_of(plain).available_bytes;
  release_all(plain);
  return available;
}

static void measure_communicators(galop_comm_t *comm, int rank) {
  galop_stream_t *stream;
  galop_tensor_t *x;
  galop_comm_t *second;
  assert_ok(galop_stream_create(test_device(), &stream));
  assert_ok(galop_tensor_create(GALOP_UINT8, 1, (int64_t[]){4 << 20}, NULL, stream, &x));
  size_t before = free_memory();
  assert_ok(galop_comm_split(comm, 0, 0, &second));
  DLTensor row = {x->dl.data, x->dl.device, 1, GALOP_UINT8, .shape = (int64_t[]){65536}};
  assert_ok(galop_comm_allreduce(second, &row, &row, GALOP_SUM, stream));
  assert_ok(before - free_memory() == 2 * MIB ? GALOP_OK : GALOP_ERR_MEMORY);
  assert_ok(galop_comm_barrier(comm)); /* or a peer's large message could come first */
  assert_ok(galop_comm_allreduce(second, &x->dl, &x->dl, GALOP_SUM, stream));
  assert_ok(before - free_memory() > 16 * MIB ? GALOP_OK : GALOP_ERR_MEMORY);
  release_all(second, x, stream);
}

TEST_ON(a_communicator_takes_one_page_until_a_large_message_comes, "standin2 standin8") {
  on_threads(stand_in_gpus(), timeout, measure_communicators);
}
