/* Symmetric memory: ranks allocate together, and each can address every other's part. It is for
 * writing collectives of your own.
 *
 * Dropping a buffer is local, and never blocks while the heap is held. Its block is reused once
 * every rank has dropped it and every rank's stream has passed that point, which the ranks settle
 * when they next allocate. Each rank uses its heap, and the bootstrap under it, from one thread at
 * a time. A failure aborts the bootstrap, so all ranks learn the cause. */
#ifndef GALOP_SYMMETRIC_H
#define GALOP_SYMMETRIC_H

#include <galop/bootstrap.h>
#include <galop/tensor.h>

typedef struct galop_symmetric_heap galop_symmetric_heap_t;

/* Barrier words for each rank's entry, and as many for its exit: room for 8 ranks of 32 blocks. */
#define GALOP_BARRIER_WORDS 256

/* Read-only. The lists are in host memory, with an entry for each rank, and point to the device. */
typedef struct galop_symmetric {
  galop_object_t header;
  int rank, size;
  size_t bytes;
  const char *scope; /* "host", "ipc_memory" or "nvshmem" */
  void *const *data; /* NULL for a rank that cannot be addressed directly */
  /* These start at 0 on all ranks, and are yours to use. */
  uint32_t *const *entry_words, *const *exit_words;
  uint32_t *round; /* this rank's counter, on the device so that graphs can replay */
} galop_symmetric_t;

/* Shared memory on the CPU. On GPUs, plain pointers between threads and IPC between processes.
 * Each rank makes its own, but they meet only when they allocate. A heap's last release, which may
 * be that of a buffer, waits for its buffers' streams. */
GALOP_API galop_status_t galop_symmetric_heap_create(galop_bootstrap_t *bootstrap, DLDevice device,
                                                     galop_symmetric_heap_t **out);

/* Collective, with one size on all ranks. The data is uninitialised. `stream` is the one whose
 * work must be done before the block is reused; this may wait for such work. Refused during a
 * capture. */
GALOP_API galop_status_t galop_symmetric_alloc(galop_symmetric_heap_t *heap, size_t bytes,
                                               galop_stream_t *stream, galop_symmetric_t **out);

/* Collective. The same as a tensor over this rank's part, which keeps the buffer. */
GALOP_API galop_status_t galop_symmetric_tensor_create(galop_symmetric_heap_t *heap,
                                                       DLDataType dtype, int ndim,
                                                       const int64_t *shape, galop_stream_t *stream,
                                                       galop_tensor_t **out);

/* The live buffer whose own part holds `pointer`. Any thread may call it. */
GALOP_API galop_status_t galop_symmetric_find(const void *pointer, galop_symmetric_t **out);

/* Collective. Frees the memory that no live buffer shares a segment with. */
GALOP_API galop_status_t galop_symmetric_heap_clear(galop_symmetric_heap_t *heap);

/* Fills in the live and reserved bytes, and `upstream_allocations`. */
GALOP_API galop_status_t galop_symmetric_heap_stats(galop_symmetric_heap_t *heap,
                                                    galop_memory_stats_t *stats);

/* Where a heap's segments come from. */
typedef struct galop_symmetric_ops {
  size_t struct_size;
  const char *scope; /* must outlive the heap */
  /* Collective. Fills `peers` with each rank's address; `segment` is for `dealloc`. */
  galop_status_t (*alloc)(void *self, size_t bytes, void **peers, void **segment);
  /* With `together`, all ranks are making this call. Without, it may not wait for any. */
  galop_status_t (*dealloc)(void *self, void *segment, bool together);
  void (*destroy)(void *self); /* optional; not called if creation fails */
} galop_symmetric_ops_t;

/* As galop_symmetric_heap_create, over segments of your own. The table is copied. */
GALOP_API galop_status_t galop_symmetric_heap_create_over(galop_bootstrap_t *bootstrap,
                                                          DLDevice device,
                                                          const galop_symmetric_ops_t *ops,
                                                          void *self, galop_symmetric_heap_t **out);

#endif
