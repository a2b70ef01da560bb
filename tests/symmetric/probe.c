/* Worker functions that look into symmetric memory. */
#include "functions.h"

#include <string.h>

#define EXPECT(condition)                                                                          \
  do {                                                                                             \
    if (!(condition))                                                                              \
      return GALOP_FAIL(GALOP_ERR_FUNCTION, "expected %s", #condition);                            \
  } while (0)

static galop_status_t read_word(const galop_worker_t *w, const void *from, uint32_t *out) {
  GALOP_TRY(galop_copy(out, from, sizeof *out, w->stream));
  return galop_stream_sync(w->stream, 0);
}

/* Each rank finds its own words zero, then writes into the next rank's and reads the previous's. */
static galop_status_t exchange_through(const galop_worker_t *w, const galop_symmetric_t *b) {
  int next = (b->rank + 1) % b->size, previous = (b->rank + b->size - 1) % b->size;
  size_t last = GALOP_BARRIER_WORDS - 1;
  uint32_t word = 1;
  const void *own[] = {b->entry_words[b->rank], b->exit_words[b->rank] + last, b->data[b->rank]};
  void *theirs[] = {b->entry_words[next], b->exit_words[next] + last, b->data[next]};
  const void *zeroed[] = {own[0], own[1], b->round};
  EXPECT(b->rank == w->id && b->size == w->workers);
  for (int i = 0; i < 3; i++) {
    GALOP_TRY(read_word(w, zeroed[i], &word));
    EXPECT(word == 0);
  }
  GALOP_TRY(galop_comm_barrier(w->world));
  GALOP_TRY(galop_fill(b->round, 9, sizeof word, w->stream));
  for (int i = 0; i < 3; i++)
    GALOP_TRY(
        galop_fill(theirs[i], (uint8_t)(b->rank + 1), i < 2 ? sizeof word : b->bytes, w->stream));
  GALOP_TRY(galop_stream_sync(w->stream, 0));
  GALOP_TRY(galop_comm_barrier(w->world));
  for (int i = 0; i < 3; i++) {
    GALOP_TRY(read_word(w, own[i], &word));
    EXPECT(word == 0x01010101u * (uint32_t)(previous + 1));
  }
  return GALOP_OK;
}

/* exchange(tensor): finds its buffer from its last byte, uses it, and gives its scope. */
FUNCTION(exchange) {
  const galop_worker_t *w;
  const DLTensor *x;
  galop_symmetric_t *buffer;
  GALOP_TRY(galop_worker_current(&w));
  GALOP_TRY(galop_unpack(args, count, "t", &x));
  EXPECT(galop_symmetric_find((char *)x->data + galop_tensor_bytes(x), &buffer) ==
         GALOP_ERR_NOT_FOUND);
  GALOP_TRY(galop_symmetric_find((char *)x->data + galop_tensor_bytes(x) - 1, &buffer));
  galop_status_t status = exchange_through(w, buffer);
  *result = galop_string(buffer->scope);
  galop_release(buffer);
  return status;
}

FUNCTION(address) {
  const DLTensor *x;
  GALOP_TRY(galop_unpack(args, count, "t", &x));
  *result = galop_int((int64_t)(intptr_t)x->data);
  return GALOP_OK;
}

/* figure(heap, name) */
FUNCTION(figure) {
  const galop_value_t *heap;
  const char *name;
  galop_memory_stats_t stats = {.struct_size = sizeof stats};
  GALOP_TRY(galop_unpack(args, count, "vs", &heap, &name));
  GALOP_TRY(galop_symmetric_heap_stats(heap->as.pointer, &stats));
  *result = galop_int((int64_t)(strcmp(name, "segments") == 0 ? stats.upstream_allocations
                                : strcmp(name, "live") == 0   ? stats.live_bytes
                                                              : stats.reserved_bytes));
  return GALOP_OK;
}

static galop_status_t fail_on_rank_1(void *self, size_t bytes, void **peers, void **segment) {
  const galop_worker_t *w = self;
  return w->id == 1 ? GALOP_FAIL(GALOP_ERR_DEVICE, "cannot import") : galop_comm_barrier(w->world);
}

static galop_status_t free_nothing(void *self, void *segment, bool together) {
  return GALOP_OK;
}

FUNCTION(failing_heap) {
  static const galop_symmetric_ops_t ops = {sizeof ops, "test", fail_on_rank_1, free_nothing, NULL};
  const galop_worker_t *w;
  galop_symmetric_heap_t *heap;
  GALOP_TRY(galop_worker_current(&w));
  GALOP_TRY(galop_symmetric_heap_create_over(galop_comm_bootstrap(w->world), w->device, &ops,
                                             (void *)w, &heap));
  *result = galop_object(heap);
  return GALOP_OK;
}

/* load_kernel(path, name): gives it, loaded. */
FUNCTION(load_kernel) {
  const galop_worker_t *w;
  const char *path, *name;
  galop_module_t *module;
  galop_kernel_t *kernel = NULL;
  GALOP_TRY(galop_worker_current(&w));
  GALOP_TRY(galop_unpack(args, count, "ss", &path, &name));
  GALOP_TRY(galop_module_load(path, &module));
  galop_status_t status = galop_module_kernel(module, name, &kernel);
  galop_release(module);
  *result = galop_object(kernel);
  return status ? status : galop_kernel_preload(kernel, w->device);
}

/* launch(kernel, tensor, number) */
FUNCTION(launch) {
  const galop_worker_t *w;
  const galop_value_t *kernel;
  const DLTensor *x;
  int64_t number;
  GALOP_TRY(galop_worker_current(&w));
  GALOP_TRY(galop_unpack(args, count, "vti", &kernel, &x, &number));
  return galop_kernel_launch(kernel->as.pointer,
                             &(galop_launch_t){.struct_size = sizeof(galop_launch_t)},
                             (void *[]){(void *)&x->data, &number}, w->stream);
}

GALOP_MODULE({"exchange", exchange}, {"address", address}, {"figure", figure},
             {"failing_heap", failing_heap}, {"load_kernel", load_kernel}, {"launch", launch})
