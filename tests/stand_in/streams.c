/* Streams and events. A stream with work has a thread that does it in order. */
#include "driver.h"

#include <stdlib.h>
#include <string.h>

/* The work that a stream had been given at some moment. */
typedef struct mark {
  CUstream stream;
  uint64_t queued;
} mark_t;

struct CUevent_st {
  handle_t handle;
  mark_t mark;
  CUgraph capture; /* of its latest record, with the node that it followed */
  work_t *node;
};

static CUstream streams;
static _Thread_local CUstream per_thread_streams[MOST_GPUS];

CUstream first_stream(void) {
  return streams;
}

static CUstream new_stream(const char *kind, unsigned flags) {
  CUstream stream = handle_new(kind, current, sizeof *stream);
  stream->flags = flags;
  STAILQ_INIT(&stream->pending);
  stream->next = streams;
  return streams = stream;
}

static bool is_default(CUstream stream) {
  return !stream || stream == CU_STREAM_LEGACY || stream == CU_STREAM_PER_THREAD;
}

/* A stream that is not a default one knows its context, and some calls accept that. */
static CUresult find_anywhere(CUstream *stream) {
  if (!is_default(*stream)) {
    handle_check(*stream, "stream");
    return CUDA_SUCCESS;
  }
  NEED(current, INVALID_CONTEXT);
  CUstream *own =
      *stream == CU_STREAM_PER_THREAD ? &per_thread_streams[current->id] : &current->legacy_stream;
  *stream = *own = *own ? *own : new_stream("default stream", CU_STREAM_DEFAULT);
  return CUDA_SUCCESS;
}

CUresult stream_find(CUstream *stream) {
  TRY(find_anywhere(stream));
  return (*stream)->handle.gpu == current ? CUDA_SUCCESS : CUDA_ERROR_INVALID_HANDLE;
}

work_t *work_copy(const work_t *work) {
  return memcpy(allocate(work->bytes), work, work->bytes);
}

static void *run_stream(void *argument) {
  CUstream stream = argument;
  lock();
  for (work_t *work; (work = STAILQ_FIRST(&stream->pending));) {
    work->run(work, stream->handle.gpu);
    STAILQ_REMOVE_HEAD(&stream->pending, queue);
    free(work);
    stream->done++;
    announce_change();
  }
  unlock();
  return NULL;
}

static void enqueue(CUstream stream, const work_t *work) {
  work_t *copy = work_copy(work);
  STAILQ_INSERT_TAIL(&stream->pending, copy, queue);
  if (stream->queued++ == stream->done)
    run_detached(run_stream, stream);
}

static mark_t mark_of(CUstream stream) {
  return (mark_t){stream, stream->queued};
}

static bool has_passed(mark_t mark) {
  return !mark.stream || mark.stream->done >= mark.queued;
}

static void await_mark(mark_t mark) {
  while (!has_passed(mark))
    await_change();
}

typedef struct wait {
  work_t work;
  mark_t mark;
} wait_t;

static void run_wait(work_t *work, gpu_t *gpu) {
  await_mark(((wait_t *)work)->mark);
}

static void follow(CUstream stream, mark_t mark) {
  if (!has_passed(mark))
    enqueue(stream, &(wait_t){WORK(wait_t, run_wait), mark}.work);
}

/* The legacy stream and the blocking streams of its GPU wait for each other. */
static CUresult follow_implicitly(CUstream stream) {
  CUstream legacy = stream->handle.gpu->legacy_stream;
  if (stream != legacy && legacy && !(stream->flags & CU_STREAM_NON_BLOCKING))
    follow(stream, mark_of(legacy));
  for (CUstream other = streams; other && stream == legacy; other = other->next) {
    if (other == legacy || other->handle.gpu != stream->handle.gpu ||
        other->flags & CU_STREAM_NON_BLOCKING)
      continue;
    if (other->capture)
      return capture_spoil(other->capture, CUDA_ERROR_STREAM_CAPTURE_IMPLICIT);
    follow(stream, mark_of(other));
  }
  return CUDA_SUCCESS;
}

CUresult stream_add(CUstream stream, const work_t *work) {
  if (stream->capture)
    return capture_add(stream, work);
  TRY(follow_implicitly(stream));
  enqueue(stream, work);
  return CUDA_SUCCESS;
}

void stream_drain(CUstream stream) {
  await_mark(mark_of(stream));
}

void gpu_drain(const gpu_t *gpu) {
  for (CUstream stream = streams; stream; stream = stream->next)
    if (stream->handle.gpu == gpu)
      stream_drain(stream);
}

CUresult cuStreamCreate(CUstream *stream, unsigned flags) {
  ENTER_CONTEXT();
  *stream = new_stream("stream", flags);
  return CUDA_SUCCESS;
}

CUresult cuStreamCreateWithPriority(CUstream *stream, unsigned flags, int priority) {
  return cuStreamCreate(stream, flags);
}

CUresult cuStreamDestroy(CUstream stream) {
  ENTER();
  NEED(!is_default(stream), INVALID_HANDLE);
  handle_check(stream, "stream");
  stream->handle.is_alive = false;
  return CUDA_SUCCESS;
}

CUresult cuStreamGetCtx(CUstream stream, CUcontext *context) {
  ENTER();
  TRY(find_anywhere(&stream));
  *context = stream->handle.gpu;
  return CUDA_SUCCESS;
}

