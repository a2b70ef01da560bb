/* Capture, graphs and their user objects. A graph runs its nodes in the order of their capture. */
#include "driver.h"

#include <pthread.h>
#include <stdlib.h>

struct CUuserObject_st {
  handle_t handle;
  CUhostFn destroy;
  void *context;
  unsigned references;
};

typedef struct holding {
  CUuserObject object;
  unsigned references;
  struct holding *next;
} holding_t;

typedef struct event_node {
  CUevent event;
  bool records;
  struct event_node *next;
} event_node_t;

/* Its executable form is another reference to it. */
struct CUgraph_st {
  handle_t handle;
  work_list_t nodes;
  event_node_t *event_nodes;
  holding_t *holdings;
  int references;
  CUstream origin; /* NULL once the capture has ended */
  CUstreamCaptureMode mode;
  pthread_t thread;
  bool is_spoilt;
};

struct CUgraphExec_st {
  handle_t handle;
  CUgraph graph;
  uint64_t launched, finished; /* launches of one graph never overlap */
};

static _Thread_local CUstreamCaptureMode thread_mode = CU_STREAM_CAPTURE_MODE_GLOBAL;

static void *destroy_user_object(void *argument) {
  CUuserObject object = argument;
  object->destroy(object->context);
  return NULL;
}

static void release_user_object(CUuserObject object, unsigned references) {
  handle_check(object, "user object");
  object->references -= references;
  object->handle.is_alive = object->references;
  if (!object->references)
    run_detached(destroy_user_object, object);
}

static void release_graph(CUgraph graph) {
  if (--graph->references)
    return;
  for (work_t *node; (node = STAILQ_FIRST(&graph->nodes)); free(node))
    STAILQ_REMOVE_HEAD(&graph->nodes, queue);
  for (holding_t *holding; (holding = graph->holdings); free(holding)) {
    graph->holdings = holding->next;
    release_user_object(holding->object, holding->references);
  }
}

bool capture_is_open(CUgraph graph) {
  return graph->origin && !graph->is_spoilt;
}

CUresult capture_spoil(CUgraph graph, CUresult why) {
  graph->is_spoilt |= graph->origin != NULL;
  return why;
}

CUresult capture_add(CUstream stream, const work_t *work) {
  NEED(capture_is_open(stream->capture), STREAM_CAPTURE_INVALIDATED);
  stream->last_node = work_copy(work);
  stream->is_joined = false;
  STAILQ_INSERT_TAIL(&stream->capture->nodes, stream->last_node, queue);
  return CUDA_SUCCESS;
}

void capture_add_event(CUgraph graph, CUevent event, bool records) {
  event_node_t *node = allocate(sizeof *node);
  *node = (event_node_t){event, records, graph->event_nodes};
  graph->event_nodes = node;
}

