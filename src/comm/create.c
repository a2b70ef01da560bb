/* Making and splitting communicators. */
#include "base/log.h"
#include "base/object.h"
#include "base/sized.h"
#include "base/trace.h"
#include "comm/choice.h"
#include "comm/host.h"
#include "comm/recovery.h"
#include "device/device.h"

static void destroy_comm(void *self) {
  galop_comm_t *comm = self;
  family_leave(comm);
  for (int i = 0; i < ENGINES; i++)
    galop_release(comm->engines[i].state);
  galop_release(comm->last_stream);
  galop_release(comm->shm);
  galop_release(comm->cluster);
  galop_release(comm->bootstrap);
}

const galop_class_t comm_class = {"communicator", destroy_comm};

/* Where a communicator comes from. */
typedef struct origin {
  DLDevice device;
  const backend_t *wanted;
  bool strict;
  const galop_comm_t *parent; /* these two only in a split */
  void *seed;
} origin_t;

static galop_status_t connect_comm(galop_comm_t *comm, const origin_t *origin) {
  comm->device = origin->device;
  comm->wanted = origin->wanted;
  comm->strict = origin->strict;
  GALOP_TRY(comm_open_engines(comm, origin->parent, origin->seed));
  GALOP_TRY(bootstrap_spans_hosts(comm->bootstrap) ? cluster_create(comm->bootstrap, &comm->cluster)
                                                   : shm_create(comm->bootstrap, &comm->shm));
  family_join(comm);
  return GALOP_OK;
}

static galop_status_t create_member(galop_bootstrap_t *parent, int color, int key,
                                    const origin_t *origin, galop_comm_t **out) {
  galop_bootstrap_t *bootstrap;
  GALOP_TRY(bootstrap_split(parent, color, key, &bootstrap));
  if (!bootstrap) {
    *out = NULL;
    return GALOP_OK;
  }
  galop_comm_t *comm =
      object_new(&comm_class, sizeof *comm + 2 * (size_t)bootstrap->size * sizeof(span_t));
  if (!comm) {
    /* First, or the peers would only find that this rank has left. */
    galop_status_t status = bootstrap_abort_on(parent, FAIL_MEMORY());
    galop_release(bootstrap);
    return status;
  }
  comm->bootstrap = bootstrap;
  RETURN_OBJECT(bootstrap_abort_on(parent, connect_comm(comm, origin)), comm, out);
}

static galop_status_t create(galop_bootstrap_t *bootstrap, const galop_comm_options_t *options,
                             galop_comm_t **out) {
  galop_comm_options_t chosen;
  origin_t origin = {0};
  const device_ops_t *exists;
  GALOP_TRY(sized_struct_read(&chosen, sizeof chosen, options));
  origin.device = chosen.device.device_type ? chosen.device : CPU_DEVICE;
  GALOP_TRY(backend_find(chosen.backend, &origin.wanted, &origin.strict));
  GALOP_TRY(device_open(origin.device, &exists));
  trace_prepare();
  GALOP_TRY(bootstrap_count_cores(bootstrap));
  if (bootstrap->crowded && galop_bootstrap_local_rank(bootstrap) == 0)
    log_line(LOG_WARNING, "this host's ranks outnumber the cores that they may use");
  return create_member(bootstrap, 0, 0, &origin, out);
}

galop_status_t galop_comm_create(galop_bootstrap_t *bootstrap, const galop_comm_options_t *options,
                                 galop_comm_t **out) {
  REQUIRE(bootstrap && out);
  return bootstrap_abort_on(bootstrap, create(bootstrap, options, out));
}

static galop_status_t split(galop_comm_t *comm, int color, int key, galop_comm_t **out) {
  origin_t origin = {comm->device, comm->wanted, comm->strict, comm, NULL};
  FOR_EACH_ENGINE(comm, split)
    GALOP_TRY(engine->backend->split(comm, engine->state, color, key, &origin.seed));
  galop_status_t status = create_member(comm->bootstrap, color, key, &origin, out);
  galop_release(origin.seed);
  return status;
}

galop_status_t galop_comm_split(galop_comm_t *comm, int color, int key, galop_comm_t **out) {
  REQUIRE(comm && out);
  GALOP_TRY(comm_barrier_as(comm, OP_SPLIT));
  return bootstrap_abort_on(comm->bootstrap, split(comm, color, key, out));
}

int galop_comm_rank(const galop_comm_t *comm) {
  return comm ? comm->bootstrap->rank : -1;
}

int galop_comm_size(const galop_comm_t *comm) {
  return comm ? comm->bootstrap->size : 0;
}

galop_bootstrap_t *galop_comm_bootstrap(const galop_comm_t *comm) {
  return comm ? comm->bootstrap : NULL;
}

void galop_comm_abort(galop_comm_t *comm, const char *reason) {
  if (!comm)
    return;
  status_page_raise_outside(comm->bootstrap->page, comm->bootstrap->root->rank, GALOP_ERR_CANCELLED,
                            reason ? reason : "no reason was given");
  if (comm->bootstrap->network)
    network_flush(comm->bootstrap->network);
}
