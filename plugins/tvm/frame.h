/* The call from Galop into TVM that a thread is in, and the stream that goes with it. */
#ifndef GALOP_PLUGINS_TVM_FRAME_H
#define GALOP_PLUGINS_TVM_FRAME_H

#include "runtime.h"

#include <pthread.h>

/* What the functions of one VM share. */
typedef struct vm {
  galop_object_t header;
  void *module;
  DLDevice device;
  galop_resource_t *pool; /* for calls from threads that are no worker on `device` */
  pthread_mutex_t lock;   /* recursive; held during each call, as a VM's state has none */
} vm_t;

/* One call from Galop into TVM. */
typedef struct frame {
  const galop_worker_t *worker; /* NULL on other threads */
  vm_t *vm;                     /* NULL outside a VM */
  struct workspace *workspaces;
  bool uses_legacy_stream;
} frame_t;

/* The innermost such call on this thread, or NULL. */
frame_t *frame_innermost(void);

/* Makes `frame`, which may be NULL, the innermost. Returns the one that was. */
frame_t *frame_swap(frame_t *frame);

/* NULL on a thread that is no worker. */
const galop_worker_t *this_worker(void);

/* Lends the stream that TVM has as current for `device`, until the next call on this thread. */
galop_status_t frame_stream(DLDevice device, galop_stream_t **out);

/* Lends the stream for a handle, likewise. */
galop_status_t frame_stream_of(DLDevice device, void *handle, galop_stream_t **out);

#endif
