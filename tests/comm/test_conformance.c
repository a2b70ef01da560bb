#include "check.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static galop_ref_t *call(galop_session_t *session, const char *name, const galop_value_t *args,
                         size_t count) {
  galop_ref_t *result = call_module(session, TEST_FOLDER "/conformance.so", name, args, count);
  assert_ok(galop_session_sync(session, GALOP_ALL_WORKERS));
  return result;
}

static void conform(galop_session_t *session, int64_t largest, bool in_group, const char *backend) {
  int64_t seed = galop_session_workers(session) + 100 * test_uses_processes();
  galop_ref_t *result =
      call(session, "conform", ARGS(galop_int(seed), galop_int(largest), galop_bool(in_group)));
  assert_text_on(session, result, 0, backend);
  assert_ok(galop_session_close(session));
}

static const char *default_backend(void) {
  if (strstr(test_variant(), "nccl") && !strstr(test_variant(), "auto") &&
      !strstr(test_variant(), "strict"))
    return "nccl";
  return test_device().device_type == kDLCUDA ? "cuda" : "shm";
}

static int variant_ranks(void) {
  return (int)strtol(strrchr(test_variant(), '-') + 1, NULL, 10);
}

#define RANKS(prefix)                                                                              \
  prefix "-1 " prefix "-2 " prefix "-3 " prefix "-4 " prefix "-5 " prefix "-6 " prefix             \
         "-7 " prefix "-8 "

TEST_ON(ranks,
        RANKS("thread") RANKS("process")
            RANKS("gpu-thread") "gpu-process-2 gpu-process-3 gpu-nccl-1 gpu-nccl-2 gpu-nccl-4") {
  int ranks = variant_ranks();
  conform(open_session(ranks, 1, 0), ranks <= 4 ? INT64_MAX : 524290, false, default_backend());
}

TEST_ON(posted_operations,
        "thread-1 thread-2 thread-heavy-5 process-3 openmpi-3 mpich-apart-3 ucx-3 "
        "gpu-thread-1 gpu-thread-3 gpu-process-2 gpu-nccl-2 gpu-openmpi-2 "
        "standin2-nccl-2 standin4-nccl-thread-3") {
  galop_session_t *session = open_session(variant_ranks(), 1, 30);
  call(session, "posted", NO_ARGS);
  if (variant_ranks() > 1) { /* a recovery leaves nothing of them to be matched later */
    call(session, "leave_posted", NO_ARGS);
    assert_ok(galop_session_recover(session));
    call(session, "posted", NO_ARGS);
  }
  assert_ok(galop_session_close(session));
}

/* Short enough for compute-sanitizer. */
TEST_ON(moderate_sizes, "gpu-process") {
  conform(open_session(2, 1, 0), 150002, false, "cuda");
}

TEST_ON(small_on_our_kernels_and_large_on_nccl, "gpu-nccl-auto") {
  setenv("GALOP_NCCL_BYTES", "4096", 1);
  conform(open_session(2, 1, 0), 70000, false, "cuda");
}

static const char *network_backend(void) {
  return strstr(test_variant(), "ucx") ? "ucx" : "mpi";
}

TEST_ON(gpus_across_hosts, "gpu-openmpi gpu-mpich-nccl-auto gpu-openmpi-nccl-strict gpu-ucx") {
  conform(open_session(2, 1, 0), 70000, false,
          strstr(test_variant(), "nccl") ? "nccl" : network_backend());
}

TEST_ON(gpus_of_one_mpi_host, "gpu-openmpi-together") {
  conform(open_session(2, 1, 0), 4098, false, "cuda");
}

TEST_ON(a_graph_replays_with_new_inputs_and_a_late_rank,
        "gpu-thread-2 gpu-thread-3 gpu-thread-8 gpu-process-2 gpu-nccl-2 gpu-nccl-auto-2") {
  const long all = 1112; /* 1000 are launches of the graph */
  /* Processes take turns on a shared GPU, so their rounds are slow. */
  long rounds = test_uses_processes() ? size_of_run(30, all) : all;
  galop_session_t *session = open_session(variant_ranks(), 1, size_of_run(30, 200));
  call(session, "replay", ARGS(galop_int(rounds)));
  assert_ok(galop_session_close(session));
}

