/* One rank cannot reach its peer's GPU memory, so both must take another way. The driver is real,
 * apart from the one call that is made to fail on that rank. */
#include "ranks.h"

#if GALOP_WITH_CUDA
#include "device/cuda_driver.h"
#endif

#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#define GPU ((DLDevice){kDLCUDA, 0})

#if GALOP_WITH_CUDA
static CUresult refuse_import(CUmemGenericAllocationHandle *pages, void *fd,
                              CUmemAllocationHandleType type) {
  return CUDA_ERROR_PEER_ACCESS_UNSUPPORTED;
}

static __typeof__(cuMemImportFromShareableHandle) *real_import;
static __typeof__(cuMemMap) *real_map;
static CUmemGenericAllocationHandle imported;

static CUresult note_import(CUmemGenericAllocationHandle *pages, void *fd,
                            CUmemAllocationHandleType type) {
  CUresult result = real_import(pages, fd, type);
  imported = *pages;
  return result;
}

/* As on a host that grants peer access and then loses the data. */
static CUresult map_other_memory(CUdeviceptr address, size_t bytes, size_t offset,
                                 CUmemGenericAllocationHandle pages, unsigned long long flags) {
  CUmemAllocationProp kind = {.type = CU_MEM_ALLOCATION_TYPE_PINNED,
                              .location.type = CU_MEM_LOCATION_TYPE_DEVICE};
  if (pages == imported)
    assert_int_equal(cuda.cuMemCreate(&pages, bytes, &kind, 0), CUDA_SUCCESS);
  imported = 0;
  return real_map(address, bytes, offset, pages, flags);
}

static void break_imports(void) {
  real_import = cuda.cuMemImportFromShareableHandle;
  real_map = cuda.cuMemMap;
  cuda.cuMemImportFromShareableHandle =
      strstr(test_variant(), "lost") ? note_import : refuse_import;
  cuda.cuMemMap = map_other_memory;
}
#else
static void break_imports(void) {
  skip_because("this build has no CUDA");
}
#endif

static void check_sum(galop_comm_t *comm) {
  galop_stream_t *stream;
  galop_tensor_t *x;
  assert_ok(galop_stream_create(GPU, &stream));
  assert_ok(galop_tensor_create(GALOP_UINT8, 1, (int64_t[]){100}, NULL, stream, &x));
  assert_ok(galop_fill(x->dl.data, (uint8_t)(3 + galop_comm_rank(comm)), 100, stream));
  assert_ok(galop_comm_allreduce(comm, &x->dl, &x->dl, GALOP_SUM, stream));
  assert_ok(galop_comm_sync(comm, stream));
  assert_filled(x->dl.data, 7, 100, stream);
  release_all(x, stream);
}

static void check_fallback(galop_bootstrap_t *bootstrap) {
  const char *cause = strstr(test_variant(), "lost")
                          ? "a test transfer with the GPU of rank 1"
                          : "rank 1: cannot reach the GPU memory of rank 0";
  galop_comm_options_t options = {sizeof options, GPU, NULL};
  galop_comm_choice_t choice = {.struct_size = sizeof choice};
  galop_comm_t *comm;
  assert_ok(galop_comm_create(bootstrap, &options, &comm));
  assert_ok(galop_comm_explain(comm, "allreduce", GALOP_UINT8, 100, GALOP_SUM, &choice));
  const char *fallback = strcmp(test_variant(), "refused-nccl") == 0 ? "nccl" : "shm";
  bool as_expected = strstr(choice.reason, cause) && strcmp(choice.backend, fallback) == 0;
  assert_ok(as_expected ? GALOP_OK
                        : GALOP_FAIL(GALOP_ERR_FUNCTION, "%s: %s", choice.backend, choice.reason));
  check_sum(comm);
  galop_release(comm);
  options.backend = "cuda";
  assert_fails(galop_comm_create(bootstrap, &options, &comm),
               strstr(test_variant(), "lost") ? GALOP_ERR_UNAVAILABLE : GALOP_ERR_DEVICE, cause);
}

/* The driver is opened only after the fork, so "gpu" is in the case's name and not its variants. */
TEST_ON(gpu_ranks_fall_back_together, "refused lost refused-nccl lost-nccl") {
  galop_bootstrap_t *bootstrap;
  int gpus, status;
  pid_t child = fork_second_rank(60, &bootstrap);
  if (galop_device_count(kDLCUDA, &gpus) != GALOP_OK ||
      (strstr(test_variant(), "nccl") && galop_comm_backend_check("nccl") != GALOP_OK)) {
    waitpid(child, NULL, 0);
    skip_because(galop_error_message());
  }
  if (strstr(test_variant(), "nccl"))
    act_as_nccl_host(child ? "first" : "second");
  if (!child)
    break_imports();
  check_fallback(until_the_end(bootstrap));
  if (!child)
    _exit(0);
  assert_int_equal(waitpid(child, &status, 0), child);
  assert_int_equal(status, 0);
}
