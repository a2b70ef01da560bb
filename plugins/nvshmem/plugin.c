/* NVSHMEM for a session's process workers, each of which is the PE of its own number.
 *
 * NVSHMEM ends the process on many errors, and its waits have no deadline. So every argument is
 * checked first, only calls that also work for PEs that share a GPU are made, and the workers meet
 * through Galop before each collective one. */
#include "library.h"

#include <inttypes.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>

#define FUNCTION(name)                                                                             \
  static galop_status_t name(void *unused, const galop_value_t *args, int32_t count,               \
                             galop_value_t *result)

/* Process-wide, as NVSHMEM's own state is. */
static galop_symmetric_heap_t *heap; /* NULL unless initialised */
static nvshmemx_uniqueid_t id;       /* NVSHMEM keeps a pointer to it */
static bool id_is_fresh, was_started;
static bool is_retired; /* finalized for its user, while its last tensors live on */
static int pes_on_this_gpu;

static galop_status_t process_worker(const galop_worker_t **out) {
  GALOP_TRY(galop_worker_current(out));
  if ((*out)->mode == GALOP_MODE_THREAD)
    return GALOP_FAIL(GALOP_ERR_STATE, "NVSHMEM has one PE for each process: use process workers");
  if ((*out)->device.device_type != kDLCUDA)
    return GALOP_FAIL(GALOP_ERR_STATE, "NVSHMEM needs workers on CUDA devices");
  return library_open();
}

static galop_status_t initialised_worker(const galop_worker_t **out) {
  GALOP_TRY(process_worker(out));
  return heap && !is_retired ? GALOP_OK
                             : GALOP_FAIL(GALOP_ERR_STATE, "NVSHMEM is not initialised: call init");
}

static galop_status_t check(int result, const char *call) {
  return result ? GALOP_FAIL(GALOP_ERR_DEVICE, "%s failed with status %d", call, result) : GALOP_OK;
}

static galop_status_t check_room(const galop_worker_t *worker, size_t bytes) {
  const uint64_t growth_step = 512u << 20; /* of NVSHMEM's own heap */
  galop_resource_t *device;
  galop_memory_stats_t stats = {.struct_size = sizeof stats};
  GALOP_TRY(galop_plain_resource_create(worker->device, &device));
  galop_status_t status = galop_resource_stats(device, &stats);
  galop_release(device);
  if (status == GALOP_OK && bytes + growth_step > stats.available_bytes / (uint64_t)pes_on_this_gpu)
    return GALOP_FAIL(
        GALOP_ERR_MEMORY,
        "%zu symmetric bytes for each of %d PEs do not fit in the GPU's free %" PRIu64, bytes,
        pes_on_this_gpu, stats.available_bytes);
  return status;
}

static galop_status_t alloc_segment(void *self, size_t bytes, void **peers, void **segment) {
  const galop_worker_t *worker = self;
  GALOP_TRY(check_room(worker, bytes));
  GALOP_TRY(galop_comm_barrier(worker->world));
  *segment = library.nvshmem_align(GALOP_ALIGNMENT, bytes);
  if (!*segment)
    return GALOP_FAIL(GALOP_ERR_MEMORY, "NVSHMEM's heap has no room for %zu bytes", bytes);
  for (int pe = 0; pe < worker->workers; pe++)
    peers[pe] = pe == worker->id ? *segment : library.nvshmem_ptr(*segment, pe);
  return GALOP_OK;
}

/* Freeing is collective, so a segment dropped alone is left for the process's end. */
static galop_status_t free_segment(void *self, void *segment, bool together) {
  if (together)
    library.nvshmem_free(segment);
  return GALOP_OK;
}

static galop_status_t register_module(void *context, void *module) {
  GALOP_TRY(library_check_module(module));
  return check(library.nvshmemx_cumodule_init(module), "nvshmemx_cumodule_init");
}

static void unregister_module(void *context, void *module) {
  library.nvshmemx_cumodule_finalize(module);
}