CUresult cuStreamGetId(CUstream stream, unsigned long long *id) {
  ENTER();
  TRY(find_anywhere(&stream));
  *id = (uintptr_t)stream;
  return CUDA_SUCCESS;
}

CUresult cuStreamIsCapturing(CUstream stream, CUstreamCaptureStatus *status) {
  ENTER();
  TRY(find_anywhere(&stream));
  *status = !stream->capture                   ? CU_STREAM_CAPTURE_STATUS_NONE
            : capture_is_open(stream->capture) ? CU_STREAM_CAPTURE_STATUS_ACTIVE
                                               : CU_STREAM_CAPTURE_STATUS_INVALIDATED;
  return CUDA_SUCCESS;
}

static CUresult find_to_wait_for(CUstream *stream) {
  TRY(stream_find(stream));
  if ((*stream)->capture)
    return capture_spoil((*stream)->capture, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
  return capture_check_unsafe_call();
}

CUresult cuStreamQuery(CUstream stream) {
  ENTER();
  TRY(find_to_wait_for(&stream));
  return has_passed(mark_of(stream)) ? CUDA_SUCCESS : CUDA_ERROR_NOT_READY;
}

CUresult cuStreamSynchronize(CUstream stream) {
  ENTER();
  TRY(find_to_wait_for(&stream));
  stream_drain(stream);
  return CUDA_SUCCESS;
}

CUresult cuEventCreate(CUevent *event, unsigned flags) {
  ENTER_CONTEXT();
  *event = handle_new("event", current, sizeof **event);
  return CUDA_SUCCESS;
}

CUresult cuEventDestroy(CUevent event) {
  ENTER();
  handle_check(event, "event");
  event->handle.is_alive = false;
  return CUDA_SUCCESS;
}

void stream_await_event(CUstream stream, CUevent event) {
  follow(stream, event->mark);
}

void stream_record_event(CUstream stream, CUevent event) {
  event->mark = mark_of(stream);
  event->capture = stream->capture;
  event->node = stream->last_node;
}

CUresult cuEventRecord(CUevent event, CUstream stream) {
  ENTER();
  TRY(stream_find(&stream));
  handle_check(event, "event");
  NEED(event->handle.gpu == stream->handle.gpu, INVALID_HANDLE);
  if (!stream->capture)
    TRY(follow_implicitly(stream));
  stream_record_event(stream, event);
  return CUDA_SUCCESS;
}

/* A mark is of one stream, so this waits for the work instead. */
CUresult cuCtxRecordEvent(CUcontext context, CUevent event) {
  ENTER();
  handle_check(event, "event");
  for (CUstream stream = first_stream(); stream; stream = stream->next)
    if (stream->capture && stream->handle.gpu == context)
      return capture_spoil(stream->capture, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
  gpu_drain(context);
  event->mark = (mark_t){0};
  event->capture = NULL;
  return CUDA_SUCCESS;
}

static CUresult check_waitable(CUevent event) {
  handle_check(event, "event");
  if (event->capture)
    return capture_spoil(event->capture, CUDA_ERROR_CAPTURED_EVENT);
  return capture_check_unsafe_call();
}

CUresult cuEventQuery(CUevent event) {
  ENTER();
  TRY(check_waitable(event));
  return has_passed(event->mark) ? CUDA_SUCCESS : CUDA_ERROR_NOT_READY;
}

CUresult cuEventSynchronize(CUevent event) {
  ENTER();
  TRY(check_waitable(event));
  await_mark(event->mark);
  return CUDA_SUCCESS;
}

static CUresult join_capture(CUstream stream, CUevent event) {
  NEED(capture_is_open(event->capture), INVALID_VALUE);
  if (stream->capture && stream->capture != event->capture)
    return capture_spoil(stream->capture, CUDA_ERROR_STREAM_CAPTURE_MERGE);
  if (!stream->capture) {
    stream->capture = event->capture;
    stream->last_node = NULL;
    stream->is_joined = true;
  }
  event->mark.stream->is_joined |= event->mark.stream->last_node == event->node;
  return CUDA_SUCCESS;
}

CUresult cuStreamWaitEvent(CUstream stream, CUevent event, unsigned flags) {
  ENTER();
  TRY(stream_find(&stream));
  handle_check(event, "event");
  if (event->capture)
    return join_capture(stream, event);
  if (stream->capture && flags & CU_EVENT_WAIT_EXTERNAL)
    capture_add_event(stream->capture, event, false);
  else if (stream->capture && event->mark.stream)
    return capture_spoil(stream->capture, CUDA_ERROR_STREAM_CAPTURE_ISOLATION);
  return stream_add(stream, &(wait_t){WORK(wait_t, run_wait), event->mark}.work);
}

typedef struct host_call {
  work_t work;
  CUhostFn function;
  void *context;
} host_call_t;

static void run_host_call(work_t *work, gpu_t *gpu) {
  const host_call_t *call = (host_call_t *)work;
  unlock();
  call->function(call->context);
  lock();
}

CUresult cuLaunchHostFunc(CUstream stream, CUhostFn function, void *context) {
  ENTER();
  TRY(stream_find(&stream));
  return stream_add(stream,
                    &(host_call_t){WORK(host_call_t, run_host_call), function, context}.work);
}