TEST_ON(hosts, "openmpi-1 openmpi-2 openmpi-3 openmpi-together-3 openmpi-dealt-7 "
               "mpich-2 mpich-4 mpich-apart-5 ucx-1 ucx-2 ucx-3 ucx-together-3 ucx-apart-4 "
               "ucx-heavy-8 ucx-heavy-10 ucx-fours-heavy-8 ucx-fours-heavy-11") {
  int ranks = variant_ranks();
  bool on_one_host = ranks == 1 || strstr(test_variant(), "together");
  conform(open_session(ranks, 1, 0), ranks <= 4 ? INT64_MAX : 524290, false,
          on_one_host ? "shm" : network_backend());
}

TEST_ON(groups_across_hosts, "openmpi ucx") {
  conform(open_session(6, 2, 0), 70000, true, network_backend());
}

TEST_ON(pairs_of_a_job_so_large_that_a_piece_fills_their_window, "ucx-apart-heavy") {
  galop_session_t *s = open_session(60, 30, 0);
  galop_ref_t *sum = builtin(s, "allreduce_sum", ARGS(galop_object(ramp(s, 400000))));
  galop_value_t got;
  assert_ok(galop_session_get(s, sum, 59, &got));
  const galop_tensor_t *tensor = until_the_end(got.as.object);
  assert_true(((const float *)tensor->dl.data)[399999] == 580 + 590 + 2 * 399999);
}

TEST_ON(groups_within_hosts, "mpich") {
  conform(open_session(4, 2, 0), 70000, true, "shm");
}

TEST_ON(groups, "thread process gpu-thread") {
  conform(open_session(6, 2, 0), 70000, true, default_backend());
}

TEST_ON(groups_on_nccl, "gpu-nccl") {
  conform(open_session(4, 2, 0), 130, true, "nccl");
}

TEST_ON(many_ranks_with_smaller_slots, "thread-heavy") {
  conform(open_session(40, 1, 0), 16386, false, "shm");
}

TEST_ON(instruction_sets, "portable avx2 avx512") {
  galop_device_info_t cpu = {.struct_size = sizeof cpu};
  setenv("GALOP_CPU", test_variant(), 1);
  assert_ok(galop_device_describe(CPU, &cpu));
  if (strcmp(cpu.features, test_variant()) != 0)
    skip_because("this CPU lacks that instruction set");
  conform(open_session(2, 1, 0), 150002, false, "shm");
  conform(open_session(3, 1, 0), 150002, false, "shm");
}

TEST_ON(when_the_kernel_stops_allowing_single_copies, "process") {
  galop_session_t *session = open_session(3, 1, 0);
  if (!int_on(session, probe(session, "forbid_pulling_on", ARGS(galop_int(1))), 1))
    skip_because("this kernel has no seccomp filters");
  conform(session, 262144, false, "shm");
}

TEST_ON(gpu_tensors_through_the_host, "gpu") {
  galop_session_options_t options = {
      .struct_size = sizeof options, .workers = 3, .device_type = kDLCUDA, .backend = "shm"};
  galop_session_t *session;
  assert_ok(galop_session_create(&options, &session));
  conform(until_the_end(session), 70000, false, "shm");
}

static size_t shared_bytes(void) {
  FILE *maps = fopen("/proc/self/maps", "r");
  size_t total = 0;
  for (char line[512], *end; maps && fgets(line, sizeof line, maps);) {
    size_t start = strtoull(line, &end, 16);
    total += strstr(line, "memfd:galop") ? strtoull(end + 1, NULL, 16) - start : 0;
  }
  if (maps)
    fclose(maps);
  return total;
}

static void check_large(int workers, int64_t bytes) {
  galop_session_t *session = open_session(workers, 1, 0);
  galop_ref_t *x;
  size_t before = shared_bytes();
  assert_ok(galop_session_empty(session, GALOP_INT64, 1, (int64_t[]){bytes / 8}, &x));
  call(session, "large", ARGS(galop_object(until_the_end(x))));
  assert_in_range(before, 1, 8 << 20);
  assert_int_equal(shared_bytes(), before);
}

TEST_ON(a_message_larger_than_the_caches, MODES_AND_DEVICES " gpu-nccl" NETWORKS) {
  check_large(3, (40 << 20) + 8);
}

TEST_ON(a_pair_across_hosts_moves_more_than_its_window_in_the_longest_fragments, "ucx mpich") {
  check_large(2, (20 << 20) + 8);
}

TEST_ON(a_message_over_4_gib, "thread-heavy process-heavy gpu-thread-heavy") {
  if (sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE) < 14L << 30)
    skip_because("this host has less than 14 GiB of memory");
  check_large(2, (4L << 30) + 8000);
}
