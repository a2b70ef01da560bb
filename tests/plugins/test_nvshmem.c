#include "check.h"

#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define REF galop_object
#define PLUGIN TEST_FOLDER "/../galop-nvshmem.so"
#define PROBE TEST_FOLDER "/symmetric_probe.so"
#define F32 galop_dtype(GALOP_FLOAT32)

static galop_ref_t *nvshmem(galop_session_t *s, const char *name, const galop_value_t *args,
                            size_t count) {
  if (access(PLUGIN, F_OK) != 0)
    skip_because("this build found no CUDA toolkit or no NVSHMEM");
  return call_module(s, PLUGIN, name, args, count);
}

static void expect_refusal(galop_session_t *s, galop_status_t status, const char *fragment) {
  assert_fails(galop_session_sync(s, GALOP_ALL_WORKERS), status, fragment);
  assert_ok(galop_session_recover(s));
}

TEST_ON(threads_and_cpus_are_refused, MODES) {
  galop_session_t *s = open_session(2, 1, 0);
  nvshmem(s, "init", NO_ARGS);
  expect_refusal(s, GALOP_ERR_STATE, test_uses_processes() ? "CUDA" : "use process workers");
}

static galop_ref_t *load_kernel(galop_session_t *s, const char *path, const char *name) {
  return call_module(s, PROBE, "load_kernel", ARGS(galop_string(path), galop_string(name)));
}

TEST_ON(two_pes_exchange_data_through_kernels_loaded_before_and_after_init, "gpu-process") {
  galop_device_info_t gpu = {.struct_size = sizeof gpu};
  assert_ok(galop_device_describe(test_device(), &gpu));
  if (strcmp(gpu.features, "sm_90") != 0 || access(PLUGIN, F_OK) != 0)
    skip_because("the test kernel is built only for sm_90, and only with NVSHMEM");
  galop_session_t *s = open_session(2, 1, 30);
  galop_ref_t *kernels[2] = {load_kernel(s, TEST_FOLDER "/nvshmem_ring.cubin", "ring")};
  load_kernel(s, TEST_FOLDER "/kernels.ptx", "scale"); /* one that does not use NVSHMEM */
  nvshmem(s, "init", ARGS(REF(nvshmem(s, "unique_id", NO_ARGS))));
  kernels[1] = load_kernel(s, TEST_FOLDER "/nvshmem_ring.cubin", "ring");
  galop_ref_t *x = nvshmem(s, "empty", ARGS(SHAPE(1), F32));
  for (int i = 0; i < 2; i++) {
    call_module(s, PROBE, "launch", ARGS(REF(kernels[i]), REF(x), galop_int(100L * (i + 1))));
    nvshmem(s, "barrier_all", NO_ARGS);
    assert_floats(s, x, 0, 100.0f * (float)(i + 1) + 1);
    assert_floats(s, x, 1, 100.0f * (float)(i + 1));
  }
  assert_ok(galop_session_set(s, kernels[0], GALOP_ALL_WORKERS, galop_none()));
  assert_ok(galop_session_set(s, x, GALOP_ALL_WORKERS, galop_none()));
  nvshmem(s, "finalize", NO_ARGS);
  assert_ok(galop_session_close(s));
}

TEST_ON(a_second_start_is_refused_and_the_workers_live_on, "gpu-process") {
  galop_session_t *s = open_session(2, 1, 30);
  nvshmem(s, "init", NO_ARGS);
  nvshmem(s, "finalize", NO_ARGS);
  nvshmem(s, "init", NO_ARGS);
  expect_refusal(s, GALOP_ERR_STATE, "only once in a process");
  nvshmem(s, "unique_id", NO_ARGS);
  expect_refusal(s, GALOP_ERR_STATE, "only once in a process");
  assert_floats(s, builtin(s, "allreduce_sum", ARGS(REF(ramp(s, 1)))), 1, 10);
  assert_ok(galop_session_close(s));
}

TEST_ON(a_module_from_a_later_release_is_refused_with_both_versions, "gpu-process") {
  char path[] = "/tmp/galop-later-XXXXXX";
  int fd = mkstemp(path);
  dprintf(fd, ".version 7.0\n.target sm_75\n.address_size 64\n"
              ".visible .const .align 4 .u32 nvshmemi_device_lib_version_d[3] = {3, 99, 1};\n"
              ".visible .const .align 8 .b8 nvshmemi_device_state_d[1024];\n"
              ".visible .entry later() { ret; }\n");
  close(fd);
  galop_session_t *s = open_session(1, 1, 30);
  nvshmem(s, "init", NO_ARGS);
  load_kernel(s, path, "later");
  expect_refusal(s, GALOP_ERR_MISMATCH, "built with NVSHMEM 3.99.1, and /");
  unlink(path);
}