CUresult capture_check_unsafe_call(void) {
  if (thread_mode == CU_STREAM_CAPTURE_MODE_RELAXED)
    return CUDA_SUCCESS;
  for (CUstream stream = first_stream(); stream; stream = stream->next) {
    CUgraph graph = stream->capture;
    if (!graph || graph->mode == CU_STREAM_CAPTURE_MODE_RELAXED)
      continue;
    if (pthread_equal(graph->thread, pthread_self()) ||
        (graph->mode == CU_STREAM_CAPTURE_MODE_GLOBAL && thread_mode == graph->mode))
      return capture_spoil(graph, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
  }
  return CUDA_SUCCESS;
}

CUresult cuThreadExchangeStreamCaptureMode(CUstreamCaptureMode *mode) {
  CUstreamCaptureMode before = thread_mode;
  thread_mode = *mode;
  *mode = before;
  return CUDA_SUCCESS;
}

CUresult cuStreamBeginCapture(CUstream stream, CUstreamCaptureMode mode) {
  ENTER_CONTEXT();
  TRY(stream_find(&stream));
  NEED(stream != current->legacy_stream, STREAM_CAPTURE_UNSUPPORTED);
  NEED(!stream->capture, ILLEGAL_STATE);
  CUgraph graph = handle_new("graph", current, sizeof *graph);
  STAILQ_INIT(&graph->nodes);
  graph->references = 1;
  graph->origin = stream;
  graph->mode = mode;
  graph->thread = pthread_self();
  stream->capture = graph;
  stream->last_node = NULL;
  return CUDA_SUCCESS;
}

CUresult cuStreamEndCapture(CUstream stream, CUgraph *out) {
  ENTER();
  TRY(stream_find(&stream));
  CUgraph graph = stream->capture;
  NEED(graph, ILLEGAL_STATE);
  NEED(graph->origin == stream, STREAM_CAPTURE_UNMATCHED);
  CUresult result = graph->is_spoilt ? CUDA_ERROR_STREAM_CAPTURE_INVALIDATED : CUDA_SUCCESS;
  for (CUstream each = first_stream(); each; each = each->next) {
    if (each->capture != graph)
      continue;
    if (each != stream && !each->is_joined && !result)
      result = CUDA_ERROR_STREAM_CAPTURE_UNJOINED;
    each->capture = NULL;
  }
  graph->origin = NULL;
  graph->handle.is_alive = !result;
  *out = result ? NULL : graph;
  if (result)
    release_graph(graph);
  return result;
}

CUresult cuStreamGetCaptureInfo(CUstream stream, CUstreamCaptureStatus *status, cuuint64_t *id,
                                CUgraph *graph, const CUgraphNode **nodes,
#if CUDA_VERSION >= 13000
                                const CUgraphEdgeData **edges,
#endif
                                size_t *count) {
  TRY(cuStreamIsCapturing(stream, status));
  if (*status != CU_STREAM_CAPTURE_STATUS_ACTIVE)
    return CUDA_SUCCESS;
  ENTER();
  TRY(stream_find(&stream));
  if (id)
    *id = (uintptr_t)stream->capture;
  if (graph)
    *graph = stream->capture;
  if (nodes)
    *nodes = (const CUgraphNode *)&stream->last_node;
  if (count)
    *count = stream->last_node != NULL;
  return CUDA_SUCCESS;
}

CUresult cuGraphAddEventRecordNode(CUgraphNode *node, CUgraph graph, const CUgraphNode *after,
                                   size_t count, CUevent event) {
  ENTER();
  handle_check(graph, "graph");
  handle_check(event, "event");
  capture_add_event(graph, event, true);
  *node = (CUgraphNode)graph->event_nodes;
  return CUDA_SUCCESS;
}

/* Edges mean nothing to a graph that runs its nodes one by one. */
#if CUDA_VERSION >= 13000
#define EDGE_DATA const CUgraphEdgeData *data,
#else
#define EDGE_DATA
#endif
CUresult cuGraphAddDependencies(CUgraph graph, const CUgraphNode *from, const CUgraphNode *to,
                                EDGE_DATA size_t count) {
  return CUDA_SUCCESS;
}

CUresult cuGraphRemoveDependencies(CUgraph graph, const CUgraphNode *from, const CUgraphNode *to,
                                   EDGE_DATA size_t count) {
  return CUDA_SUCCESS;
}

CUresult cuGraphDestroy(CUgraph graph) {
  ENTER();
  handle_check(graph, "graph");
  graph->handle.is_alive = false;
  release_graph(graph);
  return CUDA_SUCCESS;
}

CUresult cuGraphInstantiateWithFlags(CUgraphExec *out, CUgraph graph, unsigned long long flags) {
  ENTER_CONTEXT();
  handle_check(graph, "graph");
  *out = handle_new("graph", graph->handle.gpu, sizeof **out);
  (*out)->graph = graph;
  graph->references++;
  return CUDA_SUCCESS;
}

CUresult cuGraphExecDestroy(CUgraphExec exec) {
  ENTER();
  handle_check(exec, "graph");
  exec->handle.is_alive = false;
  release_graph(exec->graph);
  return CUDA_SUCCESS;
}

CUresult cuGraphUpload(CUgraphExec exec, CUstream stream) {
  ENTER();
  handle_check(exec, "graph");
  return stream_find(&stream);
}

typedef struct replay {
  work_t work;
  CUgraphExec exec;
  uint64_t turn;
} replay_t;

static void run_replay(work_t *work, gpu_t *gpu) {
  const replay_t *replay = (replay_t *)work;
  CUgraph graph = replay->exec->graph;
  while (replay->exec->finished != replay->turn)
    await_change();
  for (work_t *node = STAILQ_FIRST(&graph->nodes); node; node = STAILQ_NEXT(node, queue))
    node->run(node, gpu);
  replay->exec->finished++;
  release_graph(graph);
}

CUresult cuGraphLaunch(CUgraphExec exec, CUstream stream) {
  ENTER();
  handle_check(exec, "graph");
  TRY(stream_find(&stream));
  NEED(exec->handle.gpu == current, INVALID_HANDLE);
  if (stream->capture)
    return capture_spoil(stream->capture, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
  for (const event_node_t *node = exec->graph->event_nodes; node; node = node->next)
    if (!node->records)
      stream_await_event(stream, node->event);
  TRY(stream_add(stream, &(replay_t){WORK(replay_t, run_replay), exec, exec->launched}.work));
  for (const event_node_t *node = exec->graph->event_nodes; node; node = node->next)
    if (node->records)
      stream_record_event(stream, node->event);
  exec->launched++;
  exec->graph->references++;
  return CUDA_SUCCESS;
}

CUresult cuUserObjectCreate(CUuserObject *out, void *context, CUhostFn destroy, unsigned references,
                            unsigned flags) {
  ENTER();
  NEED(references && flags == CU_USER_OBJECT_NO_DESTRUCTOR_SYNC, INVALID_VALUE);
  CUuserObject object = *out = handle_new("user object", NULL, sizeof *object);
  *object = (struct CUuserObject_st){object->handle, destroy, context, references};
  return CUDA_SUCCESS;
}

CUresult cuUserObjectRelease(CUuserObject object, unsigned references) {
  ENTER();
  release_user_object(object, references);
  return CUDA_SUCCESS;
}

CUresult cuGraphRetainUserObject(CUgraph graph, CUuserObject object, unsigned references,
                                 unsigned flags) {
  ENTER();
  handle_check(graph, "graph");
  handle_check(object, "user object");
  holding_t *holding = allocate(sizeof *holding);
  *holding = (holding_t){object, references, graph->holdings};
  graph->holdings = holding;
  object->references += flags & CU_GRAPH_USER_OBJECT_MOVE ? 0 : references;
  return CUDA_SUCCESS;
}
