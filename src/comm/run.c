/* Handing GPU work to its back end. */
#include "comm/run.h"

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
  return bootstrap_keeps_deadline(comm->bootstrap) ? GALOP_OK : timeout_to_ns(0, &c->timeout_ns);
}

static bool post_waits(const galop_comm_t *comm, const engine_t *engine, const collective_t *c) {
  return engine->backend->post_waits && engine->backend->post_waits(comm, engine->state, c);
}

/* An uneven all-to-all stays with a back end that checks counts itself, because choosing another by
 * size would take a meeting of the ranks. */
static const engine_t *engine_for(const galop_comm_t *comm, const collective_t *c) {
  const engine_t *main = &comm->engines[MAIN_ENGINE];
  bool stays = c->counts && c->signature.operation == OP_ALL_TO_ALL &&
               main->backend->checks_counts && !post_waits(comm, main, c);
  return stays ? main : comm_choose(comm, c, NULL);
}

/* Ranks that meet anyway compare their counts on the host, which names the one that differs. */
static bool agrees_on_host(const galop_comm_t *comm, const collective_t *c) {
  if (!c->counts)
    return false;
  const engine_t *engine = engine_for(comm, c);
  return !engine->backend->checks_counts || post_waits(comm, engine, c);
}

bool comm_queueing_waits(const galop_comm_t *comm, const collective_t *c) {
  return agrees_on_host(comm, c) || post_waits(comm, engine_for(comm, c), c);
}

/* Also after a failure, since some of the work may be queued. */
static galop_status_t leave_stream(galop_comm_t *comm, galop_stream_t *stream,
                                   galop_status_t status) {
  galop_status_t left = comm_leave_stream(comm, stream);
  return status == GALOP_OK ? left : status;
}

static galop_status_t post_collective(galop_comm_t *comm, collective_t *c) {
  const norm_t *norm = c->norm;
  if (norm && comm->bootstrap->size == 1) {
    norm_t alone = *norm;
    alone.sum = c->send;
    return norm_on_gpu(&alone, c->stream);
  }
  const engine_t *engine = engine_for(comm, c);
  if (engine->backend->connect)
    GALOP_TRY(comm_choose_and_connect(comm, c, &engine));
  if (norm && !(engine->backend->fuses && engine->backend->fuses(comm, c)))
    c->norm = NULL;
  GALOP_TRY(engine->backend->post(comm, engine->state, c, 1));
  return norm && !c->norm ? norm_on_gpu(norm, c->stream) : GALOP_OK;
}

galop_status_t comm_queue_collective(galop_comm_t *comm, collective_t *c) {
  if (agrees_on_host(comm, c))
    GALOP_TRY(comm_agree_on_counts(comm, c));
  GALOP_TRY(comm_enter_stream(comm, c->stream));
  return leave_stream(comm, c->stream, post_collective(comm, c));
}

/* Orders the first call's stream after, or before, each of the others. */
static galop_status_t join_streams(const collective_t *calls, int count, bool first_waits) {
  galop_stream_t *first = calls->stream;
  for (int i = 1; i < count; i++)
    if (calls[i].stream->handle != first->handle && calls[i].stream != calls[i - 1].stream)
      GALOP_TRY(first_waits ? streams_order(calls[i].stream, first)
                            : streams_order(first, calls[i].stream));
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
  GALOP_TRY(comm_enter_stream(comm, calls->stream));
  GALOP_TRY(join_streams(calls, count, true));
  GALOP_TRY(copy_own_transfers(comm->bootstrap->rank, calls, count));
  collective_t one, *batch = count == 1 ? &one : malloc((size_t)count * sizeof *batch);
  galop_status_t status = batch ? post_transfers(comm, calls, count, batch) : FAIL_MEMORY();
  if (batch != &one)
    free(batch);
  GALOP_TRY(leave_stream(comm, calls->stream, status));
  return join_streams(calls, count, false);
}
