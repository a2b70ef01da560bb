#include "device/cuda_pages.h"

#include "base/error.h"
#include "base/standard_streams.h"
#include "device/cuda_driver.h"

#include <string.h>

_Static_assert(sizeof(block_handle_t) == sizeof(CUipcMemHandle), "one is the other's bytes");

#define PAGES_CALL(...) CUDA_RELAXED(CUDA_CALL(__VA_ARGS__))

static CUmemAllocationProp pages_of(int id) {
  bool can_export =
      cuda_supports(id, CU_DEVICE_ATTRIBUTE_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR_SUPPORTED);
  return (CUmemAllocationProp){.type = CU_MEM_ALLOCATION_TYPE_PINNED,
                               .requestedHandleTypes =
                                   can_export ? CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR
                                              : CU_MEM_HANDLE_TYPE_NONE,
                               .location = {.type = CU_MEM_LOCATION_TYPE_DEVICE, .id = id}};
}

size_t cuda_page_bytes(int id) {
  CUmemAllocationProp kind = pages_of(id);
  size_t bytes = 0;
  if (cuda_supports(id, CU_DEVICE_ATTRIBUTE_VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED))
    CUDA_RESULT(id, cuMemGetAllocationGranularity, &bytes, &kind,
                CU_MEM_ALLOC_GRANULARITY_RECOMMENDED);
  return bytes;
}

galop_status_t cuda_reserve(int id, size_t bytes, char **out) {
  CUdeviceptr address = 0;
  GALOP_TRY(PAGES_CALL(id, cuMemAddressReserve, &address, bytes, 0, 0, 0));
  *out = from_device_address(address);
  return GALOP_OK;
}

void cuda_unreserve(int id, char *address, size_t bytes) {
  CUDA_RELAXED(CUDA_RESULT(id, cuMemAddressFree, to_device_address(address), bytes));
}

galop_status_t cuda_unmap(int id, char *address, size_t bytes) {
  return PAGES_CALL(id, cuMemUnmap, to_device_address(address), bytes);
}

galop_status_t cuda_grant(int id, char *address, size_t bytes) {
  CUmemAccessDesc access = {{.type = CU_MEM_LOCATION_TYPE_DEVICE, .id = id},
                            CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
  return PAGES_CALL(id, cuMemSetAccess, to_device_address(address), bytes, &access, 1);
}

/* Releases `pages`, which the mapping then keeps. */
static galop_status_t map_pages(int id, char *address, size_t bytes,
                                CUmemGenericAllocationHandle pages) {
  galop_status_t status = PAGES_CALL(id, cuMemMap, to_device_address(address), bytes, 0, pages, 0);
  CUDA_RELAXED(CUDA_RESULT(id, cuMemRelease, pages));
  GALOP_TRY(status);
  status = cuda_grant(id, address, bytes);
  if (status != GALOP_OK)
    cuda_unmap(id, address, bytes);
  return status;
}

galop_status_t cuda_map(int id, char *address, size_t bytes) {
  CUmemAllocationProp kind = pages_of(id);
  CUmemGenericAllocationHandle pages = 0;
  GALOP_TRY(PAGES_CALL(id, cuMemCreate, &pages, bytes, &kind, 0));
  return map_pages(id, address, bytes, pages);
}

galop_status_t cuda_export_pages(int id, char *mapping, int *fd) {
  CUmemGenericAllocationHandle pages = 0;
  GALOP_TRY(PAGES_CALL(id, cuMemRetainAllocationHandle, &pages, mapping));
  standard_streams_reserve();
  galop_status_t status = PAGES_CALL(id, cuMemExportToShareableHandle, fd, pages,
                                     CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR, 0);
  CUDA_RELAXED(CUDA_RESULT(id, cuMemRelease, pages));
  return status;
}

galop_status_t cuda_map_exported(int id, char *address, size_t bytes, int fd, uint64_t offset) {
  CUmemGenericAllocationHandle pages = 0;
  GALOP_TRY(PAGES_CALL(id, cuMemImportFromShareableHandle, &pages,
                       from_device_address((CUdeviceptr)fd),
                       CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR));
  return map_pages(id, address, bytes, pages);
}

galop_status_t cuda_export_block(int id, const char *address, char **base, size_t *bytes,
                                 block_handle_t *out) {
  CUdeviceptr start = 0;
  CUipcMemHandle handle;
  galop_status_t status =
      PAGES_CALL(id, cuMemGetAddressRange, &start, bytes, to_device_address(address));
  if (status == GALOP_OK)
    status = PAGES_CALL(id, cuIpcGetMemHandle, &handle, start);
  if (status != GALOP_OK)
    return GALOP_FAIL(GALOP_ERR_UNAVAILABLE,
                      "its pool's upstream gives memory that is not cuMemAlloc's (%s)",
                      galop_error_message());
  *base = from_device_address(start);
  memcpy(out, &handle, sizeof handle);
  return GALOP_OK;
}

galop_status_t cuda_open_block(int id, const block_handle_t *bytes, char **out) {
  CUdeviceptr address = 0;
  CUipcMemHandle handle;
  memcpy(&handle, bytes, sizeof handle);
  GALOP_TRY(
      PAGES_CALL(id, cuIpcOpenMemHandle, &address, handle, CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS));
  *out = from_device_address(address);
  return GALOP_OK;
}

void cuda_close_block(int id, char *base) {
  CUDA_RELAXED(CUDA_RESULT(id, cuIpcCloseMemHandle, to_device_address(base)));
}
