/* The table behind each kind of device, and what the layers above need of streams and graphs. */
#ifndef GALOP_DEVICE_DEVICE_H
#define GALOP_DEVICE_DEVICE_H

#include <galop/device.h>

#include <pthread.h>
#include <stdatomic.h>

/* Names an allocation of a device's own allocator to another process. */
typedef struct block_handle {
  char bytes[64];
} block_handle_t;

/* `id` is a device that exists. Streams, events and graphs are the back end's own handles. */
typedef struct device_ops {
  galop_status_t (*count)(int *out);
  galop_status_t (*describe)(int id, galop_device_info_t *info);
  /* Makes the device the calling thread's own, for code that calls the vendor's libraries. */
  galop_status_t (*bind_thread)(int id);
  galop_status_t (*alloc)(int id, size_t bytes, void **out);
  galop_status_t (*dealloc)(int id, void *pointer);
  galop_status_t (*capacity)(int id, uint64_t *available, uint64_t *total);

  /* Virtual memory, in multiples of the page size, which is 0 if the device has none. An unmap
   * undoes whole maps. */
  size_t (*page_bytes)(int id);
  galop_status_t (*reserve)(int id, size_t bytes, char **out);
  void (*unreserve)(int id, char *address, size_t bytes);
  galop_status_t (*map)(int id, char *address, size_t bytes);
  galop_status_t (*unmap)(int id, char *address, size_t bytes);

  /* Memory between processes. A mapping's pages go by descriptor, and then outlive their maker. The
   * descriptor stays the caller's. The CPU has only map_exported, and only it takes an offset. */
  galop_status_t (*export_pages)(int id, char *mapping, int *fd);
  galop_status_t (*map_exported)(int id, char *address, size_t bytes, int fd, uint64_t offset);
  /* Finds the whole allocation that holds `address`. */
  galop_status_t (*export_block)(int id, const char *address, char **base, size_t *bytes,
                                 block_handle_t *out);
  galop_status_t (*open_block)(int id, const block_handle_t *handle, char **out);
  void (*close_block)(int id, char *base);

  galop_status_t (*stream_create)(int id, void **out);
  void (*stream_destroy)(int id, void *stream);
  galop_status_t (*stream_query)(int id, void *stream, bool *done);
  galop_status_t (*stream_wait)(int id, void *stream, void *event);
  galop_status_t (*call)(int id, void *stream, void (*function)(void *), void *context);
  galop_status_t (*copy)(int id, void *stream, void *to, const void *from, size_t bytes);
  galop_status_t (*fill)(int id, void *stream, void *to, uint8_t byte, size_t bytes);

  galop_status_t (*event_create)(int id, void **out);
  void (*event_destroy)(int id, void *event);
  galop_status_t (*event_record)(int id, void *event, void *stream);
  galop_status_t (*event_record_all)(int id, void *event); /* NULL if work is never queued */
  galop_status_t (*event_query)(int id, void *event, bool *done);

  /* These two are NULL if only Galop can capture. `on_end` may not call the device. */
  uint64_t (*capture_id)(int id, void *stream);
  galop_status_t (*capture_watch)(int id, void *stream, void (*on_end)(void *), void *context);
  galop_status_t (*graph_begin)(int id, void *stream);
  galop_status_t (*graph_end)(int id, void *stream, void **out);
  galop_status_t (*graph_launch)(int id, void *graph, void *stream);
  void (*graph_destroy)(int id, void *graph);
} device_ops_t;

extern const device_ops_t cpu_device_ops;
extern const device_ops_t cuda_device_ops;

#define CPU_DEVICE ((DLDevice){kDLCPU, 0})

/* Fails, saying why, unless `device` exists. */
galop_status_t device_open(DLDevice device, const device_ops_t **out);

/* For code that stands in for CUDA's in a build without it. */
static inline galop_status_t fail_without_cuda(void) {
  int count;
  return galop_device_count(kDLCUDA, &count);
}

static inline bool device_equal(DLDevice a, DLDevice b) {
  return a.device_type == b.device_type && a.device_id == b.device_id;
}

/* Whether the CPU can address memory of that device. */
static inline bool device_is_host(DLDevice device) {
  return device.device_type == kDLCPU || device.device_type == kDLCUDAHost;
}

/* For messages, as in device_name(device).text: "cpu" or "cuda:1". */
typedef struct device_name {
  char text[32];
} device_name_t;
device_name_t device_name(DLDevice device);

struct galop_stream {
  galop_object_t header;
  const device_ops_t *ops;
  DLDevice device;
  void *handle;
  bool borrowed;
  _Atomic bool is_shared; /* other code may capture it */
  /* Under `lock`, which keeps a capture from starting, or the stream from ending, during a mark. */
  pthread_mutex_t lock;
  /* The end of its real work while it is captured or once it has ended, or its last checkpoint. */
  galop_event_t *last_mark;
  size_t weak_references;
  _Atomic bool has_ended;
  _Atomic bool has_freed_to_driver;       /* for the driver's pools */
  _Atomic(const void *) capturing_thread; /* NULL unless a graph is being captured */
  galop_graph_t *capture;                 /* only that thread may read it */
};

