/* Collectives by NCCL. It checks nothing between ranks, so they meet on the host first. */
#include "base/object.h"
#include "comm/capture.h"
#include "comm/host.h"
#include "comm/nccl/calls.h"
#include "device/cuda_driver.h"
#include "device/device.h"

#include <string.h>

typedef struct state {
  galop_object_t header;
  _Atomic(nccl_link_t *) link; /* NULL until it connects */
} state_t;

static void destroy_state(void *self) {
  galop_release(((state_t *)self)->link);
}

static galop_status_t open_state(galop_comm_t *comm, void **out) {
  static const galop_class_t state_class = {"nccl back end", destroy_state};
  const int *twins = comm->topology.nccl_twins;
  if (twins[0] != twins[1])
    return GALOP_FAIL(GALOP_ERR_UNAVAILABLE,
                      "ranks %d and %d share a GPU, which NCCL allows only to processes with "
                      "different NCCL_HOSTID",
                      twins[0], twins[1]);
  GALOP_TRY(bootstrap_agree(comm->bootstrap, nccl_open()));
  *out = object_new(&state_class, sizeof(state_t));
  return *out ? GALOP_OK : bootstrap_abort_on(comm->bootstrap, FAIL_MEMORY());
}

static bool is_connected(const void *state) {
  return ((const state_t *)state)->link;
}

static galop_status_t connect_anew(galop_comm_t *comm, void *state) {
  state_t *self = state;
  nccl_link_t *link;
  GALOP_TRY(link_connect(comm, &link));
  link->replaced = self->link;
  self->link = link;
  return GALOP_OK;
}

static galop_status_t queue_guarded(nccl_link_t *link, const collective_t *calls, int count) {
  if (link_is_aborted(link))
    return link_fail_aborted(link);
  GALOP_TRY(guard_begin(&link->guard, calls, count));
  GALOP_TRY(is_pairwise(calls->signature.operation) ? calls_queue_transfers(link, calls, count)
                                                    : calls_queue_collective(link, calls));
  return guard_end(&link->guard, calls, count);
}

static galop_status_t queue(nccl_link_t *link, const collective_t *calls, int count) {
  if (count == 1 && !calls->longest)
    return GALOP_OK;
  cuda_scope_t scope = cuda_enter(calls->device.device_id);
  GALOP_TRY(cuda_status(scope.result, scope.call));
  pthread_mutex_lock(&link->lock);
  galop_status_t status = queue_guarded(link, calls, count);
  pthread_mutex_unlock(&link->lock);
  cuda_leave(&scope, CUDA_SUCCESS);
  if (status != GALOP_OK) /* the peers have launched theirs */
    link_abort(link);
  return status;
}

/* A graph that outlives its link finds the flag that says so, and gives poison. */
static galop_status_t capture(galop_comm_t *comm, nccl_link_t *link, const collective_t *calls,
                              int count) {
  galop_graph_t *own = stream_capture(calls->stream);
  GALOP_TRY(stream_capture_keep(calls->stream, link->guard.region));
  GALOP_TRY(stream_capture_keep(calls->stream, comm));
  for (int i = 0; own && i < count; i++)
    GALOP_TRY(comm_join_graph(comm, own, &calls[i].signature, true));
  return queue(link, calls, count);
}

static galop_status_t post(galop_comm_t *comm, void *state, const collective_t *calls, int count) {
  nccl_link_t *link = ((state_t *)state)->link;
  if (stream_capture_id(calls->stream))
    return capture(comm, link, calls, count);
  if (is_pairwise(calls->signature.operation)) /* which have shaken hands */
    return queue(link, calls, count);
  GALOP_TRY(comm_checked_barrier(comm, &calls->signature));
  GALOP_TRY(queue(link, calls, count));
  /* A thread's next driver call may wait for its kernel, and hold up its peers' launches. */
  return comm->topology.shares_process ? comm_checked_barrier(comm, &calls->signature) : GALOP_OK;
}

/* In a capture too, NCCL waits for a peer that it has yet to connect to. */
static bool post_waits(const galop_comm_t *comm, const void *state, const collective_t *c) {
  return !stream_capture(c->stream);
}

static void stop_if_stuck(galop_comm_t *comm, void *state) {
  nccl_link_t *link = ((state_t *)state)->link;
  if (link && comm_work_may_be_stuck(comm))
    link_abort(link);
}

static galop_status_t progress(galop_comm_t *comm, void *state) {
  const nccl_link_t *link = ((state_t *)state)->link;
  return link && link_is_aborted(link) ? link_fail_aborted(link) : GALOP_OK;
}

/* Starts again if NCCL was aborted on any rank, or some did not get to the end of connecting. */
static galop_status_t resume(galop_comm_t *comm, void *state) {
  enum { UNCONNECTED, HEALTHY, BROKEN };
  nccl_link_t *link = ((state_t *)state)->link;
  size_t size = (size_t)comm->bootstrap->size;
  char own = !link ? UNCONNECTED : link_is_aborted(link) ? BROKEN : HEALTHY, all[GALOP_MAX_RANKS];
  GALOP_TRY(bootstrap_all_gather(comm->bootstrap, &own, sizeof own, all));
  if (own != BROKEN && memcmp(all, all + 1, size - 1) == 0)
    return GALOP_OK;
  if (link) {
    link_abort(link);
    link_close(link);
  }
  comm->restarts++;
  return connect_anew(comm, state);
}

static const char *algorithm(const galop_comm_t *comm, const collective_t *c) {
  return nccl_reduces_in_order(comm, c) ? "in rank order" : "NCCL's own";
}

const backend_t nccl_backend = {.name = "nccl",
                                .can_capture = true,
                                .needs_handshake = true,
                                .available = nccl_open,
                                .open = open_state,
                                .connect = connect_anew,
                                .is_connected = is_connected,
                                .post = post,
                                .post_waits = post_waits,
                                .progress = progress,
                                .abort = stop_if_stuck,
                                .resume = resume,
                                .algorithm = algorithm};
