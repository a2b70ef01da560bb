/* The CUDA driver's memory pools. */
#include "base/object.h"
#include "base/sized.h"
#include "base/standard_streams.h"
#include "device/cuda_driver.h"
#include "device/device.h"
#include "memory/driver_frees.h"
#include "memory/resource.h"

#include <galop/driver_pool.h>

#include <string.h>

_Static_assert(sizeof(galop_pointer_ticket_t) == sizeof(CUmemPoolPtrExportData), "a ticket is one");

typedef struct driver_pool {
  galop_object_t header;
  CUmemoryPool handle;
  int gpu;
  bool owned, imported;
} driver_pool_t;

/* Makes all freed memory reusable, and gives the device what is then past `keep_bytes`. */
static galop_status_t pool_trim(void *self, size_t keep_bytes) {
  const driver_pool_t *pool = self;
  if (pool->imported)
    return GALOP_OK;
  GALOP_TRY(driver_frees_await(pool->gpu));
  return CUDA_RELAXED(CUDA_CALL(pool->gpu, cuMemPoolTrimTo, pool->handle, keep_bytes));
}

static galop_status_t try_alloc(const driver_pool_t *pool, size_t bytes, galop_stream_t *stream,
                                void **out) {
  CUdeviceptr address = 0;
  GALOP_TRY(CUDA_RELAXED(CUDA_CALL(pool->gpu, cuMemAllocFromPoolAsync, &address, bytes,
                                   pool->handle, stream->handle)));
  *out = from_device_address(address);
  return GALOP_OK;
}

static galop_status_t pool_alloc(void *self, size_t bytes, galop_stream_t *stream, void **out) {
  const driver_pool_t *pool = self;
  if (pool->imported)
    return GALOP_FAIL(GALOP_ERR_STATE, "an imported pool cannot allocate");
  galop_status_t status = try_alloc(pool, bytes, stream, out);
  if (status == GALOP_ERR_MEMORY && !galop_stream_is_captured(stream) &&
      (status = pool_trim(self, 0)) == GALOP_OK)
    status = try_alloc(pool, bytes, stream, out);
  if (status != GALOP_OK)
    return GALOP_FAIL(status, "cannot allocate %zu bytes on cuda:%d: %s", bytes, pool->gpu,
                      galop_error_message());
  return GALOP_OK;
}

static galop_status_t pool_dealloc(void *self, void *pointer, size_t bytes,
                                   galop_stream_t *stream) {
  const driver_pool_t *pool = self;
  driver_frees_note(stream);
  return CUDA_RELAXED(
      CUDA_CALL(pool->gpu, cuMemFreeAsync, to_device_address(pointer), stream->handle));
}

static galop_status_t pool_stats(void *self, galop_memory_stats_t *stats) {
  const driver_pool_t *pool = self;
  const struct {
    CUmemPool_attribute attribute;
    uint64_t *figure;
  } figures[] = {{CU_MEMPOOL_ATTR_USED_MEM_CURRENT, &stats->live_bytes},
                 {CU_MEMPOOL_ATTR_USED_MEM_HIGH, &stats->peak_live_bytes},
                 {CU_MEMPOOL_ATTR_RESERVED_MEM_CURRENT, &stats->reserved_bytes},
                 {CU_MEMPOOL_ATTR_RESERVED_MEM_HIGH, &stats->peak_reserved_bytes}};
  for (size_t i = 0; i < LENGTH(figures) && !pool->imported; i++)
    GALOP_TRY(CUDA_CALL(pool->gpu, cuMemPoolGetAttribute, pool->handle, figures[i].attribute,
                        figures[i].figure));
  stats->stream_ordered = stats->has_capacity = true;
  return cuda_device_ops.capacity(pool->gpu, &stats->available_bytes, &stats->capacity_bytes);
}

static galop_status_t pool_reset_peaks(void *self) {
  const driver_pool_t *pool = self;
  const CUmemPool_attribute peaks[] = {CU_MEMPOOL_ATTR_USED_MEM_HIGH,
                                       CU_MEMPOOL_ATTR_RESERVED_MEM_HIGH};
  for (size_t i = 0; i < LENGTH(peaks) && !pool->imported; i++)
    GALOP_TRY(CUDA_CALL(pool->gpu, cuMemPoolSetAttribute, pool->handle, peaks[i], &(uint64_t){0}));
  return GALOP_OK;
}

