#include "comm/choice.h"

#include "base/log.h"
#include "base/object.h"
#include "base/sized.h"
#include "comm/cuda/kernels.h"
#include "comm/host.h"
#include "comm/plan.h"
#include "comm/topology.h"
#include "device/device.h"

#include <string.h>

static const backend_t *const backends[] = {&staged_backend, &cuda_backend, &nccl_backend,
                                            &mpi_backend, &ucx_backend};

const char *galop_comm_backend_name(int index) {
  return index >= 0 && (size_t)index < LENGTH(backends) ? backends[index]->name : NULL;
}

galop_status_t backend_find(const char *name, const backend_t **wanted, bool *strict) {
  *wanted = NULL;
  *strict = name && strcmp(name, "strict") == 0;
  if (!name || *strict || strcmp(name, "auto") == 0)
    return GALOP_OK;
  char known[128] = "auto, strict";
  for (size_t i = 0; i < LENGTH(backends); i++) {
    if (strcmp(name, backends[i]->name) == 0) {
      *wanted = backends[i];
      return GALOP_OK;
    }
    text_append(known, sizeof known, ", %s", backends[i]->name);
  }
  return GALOP_FAIL(GALOP_ERR_NOT_FOUND, "unknown back end '%s'; there are %s", name, known);
}

galop_status_t galop_comm_backend_check(const char *name) {
  const backend_t *backend;
  bool strict;
  GALOP_TRY(backend_find(name, &backend, &strict));
  return backend && backend->available ? backend->available() : GALOP_OK;
}

static galop_status_t agree_on_wish(const galop_comm_t *comm) {
  char mine[16] = "", all[GALOP_MAX_RANKS][sizeof mine];
  text_append(mine, sizeof mine, "%s on %s",
              comm->wanted   ? comm->wanted->name
              : comm->strict ? "strict"
                             : "auto",
              comm->device.device_type == kDLCUDA ? "a GPU" : "a CPU");
  GALOP_TRY(bootstrap_all_gather(comm->bootstrap, mine, sizeof mine, all));
  for (int peer = 0; peer < comm->bootstrap->size; peer++)
    if (strcmp(all[peer], mine) != 0)
      return GALOP_FAIL(GALOP_ERR_MISMATCH, "ranks disagree: rank %d chose %s, rank %d chose %s",
                        comm->bootstrap->rank, mine, peer, all[peer]);
  return GALOP_OK;
}

static bool needs_gpu(const backend_t *backend) {
  return backend == &cuda_backend || backend == &nccl_backend;
}

/* NULL if no network has joined the ranks. */
static const backend_t *backend_of_network(const galop_comm_t *comm) {
  const network_t *network = comm->bootstrap->network;
  return !network ? NULL : network_outlasts_ranks(network) ? &ucx_backend : &mpi_backend;
}

static galop_status_t check_fit(const galop_comm_t *comm, const backend_t *backend) {
  bool is_of_network = backend == &mpi_backend || backend == &ucx_backend;
  if (is_of_network && backend != backend_of_network(comm))
    return GALOP_FAIL(GALOP_ERR_ARGUMENT, "the %s back end needs ranks that %s has joined",
                      backend->name, backend == &mpi_backend ? "MPI" : "UCX");
  if (!is_of_network && backend != &nccl_backend && bootstrap_spans_hosts(comm->bootstrap))
    return GALOP_FAIL(GALOP_ERR_ARGUMENT, "the %s back end needs all ranks on one host",
                      backend->name);
  if (!needs_gpu(backend) || comm->device.device_type == kDLCUDA)
    return GALOP_OK;
  GALOP_TRY(backend->available());
  return GALOP_FAIL(GALOP_ERR_ARGUMENT, "the %s back end needs a CUDA device", backend->name);
}

static galop_status_t open_engine(galop_comm_t *comm, const backend_t *backend) {
  engine_t *engine =
      &comm->engines[comm->engines[MAIN_ENGINE].backend ? LARGE_ENGINE : MAIN_ENGINE];
  GALOP_TRY(check_fit(comm, backend));
  if (needs_gpu(backend))
    GALOP_TRY(bootstrap_agree(comm->bootstrap, kernels_load(comm->device)));
  if (backend->open)
    GALOP_TRY(backend->open(comm, &engine->state));
  bool takes_small = engine == &comm->engines[MAIN_ENGINE] || comm->topology.nccl_bytes == 0;
  galop_status_t status =
      backend->connect && takes_small ? backend->connect(comm, engine->state) : GALOP_OK;
  if (status != GALOP_OK)
    object_discard(engine->state);
  *engine = status == GALOP_OK ? (engine_t){backend, engine->state} : (engine_t){0};
  return status;
}

/* Notes why `backend` cannot serve. Fails only if the ranks can no longer talk. */
static galop_status_t pass_over(galop_comm_t *comm, const backend_t *backend,
                                galop_status_t status) {
  if (status == GALOP_OK || bootstrap_is_aborted(comm->bootstrap))
    return status;
  text_append(comm->refusals, sizeof comm->refusals, "; no %s: %s", backend->name,
              galop_error_message());
  return GALOP_OK;
}

static galop_status_t open_best_for_gpus(galop_comm_t *comm) {
  galop_status_t status = open_engine(comm, &cuda_backend);
  bool loses_data = status == GALOP_ERR_MISMATCH;
  GALOP_TRY(pass_over(comm, &cuda_backend, status));
  if (comm->bootstrap->size == 1)
    return GALOP_OK;
  status = loses_data && comm->topology.nccl_uses_peer_access
               ? GALOP_FAIL(GALOP_ERR_UNAVAILABLE,
                            "it would take the same path; turn off PCIe ACS or the IOMMU, or set "
                            "NCCL_P2P_DISABLE=1")
               : open_engine(comm, &nccl_backend);
  return pass_over(comm, &nccl_backend, status);
}

