/* The path for separate GPUs, on one. Each thread is told that it has a GPU of its own, with a
 * share of the multiprocessors. The rest of the driver is real. */
#include "check.h"

#if GALOP_WITH_CUDA
#include "device/cuda_driver.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static cuda_driver_t real;
static int ranks;

static CUresult get_uuid(CUuuid *uuid, CUdevice device) {
  *uuid = (CUuuid){0};
  memcpy(uuid->bytes, &(pid_t){gettid()}, sizeof(pid_t));
  return CUDA_SUCCESS;
}

static CUresult get_attribute(int *value, CUdevice_attribute attribute, CUdevice device) {
  CUresult result = real.cuDeviceGetAttribute(value, attribute, device);
  *value /= attribute == CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT ? ranks : 1;
  return result;
}

static void run_apart(const char *name, const galop_value_t *args, size_t count) {
  ranks = (int)strtol(strrchr(test_variant(), '-') + 1, NULL, 10);
  real = cuda;
  cuda.cuDeviceGetUuid = get_uuid;
  cuda.cuDeviceGetAttribute = get_attribute;
  galop_session_options_t options = {
      .struct_size = sizeof options, .workers = ranks, .device_type = kDLCUDA, .backend = "cuda"};
  galop_session_t *session;
  assert_ok(galop_session_create(&options, &session));
  call_module(until_the_end(session), TEST_FOLDER "/conformance.so", name, args, count);
  assert_ok(galop_session_sync(session, GALOP_ALL_WORKERS));
  assert_ok(galop_session_close(session));
}

TEST_ON(conformance, "gpu-2 gpu-3 gpu-4 gpu-8") {
  run_apart("conform", ARGS(galop_int(7), galop_int(524290), galop_bool(false)));
}

TEST_ON(bulk_kernels_at_small_sizes, "gpu-2 gpu-3 gpu-4 gpu-7 gpu-8") {
  setenv("GALOP_PACKET_BYTES", "1024", 1); /* so one shot ends at 8 KiB */
  run_apart("conform", ARGS(galop_int(8), galop_int(150002), galop_bool(false)));
}

TEST_ON(posted_operations, "gpu-3") {
  run_apart("posted", NO_ARGS);
}

/* As a GPU runs them that the build has no machine code for. */
TEST_ON(kernels_compiled_from_ptx, "gpu-3") {
  setenv("CUDA_FORCE_PTX_JIT", "1", 1);
  setenv("GALOP_PACKET_BYTES", "4096", 1);
  run_apart("conform", ARGS(galop_int(9), galop_int(70000), galop_bool(false)));
}

TEST_ON(a_graph_replays_with_new_inputs_and_a_late_rank, "gpu-2 gpu-4 gpu-8") {
  run_apart("replay", ARGS(galop_int(300)));
}
#endif
