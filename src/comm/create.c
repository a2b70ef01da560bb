/* Making communicators, and their end. */
#include "base/log.h"
#include "base/object.h"
#include "base/sized.h"
#include "base/thread.h"
#include "base/trace.h"
#include "comm/choice.h"
#include "comm/host.h"
#include "comm/recovery.h"
#include "device/device.h"

/* Leaves it with only its options and its queue. */
static void disconnect(galop_comm_t *comm) {
  comm_unregister(comm);
  galop_release(comm->matcher);
  for (int i = 0; i < ENGINES; i++)
    galop_release(comm->engines[i].state);
  stream_order_clear(&comm->order);
  galop_release(comm->bootstrap);
  memset(comm->engines, 0, sizeof comm->engines);
  comm->matcher = NULL;
  comm->large_has_failed = false;
  *comm->refusals = 0;
}

static void destroy_comm(void *self) {
  galop_comm_t *comm = self;
  if (comm->queue)
    queue_close(comm->queue);
  disconnect(comm);
  galop_release(comm->queue);
}

const galop_class_t comm_class = {"communicator", destroy_comm};

/* Where a communicator comes from. */
typedef struct origin {
  DLDevice device;
  const backend_t *wanted;
  bool strict;
  const galop_comm_t *parent; /* or NULL */
  galop_comm_t *remade;       /* if not NULL, it is made anew in place */
} origin_t;

static origin_t origin_like(const galop_comm_t *model, const galop_comm_t *parent) {
  return (origin_t){model->device, model->wanted, model->strict, parent, NULL};
}

static galop_status_t open_backends(galop_comm_t *comm, const galop_comm_t *parent) {
  const galop_bootstrap_t *bootstrap = comm->bootstrap;
  const backend_t *backend = bootstrap_spans_hosts(bootstrap) ? &cluster_backend : &shm_backend;
  engine_t *host = &comm->engines[HOST_ENGINE];
  if (!comm->queue)
    GALOP_TRY(queue_create(comm, &comm->queue));
  GALOP_TRY(backend->open(comm, &host->state));
  host->backend = backend;
  GALOP_TRY(matcher_create(&backend->host->fragments, host->state, bootstrap->rank, bootstrap->size,
                           &comm->matcher));
  GALOP_TRY(comm_open_engines(comm, parent));
  comm_register(comm);
  return GALOP_OK;
}

/* These two take over `bootstrap`. */
static galop_status_t make_new(galop_bootstrap_t *bootstrap, const origin_t *origin,
                               galop_comm_t **out) {
  galop_comm_t *comm =
      object_new(&comm_class, sizeof *comm + 2 * (size_t)bootstrap->size * sizeof(span_t));
  if (!comm) {
    /* First, or the peers would only find that this rank has left. */
    galop_status_t status = bootstrap_abort_on(bootstrap, FAIL_MEMORY());
    object_discard(bootstrap);
    return status;
  }
  comm->bootstrap = bootstrap;
  comm->device = origin->device;
  comm->wanted = origin->wanted;
  comm->strict = origin->strict;
  RETURN_OBJECT(bootstrap_abort_on(bootstrap, open_backends(comm, origin->parent)), comm, out);
}

static galop_status_t make_anew(galop_bootstrap_t *bootstrap, const origin_t *origin) {
  galop_comm_t *comm = origin->remade;
  if (!bootstrap || bootstrap->rank != comm->bootstrap->rank ||
      bootstrap->size != comm->bootstrap->size) {
    galop_release(bootstrap);
    return GALOP_FAIL(GALOP_ERR_MISMATCH, "a communicator cannot be made anew with other ranks");
  }
  queue_cancel(comm->queue);
  disconnect(comm);
  comm->bootstrap = bootstrap;
  comm->restarts++;
  galop_status_t status = bootstrap_abort_on(bootstrap, open_backends(comm, origin->parent));
  if (status != GALOP_OK)
    failure_record(bootstrap->failure, bootstrap->rank, 0, status, galop_error_message(),
                   (label_t){""});
  if (!comm->engines[MAIN_ENGINE].backend) /* so that it can still be asked about */
    comm->engines[MAIN_ENGINE].backend = &staged_backend;
  return status;
}