struct galop_event {
  galop_object_t header;
  const device_ops_t *ops;
  DLDevice device;
  void *handle;
};

/* Resolves the NULL that stands for a CPU stream. */
static inline galop_stream_t *stream_or_cpu(galop_stream_t *stream) {
  extern galop_stream_t default_cpu_stream;
  return stream ? stream : &default_cpu_stream;
}

galop_status_t event_create_for(const galop_stream_t *stream, galop_event_t **out);

/* An event that is done once the stream's present work is, not counting a graph that is being
 * captured. Any thread may call it. */
galop_status_t stream_mark(galop_stream_t *stream, galop_event_t **out);

/* Whether that work is done. False also if the answer cannot be found out. */
bool stream_is_idle(galop_stream_t *stream);

/* Whether it cannot be marked for now, because another library is capturing it. */
bool stream_is_out_of_reach(galop_stream_t *stream);

/* For a cache that must know when a stream's work is done, but should not keep it alive. A weak
 * reference allows stream_mark, stream_is_idle and stream_has_passed, even after `has_ended`. */
galop_stream_t *stream_retain_weak(galop_stream_t *stream);
void stream_release_weak(galop_stream_t *stream);

/* Marks the stream first if `*mark` is NULL. False also if the answer cannot be found out. */
bool stream_has_passed(galop_stream_t *stream, galop_event_t **mark, bool wait);

/* Like galop_stream_sync. `check`, if given, runs now and then; its failure ends the wait. */
galop_status_t stream_drain(galop_stream_t *stream, int64_t timeout_ns,
                            galop_status_t (*check)(void *context), void *context);

/* The same for an event. */
galop_status_t event_await(galop_event_t *event, int64_t timeout_ns,
                           galop_status_t (*check)(void *context), void *context);

/* Copies and waits for the copy, so that host memory on either side may be reused. */
galop_status_t copy_and_wait(void *to, const void *from, size_t bytes, galop_stream_t *stream);

/* The graph that the calling thread is capturing on `stream`, or NULL. */
galop_graph_t *stream_capture(const galop_stream_t *stream);

/* CUDA's default stream, which cannot be captured. */
static inline bool is_legacy_stream(const void *handle) {
  return (uintptr_t)handle <= 1;
}

#define SPOILT_CAPTURE UINT64_MAX /* the id of any that can no longer give a graph */

/* Names the capture that a GPU's stream is in, whoever began it, or is 0. Streams that were forked
 * within a capture share its id, and no later capture has it. */
static inline uint64_t stream_capture_id(const galop_stream_t *stream) {
  bool may_be_captured = atomic_load_explicit(&stream->is_shared, memory_order_relaxed) ||
                         atomic_load_explicit(&stream->capturing_thread, memory_order_relaxed);
  return may_be_captured && stream->ops->capture_id
             ? stream->ops->capture_id(stream->device.device_id, stream->handle)
             : 0;
}

/* Whether a capture is under way that this thread did not begin with galop_graph_begin on this
 * wrapper, as in another library's. Galop then knows nothing of the graph's launches. */
static inline bool stream_in_foreign_capture(const galop_stream_t *stream) {
  return stream_capture_id(stream) && !stream_capture(stream);
}

/* Lends the graph that `stream` is being captured into, by anyone, or gives NULL. That of a foreign
 * capture only holds attachments: it is released, on a thread of its own, once the real graph and
 * its executables are gone and their work is done. */
galop_status_t stream_capturing_graph(galop_stream_t *stream, galop_graph_t **out);

/* The stream's part of galop_graph_begin and galop_graph_end. `handle` is the device's graph. */
galop_status_t stream_begin_capture(galop_stream_t *stream);
galop_status_t stream_end_capture(galop_stream_t *stream, void **handle);

/* Tells galop_device_sync that this thread has begun (1) or ended (-1) a GPU's capture. */
void device_count_capture(int change);

/* What something that takes part in a graph needs to hear of it. */
typedef struct graph_hooks {
  /* Optional; they run around each galop_graph_launch. */
  galop_status_t (*before_launch)(void *context, galop_stream_t *stream);
  galop_status_t (*after_launch)(void *context, galop_stream_t *stream);
  void (*release)(void *context); /* the graph is gone and its work is done */
} graph_hooks_t;

/* The context that was attached with `hooks` and matches `key`, or NULL. */
void *graph_find(const galop_graph_t *graph, const graph_hooks_t *hooks,
                 bool (*matches)(const void *context, const void *key), const void *key);
galop_status_t graph_attach(galop_graph_t *graph, const graph_hooks_t *hooks, void *context);

/* Has each launch fail while the memory at `address` is asleep. */
galop_status_t graph_note_address(galop_graph_t *graph, const void *address);

/* Attaches and retains a counted object, unless it is already attached with those hooks. */
galop_status_t graph_keep_with(galop_graph_t *graph, const graph_hooks_t *hooks, void *object);

/* Makes the graph that anyone is capturing on `stream`, if any, retain `object`. */
galop_status_t stream_capture_keep(galop_stream_t *stream, void *object);

#endif
