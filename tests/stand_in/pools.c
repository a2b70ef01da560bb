/* The driver's pools. They keep nothing: memory goes back when a stream reaches its free. */
#include "driver.h"

#include <string.h>
#include <sys/mman.h>

struct CUmemPoolHandle_st {
  handle_t handle;
  uint32_t access;
  bool is_shareable;
  size_t max_bytes, used_bytes, peak_bytes;
};

static CUmemoryPool new_pool(const char *kind, gpu_t *gpu) {
  CUmemoryPool pool = handle_new(kind, gpu, sizeof *pool);
  pool->access = 1U << gpu->id;
  return pool;
}

static CUmemoryPool default_pool(gpu_t *gpu) {
  return gpu->default_pool = gpu->default_pool ? gpu->default_pool : new_pool("default pool", gpu);
}

static void check_pool(CUmemoryPool pool) {
  if (!pool || pool != pool->handle.gpu->default_pool)
    handle_check(pool, "pool");
}

CUresult cuDeviceGetDefaultMemPool(CUmemoryPool *pool, CUdevice device) {
  ENTER();
  *pool = default_pool(&gpus[device]);
  return CUDA_SUCCESS;
}

CUresult cuMemPoolCreate(CUmemoryPool *pool, const CUmemPoolProps *properties) {
  ENTER();
  *pool = new_pool("pool", &gpus[properties->location.id]);
  (*pool)->is_shareable = properties->handleTypes;
  (*pool)->max_bytes = properties->maxSize;
  return CUDA_SUCCESS;
}

CUresult cuMemPoolDestroy(CUmemoryPool pool) {
  ENTER();
  handle_check(pool, "pool");
  pool->handle.is_alive = false;
  return CUDA_SUCCESS;
}

CUresult cuMemPoolSetAccess(CUmemoryPool pool, const CUmemAccessDesc *grants, size_t count) {
  ENTER();
  check_pool(pool);
  for (size_t i = 0; i < count; i++)
    TRY(access_grant(&pool->access, pool->handle.gpu, &grants[i]));
  return CUDA_SUCCESS;
}

CUresult cuMemPoolSetAttribute(CUmemoryPool pool, CUmemPool_attribute attribute, void *value) {
  ENTER();
  check_pool(pool);
  return CUDA_SUCCESS;
}

CUresult cuMemPoolGetAttribute(CUmemoryPool pool, CUmemPool_attribute attribute, void *value) {
  ENTER();
  check_pool(pool);
  bool is_peak =
      attribute == CU_MEMPOOL_ATTR_USED_MEM_HIGH || attribute == CU_MEMPOOL_ATTR_RESERVED_MEM_HIGH;
  NEED(attribute >= CU_MEMPOOL_ATTR_RESERVED_MEM_CURRENT, NOT_SUPPORTED);
  *(uint64_t *)value = is_peak ? pool->peak_bytes : pool->used_bytes;
  return CUDA_SUCCESS;
}

CUresult cuDeviceGraphMemTrim(CUdevice device) {
  ENTER();
  return CUDA_SUCCESS;
}

CUresult cuMemPoolTrimTo(CUmemoryPool pool, size_t keep_bytes) {
  ENTER();
  check_pool(pool);
  return CUDA_SUCCESS;
}

static void adopt(CUmemoryPool pool, block_t *block, CUdeviceptr *address) {
  block->pool = pool;
  block->access = &pool->access;
  pool->used_bytes += block->bytes;
  pool->peak_bytes = MAX(pool->peak_bytes, pool->used_bytes);
  *address = (uintptr_t)block->base;
}

static CUresult take(CUmemoryPool pool, size_t bytes, CUstream stream, CUdeviceptr *address) {
  pages_t *pages;
  TRY(stream_find(&stream));
  if (!stream->capture)
    TRY(capture_check_unsafe_call());
  NEED(!pool->max_bytes || bytes <= pool->max_bytes - pool->used_bytes, OUT_OF_MEMORY);
  TRY(pages_create(pool->handle.gpu, bytes, &pages));
  adopt(pool, block_map(POOLED, pages, NULL, bytes, 0), address);
  return CUDA_SUCCESS;
}

CUresult cuMemAllocFromPoolAsync(CUdeviceptr *address, size_t bytes, CUmemoryPool pool,
                                 CUstream stream) {
  ENTER();
  check_pool(pool);
  return take(pool, bytes, stream, address);
}

CUresult cuMemAllocAsync(CUdeviceptr *address, size_t bytes, CUstream stream) {
  ENTER_CONTEXT();
  return take(default_pool(current), bytes, stream, address);
}

typedef struct release {
  work_t work;
  block_t *block;
} release_t;

static void run_release(work_t *work, gpu_t *gpu) {
  block_t *block = ((release_t *)work)->block;
  handle_check(block, "memory");
  block->pool->used_bytes -= block->bytes;
  block_free(block);
}

/* What a graph frees stays mapped, for its next launch. */
CUresult cuMemFreeAsync(CUdeviceptr address, CUstream stream) {
  ENTER();
  TRY(stream_find(&stream));
  if (!stream->capture)
    TRY(capture_check_unsafe_call());
  block_t *block = block_at(POINTER(address));
  NEED(block && block->origin == POOLED && block->base == POINTER(address), INVALID_VALUE);
  return stream->capture
             ? CUDA_SUCCESS
             : stream_add(stream, &(release_t){WORK(release_t, run_release), block}.work);
}

CUresult cuMemPoolExportToShareableHandle(void *fd, CUmemoryPool pool,
                                          CUmemAllocationHandleType type,
                                          unsigned long long flags) {
  ENTER();
  check_pool(pool);
  NEED(pool->is_shareable, INVALID_VALUE);
  *(int *)fd = memfd_create("stand-in pool", MFD_CLOEXEC);
  return CUDA_SUCCESS;
}

CUresult cuMemPoolImportFromShareableHandle(CUmemoryPool *pool, void *fd,
                                            CUmemAllocationHandleType type,
                                            unsigned long long flags) {
  ENTER_CONTEXT();
  *pool = new_pool("pool", current);
  (*pool)->access = 0;
  return CUDA_SUCCESS;
}

CUresult cuMemPoolExportPointer(CUmemPoolPtrExportData *out, CUdeviceptr address) {
  ENTER();
  const block_t *block = block_at(POINTER(address));
  NEED(block && block->pool && block->pool->is_shareable, INVALID_VALUE);
  ticket_t ticket = ticket_for(block);
  memcpy(out, &ticket, sizeof ticket);
  return CUDA_SUCCESS;
}

CUresult cuMemPoolImportPointer(CUdeviceptr *address, CUmemoryPool pool,
                                CUmemPoolPtrExportData *data) {
  ENTER_CONTEXT();
  ticket_t ticket;
  block_t *block;
  check_pool(pool);
  memcpy(&ticket, data, sizeof ticket);
  TRY(ticket_redeem(&ticket, POOLED, &block));
  adopt(pool, block, address);
  return CUDA_SUCCESS;
}