static galop_status_t make_id(void) {
  id = (nvshmemx_uniqueid_t)NVSHMEMX_UNIQUEID_INITIALIZER;
  GALOP_TRY(check(library.nvshmemx_get_uniqueid(&id), "nvshmemx_get_uniqueid"));
  id_is_fresh = true;
  return GALOP_OK;
}

static galop_status_t uninitialised_worker(const galop_worker_t **out) {
  GALOP_TRY(process_worker(out));
  if (heap && !is_retired)
    return GALOP_FAIL(GALOP_ERR_STATE, "NVSHMEM is already initialised");
  if (was_started) /* the library accepts a second start, and then crashes */
    return GALOP_FAIL(GALOP_ERR_STATE, "NVSHMEM starts only once in a process, and has been "
                                       "finalized in this one: open a session of new processes");
  /* On one host, by default nothing need listen beyond it. */
  if (galop_bootstrap_local_size(galop_comm_bootstrap((*out)->world)) == (*out)->workers) {
    setenv("NVSHMEM_BOOTSTRAP_UID_SOCK_IFNAME", "lo", false);
    setenv("NVSHMEM_REMOTE_TRANSPORT", "none", false);
  }
  return GALOP_OK;
}

FUNCTION(unique_id) {
  const galop_worker_t *worker;
  GALOP_TRY(galop_unpack(args, count, ""));
  GALOP_TRY(uninitialised_worker(&worker));
  if (worker->id != 0)
    return GALOP_OK;
  if (!id_is_fresh)
    GALOP_TRY(make_id());
  return galop_bytes_create(&id, sizeof id, result);
}

/* Every worker takes worker 0's id, and counts those that share its GPU. */
static galop_status_t agree(const galop_worker_t *worker, galop_bytes_t given) {
  if (worker->id == 0 && given.data &&
      (!id_is_fresh || given.size != sizeof id || memcmp(given.data, &id, sizeof id) != 0))
    return GALOP_FAIL(GALOP_ERR_ARGUMENT, "the id is not the unused one that unique_id gave");
  if (worker->id == 0 && !id_is_fresh)
    GALOP_TRY(make_id());
  galop_device_info_t own = {.struct_size = sizeof own};
  char gpus[GALOP_MAX_RANKS][sizeof own.uuid];
  GALOP_TRY(galop_device_describe(worker->device, &own));
  DLTensor bytes = {&id, {kDLCPU, 0}, 1, GALOP_UINT8, (int64_t[]){sizeof id}, NULL, 0};
  DLTensor one = {own.uuid, {kDLCPU, 0}, 1, GALOP_UINT8, (int64_t[]){sizeof own.uuid}, NULL, 0};
  DLTensor all = {
      gpus, {kDLCPU, 0}, 2, GALOP_UINT8, (int64_t[]){worker->workers, sizeof own.uuid}, NULL, 0};
  GALOP_TRY(galop_comm_broadcast(worker->world, &bytes, &bytes, 0, NULL));
  GALOP_TRY(galop_comm_allgather(worker->world, &one, &all, NULL, NULL));
  pes_on_this_gpu = 0;
  for (int pe = 0; pe < worker->workers; pe++)
    pes_on_this_gpu += strcmp(gpus[pe], own.uuid) == 0;
  return GALOP_OK;
}

static galop_status_t forget_session(void) {
  galop_release(heap);
  heap = NULL;
  return galop_module_hook_set(NULL);
}

static galop_status_t clear_heap(const galop_worker_t *worker, bool *has_live_tensors) {
  galop_memory_stats_t stats = {.struct_size = sizeof stats};
  GALOP_TRY(galop_comm_sync(worker->world, worker->stream));
  GALOP_TRY(galop_symmetric_heap_clear(heap));
  GALOP_TRY(galop_symmetric_heap_stats(heap, &stats));
  *has_live_tensors = stats.live_bytes;
  return GALOP_OK;
}

