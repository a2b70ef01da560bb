/* Devices, and the streams, events and graphs that order work on them.
 *
 * Work on a CUDA stream is queued; work on a CPU stream is done before the call returns. Wherever
 * a stream is taken, NULL means a CPU stream. The CUDA driver is opened on first use. Galop works
 * in each GPU's primary context and leaves the caller's current context as it was. */
#ifndef GALOP_DEVICE_H
#define GALOP_DEVICE_H

#include <galop/value.h>

typedef struct galop_stream galop_stream_t;
typedef struct galop_event galop_event_t;
typedef struct galop_graph galop_graph_t;

typedef struct galop_device_info {
  size_t struct_size; /* set by the caller */
  char name[128];
  char features[64]; /* the vector instructions in use, or the GPU's architecture */
  int processors;    /* cores that this thread may use, within its quota; or multiprocessors */
  uint64_t memory_bytes;
  char uuid[48];    /* of a GPU, as nvidia-smi gives it: the same in every process; else empty */
  int shared_bytes; /* the most shared memory that a block can have on a GPU */
} galop_device_info_t;

/* Counts kDLCPU or kDLCUDA devices. With none, fails with the reason and what to install. */
GALOP_API galop_status_t galop_device_count(DLDeviceType type, int *out);
GALOP_API galop_status_t galop_device_describe(DLDevice device, galop_device_info_t *info);

/* Blocks until the work that this process has queued on the device, on any stream, is done. This
 * waits for other threads' galop_graph_end, and spoils a capture of another library. */
GALOP_API galop_status_t galop_device_sync(DLDevice device, double timeout);

/* The new stream does not synchronise with CUDA's legacy default stream. */
GALOP_API galop_status_t galop_stream_create(DLDevice device, galop_stream_t **out);

/* Wraps a CUstream of the GPU's primary context, or with NULL the legacy default stream. It must
 * outlive the wrapper, which tensors retain. */
GALOP_API galop_status_t galop_stream_borrow(DLDevice device, void *handle, galop_stream_t **out);

/* For a borrowed stream that may be destroyed before its wrapper, or is one thread's own. From the
 * first call on, pools go by the work that it had at the latest one, and leave its handle alone
 * outside calls that name it. So call this before each galop_free on it. */
GALOP_API galop_status_t galop_stream_checkpoint(galop_stream_t *stream);

GALOP_API DLDevice galop_stream_device(const galop_stream_t *stream);

/* The CUstream, or NULL on a CPU. */
GALOP_API void *galop_stream_handle(const galop_stream_t *stream);

/* Blocks until the queued work is done. After GPU collectives use galop_comm_sync instead. */
GALOP_API galop_status_t galop_stream_sync(galop_stream_t *stream, double timeout);

/* Later work on `stream` waits for the event's latest record. Does not block, so a CPU stream
 * refuses a GPU's event. */
GALOP_API galop_status_t galop_stream_wait(galop_stream_t *stream, galop_event_t *event);

/* Runs a host function in stream order. On a CUDA stream it may not call CUDA or Galop. */
GALOP_API galop_status_t galop_stream_call(galop_stream_t *stream, void (*function)(void *context),
                                           void *context);

/* Copies in stream order. A CUDA stream takes addresses of the host and of any GPU. With
 * host memory that is not pinned, the driver may wait for the stream, with no deadline. */
GALOP_API galop_status_t galop_copy(void *to, const void *from, size_t bytes,
                                    galop_stream_t *stream);

/* Sets memory of the stream's device, in stream order. */
GALOP_API galop_status_t galop_fill(void *to, uint8_t byte, size_t bytes, galop_stream_t *stream);

GALOP_API galop_status_t galop_event_create(DLDevice device, galop_event_t **out);

/* Marks the work queued so far on a stream of the event's device, in place of any earlier mark. */
GALOP_API galop_status_t galop_event_record(galop_event_t *event, galop_stream_t *stream);

/* Whether the marked work is done. With no mark, it is. */
GALOP_API galop_status_t galop_event_query(galop_event_t *event, bool *done);

/* Blocks until the marked work is done. */
GALOP_API galop_status_t galop_event_sync(galop_event_t *event, double timeout);

/* Between begin and end, work given to `stream` is recorded instead of run. On a CPU that covers
 * copies, fills and host functions. The stream may not be NULL; meanwhile only this thread may use
 * it, and nothing may wait for it. Call end even after a failure in between.
 *
 * The graph retains its modules and communicators, but not the tensors that it uses. */
GALOP_API galop_status_t galop_graph_begin(galop_stream_t *stream);
GALOP_API galop_status_t galop_graph_end(galop_stream_t *stream, galop_graph_t **out);

/* Whether anyone, such as another library, is capturing the stream. */
GALOP_API bool galop_stream_is_captured(const galop_stream_t *stream);

/* Lends the graph that the calling thread is capturing on `stream`, or gives NULL. Until the
 * capture has ended, it is good only for galop_graph_keep. */
GALOP_API galop_graph_t *galop_stream_capture(const galop_stream_t *stream);

/* Retains `object`, such as a tensor that the graph uses, until the graph's last launch is done and
 * the graph is released. */
GALOP_API galop_status_t galop_graph_keep(galop_graph_t *graph, void *object);

/* Queues the recorded work on any stream of the graph's device, from one thread at a time. If it
 * holds collectives, this call is collective and counts as a use of their communicators. Releasing
 * a graph waits for its last launch. */
GALOP_API galop_status_t galop_graph_launch(galop_graph_t *graph, galop_stream_t *stream);

#endif
