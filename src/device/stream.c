/* Streams and events, on any device. */
#include "base/object.h"
#include "base/wait.h"
#include "device/asleep.h"
#include "device/device.h"

static galop_event_t finished = {
    .header = {.counts = OBJECT_FIRST_COUNTS, .type = GALOP_TYPE_OBJECT},
    .ops = &cpu_device_ops,
    .device = {kDLCPU, 0}};

static galop_status_t stream_mark_locked(galop_stream_t *stream, galop_event_t **out) {
  if (stream->ops == &cpu_device_ops) { /* so that giving memory back needs none */
    *out = galop_retain(&finished);
    return GALOP_OK;
  }
  if (stream->last_mark) { /* in a capture, a new record would become part of the graph */
    *out = galop_retain(stream->last_mark);
    return GALOP_OK;
  }
  if (stream->has_ended)
    return GALOP_FAIL(GALOP_ERR_DEVICE, "a stream of %s was released with work that never finished",
                      device_name(stream->device).text);
  if (stream_in_foreign_capture(stream))
    return GALOP_FAIL(GALOP_ERR_STATE, "a stream of %s is being captured by another library",
                      device_name(stream->device).text);
  galop_event_t *event;
  GALOP_TRY(event_create_for(stream, &event));
  RETURN_OBJECT(galop_event_record(event, stream), event, out);
}

/* Leaves a last mark for those who hold weak references. */
static void end_stream(galop_stream_t *stream) {
  pthread_mutex_lock(&stream->lock);
  bool unmarked = stream->weak_references && !stream->last_mark &&
                  stream_mark_locked(stream, &stream->last_mark);
  if (unmarked && !stream_in_foreign_capture(stream)) { /* which a wait would spoil */
    pthread_mutex_unlock(&stream->lock);
    bool drained = galop_stream_sync(stream, 0) == GALOP_OK;
    pthread_mutex_lock(&stream->lock);
    stream->last_mark = drained && stream->weak_references ? galop_retain(&finished) : NULL;
  }
  if (!stream->weak_references) {
    galop_release(stream->last_mark);
    stream->last_mark = NULL;
  }
  stream->has_ended = true;
  pthread_mutex_unlock(&stream->lock);
}

static void destroy_stream(void *self) {
  galop_stream_t *stream = self;
  galop_graph_t *unfinished = stream_capture(stream);
  void *captured = NULL;
  if (unfinished)
    stream_end_capture(stream, &captured);
  if (captured)
    stream->ops->graph_destroy(stream->device.device_id, captured);
  galop_release(unfinished);
  end_stream(stream);
  if (stream->handle && !stream->borrowed)
    stream->ops->stream_destroy(stream->device.device_id, stream->handle);
}

static void destroy_event(void *self) {
  galop_event_t *event = self;
  if (event->handle)
    event->ops->event_destroy(event->device.device_id, event->handle);
}

static const galop_class_t stream_class = {"stream", destroy_stream};
static const galop_class_t event_class = {"event", destroy_event};

galop_stream_t default_cpu_stream = {
    .header = {.counts = OBJECT_FIRST_COUNTS, .type = GALOP_TYPE_OBJECT},
    .ops = &cpu_device_ops,
    .device = {kDLCPU, 0},
    .lock = PTHREAD_MUTEX_INITIALIZER};

static galop_status_t new_stream(DLDevice device, galop_stream_t **out) {
  const device_ops_t *ops;
  GALOP_TRY(device_open(device, &ops));
  galop_stream_t *stream = object_new(&stream_class, sizeof *stream);
  if (!stream)
    return FAIL_MEMORY();
  pthread_mutex_init(&stream->lock, NULL);
  stream->ops = ops;
  stream->device = device;
  *out = stream;
  return GALOP_OK;
}

galop_status_t galop_stream_create(DLDevice device, galop_stream_t **out) {
  REQUIRE(out);
  galop_stream_t *stream;
  GALOP_TRY(new_stream(device, &stream));
  RETURN_OBJECT(stream->ops->stream_create(device.device_id, &stream->handle), stream, out);
}

galop_status_t galop_stream_borrow(DLDevice device, void *handle, galop_stream_t **out) {
  REQUIRE(device.device_type == kDLCUDA && out);
  GALOP_TRY(new_stream(device, out));
  (*out)->handle = handle;
  (*out)->borrowed = true;
  (*out)->is_shared = !is_legacy_stream(handle);
  return GALOP_OK;
}

DLDevice galop_stream_device(const galop_stream_t *stream) {
  return stream ? stream->device : CPU_DEVICE;
}

void *galop_stream_handle(const galop_stream_t *stream) {
  if (!stream || stream->device.device_type != kDLCUDA)
    return NULL;
  if (!stream->is_shared && !stream->borrowed)
    ((galop_stream_t *)stream)->is_shared = true;
  return stream->handle;
}

