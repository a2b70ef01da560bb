#include "symmetric/cuda_symmetric.h"

#include "base/object.h"
#include "device/cuda_driver.h"
#include "device/cuda_extras.h"
#include "device/cuda_pages.h"

#include <unistd.h>

/* A rank's line in the directory. */
typedef struct entry {
  pid_t pid;
  int gpu;
  _Atomic bool is_published; /* the rest is then there */
  char *address;
  loan_id_t loan;
} entry_t;

static entry_t *entry_of(const symmetric_t *memory, int rank) {
  return (entry_t *)memory->directory->base + rank;
}

static void destroy_symmetric(void *self) {
  symmetric_t *memory = self;
  for (int peer = 0; peer < memory->size; peer++)
    galop_release(memory->peers[peer].part);
  galop_release(memory->directory);
  pthread_mutex_destroy(&memory->lock);
}

static galop_status_t choose_size(symmetric_t *memory, size_t bytes) {
  size_t page_bytes = cuda_page_bytes(memory->gpu);
  if (!page_bytes)
    return GALOP_FAIL(GALOP_ERR_UNAVAILABLE, "cuda:%d has no virtual memory management",
                      memory->gpu);
  memory->each_part.bytes = round_up(bytes, page_bytes);
  return GALOP_OK;
}

static galop_status_t open_directory(symmetric_t *memory, galop_bootstrap_t *bootstrap,
                                     size_t bytes) {
  GALOP_TRY(bootstrap_share_region(bootstrap, (size_t)memory->size * sizeof(entry_t),
                                   &memory->directory));
  entry_of(memory, memory->rank)->pid = getpid();
  entry_of(memory, memory->rank)->gpu = memory->gpu;
  GALOP_TRY(bootstrap_agree(bootstrap, choose_size(memory, bytes)));
  for (int peer = 0; peer < memory->size; peer++)
    memory->spans_processes |= entry_of(memory, peer)->pid != getpid();
  return GALOP_OK;
}

galop_status_t symmetric_reserve(galop_bootstrap_t *bootstrap, int gpu, size_t bytes,
                                 symmetric_t **out) {
  static const galop_class_t symmetric_class = {"symmetric memory", destroy_symmetric};
  size_t size = (size_t)bootstrap->size;
  symmetric_t *memory = object_new(&symmetric_class, sizeof *memory + size * sizeof *memory->peers);
  if (!memory) {
    bootstrap_abort_on(bootstrap, FAIL_MEMORY());
    return GALOP_ERR_MEMORY;
  }
  pthread_mutex_init(&memory->lock, NULL);
  memory->rank = bootstrap->rank;
  memory->size = bootstrap->size;
  memory->gpu = gpu;
  memory->each_part =
      (part_spec_t){.gpu = gpu, .thread = part_this_thread(), .timeout_ns = bootstrap->timeout_ns};
  RETURN_OBJECT(open_directory(memory, bootstrap, bytes), memory, out);
}

/* Kernels may be waiting for this part. */
static galop_status_t fill_part(const part_t *part, size_t bytes, uint8_t byte) {
  galop_stream_t *stream;
  GALOP_TRY(cuda_urgent_stream(part->spec.gpu, &stream));
  galop_status_t status = galop_fill(part->spec.address, byte, bytes, stream);
  if (status == GALOP_OK)
    status = stream_drain(stream, part->spec.timeout_ns, NULL, NULL);
  object_discard(stream);
  return status;
}

static galop_status_t commit_locked(symmetric_t *memory, size_t fill_bytes, uint8_t byte) {
  part_t *part;
  GALOP_TRY(part_create(&memory->each_part, &part));
  galop_status_t status = fill_bytes ? fill_part(part, fill_bytes, byte) : GALOP_OK;
  if (status == GALOP_OK && memory->spans_processes)
    status = loan_offer(&part->offer);
  if (status != GALOP_OK) {
    object_discard(part);
    return status;
  }
  region_keep(memory->directory, part);
  entry_t *entry = entry_of(memory, memory->rank);
  entry->address = memory->peers[memory->rank].address = part->spec.address;
  entry->loan = part->offer.id;
  entry->is_published = true;
  return GALOP_OK;
}

galop_status_t symmetric_commit(symmetric_t *memory, size_t fill_bytes, uint8_t byte) {
  pthread_mutex_lock(&memory->lock);
  galop_status_t status =
      memory->peers[memory->rank].address ? GALOP_OK : commit_locked(memory, fill_bytes, byte);
  pthread_mutex_unlock(&memory->lock);
  return status;
}

static galop_status_t reach_locked(symmetric_t *memory, int peer) {
  const entry_t *entry = entry_of(memory, peer);
  struct peer_memory *view = &memory->peers[peer];
  part_spec_t spec = memory->each_part;
  spec.kind = entry->pid == getpid() ? PART_OF_THREAD : PART_OF_PROCESS;
  spec.address = spec.kind == PART_OF_THREAD ? entry->address : NULL;
  spec.loan = entry->loan;
  if (spec.kind == PART_OF_PROCESS || entry->gpu != memory->gpu)
    GALOP_TRY(part_create(&spec, &view->part));
  view->address = view->part ? view->part->spec.address : entry->address;
  return GALOP_OK;
}

galop_status_t symmetric_try_reach(symmetric_t *memory, int peer, bool *reached) {
  *reached = entry_of(memory, peer)->is_published;
  if (!*reached)
    return GALOP_OK;
  pthread_mutex_lock(&memory->lock);
  galop_status_t status = memory->peers[peer].address ? GALOP_OK : reach_locked(memory, peer);
  pthread_mutex_unlock(&memory->lock);
  if (status == GALOP_OK)
    return GALOP_OK;
  *reached = false;
  return GALOP_FAIL(status == GALOP_ERR_NOT_FOUND ? GALOP_ERR_PEER_LOST : status,
                    "cannot reach the GPU memory of rank %d: %s", peer, galop_error_message());
}

static galop_status_t reach_all(symmetric_t *memory) {
  for (int peer = 0; peer < memory->size; peer++)
    GALOP_TRY(symmetric_try_reach(memory, peer, &(bool){false}));
  return GALOP_OK;
}

galop_status_t symmetric_create(galop_bootstrap_t *bootstrap, int gpu, size_t bytes,
                                symmetric_t **out) {
  symmetric_t *memory;
  GALOP_TRY(symmetric_reserve(bootstrap, gpu, bytes, &memory));
  galop_status_t status = bootstrap_agree(bootstrap, symmetric_commit(memory, 0, 0));
  if (status == GALOP_OK)
    status = bootstrap_agree(bootstrap, reach_all(memory));
  RETURN_OBJECT(status, memory, out);
}
