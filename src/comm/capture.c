#include "comm/capture.h"

#include "base/hash.h"
#include "base/list.h"
#include "base/trace.h"
#include "comm/host.h"
#include "comm/plan.h"
#include "comm/streams.h"
#include "device/device.h"

#include <stdlib.h>

/* One communicator's part in one graph. */
typedef struct part {
  galop_comm_t *comm;
  bool foreign;
  uint64_t restarts;
  signature_t *collectives;
  size_t count, capacity;
  uint64_t digest; /* of `collectives` */
  bool peers[];    /* of its sends and receives */
} part_t;

/* With only sends and receives, the other ranks launch nothing. */
static galop_status_t meet_peers(const part_t *part) {
  galop_status_t (*const steps[])(galop_comm_t *, const signature_t *) = {comm_signal,
                                                                          comm_await_signal};
  for (size_t step = 0; step < LENGTH(steps); step++)
    for (int peer = 0; peer < part->comm->bootstrap->size; peer++)
      if (part->peers[peer])
        GALOP_TRY(
            steps[step](part->comm, &(signature_t){.operation = OP_GRAPH, .root = (uint16_t)peer}));
  return GALOP_OK;
}

static galop_status_t compare_each_collective(const part_t *part) {
  for (size_t i = 0; i < part->count; i++)
    GALOP_TRY(comm_checked_barrier(part->comm, &part->collectives[i]));
  return comm_checked_barrier(part->comm, &(signature_t){.operation = OP_GRAPH_END});
}

/* Whether work on some of these streams of one GPU could hold up another's. */
static bool streams_are_entangled(const void *const *handles, int count) {
  for (int i = 0; i < count; i++)
    for (int j = 0; j < count; j++)
      if (i != j && (handles[i] == handles[j] || is_legacy_stream(handles[i])))
        return true;
  return false;
}

/* The digests travel as data, so that after a difference all ranks can go on to find it. */
static galop_status_t meet_all(const part_t *part, const galop_stream_t *stream) {
  galop_comm_t *comm = part->comm;
  int size = comm->bootstrap->size;
  struct {
    uint64_t digest;
    const void *stream;
  } ours = {part->digest, stream->handle}, theirs[GALOP_MAX_RANKS];
  DLTensor own = {&ours, CPU_DEVICE, 1, GALOP_UINT8, .shape = &(int64_t){sizeof ours}};
  DLTensor all = {theirs, CPU_DEVICE, 1, GALOP_UINT8, .shape = &(int64_t){*own.shape * size}};
  collective_t c = {.to = comm->spans, .from = comm->spans + size};
  GALOP_TRY(collective_plan(&(galop_op_t){.kind = GALOP_OP_ALLGATHER, .send = &own, .recv = &all},
                            comm->bootstrap->rank, size, &c));
  c.signature = (signature_t){.operation = OP_GRAPH};
  GALOP_TRY(comm_run_on_host(comm, &c));
  const void *streams[GALOP_MAX_RANKS];
  for (int peer = 0; peer < size; peer++) {
    if (theirs[peer].digest != part->digest)
      return compare_each_collective(part);
    streams[peer] = theirs[peer].stream;
  }
  if (comm->topology.shares_process && comm->topology.gpu_is_shared &&
      streams_are_entangled(streams, size))
    return GALOP_FAIL(GALOP_ERR_ARGUMENT,
                      "the graphs of threads that share a GPU wait for each other, so each needs a "
                      "stream of its own, and not the default one");
  return GALOP_OK;
}

static galop_status_t meet(const part_t *part, const galop_stream_t *stream) {
  if (!part->foreign && !part->comm->topology.shares_process)
    return GALOP_OK;
  int64_t began_ns = trace_is_on() ? trace_enter(operation_name(OP_GRAPH)) : 0;
  galop_status_t status = part->count ? meet_all(part, stream) : meet_peers(part);
  if (began_ns)
    trace_leave(began_ns, EVENT_COLLECTIVE, &(signature_t){.operation = OP_GRAPH},
                sizeof(signature_t));
  return status;
}

static galop_status_t prepare_launch(const part_t *part, galop_stream_t *stream) {
  galop_comm_t *comm = part->comm;
  GALOP_TRY(comm_check(comm));
  if (part->foreign && part->restarts != comm->restarts)
    return GALOP_FAIL(GALOP_ERR_STATE, "NCCL has been restarted since the capture: capture again");
  bootstrap_count_operation(comm->bootstrap);
  GALOP_TRY(comm_enter_stream(comm, stream));
  FOR_EACH_ENGINE(comm, before_replay)
    GALOP_TRY(engine->backend->before_replay(comm, engine->state, stream));
  return meet(part, stream);
}

static galop_status_t before_launch(void *context, galop_stream_t *stream) {
  const part_t *part = context;
  galop_status_t status = prepare_launch(part, stream);
  return status == GALOP_OK ? GALOP_OK : comm_fail_in(part->comm, OP_GRAPH, status);
}

static galop_status_t after_launch(void *context, galop_stream_t *stream) {
  const part_t *part = context;
  galop_status_t met = meet(part, stream), left = comm_leave_stream(part->comm, stream);
  return met || left ? comm_fail_in(part->comm, OP_GRAPH, met ? met : left) : GALOP_OK;
}

static void release_part(void *context) {
  part_t *part = context;
  galop_release(part->comm);
  free(part->collectives);
  free(part);
}

static bool is_part_of(const void *part, const void *comm) {
  return ((const part_t *)part)->comm == comm;
}

galop_status_t comm_join_graph(galop_comm_t *comm, galop_graph_t *graph,
                               const signature_t *signature, bool foreign) {
  static const graph_hooks_t hooks = {before_launch, after_launch, release_part};
  part_t *part = graph_find(graph, &hooks, is_part_of, comm);
  if (!part) {
    part = calloc(1, sizeof *part + (size_t)comm->bootstrap->size * sizeof *part->peers);
    if (!part || graph_attach(graph, &hooks, part) != GALOP_OK) {
      free(part);
      return FAIL_MEMORY();
    }
    part->comm = galop_retain(comm);
    part->restarts = comm->restarts;
  }
  part->foreign |= foreign;
  if (is_pairwise(signature->operation)) {
    part->peers[signature->root] = true;
    return GALOP_OK;
  }
  TRY_MAKE_ROOM(part->collectives, part->count, part->capacity);
  part->collectives[part->count++] = *signature;
  for (size_t i = 0; i < LENGTH(signature->words); i++)
    part->digest = hash_mix(part->digest, signature->words[i]);
  return GALOP_OK;
}