static galop_status_t stop(const galop_worker_t *worker) {
  bool has_live_tensors;
  GALOP_TRY(clear_heap(worker, &has_live_tensors));
  if (has_live_tensors)
    return GALOP_FAIL(GALOP_ERR_STATE, "NVSHMEM tensors are still live: release them first");
  GALOP_TRY(galop_comm_barrier(worker->world));
  GALOP_TRY(forget_session());
  library.nvshmemx_hostlib_finalize();
  return GALOP_OK;
}

/* A spawned worker is about to exit, but any other goes on. Stopping needs every PE, so after a
 * failure the library's memory stays until the process ends. */
static void end_session(void *unused) {
  const galop_worker_t *worker;
  if (heap && galop_worker_current(&worker) == GALOP_OK && worker->mode != GALOP_MODE_PROCESS)
    stop(worker);
  if (heap)
    forget_session();
}

FUNCTION(init) {
  static const galop_symmetric_ops_t ops = {sizeof ops, "nvshmem", alloc_segment, free_segment,
                                            NULL};
  static const galop_module_hook_t hook = {sizeof hook, "nvshmemi_device_state_d", register_module,
                                           unregister_module, NULL};
  const galop_worker_t *worker;
  galop_bytes_t given = {0};
  GALOP_TRY(galop_unpack(args, count, "|y", &given));
  GALOP_TRY(uninitialised_worker(&worker));
  GALOP_TRY(agree(worker, given));
  GALOP_TRY(check_room(worker, 0));
  GALOP_TRY(galop_worker_defer(end_session, NULL));
  nvshmemx_init_attr_t attributes = NVSHMEMX_INIT_ATTR_INITIALIZER;
  GALOP_TRY(
      check(library.nvshmemx_set_attr_uniqueid_args(worker->id, worker->workers, &id, &attributes),
            "nvshmemx_set_attr_uniqueid_args"));
  GALOP_TRY(galop_comm_barrier(worker->world));
  id_is_fresh = false;
  was_started = true;
  GALOP_TRY(check(library.nvshmemx_hostlib_init_attr(NVSHMEMX_INIT_WITH_UNIQUEID, &attributes),
                  "nvshmemx_hostlib_init_attr"));
  GALOP_TRY(galop_symmetric_heap_create_over(galop_comm_bootstrap(worker->world), worker->device,
                                             &ops, (void *)worker, &heap));
  return galop_module_hook_set(&hook);
}

FUNCTION(finalize) {
  const galop_worker_t *worker;
  GALOP_TRY(galop_unpack(args, count, ""));
  GALOP_TRY(initialised_worker(&worker));
  return stop(worker);
}

FUNCTION(retire) {
  const galop_worker_t *worker;
  GALOP_TRY(galop_unpack(args, count, ""));
  GALOP_TRY(initialised_worker(&worker));
  GALOP_TRY(clear_heap(worker, &is_retired));
  DLTensor any = {&is_retired, {kDLCPU, 0}, 0, GALOP_UINT8, NULL, NULL, 0};
  GALOP_TRY(galop_comm_allreduce(worker->world, &any, &any, GALOP_MAX, NULL));
  return is_retired ? GALOP_OK : stop(worker);
}

FUNCTION(empty) {
  const galop_worker_t *worker;
  const galop_shape_t *shape;
  DLDataType dtype;
  galop_tensor_t *tensor;
  GALOP_TRY(initialised_worker(&worker));
  DLDevice device = worker->device;
  GALOP_TRY(galop_unpack(args, count, "hd|D", &shape, &dtype, &device));
  if (device.device_type != kDLCUDA || device.device_id != worker->device.device_id)
    return GALOP_FAIL(GALOP_ERR_ARGUMENT, "NVSHMEM memory is on the worker's own GPU, cuda:%d",
                      worker->device.device_id);
  if (dtype.code != kDLInt && dtype.code != kDLUInt && dtype.code != kDLFloat &&
      dtype.code != kDLBfloat)
    return GALOP_FAIL(GALOP_ERR_ARGUMENT, "NVSHMEM has integer, float and bfloat types, not %s",
                      galop_dtype_name(dtype));
  GALOP_TRY(galop_symmetric_tensor_create(heap, dtype, (int)shape->ndim, shape->dims,
                                          worker->stream, &tensor));
  *result = galop_object(tensor);
  return GALOP_OK;
}

