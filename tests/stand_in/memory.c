/* Plain, managed and pinned memory, IPC, and virtual memory. */
#include "driver.h"

#include <fcntl.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

enum { PAGE_BYTES = 2 << 20 };

static CUresult take(origin_t origin, size_t bytes, void *out) {
  pages_t *pages;
  TRY(capture_check_unsafe_call());
  TRY(pages_create(origin == PINNED ? NULL : current, bytes, &pages));
  memcpy(out, &block_map(origin, pages, NULL, bytes, 0)->base, sizeof(void *));
  return CUDA_SUCCESS;
}

/* As the real driver does, this waits for all of the GPU's work. */
static CUresult give_back(const void *address, origin_t origin) {
  TRY(capture_check_unsafe_call());
  gpu_drain(current);
  block_t *block = block_at(address);
  NEED(block && block->base == address && block->origin == origin, INVALID_VALUE);
  block_free(block);
  return CUDA_SUCCESS;
}

CUresult cuMemAlloc(CUdeviceptr *address, size_t bytes) {
  ENTER_CONTEXT();
  return take(PLAIN, bytes, address);
}

CUresult cuMemAllocManaged(CUdeviceptr *address, size_t bytes, unsigned flags) {
  ENTER_CONTEXT();
  return take(MANAGED, bytes, address);
}

CUresult cuMemFree(CUdeviceptr address) {
  ENTER_CONTEXT();
  const block_t *block = block_at(POINTER(address));
  bool is_other = block && (block->origin == MANAGED || block->origin == POOLED);
  return address ? give_back(POINTER(address), is_other ? block->origin : PLAIN) : CUDA_SUCCESS;
}

CUresult cuMemHostAlloc(void **address, size_t bytes, unsigned flags) {
  ENTER_CONTEXT();
  return take(PINNED, bytes, (void *)address);
}

CUresult cuMemFreeHost(void *address) {
  ENTER_CONTEXT();
  return give_back(address, PINNED);
}

CUresult cuMemHostRegister(void *address, size_t bytes, unsigned flags) {
  ENTER_CONTEXT();
  TRY(capture_check_unsafe_call());
  NEED(!block_at(address), HOST_MEMORY_ALREADY_REGISTERED);
  block_map(REGISTERED, NULL, address, bytes, 0);
  return CUDA_SUCCESS;
}

CUresult cuMemHostUnregister(void *address) {
  ENTER_CONTEXT();
  return give_back(address, REGISTERED);
}

CUresult cuMemHostGetDevicePointer(CUdeviceptr *out, void *address, unsigned flags) {
  ENTER_CONTEXT();
  NEED(block_at(address) && block_at(address)->origin >= PINNED, INVALID_VALUE);
  *out = (uintptr_t)address;
  return CUDA_SUCCESS;
}

CUresult cuMemGetInfo(size_t *available, size_t *total) {
  ENTER_CONTEXT();
  *total = host.memory_bytes;
  *available = *total - current->used_bytes;
  return CUDA_SUCCESS;
}

CUresult cuMemGetAddressRange(CUdeviceptr *base, size_t *bytes, CUdeviceptr address) {
  ENTER_CONTEXT();
  const block_t *block = block_at(POINTER(address));
  NEED(block, NOT_FOUND);
  if (base)
    *base = (uintptr_t)block->base;
  if (bytes)
    *bytes = block->bytes;
  return CUDA_SUCCESS;
}

CUresult cuPointerGetAttribute(void *out, CUpointer_attribute attribute, CUdeviceptr address) {
  ENTER();
  const block_t *block = block_at(POINTER(address));
  NEED(block, INVALID_VALUE);
  gpu_t *gpu = block->handle.gpu;
  switch (attribute) {
  case CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL: *(int *)out = gpu ? gpu->id : 0; break;
  case CU_POINTER_ATTRIBUTE_MEMORY_TYPE:
    *(unsigned *)out = gpu ? CU_MEMORYTYPE_DEVICE : CU_MEMORYTYPE_HOST;
    break;
  case CU_POINTER_ATTRIBUTE_IS_MANAGED: *(unsigned *)out = block->origin == MANAGED; break;
  case CU_POINTER_ATTRIBUTE_IS_LEGACY_CUDA_IPC_CAPABLE: *(int *)out = block->origin == PLAIN; break;
  case CU_POINTER_ATTRIBUTE_BUFFER_ID: *(unsigned long long *)out = (uintptr_t)block; break;
  case CU_POINTER_ATTRIBUTE_RANGE_START_ADDR: *(void **)out = block->base; break;
  case CU_POINTER_ATTRIBUTE_RANGE_SIZE: *(size_t *)out = block->bytes; break;
  case CU_POINTER_ATTRIBUTE_MEMPOOL_HANDLE: *(CUmemoryPool *)out = block->pool; break;
  default: fault("pointer attribute %d is not modelled", (int)attribute);
  }
  return CUDA_SUCCESS;
}

CUresult cuPointerGetAttributes(unsigned count, CUpointer_attribute *attributes, void **out,
                                CUdeviceptr address) {
  for (unsigned i = 0; i < count; i++) /* an unknown address is no error here */
    cuPointerGetAttribute(out[i], attributes[i], address);
  return CUDA_SUCCESS;
}

CUresult cuIpcGetMemHandle(CUipcMemHandle *handle, CUdeviceptr address) {
  ENTER_CONTEXT();
  const block_t *block = block_at(POINTER(address));
  NEED(block && block->origin == PLAIN, INVALID_VALUE);
  ticket_t ticket = ticket_for(block);
  *handle = (CUipcMemHandle){0};
  memcpy(handle, &ticket, sizeof ticket);
  return CUDA_SUCCESS;
}