static galop_status_t create_member(galop_bootstrap_t *parent, int color, int key,
                                    const origin_t *origin, galop_comm_t **out) {
  galop_bootstrap_t *bootstrap;
  GALOP_TRY(bootstrap_split(parent, color, key, &bootstrap));
  if (origin->remade)
    return bootstrap_abort_on(parent, make_anew(bootstrap, origin));
  if (bootstrap)
    return bootstrap_abort_on(parent, make_new(bootstrap, origin, out));
  *out = NULL;
  return GALOP_OK;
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

galop_status_t galop_comm_split(galop_comm_t *comm, int color, int key, galop_comm_t **out) {
  REQUIRE(comm && out);
  origin_t origin = origin_like(comm, comm);
  GALOP_TRY(comm_barrier_as(comm, OP_SPLIT));
  return create_member(comm->bootstrap, color, key, &origin, out);
}

galop_status_t galop_comm_subset(galop_comm_t *comm, const int *ranks, int count,
                                 galop_comm_t **out) {
  REQUIRE(comm && ranks && out);
  origin_t origin = origin_like(comm, comm);
  galop_bootstrap_t *bootstrap;
  GALOP_TRY(bootstrap_subset(comm->bootstrap, ranks, count, &bootstrap));
  return make_new(bootstrap, &origin, out);
}

galop_status_t comm_recreate(galop_comm_t *comm, galop_bootstrap_t *bootstrap) {
  origin_t origin = origin_like(comm, NULL);
  origin.remade = comm;
  GALOP_TRY(bootstrap_count_cores(bootstrap));
  return create_member(bootstrap, 0, 0, &origin, NULL);
}

galop_status_t comm_resplit(galop_comm_t *comm, galop_comm_t *parent, int color, int key) {
  origin_t origin = origin_like(comm, parent);
  origin.remade = comm;
  GALOP_TRY(comm_barrier_as(parent, OP_SPLIT));
  return create_member(parent->bootstrap, color, key, &origin, NULL);
}

/* One of the ranks of galop_comm_create_all. */
typedef struct maker {
  pthread_t thread;
  galop_bootstrap_t *bootstrap;
  galop_comm_options_t options;
  galop_comm_t *comm;
} maker_t;

/* The bootstrap keeps any failure. */
static void *make_rank(void *argument) {
  maker_t *maker = argument;
  galop_comm_create(maker->bootstrap, &maker->options, &maker->comm);
  return NULL;
}

galop_status_t galop_comm_create_all(int size, const DLDevice *devices, const char *backend,
                                     double timeout, galop_comm_t **out) {
  REQUIRE(out);
  galop_bootstrap_t *bootstraps[GALOP_MAX_HOST_RANKS];
  maker_t makers[GALOP_MAX_HOST_RANKS] = {0};
  GALOP_TRY(galop_bootstrap_create_threads(size, timeout, bootstraps));
  int started = 0;
  for (; started < size; started++) {
    maker_t *maker = &makers[started];
    maker->bootstrap = bootstraps[started];
    maker->options = (galop_comm_options_t){sizeof maker->options,
                                            devices ? devices[started] : CPU_DEVICE, backend};
    if (bootstrap_abort_on(maker->bootstrap, thread_start(&maker->thread, make_rank, maker)))
      break;
  }
  for (int rank = 0; rank < started; rank++)
    pthread_join(makers[rank].thread, NULL);
  galop_status_t status = bootstrap_check(bootstraps[0]);
  for (int rank = 0; rank < size; rank++) {
    if (status == GALOP_OK)
      out[rank] = makers[rank].comm;
    else
      object_discard(makers[rank].comm);
    object_discard(bootstraps[rank]);
  }
  return status;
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
