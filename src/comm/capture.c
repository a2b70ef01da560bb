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

/* The digests travel as data, so that after a difference all ranks can go on to find it. */
static galop_status_t meet_all(const part_t *part) {
  galop_comm_t *comm = part->comm;
  int size = comm->bootstrap->size;
  uint64_t digests[GALOP_MAX_RANKS];
  DLTensor own = {.data = (void *)&part->digest, .device = CPU_DEVICE, .dtype = GALOP_INT64};
  DLTensor all = {digests, CPU_DEVICE, 1, GALOP_INT64, .shape = &(int64_t){size}};
  collective_t c = {.to = comm->spans, .from = comm->spans + size};
  GALOP_TRY(collective_plan(&(galop_op_t){.kind = GALOP_OP_ALLGATHER, .send = &own, .recv = &all},
                            comm->bootstrap->rank, size, &c));
  c.signature = (signature_t){.operation = OP_GRAPH};
  GALOP_TRY(comm_run_on_host(comm, &c));
  for (int peer = 0; peer < size; peer++)
    if (digests[peer] != part->digest)
      return compare_each_collective(part);
  return GALOP_OK;
}

static galop_status_t meet_checked(const part_t *part, galop_stream_t *stream) {
  GALOP_TRY(comm_check(part->comm));
  if (part->foreign && part->restarts != part->comm->restarts)
    return GALOP_FAIL(GALOP_ERR_STATE, "NCCL has been restarted since the capture: capture again");
  GALOP_TRY(comm_use_stream(part->comm, stream));
  return part->count ? meet_all(part) : meet_peers(part);
}

static galop_status_t meet(void *context, galop_stream_t *stream) {
  const part_t *part = context;
  int64_t began_ns = trace_is_on() ? trace_enter(operation_name(OP_GRAPH)) : 0;
  galop_status_t status = meet_checked(part, stream);
  if (began_ns)
    trace_leave(began_ns, EVENT_COLLECTIVE, &(signature_t){.operation = OP_GRAPH},
                sizeof(signature_t));
  return status == GALOP_OK ? GALOP_OK : comm_fail_in(part->comm, OP_GRAPH, status);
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
  static const graph_hooks_t hooks = {meet, release_part};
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