FUNCTION(barrier_all) {
  const galop_worker_t *worker;
  GALOP_TRY(galop_unpack(args, count, ""));
  GALOP_TRY(initialised_worker(&worker));
  GALOP_TRY(galop_comm_barrier(worker->world));
  library.nvshmemx_barrier_all_on_stream(galop_stream_handle(worker->stream));
  return GALOP_OK;
}

static galop_status_t check_symmetric(const DLTensor *tensor, int64_t pe) {
  galop_symmetric_t *buffer;
  const char *start = galop_tensor_data(tensor);
  GALOP_TRY(galop_symmetric_find(start, &buffer));
  bool ours = strcmp(buffer->scope, "nvshmem") == 0;
  bool inside =
      start + galop_tensor_bytes(tensor) <= (char *)buffer->data[buffer->rank] + buffer->bytes;
  bool reachable = pe >= 0 && pe < buffer->size && buffer->data[pe];
  galop_release(buffer);
  if (!ours || !inside)
    return GALOP_FAIL(GALOP_ERR_ARGUMENT, "the remote tensor is not in NVSHMEM's memory");
  return reachable ? GALOP_OK
                   : GALOP_FAIL(GALOP_ERR_ARGUMENT, "there is no PE %" PRId64 " within reach", pe);
}

static galop_status_t copy(const galop_value_t *args, int32_t count, bool putting) {
  const galop_worker_t *worker;
  const DLTensor *to, *from;
  int64_t pe;
  GALOP_TRY(galop_unpack(args, count, "tti", &to, &from, &pe));
  GALOP_TRY(initialised_worker(&worker));
  size_t bytes = galop_tensor_bytes(to);
  if (!galop_dtype_equal(to->dtype, from->dtype) || galop_tensor_bytes(from) != bytes ||
      !galop_tensor_is_dense(to) || !galop_tensor_is_dense(from) ||
      to->device.device_type != kDLCUDA || from->device.device_type != kDLCUDA)
    return GALOP_FAIL(GALOP_ERR_ARGUMENT,
                      "both tensors must be dense, on the GPU, and of one dtype and size");
  GALOP_TRY(check_symmetric(putting ? to : from, pe));
  if (bytes)
    (putting ? library.nvshmemx_putmem_on_stream : library.nvshmemx_getmem_on_stream)(
        galop_tensor_data(to), galop_tensor_data(from), bytes, (int)pe,
        galop_stream_handle(worker->stream));
  return GALOP_OK;
}

FUNCTION(put) {
  return copy(args, count, true);
}

FUNCTION(get) {
  return copy(args, count, false);
}

FUNCTION(check_library) {
  char text[PATH_MAX + 64];
  GALOP_TRY(library_open());
  const nvshmemi_version_t *found = &library.version;
  bool matches =
      found->minor == NVSHMEM_VENDOR_MINOR_VERSION && found->patch == NVSHMEM_VENDOR_PATCH_VERSION;
  snprintf(text, sizeof text, "NVSHMEM %d.%d.%d%s at %s", found->major, found->minor, found->patch,
           matches ? "" : " (Galop was built for " BUILT_FOR ")", library.path);
  return galop_string_create(text, strlen(text), result);
}

GALOP_MODULE({"check", check_library}, {"unique_id", unique_id}, {"init", init},
             {"finalize", finalize}, {"retire", retire}, {"empty", empty},
             {"barrier_all", barrier_all}, {"put", put}, {"get", get})
