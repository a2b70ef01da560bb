/* Graphs, on any device, and the things that must live and act with them. */
#include "base/list.h"
#include "base/object.h"
#include "base/thread.h"
#include "base/wait.h"
#include "device/asleep.h"
#include "device/device.h"

#include <stdlib.h>
#include <sys/queue.h>

typedef struct attachment {
  const graph_hooks_t *hooks;
  void *context;
} attachment_t;

struct galop_graph {
  galop_object_t header;
  const device_ops_t *ops;
  DLDevice device;
  void *handle;
  galop_event_t *last_launch;
  attachment_t *attachments;
  size_t attached;
  const void **addresses; /* some that its work uses */
  size_t address_count, address_capacity;
  /* For one that stands for a foreign capture. */
  uint64_t capture_id;
  LIST_ENTRY(galop_graph) in_foreign;
};

/* Guards the list, and every graph's attachments, since threads may share a foreign capture. */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static LIST_HEAD(, galop_graph) foreign_graphs;

static void destroy_graph(void *self) {
  galop_graph_t *graph = self;
  /* If the last launch is stuck, leaking what it uses is the only safe course. */
  bool cancellable = wait_set_cancellable(false);
  bool idle = !graph->handle || galop_event_sync(graph->last_launch, 0) != GALOP_ERR_TIMEOUT;
  wait_set_cancellable(cancellable);
  if (graph->handle)
    graph->ops->graph_destroy(graph->device.device_id, graph->handle);
  for (size_t i = graph->attached; idle && i-- > 0;)
    graph->attachments[i].hooks->release(graph->attachments[i].context);
  free(graph->attachments);
  free(graph->addresses);
  galop_release(graph->last_launch);
}

static const galop_class_t graph_class = {"graph", destroy_graph};

void *graph_find(const galop_graph_t *graph, const graph_hooks_t *hooks,
                 bool (*matches)(const void *context, const void *key), const void *key) {
  void *found = NULL;
  pthread_mutex_lock(&lock);
  for (size_t i = 0; !found && i < graph->attached; i++)
    if (graph->attachments[i].hooks == hooks && matches(graph->attachments[i].context, key))
      found = graph->attachments[i].context;
  pthread_mutex_unlock(&lock);
  return found;
}

galop_status_t graph_attach(galop_graph_t *graph, const graph_hooks_t *hooks, void *context) {
  pthread_mutex_lock(&lock);
  attachment_t *grown = reallocarray(graph->attachments, graph->attached + 1, sizeof *grown);
  if (grown) {
    graph->attachments = grown;
    grown[graph->attached++] = (attachment_t){hooks, context};
  }
  pthread_mutex_unlock(&lock);
  return grown ? GALOP_OK : FAIL_MEMORY();
}

galop_status_t graph_note_address(galop_graph_t *graph, const void *address) {
  TRY_MAKE_ROOM(graph->addresses, graph->address_count, graph->address_capacity);
  graph->addresses[graph->address_count++] = address;
  return GALOP_OK;
}

static bool is_same(const void *a, const void *b) {
  return a == b;
}

galop_graph_t *galop_stream_capture(const galop_stream_t *stream) {
  return stream_capture(stream);
}

galop_status_t graph_keep_with(galop_graph_t *graph, const graph_hooks_t *hooks, void *object) {
  if (graph_find(graph, hooks, is_same, object))
    return GALOP_OK;
  GALOP_TRY(graph_attach(graph, hooks, object));
  galop_retain(object);
  return GALOP_OK;
}

galop_status_t galop_graph_keep(galop_graph_t *graph, void *object) {
  static const graph_hooks_t keep = {.release = galop_release};
  REQUIRE(graph && object);
  return graph_keep_with(graph, &keep, object);
}

static void *release_foreign(void *self) {
  galop_graph_t *graph = self;
  pthread_mutex_lock(&lock);
  LIST_REMOVE(graph, in_foreign);
  pthread_mutex_unlock(&lock);
  galop_release(graph);
  return NULL;
}

/* The driver's thread may not call the driver, as releasing does. With no thread, this leaks. */
static void on_foreign_end(void *graph) {
  pthread_t thread;
  if (thread_start(&thread, release_foreign, graph) == GALOP_OK)
    pthread_detach(thread);
}