static void destroy_pool(void *self) {
  const driver_pool_t *pool = self;
  if (pool->owned && pool->handle)
    CUDA_RESULT(pool->gpu, cuMemPoolDestroy, pool->handle);
}

static galop_status_t check_support(DLDevice device, galop_handle_type_t handle_type) {
  const device_ops_t *exists;
  if (handle_type == GALOP_HANDLE_WIN32 || handle_type == GALOP_HANDLE_WIN32_KMT)
    return GALOP_FAIL(GALOP_ERR_UNAVAILABLE,
                      "Win32 handles do not exist on Linux: use GALOP_HANDLE_POSIX_FD");
  REQUIRE(device.device_type == kDLCUDA && (unsigned)handle_type <= GALOP_HANDLE_POSIX_FD);
  GALOP_TRY(device_open(device, &exists));
  if (!cuda_supports(device.device_id, CU_DEVICE_ATTRIBUTE_MEMORY_POOLS_SUPPORTED))
    return GALOP_FAIL(GALOP_ERR_UNAVAILABLE, "%s has no memory pools", device_name(device).text);
  int types = cuda_supports(device.device_id, CU_DEVICE_ATTRIBUTE_MEMPOOL_SUPPORTED_HANDLE_TYPES);
  if ((int)handle_type & ~types)
    return GALOP_FAIL(GALOP_ERR_UNAVAILABLE, "%s cannot share a pool by descriptor",
                      device_name(device).text);
  return GALOP_OK;
}

static galop_status_t new_pool(DLDevice device, galop_handle_type_t handle_type,
                               driver_pool_t **out) {
  static const galop_class_t pool_class = {"driver pool", destroy_pool};
  GALOP_TRY(check_support(device, handle_type));
  driver_pool_t *pool = object_new(&pool_class, sizeof *pool);
  if (!pool)
    return FAIL_MEMORY();
  pool->gpu = device.device_id;
  *out = pool;
  return GALOP_OK;
}

static galop_status_t finish(driver_pool_t *pool, galop_status_t prepared, galop_resource_t **out) {
  static const galop_resource_ops_t ops = {.struct_size = sizeof ops,
                                           .alloc = pool_alloc,
                                           .dealloc = pool_dealloc,
                                           .destroy = galop_release,
                                           .trim = pool_trim,
                                           .stats = pool_stats,
                                           .reset_peaks = pool_reset_peaks};
  GALOP_TRY(resource_create_over((DLDevice){kDLCUDA, pool->gpu}, &ops, pool, prepared, out));
  (*out)->identity = pool->handle;
  return GALOP_OK;
}

static galop_status_t prime(driver_pool_t *pool, const galop_driver_pool_options_t *options) {
  uint64_t bytes = options->initial_bytes, total;
  if (bytes == GALOP_HALF_OF_FREE) {
    GALOP_TRY(cuda_device_ops.capacity(pool->gpu, &bytes, &total));
    bytes = options->max_bytes ? MIN(bytes / 2, options->max_bytes) : bytes / 2;
  }
  galop_stream_t *stream;
  void *memory;
  GALOP_TRY(galop_stream_borrow((DLDevice){kDLCUDA, pool->gpu}, NULL, &stream));
  galop_status_t status = pool_alloc(pool, bytes, stream, &memory);
  if (status == GALOP_OK)
    status = pool_dealloc(pool, memory, bytes, stream);
  if (status == GALOP_OK)
    status = galop_stream_sync(stream, 0);
  galop_release(stream);
  return status;
}

static galop_status_t set_up(driver_pool_t *pool, const galop_driver_pool_options_t *options) {
  CUmemPoolProps properties = {.allocType = CU_MEM_ALLOCATION_TYPE_PINNED,
                               .handleTypes = (CUmemAllocationHandleType)options->handle_type,
                               .location = {.type = CU_MEM_LOCATION_TYPE_DEVICE, .id = pool->gpu},
                               .maxSize = options->max_bytes};
  uint64_t threshold = options->release_threshold ? options->release_threshold : UINT64_MAX;
  int version = 0;
  pool->owned = true;
  GALOP_TRY(CUDA_CALL(pool->gpu, cuMemPoolCreate, &pool->handle, &properties));
  GALOP_TRY(CUDA_CALL(pool->gpu, cuMemPoolSetAttribute, pool->handle,
                      CU_MEMPOOL_ATTR_RELEASE_THRESHOLD, &threshold));
  GALOP_TRY(cuda_status(cuda.cuDriverGetVersion(&version), "cuDriverGetVersion"));
  if (version < 11050) /* where it can hand out memory that is still in use */
    GALOP_TRY(CUDA_CALL(pool->gpu, cuMemPoolSetAttribute, pool->handle,
                        CU_MEMPOOL_ATTR_REUSE_ALLOW_OPPORTUNISTIC, &(int){0}));
  return options->initial_bytes ? prime(pool, options) : GALOP_OK;
}