/* Rank 0 is worker 0, and goes on after its session. */
TEST_ON(the_end_of_an_mpi_session_stops_nvshmem, "gpu-openmpi-together") {
  enum { FULLY_INITIALISED = 2 }; /* and above */
  galop_session_t *s = open_session(2, 1, 30);
  nvshmem(s, "init", NO_ARGS);
  nvshmem(s, "empty", ARGS(SHAPE(2), F32));
  assert_ok(galop_session_sync(s, GALOP_ALL_WORKERS));
  int (*status)(void);
  *(void **)&status = dlsym(RTLD_DEFAULT, "nvshmemx_init_status");
  assert_true(status() >= FULLY_INITIALISED);
  assert_ok(galop_session_close(s));
  assert_true(status() < FULLY_INITIALISED);
}

TEST_ON(tensors_are_pooled_and_misuse_never_ends_a_worker, "gpu-process") {
  galop_session_t *s = open_session(2, 1, 30);
  nvshmem(s, "empty", ARGS(SHAPE(2), F32));
  expect_refusal(s, GALOP_ERR_STATE, "not initialised");
  galop_value_t forged;
  assert_ok(galop_bytes_create((char[128]){0}, 128, &forged));
  nvshmem(s, "init", ARGS(REF(until_the_end(forged.as.object))));
  expect_refusal(s, GALOP_ERR_ARGUMENT, "that unique_id gave");
  nvshmem(s, "init", NO_ARGS);
  galop_ref_t *x = nvshmem(s, "empty", ARGS(SHAPE(2), F32)), *local = ramp(s, 2);
  galop_ref_t *peer = builtin(s, "identity", ARGS(galop_int(0)));
  assert_ok(galop_session_set(s, peer, 0, galop_int(1)));
  assert_text_on(s, call_module(s, PROBE, "exchange", ARGS(REF(x))), 0, "nvshmem");
  nvshmem(s, "barrier_all", NO_ARGS);
  nvshmem(s, "put", ARGS(REF(x), REF(local), REF(peer)));
  nvshmem(s, "barrier_all", NO_ARGS);
  assert_floats(s, x, 0, 10, 11);
  nvshmem(s, "get", ARGS(REF(local), REF(x), galop_int(0)));
  assert_floats(s, local, 0, 10, 11);
  nvshmem(s, "get", ARGS(REF(local), REF(x), galop_int(1)));
  assert_floats(s, local, 0, 0, 1);

  nvshmem(s, "init", NO_ARGS);
  expect_refusal(s, GALOP_ERR_STATE, "already");
  nvshmem(s, "put", ARGS(REF(local), REF(x), REF(peer)));
  expect_refusal(s, GALOP_ERR_NOT_FOUND, "not in a symmetric buffer");
  nvshmem(s, "put", ARGS(REF(x), REF(local), galop_int(2)));
  expect_refusal(s, GALOP_ERR_ARGUMENT, "no PE 2");
  nvshmem(s, "empty", ARGS(SHAPE(2), F32, galop_device(CPU)));
  expect_refusal(s, GALOP_ERR_ARGUMENT, "own GPU");
  nvshmem(s, "empty", ARGS(SHAPE(2), galop_dtype(GALOP_DTYPE(kDLComplex, 64))));
  expect_refusal(s, GALOP_ERR_ARGUMENT, "not complex64");
  nvshmem(s, "empty", ARGS(SHAPE(1L << 40), F32));
  expect_refusal(s, GALOP_ERR_MEMORY, "do not fit");
  nvshmem(s, "finalize", NO_ARGS);
  expect_refusal(s, GALOP_ERR_STATE, "still live");

  int64_t address = int_on(s, call_module(s, PROBE, "address", ARGS(REF(x))), 0);
  assert_ok(galop_session_set(s, x, GALOP_ALL_WORKERS, galop_none()));
  x = nvshmem(s, "empty", ARGS(SHAPE(4), galop_dtype(GALOP_BFLOAT16)));
  assert_int_equal(int_on(s, call_module(s, PROBE, "address", ARGS(REF(x))), 0), address);
  assert_ok(galop_session_close(s)); /* with a live tensor, and no finalize */
}

TEST_ON(pes_that_drop_in_different_orders_pick_the_same_blocks, "gpu-process") {
  galop_session_t *s = open_session(2, 1, 30);
  nvshmem(s, "init", NO_ARGS);
  galop_ref_t *x[] = {nvshmem(s, "empty", ARGS(SHAPE(100), F32)),
                      nvshmem(s, "empty", ARGS(SHAPE(9000), F32))};
  for (int step = 0; step < 2; step++) {
    for (int pe = 0; pe < 2; pe++)
      assert_ok(galop_session_set(s, x[(pe + step) % 2], pe, galop_none()));
    galop_ref_t *next = nvshmem(s, "empty", ARGS(SHAPE(100), F32));
    assert_text_on(s, call_module(s, PROBE, "exchange", ARGS(REF(next))), 0, "nvshmem");
  }
  assert_ok(galop_session_close(s));
}
