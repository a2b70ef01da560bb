/* Handing GPU work to its back end. */
#include "comm/run.h"

#include "base/object.h"
#include "comm/choice.h"
#include "comm/cuda/kernels.h"
#include "comm/handshake.h"
#include "comm/streams.h"

#include <stdlib.h>

galop_status_t comm_plan_for_gpu(const galop_comm_t *comm, collective_t *c) {
  if (!device_equal(c->device, comm->device))
    return GALOP_FAIL(GALOP_ERR_ARGUMENT, "the tensors are on %s, and the communicator on %s",
                      device_name(c->device).text, device_name(comm->device).text);
  if (!device_equal(c->device, galop_stream_device(c->stream)))
    return GALOP_FAIL(GALOP_ERR_ARGUMENT, "the tensors are on %s, and the stream on %s",
                      device_name(c->device).text,
                      device_name(galop_stream_device(c->stream)).text);
  c->signature.flags |= SIGNATURE_ON_GPU;
  c->timeout_ns = comm->bootstrap->timeout_ns;
  return GALOP_OK;
}

/* With two back ends, `longest` chooses between them, so the ranks must agree on it first. */
static bool agrees_on_host(const galop_comm_t *comm, const collective_t *c) {
  return c->counts &&
         (!comm->engines[MAIN_ENGINE].backend->checks_counts ||
          (comm->engines[LARGE_ENGINE].backend && c->signature.operation == OP_ALL_TO_ALL) ||
          comm_choose(comm, c, NULL) != &comm->engines[MAIN_ENGINE]);
}

bool comm_queueing_waits(const galop_comm_t *comm, const collective_t *c) {
  const engine_t *engine = comm_choose(comm, c, NULL);
  return agrees_on_host(comm, c) ||
         (engine->backend->post_waits && engine->backend->post_waits(comm, engine->state, c));
}

galop_status_t comm_queue_collective(galop_comm_t *comm, collective_t *c) {
  const norm_t *norm = c->norm;
  if (agrees_on_host(comm, c))
    GALOP_TRY(comm_agree_on_counts(comm, c));
  GALOP_TRY(comm_use_stream(comm, c->stream));
  if (norm && comm->bootstrap->size == 1) {
    norm_t alone = *norm;
    alone.sum = c->send;
    return norm_on_gpu(&alone, c->stream);
  }
  const engine_t *engine;
  GALOP_TRY(comm_choose_and_connect(comm, c, &engine));
  if (norm && !(engine->backend->fuses && engine->backend->fuses(comm, c)))
    c->norm = NULL;
  GALOP_TRY(engine->backend->post(comm, engine->state, c, 1));
  return norm && !c->norm ? norm_on_gpu(norm, c->stream) : GALOP_OK;
}

/* By an event of its own, which unlike a mark may be part of a capture. */
static galop_status_t order_streams(galop_stream_t *earlier, galop_stream_t *later) {
  galop_event_t *event;
  GALOP_TRY(event_create_for(earlier, &event));
  galop_status_t status = galop_event_record(event, earlier);
  if (status == GALOP_OK)
    status = galop_stream_wait(later, event);
  object_discard(event);
  return status;
}

/* Orders the first call's stream after, or before, each of the others. */
static galop_status_t join_streams(const collective_t *calls, int count, bool first_waits) {
  galop_stream_t *first = calls->stream;
  for (int i = 1; i < count; i++)
    if (calls[i].stream->handle != first->handle && calls[i].stream != calls[i - 1].stream)
      GALOP_TRY(first_waits ? order_streams(calls[i].stream, first)
                            : order_streams(first, calls[i].stream));
  return GALOP_OK;
}

static bool is_own(const collective_t *c, operation_t operation, int rank) {
  return c->signature.operation == operation && c->signature.root == rank;
}

static galop_status_t copy_own_transfers(int rank, const collective_t *calls, int count) {
  const collective_t *receive = calls;
  for (const collective_t *send = calls; send < calls + count; send++) {
    if (!is_own(send, OP_SEND, rank))
      continue;
    while (!is_own(receive, OP_RECV, rank))
      receive++;
    GALOP_TRY(check_sent(rank, &receive->signature, rank, &send->signature));
    if (receive->recv != send->send)
      GALOP_TRY(galop_copy(receive->recv, send->send, send->send_bytes, calls->stream));
    receive++;
  }
  return GALOP_OK;
}

static galop_status_t post_transfers(galop_comm_t *comm, const collective_t *calls, int count,
                                     collective_t *batch) {
  const engine_t *engine = &comm->engines[MAIN_ENGINE];
  int size = 0;
  for (const collective_t *c = calls; c < calls + count; c++)
    if (c->signature.root != comm->bootstrap->rank) {
      batch[size] = *c;
      batch[size++].stream = calls->stream;
    }
  if (!size)
    return GALOP_OK;
  return engine->backend->needs_handshake ? handshake_and_post(comm, engine, batch, size)
                                          : engine->backend->post(comm, engine->state, batch, size);
}

galop_status_t comm_queue_transfers(galop_comm_t *comm, const collective_t *calls, int count) {
  GALOP_TRY(comm_use_stream(comm, calls->stream));
  GALOP_TRY(join_streams(calls, count, true));
  GALOP_TRY(copy_own_transfers(comm->bootstrap->rank, calls, count));
  collective_t one, *batch = count == 1 ? &one : malloc((size_t)count * sizeof *batch);
  galop_status_t status = batch ? post_transfers(comm, calls, count, batch) : FAIL_MEMORY();
  if (batch != &one)
    free(batch);
  return status == GALOP_OK ? join_streams(calls, count, false) : status;
}
