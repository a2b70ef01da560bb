#ifndef GALOP_COMM_COMM_H
#define GALOP_COMM_COMM_H

#include "bootstrap/bootstrap.h"
#include "comm/backend.h"
#include "comm/streams.h"
#include "comm/topology.h"

typedef struct engine {
  const backend_t *backend; /* NULL if there is none */
  void *state;
} engine_t;

enum { MAIN_ENGINE, LARGE_ENGINE, HOST_ENGINE, ENGINES };

struct galop_comm {
  galop_object_t header;
  galop_bootstrap_t *bootstrap; /* its own, so that peers notice when it is released */
  matcher_t *matcher;           /* the queue's lock covers it while anything is posted */
  struct queue *queue;          /* of posted operations */
  DLDevice device;
  const backend_t *wanted; /* NULL for "auto" and "strict" */
  bool strict;
  topology_t topology;
  engine_t engines[ENGINES];
  bool large_has_failed; /* to connect, so the main engine takes all sizes */
  char refusals[512];    /* why the back ends that `auto` passed over cannot serve */
  stream_order_t order;
  uint64_t restarts; /* how often a back end has begun anew, which spoils its graphs */
  span_t spans[];    /* scratch: two for each rank */
};

extern const galop_class_t comm_class;

/* Runs what follows for each `engine` of the communicator whose back end has that step. */
#define FOR_EACH_ENGINE(comm, step)                                                                \
  for (const engine_t *engine = (comm)->engines; engine < (comm)->engines + ENGINES; engine++)     \
    if (engine->backend && engine->backend->step)

#endif