galop_status_t galop_driver_pool_create(DLDevice device, const galop_driver_pool_options_t *options,
                                        galop_resource_t **out) {
  REQUIRE(out);
  galop_driver_pool_options_t chosen;
  driver_pool_t *pool;
  GALOP_TRY(sized_struct_read(&chosen, sizeof chosen, options));
  GALOP_TRY(new_pool(device, chosen.handle_type, &pool));
  return finish(pool, set_up(pool, &chosen), out);
}

static galop_status_t take_default(driver_pool_t *pool) {
  CUdevice device;
  GALOP_TRY(cuda_status(cuda.cuDeviceGet(&device, pool->gpu), "cuDeviceGet"));
  return CUDA_CALL(pool->gpu, cuDeviceGetDefaultMemPool, &pool->handle, device);
}

galop_status_t galop_driver_pool_borrow(DLDevice device, void *handle, galop_resource_t **out) {
  REQUIRE(out);
  driver_pool_t *pool;
  GALOP_TRY(new_pool(device, GALOP_HANDLE_NONE, &pool));
  pool->handle = handle;
  return finish(pool, handle ? GALOP_OK : take_default(pool), out);
}

static galop_status_t import(driver_pool_t *pool, int fd) {
  CUmemAccessDesc access = {{.type = CU_MEM_LOCATION_TYPE_DEVICE, .id = pool->gpu},
                            CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
  pool->owned = pool->imported = true;
  GALOP_TRY(CUDA_CALL(pool->gpu, cuMemPoolImportFromShareableHandle, &pool->handle,
                      from_device_address((CUdeviceptr)fd),
                      CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR, 0));
  return CUDA_CALL(pool->gpu, cuMemPoolSetAccess, pool->handle, &access, 1);
}

galop_status_t galop_driver_pool_import(DLDevice device, int fd, galop_resource_t **out) {
  REQUIRE(fd >= 0 && out);
  driver_pool_t *pool;
  GALOP_TRY(new_pool(device, GALOP_HANDLE_POSIX_FD, &pool));
  return finish(pool, import(pool, fd), out);
}

void *galop_driver_pool_handle(const galop_resource_t *resource) {
  return resource && resource->ops.alloc == pool_alloc ? ((driver_pool_t *)resource->self)->handle
                                                       : NULL;
}

static galop_status_t explain_export(galop_status_t status) {
  if (status == GALOP_OK)
    return GALOP_OK;
  return GALOP_FAIL(status, "%s; was the pool made with GALOP_HANDLE_POSIX_FD?",
                    galop_error_message());
}

galop_status_t galop_driver_pool_export(galop_resource_t *pool, int *fd) {
  REQUIRE(galop_driver_pool_handle(pool) && fd);
  standard_streams_reserve();
  return explain_export(CUDA_CALL(pool->device.device_id, cuMemPoolExportToShareableHandle, fd,
                                  galop_driver_pool_handle(pool),
                                  CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR, 0));
}

galop_status_t galop_driver_pool_export_pointer(galop_resource_t *pool, void *pointer,
                                                galop_pointer_ticket_t *out) {
  REQUIRE(galop_driver_pool_handle(pool) && pointer && out);
  CUmemPoolPtrExportData data = {0};
  GALOP_TRY(explain_export(CUDA_CALL(pool->device.device_id, cuMemPoolExportPointer, &data,
                                     to_device_address(pointer))));
  memcpy(out, &data, sizeof data);
  return GALOP_OK;
}

galop_status_t galop_driver_pool_import_pointer(galop_resource_t *pool,
                                                const galop_pointer_ticket_t *ticket, void **out) {
  REQUIRE(galop_driver_pool_handle(pool) && ticket && out);
  CUmemPoolPtrExportData data;
  CUdeviceptr address = 0;
  memcpy(&data, ticket, sizeof data);
  GALOP_TRY(CUDA_CALL(pool->device.device_id, cuMemPoolImportPointer, &address,
                      galop_driver_pool_handle(pool), &data));
  *out = from_device_address(address);
  return GALOP_OK;
}
