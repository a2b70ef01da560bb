/* A bounded stream of bytes between the controller and one worker at a time, and values sent
 * through it. A worker never touches the controller's memory, so an abandoned transfer is safe. */
#ifndef GALOP_SESSION_PIPE_H
#define GALOP_SESSION_PIPE_H

#include "transport/channel.h"

#include <galop/tensor.h>

#define PIPE_BYTES ((size_t)1 << 20)

typedef struct pipe {
  OWN_LINE _Atomic uint64_t written;
  OWN_LINE _Atomic uint64_t read;
  OWN_LINE eventcount_t worker_wakeup;
  OWN_LINE char bytes[PIPE_BYTES];
} pipe_t;

typedef struct pipe_end {
  pipe_t *pipe;
  eventcount_t *other_wakeup;
  /* Waits until the other end has raised `*counter` to `target`. */
  galop_status_t (*wait_for_other)(void *context, const _Atomic uint64_t *counter, uint64_t target);
  void *context;
  galop_resource_t *resource; /* for tensors that arrive; may be NULL */
  galop_stream_t *stream;     /* for tensors on a GPU */
  channel_t *channel;         /* in place of the pipe, if the other end is another MPI rank */
  int other_rank;
  galop_bytes_t *memory; /* in place of either: what is left of a buffer */
} pipe_end_t;

/* The elements of a dense tensor. */
galop_status_t pipe_write_elements(const pipe_end_t *end, const DLTensor *tensor);
galop_status_t pipe_read_elements(const pipe_end_t *end, const DLTensor *tensor);

typedef struct value_size {
  size_t bytes; /* in the pipe */
  bool on_gpu;  /* it holds a tensor that is */
} value_size_t;

/* Fails unless `value` can be copied to another process. */
galop_status_t pipe_measure(const galop_value_t *value, value_size_t *out);

galop_status_t pipe_write_value(const pipe_end_t *end, const galop_value_t *value);
galop_status_t pipe_read_value(const pipe_end_t *end, galop_value_t *out);

/* The same in a buffer, for a value that is not on a GPU. */
galop_status_t pipe_encode(const galop_value_t *value, void *to, size_t bytes);
galop_status_t pipe_decode(const void *from, size_t bytes, galop_value_t *out);

/* For when neither end is in use. */
static inline void pipe_reset(pipe_t *pipe) {
  atomic_store(&pipe->written, 0);
  atomic_store(&pipe->read, 0);
}

#endif
