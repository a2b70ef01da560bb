/* The CPU as a device. Work runs as it is given, unless its stream is being captured. */
#include "base/error.h"
#include "base/host.h"
#include "base/list.h"
#include "device/device.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#define HUGE_PAGE ((size_t)2 << 20)

/* A host call if `function` is set, else a copy if `from` is, else a fill. */
typedef struct work {
  void (*function)(void *context);
  void *to;
  const void *from;
  size_t bytes;
  uint8_t byte;
} work_t;

typedef struct work_list {
  work_t *items;
  size_t count, capacity;
} work_list_t;

typedef struct cpu_stream {
  work_list_t *recording;
} cpu_stream_t;

static galop_status_t count(int *out) {
  *out = 1;
  return GALOP_OK;
}

static galop_status_t capacity(int id, uint64_t *available, uint64_t *total) {
  *available = (uint64_t)sysconf(_SC_AVPHYS_PAGES) * (uint64_t)sysconf(_SC_PAGESIZE);
  *total = (uint64_t)sysconf(_SC_PHYS_PAGES) * (uint64_t)sysconf(_SC_PAGESIZE);
  return GALOP_OK;
}

static galop_status_t describe(int id, galop_device_info_t *info) {
  snprintf(info->name, sizeof info->name, "CPU");
  FILE *facts = fopen("/proc/cpuinfo", "re");
  char line[256];
  while (facts && fgets(line, sizeof line, facts))
    if (sscanf(line, "model name : %127[^\n]", info->name) == 1)
      break;
  if (facts)
    fclose(facts);
  snprintf(info->features, sizeof info->features, "%s", isa_name(host_isa()));
  info->processors = host_cores();
  uint64_t available;
  return capacity(id, &available, &info->memory_bytes);
}

static galop_status_t bind_thread(int id) {
  return GALOP_OK;
}

static galop_status_t alloc(int id, size_t bytes, void **out) {
  const size_t page = (size_t)getpagesize(), alignment = bytes % page ? 256 : page; /* for a pool */
  if (posix_memalign(out, bytes >= HUGE_PAGE ? HUGE_PAGE : alignment, bytes) != 0)
    return GALOP_FAIL(GALOP_ERR_MEMORY, "cannot allocate %zu bytes of host memory", bytes);
  if (bytes >= HUGE_PAGE) /* streaming through large tensors is otherwise bound by the TLB */
    madvise(*out, bytes / HUGE_PAGE * HUGE_PAGE, MADV_HUGEPAGE);
  return GALOP_OK;
}

static galop_status_t dealloc(int id, void *pointer) {
  free(pointer);
  return GALOP_OK;
}

static size_t page_bytes(int id) {
  return HUGE_PAGE;
}

static galop_status_t reserve(int id, size_t bytes, char **out) {
  char *start = mmap(NULL, bytes + HUGE_PAGE, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (start == MAP_FAILED)
    return FAIL_ERRNO("cannot reserve %zu bytes of addresses", bytes);
  size_t head = -(uintptr_t)start % HUGE_PAGE;
  if (head)
    munmap(start, head);
  munmap(start + head + bytes, HUGE_PAGE - head);
  *out = start + head;
  return GALOP_OK;
}

static void unreserve(int id, char *address, size_t bytes) {
  munmap(address, bytes);
}

static galop_status_t map(int id, char *address, size_t bytes) {
  if (mprotect(address, bytes, PROT_READ | PROT_WRITE) != 0)
    return FAIL_ERRNO("cannot map %zu bytes of host memory", bytes);
  madvise(address, bytes, MADV_HUGEPAGE);
  return GALOP_OK;
}

static galop_status_t unmap(int id, char *address, size_t bytes) {
  if (mmap(address, bytes, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0) == MAP_FAILED)
    return FAIL_ERRNO("cannot unmap %zu bytes of host memory", bytes);
  return GALOP_OK;
}

static galop_status_t map_exported(int id, char *address, size_t bytes, int fd, uint64_t offset) {
  if (mmap(address, bytes, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_FIXED, fd, (off_t)offset) ==
      MAP_FAILED)
    return FAIL_ERRNO("cannot map %zu bytes of shared memory", bytes);
  return GALOP_OK;
}

static galop_status_t stream_create(int id, void **out) {
  *out = calloc(1, sizeof(cpu_stream_t));
  return *out ? GALOP_OK : FAIL_MEMORY();
}

static void free_handle(int id, void *handle) {
  free(handle);
}

static galop_status_t always_done(int id, void *handle, bool *done) {
  *done = true;
  return GALOP_OK;
}

static galop_status_t already_ordered(int id, void *first, void *second) {
  return GALOP_OK;
}

static void run(const work_t *work) {
  if (work->function)
    work->function(work->to);
  else if (work->from)
    memmove(work->to, work->from, work->bytes);
  else
    memset(work->to, work->byte, work->bytes);
}

static galop_status_t submit(const cpu_stream_t *stream, work_t work) {
  work_list_t *list = stream ? stream->recording : NULL;
  if (!list) {
    run(&work);
    return GALOP_OK;
  }
  TRY_MAKE_ROOM(list->items, list->count, list->capacity);
  list->items[list->count++] = work;
  return GALOP_OK;
}

static galop_status_t call(int id, void *stream, void (*function)(void *), void *context) {
  return submit(stream, (work_t){.function = function, .to = context});
}

static galop_status_t copy(int id, void *stream, void *to, const void *from, size_t bytes) {
  return submit(stream, (work_t){.to = to, .from = from, .bytes = bytes});
}

static galop_status_t fill(int id, void *stream, void *to, uint8_t byte, size_t bytes) {
  return submit(stream, (work_t){.to = to, .byte = byte, .bytes = bytes});
}

static galop_status_t event_create(int id, void **out) {
  *out = NULL;
  return GALOP_OK;
}

static galop_status_t graph_begin(int id, void *handle) {
  cpu_stream_t *stream = handle;
  stream->recording = calloc(1, sizeof *stream->recording);
  return stream->recording ? GALOP_OK : FAIL_MEMORY();
}

static galop_status_t graph_end(int id, void *handle, void **out) {
  cpu_stream_t *stream = handle;
  *out = stream->recording;
  stream->recording = NULL;
  return GALOP_OK;
}

static galop_status_t graph_launch(int id, void *graph, void *stream) {
  const work_list_t *list = graph;
  for (size_t i = 0; i < list->count; i++)
    run(&list->items[i]);
  return GALOP_OK;
}

static void graph_destroy(int id, void *graph) {
  work_list_t *list = graph;
  free(list->items);
  free(list);
}

const device_ops_t cpu_device_ops = {
    .count = count,
    .describe = describe,
    .bind_thread = bind_thread,
    .alloc = alloc,
    .dealloc = dealloc,
    .capacity = capacity,
    .page_bytes = page_bytes,
    .reserve = reserve,
    .unreserve = unreserve,
    .map = map,
    .unmap = unmap,
    .map_exported = map_exported,
    .stream_create = stream_create,
    .stream_destroy = free_handle,
    .stream_query = always_done,
    .stream_wait = already_ordered,
    .call = call,
    .copy = copy,
    .fill = fill,
    .event_create = event_create,
    .event_destroy = free_handle,
    .event_record = already_ordered,
    .event_query = always_done,
    .graph_begin = graph_begin,
    .graph_end = graph_end,
    .graph_launch = graph_launch,
    .graph_destroy = graph_destroy,
};
