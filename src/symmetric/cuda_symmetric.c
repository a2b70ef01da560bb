#include "symmetric/cuda_symmetric.h"

#include "base/host.h"
#include "base/object.h"
#include "device/cuda_driver.h"
#include "device/device.h"

#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

typedef struct offer {
  pid_t pid;
  int gpu;
  void *address;
  CUipcMemHandle handle;
} offer_t;

typedef struct allocation {
  galop_object_t header;
  int gpu, rank, size;
  void *address;
  region_t *importers;
} allocation_t;

/* Allocations that another process still had open when this one let go. */
typedef struct orphan {
  struct orphan *next;
  allocation_t allocation;
} orphan_t;

static pthread_mutex_t orphans_lock = PTHREAD_MUTEX_INITIALIZER;
static orphan_t *orphans;

static _Atomic pid_t *importers_of(const region_t *importers, int size, int rank) {
  return (_Atomic pid_t *)importers->base + (ptrdiff_t)rank * size;
}

static bool try_free(const allocation_t *allocation) {
  const _Atomic pid_t *importers =
      importers_of(allocation->importers, allocation->size, allocation->rank);
  for (int peer = 0; peer < allocation->size; peer++) {
    pid_t pid = importers[peer];
    if (pid && process_state(pid) != PROCESS_GONE)
      return false;
  }
  if (allocation->address)
    cuda_device_ops.dealloc(allocation->gpu, allocation->address);
  galop_release(allocation->importers);
  return true;
}

static bool free_orphans_once(void) {
  pthread_mutex_lock(&orphans_lock);
  for (orphan_t **link = &orphans, *orphan; (orphan = *link);) {
    if (try_free(&orphan->allocation)) {
      *link = orphan->next;
      free(orphan);
    } else {
      link = &orphan->next;
    }
  }
  bool all_freed = !orphans;
  pthread_mutex_unlock(&orphans_lock);
  return all_freed;
}

void symmetric_free_orphans(int64_t patience_ns) {
  waiter_t waiter = waiter_start(NULL, true);
  while (!free_orphans_once() && waiter_elapsed(&waiter) < patience_ns)
    waiter_pause(&waiter);
}

static void destroy_allocation(void *self) {
  const allocation_t *allocation = self;
  orphan_t *orphan = try_free(allocation) ? NULL : malloc(sizeof *orphan);
  if (!orphan)
    return;
  pthread_mutex_lock(&orphans_lock);
  *orphan = (orphan_t){orphans, *allocation};
  orphans = orphan;
  pthread_mutex_unlock(&orphans_lock);
}

static void destroy_symmetric(void *self) {
  symmetric_t *memory = self;
  for (int peer = 0; peer < memory->size; peer++) {
    if (!memory->peers[peer].imported)
      continue;
    CUDA_RESULT(memory->gpu, cuIpcCloseMemHandle, to_device_address(memory->peers[peer].address));
    importers_of(memory->importers, memory->size, peer)[memory->rank] = 0;
  }
  galop_release(memory->importers);
  galop_release(memory->lifetime);
}

static galop_status_t allocate(symmetric_t *memory, size_t bytes, offer_t *offer) {
  static const galop_class_t allocation_class = {"symmetric allocation", destroy_allocation};
  allocation_t *allocation = object_new(&allocation_class, sizeof *allocation);
  if (!allocation)
    return FAIL_MEMORY();
  allocation->gpu = memory->gpu;
  allocation->rank = memory->rank;
  allocation->size = memory->size;
  allocation->importers = galop_retain(memory->importers);
  region_keep(memory->lifetime, allocation);
  GALOP_TRY(cuda_device_ops.alloc(memory->gpu, bytes, &allocation->address));
  *offer = (offer_t){.pid = getpid(), .gpu = memory->gpu, .address = allocation->address};
  return CUDA_CALL(memory->gpu, cuIpcGetMemHandle, &offer->handle,
                   to_device_address(offer->address));
}

static galop_status_t reach(symmetric_t *memory, int peer, const offer_t *offer) {
  if (offer->pid != getpid()) {
    CUdeviceptr address = 0;
    GALOP_TRY(CUDA_CALL(memory->gpu, cuIpcOpenMemHandle, &address, offer->handle,
                        CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS));
    importers_of(memory->importers, memory->size, peer)[memory->rank] = getpid();
    memory->peers[peer] = (struct peer_memory){from_device_address(address), true};
    return GALOP_OK;
  }
  memory->peers[peer].address = offer->address;
  if (offer->gpu == memory->gpu)
    return GALOP_OK;
  CUcontext theirs;
  CUresult result = cuda_context(offer->gpu, &theirs);
  if (result == CUDA_SUCCESS)
    result = CUDA_RESULT(memory->gpu, cuCtxEnablePeerAccess, theirs, 0);
  return result == CUDA_ERROR_PEER_ACCESS_ALREADY_ENABLED
             ? GALOP_OK
             : cuda_status(result, "cuCtxEnablePeerAccess");
}

static galop_status_t reach_all(symmetric_t *memory, const offer_t *offers) {
  for (int peer = 0; peer < memory->size; peer++) {
    galop_status_t status = reach(memory, peer, &offers[peer]);
    if (status != GALOP_OK)
      return GALOP_FAIL(status, "cannot reach the GPU memory of rank %d: %s", peer,
                        galop_error_message());
  }
  return GALOP_OK;
}

static galop_status_t connect_ranks(symmetric_t *memory, galop_bootstrap_t *bootstrap,
                                    size_t bytes) {
  GALOP_TRY(bootstrap_share_region(bootstrap, 1, &memory->lifetime));
  size_t size = (size_t)memory->size;
  GALOP_TRY(bootstrap_share_region(bootstrap, size * size * sizeof(pid_t), &memory->importers));
  offer_t mine, offers[GALOP_MAX_HOST_RANKS];
  GALOP_TRY(bootstrap_agree(bootstrap, allocate(memory, bytes, &mine)));
  GALOP_TRY(bootstrap_all_gather(bootstrap, &mine, sizeof mine, offers));
  return bootstrap_agree(bootstrap, reach_all(memory, offers));
}

galop_status_t symmetric_create(galop_bootstrap_t *bootstrap, int gpu, size_t bytes,
                                symmetric_t **out) {
  static const galop_class_t symmetric_class = {"symmetric memory", destroy_symmetric};
  symmetric_free_orphans(0);
  size_t size = (size_t)bootstrap->size;
  symmetric_t *memory = object_new(&symmetric_class, sizeof *memory + size * sizeof *memory->peers);
  if (!memory)
    return bootstrap_abort_on(bootstrap, FAIL_MEMORY());
  memory->rank = bootstrap->rank;
  memory->size = bootstrap->size;
  memory->gpu = gpu;
  RETURN_OBJECT(connect_ranks(memory, bootstrap, bytes), memory, out);
}
