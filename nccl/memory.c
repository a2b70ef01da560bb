/* Memory for collectives. Galop takes any, so registering it has nothing to do. */
#include "comm.h"
#include "error.h"

#include <stdlib.h>

typedef struct allocation {
  struct allocation *next;
  galop_tensor_t *tensor;
} allocation_t;

static allocation_t *allocations;
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

static galop_status_t allocate(int64_t bytes, galop_tensor_t **out) {
  gpu_t gpu;
  galop_resource_t *plain;
  galop_stream_t *stream = NULL;
  GALOP_TRY(gpu_get_current(&gpu));
  GALOP_TRY(galop_plain_resource_create(gpu.device, &plain));
  galop_status_t status = galop_stream_borrow(gpu.device, NULL, &stream);
  if (status == GALOP_OK)
    status = galop_tensor_create(GALOP_UINT8, 1, &bytes, plain, stream, out);
  galop_release(stream);
  galop_release(plain);
  return status;
}

EXPORT(ncclMemAlloc, void **out, size_t bytes) {
  REQUIRE(out && bytes <= INT64_MAX);
  *out = NULL;
  if (bytes == 0)
    return ncclSuccess;
  allocation_t *made = malloc(sizeof *made);
  galop_status_t status = made ? allocate((int64_t)bytes, &made->tensor) : FAIL_MEMORY();
  if (status != GALOP_OK) {
    free(made);
    return to_result(status);
  }
  *out = made->tensor->dl.data;
  pthread_mutex_lock(&lock);
  made->next = allocations;
  allocations = made;
  pthread_mutex_unlock(&lock);
  return ncclSuccess;
}

EXPORT(ncclMemFree, void *pointer) {
  pthread_mutex_lock(&lock);
  allocation_t **link = &allocations;
  while (*link && (*link)->tensor->dl.data != pointer)
    link = &(*link)->next;
  allocation_t *found = *link;
  if (found)
    *link = found->next;
  pthread_mutex_unlock(&lock);
  if (pointer && !found)
    return to_result(GALOP_FAIL(GALOP_ERR_ARGUMENT, "%p is not from ncclMemAlloc", pointer));
  galop_release(found ? found->tensor : NULL);
  free(found);
  return ncclSuccess;
}

EXPORT(ncclCommRegister, ncclComm_t comm, void *buffer, size_t bytes, void **handle) {
  REQUIRE(handle);
  *handle = buffer;
  return ncclSuccess;
}

EXPORT(ncclCommDeregister, ncclComm_t comm, void *handle) {
  return ncclSuccess;
}

/* NCCL too gives no window where it cannot make one, and collectives work without. */
EXPORT(ncclCommWindowRegister, ncclComm_t comm, void *buffer, size_t bytes, void **window,
       int flags) {
  REQUIRE(window);
  *window = NULL;
  return ncclSuccess;
}

EXPORT(ncclCommWindowDeregister, ncclComm_t comm, void *window) {
  return ncclSuccess;
}
