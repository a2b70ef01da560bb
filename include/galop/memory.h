/* Memory resources. Allocation and release happen in stream order: memory may be used by work
 * queued on the same stream after the allocation and before the release. Any other stream, and the
 * host, needs an event on both sides. Free all memory before releasing its resource. */
#ifndef GALOP_MEMORY_H
#define GALOP_MEMORY_H

#include <galop/device.h>

typedef struct galop_resource galop_resource_t;

/* Every allocation is aligned to this many bytes. */
#define GALOP_ALIGNMENT 256

/* The stream is of the resource's device. 0 bytes give NULL. */
GALOP_API galop_status_t galop_alloc(galop_resource_t *resource, size_t bytes,
                                     galop_stream_t *stream, void **out);

/* `bytes` is the size that was asked for. Accepts NULL. */
GALOP_API galop_status_t galop_free(galop_resource_t *resource, void *pointer, size_t bytes,
                                    galop_stream_t *stream);

/* Says that `stream` uses an allocation too, so that it is not reused until that stream has done
 * the work that it had when the memory was freed. Pools of the driver cannot do this. */
GALOP_API galop_status_t galop_record_use(galop_resource_t *resource, void *pointer,
                                          galop_stream_t *stream);

/* Gives cached memory back until at most `keep_bytes` are reserved, or none can go. With 0, a
 * pool that is awake also frees the host memory of its last sleep. May block. */
GALOP_API galop_status_t galop_resource_trim(galop_resource_t *resource, size_t keep_bytes);

/* Waits as galop_device_sync does, and gives back the physical memory of a caching pool that maps
 * its own pages. Its addresses stay, so tensors and graphs are good again after the wake. With
 * `keep` the contents stay on the host; without, they are undefined. Pages that others have open
 * through a ticket stay as they are.
 *
 * Meanwhile memory can be freed and the pool trimmed, and other use fails with GALOP_ERR_STATE.
 * Both calls do nothing if repeated. A wake that fails leaves the pool asleep, with its contents.
 */
GALOP_API galop_status_t galop_resource_sleep(galop_resource_t *resource, bool keep);
GALOP_API galop_status_t galop_resource_wake(galop_resource_t *resource);

/* Where the memory is: on kDLCPU, kDLCUDA, kDLCUDAHost or kDLCUDAManaged. */
GALOP_API DLDevice galop_resource_device(const galop_resource_t *resource);

/* Whether memory from one may be freed through the other. */
GALOP_API bool galop_resource_equal(const galop_resource_t *a, const galop_resource_t *b);

/* A figure that a resource does not keep is 0. */
typedef struct galop_memory_stats {
  size_t struct_size; /* set by the caller */
  uint64_t live_bytes, peak_live_bytes;
  uint64_t reserved_bytes, peak_reserved_bytes; /* live plus cached */
  uint64_t allocations, upstream_allocations;   /* since creation */
  uint64_t available_bytes, capacity_bytes;     /* of the device, or of a limit */
  bool stream_ordered;                          /* false if releasing waits for the device */
  bool has_capacity;                            /* those two figures are known */
} galop_memory_stats_t;

GALOP_API galop_status_t galop_resource_stats(galop_resource_t *resource,
                                              galop_memory_stats_t *stats);

/* Starts both peaks again from the present figures. */
GALOP_API galop_status_t galop_resource_reset_peaks(galop_resource_t *resource);

/* Goes to the system or the driver on every call. kDLCUDAHost gives pinned memory, which takes any
 * stream, and kDLCUDAManaged unified memory. Freeing any but CPU memory waits for the GPU, with no
 * deadline. */
GALOP_API galop_status_t galop_plain_resource_create(DLDevice device, galop_resource_t **out);

/* The resource for tensors and workers that name none. It starts as the plain one, and setting
 * NULL restores that. Memory goes back to the resource that gave it, whatever the default has
 * become. */
GALOP_API galop_status_t galop_default_resource_retain(DLDevice device, galop_resource_t **out);
GALOP_API galop_status_t galop_default_resource_set(DLDevice device, galop_resource_t *resource);

/* A resource of your own. Sizes are never 0, and the stream suits the resource's device, so may be
 * NULL. `alloc` aligns to GALOP_ALIGNMENT, and fails with GALOP_ERR_MEMORY when it runs out. */
typedef struct galop_resource_ops {
  size_t struct_size;
  galop_status_t (*alloc)(void *self, size_t bytes, galop_stream_t *stream, void **out);
  galop_status_t (*dealloc)(void *self, void *pointer, size_t bytes, galop_stream_t *stream);
  /* The rest are optional. Without them nothing is trimmed, figures are 0, and sleep and use on
   * another stream are refused. */
  void (*destroy)(void *self);
  galop_status_t (*trim)(void *self, size_t keep_bytes);
  galop_status_t (*stats)(void *self, galop_memory_stats_t *stats);
  galop_status_t (*record_use)(void *self, void *pointer, galop_stream_t *stream);
  galop_status_t (*sleep)(void *self, bool keep);
  galop_status_t (*wake)(void *self);
  galop_status_t (*reset_peaks)(void *self);
} galop_resource_ops_t;

/* The table is copied. `destroy` is not called if this fails. */
GALOP_API galop_status_t galop_resource_create(DLDevice device, const galop_resource_ops_t *ops,
                                               void *self, galop_resource_t **out);

typedef struct galop_pool_options {
  size_t struct_size;
  uint64_t max_bytes; /* the most to reserve; 0 is no limit */
  /* How far, in percent, the reserve may outgrow the most that was ever live before the pool waits
   * for its stream and moves idle pages. 0 is 8, which rises, to 100 at most, if the pool keeps
   * having to. */
  uint64_t slack_percent;
} galop_pool_options_t;

/* Caches memory from `upstream`, reserving nothing ahead. A block freed on the stream that
 * allocated it is reused at once; freed on another, once that stream has passed the release.
 * Blocks allocated or freed while a graph is captured, by Galop or anyone else, are kept for that
 * graph while it lives.
 * Over a plain CPU or CUDA resource it maps pages itself. An allocation that the cache cannot serve
 * may wait for streams. `options` may be NULL. */
GALOP_API galop_status_t galop_pool_create(galop_resource_t *upstream,
                                           const galop_pool_options_t *options,
                                           galop_resource_t **out);

#endif