static galop_status_t open_wanted(galop_comm_t *comm) {
  galop_status_t status = open_engine(comm, comm->wanted);
  return status == GALOP_ERR_MISMATCH ? GALOP_ERR_UNAVAILABLE : status;
}

static galop_status_t open_best(galop_comm_t *comm) {
  if (comm->device.device_type == kDLCUDA)
    GALOP_TRY(open_best_for_gpus(comm));
  if (comm->engines[MAIN_ENGINE].backend)
    return GALOP_OK;
  return open_engine(comm, bootstrap_spans_hosts(comm->bootstrap) ? backend_of_network(comm)
                                                                  : &staged_backend);
}

galop_status_t comm_open_engines(galop_comm_t *comm, const galop_comm_t *parent) {
  GALOP_TRY(agree_on_wish(comm));
  bool on_gpu = comm->device.device_type == kDLCUDA;
  if (on_gpu)
    GALOP_TRY(topology_survey(comm->bootstrap, comm->device, parent ? &parent->topology : NULL,
                              &comm->topology));
  GALOP_TRY(comm->wanted ? open_wanted(comm) : open_best(comm));
  const backend_t *main = comm->engines[MAIN_ENGINE].backend;
  if (comm->bootstrap->rank == 0)
    log_line(on_gpu && !comm->wanted && !main->can_capture ? LOG_WARNING : LOG_INFO,
             "a communicator of %d on %s uses the %s back end%s%s", comm->bootstrap->size,
             device_name(comm->device).text, main->name,
             comm->engines[LARGE_ENGINE].backend ? ", and nccl for large tensors" : "",
             comm->refusals);
  return GALOP_OK;
}

/* NULL if the operation should go to NCCL. */
static const char *reason_to_keep(const galop_comm_t *comm, const collective_t *c) {
  const topology_t *topology = &comm->topology;
  if (is_pairwise(c->signature.operation))
    return "it keeps sends of all sizes in one order";
  if (c->longest <= (c->signature.operation == OP_ALLREDUCE
                         ? topology->nccl_bytes
                         : MIN(topology->nccl_bytes, topology->packet_bytes)))
    return "at this size, latency decides";
  if (c->reduces && comm->strict)
    return "strict mode keeps reductions from NCCL";
  if (c->reduces && !nccl_can_reduce(&c->signature))
    return "NCCL does not have this reduction as Galop defines it";
  return NULL;
}

const engine_t *comm_choose(const galop_comm_t *comm, const collective_t *c, const char **why) {
  const char *kept = comm->wanted ? "it was asked for"
                     : !comm->engines[LARGE_ENGINE].backend || comm->large_has_failed
                         ? "it is the best that can serve these ranks"
                         : reason_to_keep(comm, c);
  if (why)
    *why = kept                          ? kept
           : comm->topology.lacks_nvlink ? "not all of these GPUs are joined by NVLink"
                                         : "at this size, bandwidth decides";
  return &comm->engines[kept ? MAIN_ENGINE : LARGE_ENGINE];
}

galop_status_t comm_choose_and_connect(galop_comm_t *comm, const collective_t *c,
                                       const engine_t **out) {
  const engine_t *engine = *out = comm_choose(comm, c, NULL);
  if (!engine->backend->connect || engine->backend->is_connected(engine->state))
    return GALOP_OK;
  *out = &comm->engines[MAIN_ENGINE];
  if (stream_capture_id(c->stream)) /* which allows neither loading code nor waiting for it */
    return GALOP_OK;
  GALOP_TRY(comm_checked_barrier(comm, &c->signature));
  galop_status_t status = engine->backend->connect(comm, engine->state);
  comm->large_has_failed = status != GALOP_OK;
  *out = comm_choose(comm, c, NULL);
  return pass_over(comm, engine->backend, status);
}

const char *galop_comm_backend(const galop_comm_t *comm) {
  return comm ? comm->engines[MAIN_ENGINE].backend->name : NULL;
}

static galop_status_t find_operation(const char *name, operation_t *out) {
  char known[160] = "";
  for (*out = OP_ALLREDUCE; *out <= OP_RECV; ++*out) {
    if (strcmp(name, operation_name(*out)) == 0)
      return GALOP_OK;
    text_append(known, sizeof known, "%s%s", *known ? ", " : "", operation_name(*out));
  }
  return GALOP_FAIL(GALOP_ERR_NOT_FOUND, "unknown operation '%s'; there are %s", name, known);
}

galop_status_t galop_comm_explain(const galop_comm_t *comm, const char *operation, DLDataType dtype,
                                  int64_t count, galop_reduction_t reduction,
                                  galop_comm_choice_t *choice) {
  REQUIRE(comm && operation && choice);
  operation_t known;
  collective_t c = {0};
  GALOP_TRY(find_operation(operation, &known));
  GALOP_TRY(shape_bytes(dtype, 1, &count, &c.longest));
  c.reduces = patterns[known].reduces;
  if (c.reduces)
    GALOP_TRY(check_reduction(dtype, (int)reduction));
  c.signature = signature_make(known, c.reduces ? (int)reduction : 0, 0, 0, dtype, count);
  const char *why;
  const backend_t *backend = comm_choose(comm, &c, &why)->backend;
  bool on_gpu = comm->device.device_type == kDLCUDA;
  galop_comm_choice_t made = {.backend = backend->name,
                              .algorithm = on_gpu ? backend->algorithm(comm, &c) : "on the host",
                              .can_capture = backend->can_capture};
  text_append(made.reason, sizeof made.reason, "%s%s", why, comm->refusals);
  return sized_struct_write(choice, &made, sizeof made);
}
