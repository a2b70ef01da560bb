#include "comm/capture.h"

#include "base/hash.h"
#include "comm/meeting.h"
#include "device/device.h"

#include <stdlib.h>

/* One communicator's part in one graph. */
typedef struct part {
  galop_comm_t *comm;
  bool foreign;
  uint64_t restarts;
  bool has_collectives;
  uint64_t digest; /* of the foreign ones */
  bool peers[];    /* of its sends and receives */
} part_t;

/* With only sends and receives, the other ranks launch nothing. */
static galop_status_t meet_peers(const part_t *part) {
  galop_status_t (*const steps[])(galop_comm_t *, const signature_t *) = {comm_tell, comm_hear};
  GALOP_TRY(bootstrap_check(part->comm->bootstrap));
  for (size_t step = 0; step < LENGTH(steps); step++)
    for (int peer = 0; peer < part->comm->bootstrap->size; peer++)
      if (part->peers[peer])
        GALOP_TRY(
            steps[step](part->comm, &(signature_t){.operation = OP_GRAPH, .root = (uint16_t)peer}));
  return GALOP_OK;
}

static galop_status_t meet(void *context) {
  const part_t *part = context;
  galop_status_t status;
  if (part->foreign && part->restarts != part->comm->restarts)
    status =
        GALOP_FAIL(GALOP_ERR_STATE, "NCCL has been restarted since the capture: capture again");
  else if (part->has_collectives)
    return comm_meet(part->comm, OP_GRAPH, part->digest);
  else
    status = meet_peers(part);
  return status == GALOP_OK ? GALOP_OK : comm_fail_in(part->comm, OP_GRAPH, status);
}

static void release_part(void *context) {
  galop_release(((part_t *)context)->comm);
  free(context);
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
  part->has_collectives = true;
  for (size_t i = 0; foreign && i < LENGTH(signature->words); i++)
    part->digest = hash_mix(part->digest, signature->words[i]);
  return GALOP_OK;
}