static galop_status_t foreign_graph_locked(galop_stream_t *stream, uint64_t capture_id,
                                           galop_graph_t **out) {
  for (*out = LIST_FIRST(&foreign_graphs); *out; *out = LIST_NEXT(*out, in_foreign))
    if ((*out)->capture_id == capture_id)
      return GALOP_OK;
  galop_graph_t *graph = object_new(&graph_class, sizeof *graph);
  if (!graph)
    return FAIL_MEMORY();
  graph->capture_id = capture_id;
  galop_status_t status =
      stream->ops->capture_watch(stream->device.device_id, stream->handle, on_foreign_end, graph);
  if (status != GALOP_OK) {
    object_discard(graph);
    return status;
  }
  LIST_INSERT_HEAD(&foreign_graphs, graph, in_foreign);
  *out = graph;
  return GALOP_OK;
}

galop_status_t stream_capturing_graph(galop_stream_t *stream, galop_graph_t **out) {
  *out = stream_capture(stream);
  uint64_t capture_id = stream && !*out ? stream_capture_id(stream) : 0;
  if (!capture_id || capture_id == SPOILT_CAPTURE)
    return GALOP_OK;
  pthread_mutex_lock(&lock);
  galop_status_t status = foreign_graph_locked(stream, capture_id, out);
  pthread_mutex_unlock(&lock);
  return status;
}

galop_status_t stream_capture_keep(galop_stream_t *stream, void *object) {
  galop_graph_t *graph;
  GALOP_TRY(stream_capturing_graph(stream, &graph));
  return graph ? galop_graph_keep(graph, object) : GALOP_OK;
}

galop_status_t galop_graph_begin(galop_stream_t *stream) {
  REQUIRE(stream);
  if (atomic_load(&stream->capturing_thread))
    return GALOP_FAIL(GALOP_ERR_STATE, "the stream is already being captured");
  galop_graph_t *graph = object_new(&graph_class, sizeof *graph);
  if (!graph)
    return FAIL_MEMORY();
  graph->ops = stream->ops;
  graph->device = stream->device;
  galop_status_t status = event_create_for(stream, &graph->last_launch);
  if (status == GALOP_OK)
    status = stream_begin_capture(stream);
  RETURN_OBJECT(status, graph, &stream->capture);
}

galop_status_t galop_graph_end(galop_stream_t *stream, galop_graph_t **out) {
  REQUIRE(stream && out);
  galop_graph_t *graph = stream_capture(stream);
  if (!graph)
    return GALOP_FAIL(GALOP_ERR_STATE, "this thread is not capturing the stream");
  RETURN_OBJECT(stream_end_capture(stream, &graph->handle), graph, out);
}

static galop_status_t run_launch_hooks(const galop_graph_t *graph, galop_stream_t *stream,
                                       bool after) {
  for (size_t i = 0; i < graph->attached; i++) {
    const attachment_t *each = &graph->attachments[i];
    __auto_type hook = after ? each->hooks->after_launch : each->hooks->before_launch;
    if (hook)
      GALOP_TRY(hook(each->context, stream));
  }
  return GALOP_OK;
}

galop_status_t galop_graph_launch(galop_graph_t *graph, galop_stream_t *stream) {
  REQUIRE(graph);
  stream = stream_or_cpu(stream);
  if (!device_equal(graph->device, stream->device))
    return GALOP_FAIL(GALOP_ERR_ARGUMENT, "a graph of %s cannot run on a stream of %s",
                      device_name(graph->device).text, device_name(stream->device).text);
  if (stream_capture(stream))
    return GALOP_FAIL(GALOP_ERR_STATE, "a graph cannot be launched into another's capture");
  for (size_t i = 0; anything_is_asleep() && i < graph->address_count; i++)
    GALOP_TRY(asleep_search(graph->addresses[i]));
  GALOP_TRY(run_launch_hooks(graph, stream, false));
  GALOP_TRY(graph->ops->graph_launch(graph->device.device_id, graph->handle, stream->handle));
  GALOP_TRY(galop_event_record(graph->last_launch, stream));
  return run_launch_hooks(graph, stream, true);
}