/* Polls, because the driver's own waits have no deadline. */
static galop_status_t poll_until_done(galop_status_t (*query)(int id, void *handle, bool *done),
                                      DLDevice device, void *handle, int64_t timeout_ns,
                                      galop_status_t (*check)(void *context), void *context) {
  waiter_t waiter = waiter_start(NULL, true);
  waiter.yield_ns = 2 * MILLISECOND;
  for (;;) {
    bool done;
    GALOP_TRY(query(device.device_id, handle, &done));
    if (done)
      return GALOP_OK;
    if (!waiter_pause(&waiter))
      continue;
    GALOP_TRY(wait_check_cancelled());
    if (check)
      GALOP_TRY(check(context));
    if (waiter_elapsed(&waiter) > wait_extended_timeout(timeout_ns))
      return GALOP_FAIL(GALOP_ERR_TIMEOUT, "work on %s has not finished after %.3g s",
                        device_name(device).text, to_seconds(timeout_ns));
  }
}

galop_status_t stream_drain(galop_stream_t *stream, int64_t timeout_ns,
                            galop_status_t (*check)(void *context), void *context) {
  stream = stream_or_cpu(stream);
  if (atomic_load_explicit(&stream->capturing_thread, memory_order_relaxed))
    return GALOP_FAIL(GALOP_ERR_STATE, "cannot wait for a stream while it is being captured");
  return poll_until_done(stream->ops->stream_query, stream->device, stream->handle, timeout_ns,
                         check, context);
}

galop_status_t galop_stream_sync(galop_stream_t *stream, double timeout) {
  int64_t timeout_ns;
  GALOP_TRY(timeout_to_ns(timeout, &timeout_ns));
  return stream_drain(stream, timeout_ns, NULL, NULL);
}

galop_status_t galop_stream_wait(galop_stream_t *stream, galop_event_t *event) {
  REQUIRE(event);
  stream = stream_or_cpu(stream);
  if (event->ops == &cpu_device_ops)
    return GALOP_OK;
  if (event->ops != stream->ops)
    return GALOP_FAIL(GALOP_ERR_ARGUMENT, "a CPU stream cannot queue a wait: use galop_event_sync");
  GALOP_TRY(stream->ops->stream_wait(stream->device.device_id, stream->handle, event->handle));
  /* The event may have drawn it into a capture. */
  if (!stream->is_shared && !stream->capturing_thread && stream->ops->capture_id &&
      stream->ops->capture_id(stream->device.device_id, stream->handle))
    stream->is_shared = true;
  return GALOP_OK;
}

galop_status_t galop_stream_call(galop_stream_t *stream, void (*function)(void *context),
                                 void *context) {
  REQUIRE(function);
  stream = stream_or_cpu(stream);
  return stream->ops->call(stream->device.device_id, stream->handle, function, context);
}

galop_status_t galop_copy(void *to, const void *from, size_t bytes, galop_stream_t *stream) {
  if (!bytes)
    return GALOP_OK;
  REQUIRE(to && from);
  GALOP_TRY(check_awake_on(stream, to));
  GALOP_TRY(check_awake_on(stream, from));
  stream = stream_or_cpu(stream);
  return stream->ops->copy(stream->device.device_id, stream->handle, to, from, bytes);
}

galop_status_t copy_and_wait(void *to, const void *from, size_t bytes, galop_stream_t *stream) {
  /* First, since a copy with pageable memory would wait for earlier work with no deadline. */
  GALOP_TRY(galop_stream_sync(stream, 0));
  GALOP_TRY(galop_copy(to, from, bytes, stream));
  return galop_stream_sync(stream, 0);
}

galop_status_t galop_fill(void *to, uint8_t byte, size_t bytes, galop_stream_t *stream) {
  if (!bytes)
    return GALOP_OK;
  REQUIRE(to);
  GALOP_TRY(check_awake_on(stream, to));
  stream = stream_or_cpu(stream);
  return stream->ops->fill(stream->device.device_id, stream->handle, to, byte, bytes);
}

static galop_status_t create_event(DLDevice device, const device_ops_t *ops, galop_event_t **out) {
  galop_event_t *event = object_new(&event_class, sizeof *event);
  if (!event)
    return FAIL_MEMORY();
  event->ops = ops;
  event->device = device;
  RETURN_OBJECT(ops->event_create(device.device_id, &event->handle), event, out);
}

galop_status_t galop_event_create(DLDevice device, galop_event_t **out) {
  REQUIRE(out);
  const device_ops_t *ops;
  GALOP_TRY(device_open(device, &ops));
  return create_event(device, ops, out);
}

galop_status_t event_create_for(const galop_stream_t *stream, galop_event_t **out) {
  return create_event(stream->device, stream->ops, out);
}

galop_status_t stream_mark(galop_stream_t *stream, galop_event_t **out) {
  stream = stream_or_cpu(stream);
  pthread_mutex_lock(&stream->lock);
  galop_status_t status = stream_mark_locked(stream, out);
  pthread_mutex_unlock(&stream->lock);
  return status;
}