CUresult cuIpcOpenMemHandle(CUdeviceptr *address, CUipcMemHandle handle, unsigned flags) {
  ENTER_CONTEXT();
  ticket_t ticket;
  block_t *block;
  memcpy(&ticket, &handle, sizeof ticket);
  TRY(capture_check_unsafe_call());
  NEED(ticket.pid != getpid(), INVALID_CONTEXT);
  TRY(ticket_redeem(&ticket, IMPORTED, &block));
  block->own_access = 1U << current->id;
  *address = (uintptr_t)block->base;
  return CUDA_SUCCESS;
}

CUresult cuIpcCloseMemHandle(CUdeviceptr address) {
  ENTER_CONTEXT();
  return give_back(POINTER(address), IMPORTED);
}

CUresult cuMemGetAllocationGranularity(size_t *bytes, const CUmemAllocationProp *kind,
                                       CUmemAllocationGranularity_flags option) {
  *bytes = PAGE_BYTES;
  return CUDA_SUCCESS;
}

CUresult cuMemAddressReserve(CUdeviceptr *address, size_t bytes, size_t alignment, CUdeviceptr hint,
                             unsigned long long flags) {
  ENTER();
  NEED(bytes % PAGE_BYTES == 0, INVALID_VALUE);
  alignment = MAX(alignment, PAGE_BYTES);
  void *range =
      mmap(NULL, bytes + alignment, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  NEED(range != MAP_FAILED, OUT_OF_MEMORY);
  *address = round_up((uintptr_t)range, alignment);
  return CUDA_SUCCESS;
}

CUresult cuMemAddressFree(CUdeviceptr address, size_t bytes) {
  ENTER();
  NEED(!block_at(POINTER(address)), INVALID_VALUE);
  munmap(POINTER(address), bytes);
  return CUDA_SUCCESS;
}

static pages_t *pages_of(CUmemGenericAllocationHandle handle) {
  handle_check(POINTER(handle), "pages");
  return (pages_t *)POINTER(handle);
}

CUresult cuMemCreate(CUmemGenericAllocationHandle *handle, size_t bytes,
                     const CUmemAllocationProp *kind, unsigned long long flags) {
  ENTER();
  pages_t *pages;
  bool on_gpu = kind->location.type == CU_MEM_LOCATION_TYPE_DEVICE;
  NEED(bytes % PAGE_BYTES == 0, INVALID_VALUE);
  TRY(pages_create(on_gpu ? &gpus[kind->location.id] : NULL, bytes, &pages));
  *handle = (uintptr_t)pages;
  return CUDA_SUCCESS;
}

CUresult cuMemRelease(CUmemGenericAllocationHandle handle) {
  ENTER();
  pages_release(pages_of(handle));
  return CUDA_SUCCESS;
}

CUresult cuMemRetainAllocationHandle(CUmemGenericAllocationHandle *handle, void *address) {
  ENTER();
  const block_t *block = block_at(address);
  NEED(block && block->origin == MAPPED, INVALID_VALUE);
  block->pages->references++;
  *handle = (uintptr_t)block->pages;
  return CUDA_SUCCESS;
}

CUresult cuMemExportToShareableHandle(void *fd, CUmemGenericAllocationHandle handle,
                                      CUmemAllocationHandleType type, unsigned long long flags) {
  ENTER();
  NEED(type == CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR, NOT_SUPPORTED);
  *(int *)fd = fcntl(pages_of(handle)->fd, F_DUPFD_CLOEXEC, 0);
  return CUDA_SUCCESS;
}

CUresult cuMemImportFromShareableHandle(CUmemGenericAllocationHandle *handle, void *fd,
                                        CUmemAllocationHandleType type) {
  ENTER_CONTEXT();
  int own = fcntl((int)(intptr_t)fd, F_DUPFD_CLOEXEC, 0);
  NEED(own >= 0, INVALID_VALUE);
  *handle = (uintptr_t)pages_adopt(current, own);
  return CUDA_SUCCESS;
}

CUresult cuMemMap(CUdeviceptr address, size_t bytes, size_t offset,
                  CUmemGenericAllocationHandle handle, unsigned long long flags) {
  ENTER();
  pages_t *pages = pages_of(handle);
  NEED(address % PAGE_BYTES == 0 && !offset && bytes == pages->bytes, INVALID_VALUE);
  for (size_t at = 0; at < bytes; at += PAGE_BYTES)
    NEED(!block_at(POINTER(address + at)), INVALID_VALUE);
  pages->references++;
  block_map(MAPPED, pages, POINTER(address), bytes, 0);
  return CUDA_SUCCESS;
}

/* The mapping that begins at `address` and ends within `bytes`, or NULL. */
static block_t *whole_mapping(CUdeviceptr address, size_t bytes) {
  block_t *block = block_at(POINTER(address));
  return block && block->origin == MAPPED && block->base == POINTER(address) &&
                 block->bytes <= bytes
             ? block
             : NULL;
}

CUresult cuMemUnmap(CUdeviceptr address, size_t bytes) {
  ENTER();
  for (size_t at = 0; at < bytes;) {
    block_t *block = whole_mapping(address + at, bytes - at);
    NEED(block, INVALID_VALUE);
    at += block->bytes;
    block_free(block);
  }
  return CUDA_SUCCESS;
}

CUresult cuMemSetAccess(CUdeviceptr address, size_t bytes, const CUmemAccessDesc *grants,
                        size_t count) {
  ENTER();
  for (size_t at = 0; at < bytes;) {
    block_t *block = whole_mapping(address + at, bytes - at);
    NEED(block, INVALID_VALUE);
    for (size_t i = 0; i < count; i++)
      TRY(access_grant(block->access, block->handle.gpu, &grants[i]));
    at += block->bytes;
  }
  return CUDA_SUCCESS;
}