bool stream_is_idle(galop_stream_t *stream) {
  bool done = false;
  galop_status_t status = GALOP_OK;
  pthread_mutex_lock(&stream->lock);
  if (stream->last_mark)
    status = galop_event_query(stream->last_mark, &done);
  else if (!stream->has_ended && !stream_in_foreign_capture(stream)) /* a query would spoil it */
    status = stream->ops->stream_query(stream->device.device_id, stream->handle, &done);
  pthread_mutex_unlock(&stream->lock);
  return status == GALOP_OK && done;
}

bool stream_is_out_of_reach(galop_stream_t *stream) {
  pthread_mutex_lock(&stream->lock);
  bool is_captured = !stream->last_mark && !stream->has_ended && stream_in_foreign_capture(stream);
  pthread_mutex_unlock(&stream->lock);
  return is_captured;
}

bool galop_stream_is_captured(const galop_stream_t *stream) {
  return stream && (stream->capturing_thread || stream_capture_id(stream));
}

galop_status_t galop_stream_checkpoint(galop_stream_t *stream) {
  REQUIRE(stream && stream->borrowed);
  if (galop_stream_is_captured(stream))
    return GALOP_OK;
  pthread_mutex_lock(&stream->lock);
  galop_status_t status = stream->last_mark ? galop_event_record(stream->last_mark, stream)
                                            : stream_mark_locked(stream, &stream->last_mark);
  pthread_mutex_unlock(&stream->lock);
  return status;
}

galop_stream_t *stream_retain_weak(galop_stream_t *stream) {
  object_retain_weak(stream);
  pthread_mutex_lock(&stream->lock);
  stream->weak_references++;
  pthread_mutex_unlock(&stream->lock);
  return stream;
}

void stream_release_weak(galop_stream_t *stream) {
  pthread_mutex_lock(&stream->lock);
  if (--stream->weak_references == 0 && stream->has_ended) {
    galop_release(stream->last_mark);
    stream->last_mark = NULL;
  }
  pthread_mutex_unlock(&stream->lock);
  object_release_weak(stream);
}

bool stream_has_passed(galop_stream_t *stream, galop_event_t **mark, bool wait) {
  if (!*mark && stream_mark(stream, mark) != GALOP_OK)
    return false;
  bool done = false;
  return wait ? galop_event_sync(*mark, 0) == GALOP_OK
              : galop_event_query(*mark, &done) == GALOP_OK && done;
}

/* Its address tells threads apart. */
static _Thread_local char this_thread;

galop_graph_t *stream_capture(const galop_stream_t *stream) {
  const void *thread =
      stream ? atomic_load_explicit(&stream->capturing_thread, memory_order_relaxed) : NULL;
  return thread && thread == &this_thread ? stream->capture : NULL;
}

static void forget_capture(galop_stream_t *stream) {
  galop_release(stream->last_mark);
  stream->last_mark = NULL;
  stream->capture = NULL;
  atomic_store(&stream->capturing_thread, NULL);
}

static void count_capture(const galop_stream_t *stream, int change) {
  if (stream->device.device_type == kDLCUDA)
    device_count_capture(change);
}

galop_status_t stream_begin_capture(galop_stream_t *stream) {
  pthread_mutex_lock(&stream->lock);
  forget_capture(stream); /* and so any checkpoint */
  galop_status_t status = stream_mark_locked(stream, &stream->last_mark);
  count_capture(stream, 1);
  if (status == GALOP_OK)
    status = stream->ops->graph_begin(stream->device.device_id, stream->handle);
  if (status == GALOP_OK) {
    atomic_store(&stream->capturing_thread, &this_thread);
  } else {
    count_capture(stream, -1);
    forget_capture(stream);
  }
  pthread_mutex_unlock(&stream->lock);
  return status;
}

galop_status_t stream_end_capture(galop_stream_t *stream, void **handle) {
  galop_status_t status = stream->ops->graph_end(stream->device.device_id, stream->handle, handle);
  count_capture(stream, -1);
  pthread_mutex_lock(&stream->lock);
  forget_capture(stream);
  pthread_mutex_unlock(&stream->lock);
  return status;
}

galop_status_t galop_event_record(galop_event_t *event, galop_stream_t *stream) {
  REQUIRE(event);
  stream = stream_or_cpu(stream);
  if (!device_equal(event->device, stream->device))
    return GALOP_FAIL(GALOP_ERR_ARGUMENT, "an event of %s cannot be recorded on a stream of %s",
                      device_name(event->device).text, device_name(stream->device).text);
  return event->ops->event_record(event->device.device_id, event->handle, stream->handle);
}

galop_status_t galop_event_query(galop_event_t *event, bool *done) {
  REQUIRE(event && done);
  return event->ops->event_query(event->device.device_id, event->handle, done);
}

galop_status_t event_await(galop_event_t *event, int64_t timeout_ns,
                           galop_status_t (*check)(void *context), void *context) {
  return poll_until_done(event->ops->event_query, event->device, event->handle, timeout_ns, check,
                         context);
}

galop_status_t galop_event_sync(galop_event_t *event, double timeout) {
  REQUIRE(event);
  int64_t timeout_ns;
  GALOP_TRY(timeout_to_ns(timeout, &timeout_ns));
  return event_await(event, timeout_ns, NULL, NULL);
}
