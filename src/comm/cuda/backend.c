/* Collectives by Galop's own kernels.
 *
 * A call of a process rank only queues work. Threads of one process must do more, because a driver
 * call such as loading a module waits for running kernels, and holds up the other threads' launches
 * meanwhile. So outside graphs, their kernels never wait for work that is not queued yet: they meet
 * on the host before a launch, and again after it. */
#include "comm/capture.h"
#include "comm/cuda/collectives.h"
#include "comm/cuda/kernels.h"
#include "comm/cuda/transfers.h"
#include "comm/cuda/watch.h"
#include "comm/host.h"
#include "comm/streams.h"
#include "device/cuda_driver.h"

static bool threads_share_gpu(const galop_comm_t *comm) {
  return ranks_meet(comm) && comm->topology.gpu_is_shared;
}

static void show_stream(const mailboxes_t *self, const galop_stream_t *stream) {
  _Atomic(void *) *shown = &self->page->hosts[self->team.rank].stream;
  if (*shown != stream->handle)
    *shown = stream->handle;
}

static bool shown_streams_are_entangled(const mailboxes_t *self) {
  const void *streams[CUDA_MAX_RANKS];
  for (int rank = 0; rank < self->team.size; rank++)
    streams[rank] = self->page->hosts[rank].stream;
  return streams_are_entangled(streams, self->team.size);
}

/* Kernels that wait for each other cannot take turns on one stream. So threads that may share one
 * take a detour, each over a stream of its own. All must have left before any returns. */
static galop_status_t leave_on_detour(mailboxes_t *self, galop_stream_t **stream) {
  GALOP_TRY(mailboxes_need_stream(self, &self->detour));
  GALOP_TRY(streams_order(*stream, self->detour));
  *stream = self->detour;
  return GALOP_OK;
}

/* Also after a failure, so that the caller's stream covers the poison. */
static galop_status_t return_from_detour(galop_stream_t *used, galop_stream_t *callers,
                                         galop_status_t status) {
  if (used == callers)
    return status;
  galop_status_t returned = streams_order(used, callers);
  return status == GALOP_OK ? returned : status;
}

static galop_status_t meet_and_launch(mailboxes_t *self, const collective_t *c) {
  galop_comm_t *comm = self->comm;
  galop_stream_t *stream = c->stream;
  show_stream(self, stream);
  GALOP_TRY(comm_checked_barrier(comm, &c->signature));
  if (threads_share_gpu(comm) && shown_streams_are_entangled(self))
    GALOP_TRY(leave_on_detour(self, &stream));
  GALOP_TRY(collective_launch(self, c, POSITION_SAFE, stream));
  return return_from_detour(stream, c->stream, comm_checked_barrier(comm, &c->signature));
}

static galop_status_t announce_and_launch(mailboxes_t *self, const collective_t *calls, int count) {
  galop_stream_t *stream = calls->stream;
  uint64_t position =
      ranks_meet(self->comm) ? POSITION_SAFE : bootstrap_position(self->comm->bootstrap);
  rows_needed_t needed;
  if (threads_share_gpu(self->comm)) /* the partners' streams are not known yet */
    GALOP_TRY(leave_on_detour(self, &stream));
  GALOP_TRY(transfers_announce(self, calls, count, needed));
  GALOP_TRY(transfers_launch(self, calls, count, position, needed, stream));
  return return_from_detour(stream, calls->stream, transfers_confirm(self, calls, count, needed));
}

/* Only a graph of Galop's own says when it is launched. */
static galop_status_t capture(mailboxes_t *self, const collective_t *calls, int count) {
  galop_comm_t *comm = self->comm;
  galop_stream_t *stream = calls->stream;
  galop_graph_t *own = stream_capture(stream);
  for (int i = 0; own && i < count; i++)
    GALOP_TRY(comm_join_graph(comm, own, &calls[i].signature, false));
  uint64_t position = !own                                       ? POSITION_UNKNOWN
                      : ranks_meet(comm)                         ? POSITION_SAFE
                      : bootstrap_is_in_session(comm->bootstrap) ? POSITION_OF_REPLAY
                                                                 : POSITION_UNKNOWN;
  return is_pairwise(calls->signature.operation)
             ? transfers_launch(self, calls, count, position, NULL, stream)
             : collective_launch(self, calls, position, stream);
}

static galop_status_t before_replay(galop_comm_t *comm, void *state, galop_stream_t *stream) {
  if (!state || ranks_meet(comm) || !bootstrap_is_in_session(comm->bootstrap))
    return GALOP_OK;
  team_t team = ((const mailboxes_t *)state)->team;
  team.position = bootstrap_position(comm->bootstrap);
  return kernels_launch(KERNEL_NOTE_REPLAY, 1, 1, &team, stream);
}

static galop_status_t post(galop_comm_t *comm, void *state, const collective_t *calls, int count) {
  const collective_t *c = calls;
  bool are_transfers = is_pairwise(c->signature.operation);
  if (!state) /* every collective of one rank is a copy */
    return c->send == c->recv ? GALOP_OK : galop_copy(c->recv, c->send, c->recv_bytes, c->stream);
  GALOP_TRY(are_transfers ? transfers_prepare(state, calls, count) : collective_prepare(state, c));
  if (stream_capture_id(c->stream))
    return capture(state, calls, count);
  if (are_transfers)
    return announce_and_launch(state, calls, count);
  if (ranks_meet(comm))
    return meet_and_launch(state, c);
  comm_note_queued(comm, &c->signature);
  return collective_launch(state, c, bootstrap_position(comm->bootstrap), c->stream);
}

static bool post_waits(const galop_comm_t *comm, const void *state, const collective_t *c) {
  return state && ranks_meet(comm) && !stream_capture_id(c->stream);
}

const backend_t cuda_backend = {.name = "cuda",
                                .can_capture = true,
                                .checks_counts = true,
                                .available = cuda_check_driver,
                                .open = mailboxes_open,
                                .post = post,
                                .post_waits = post_waits,
                                .before_replay = before_replay,
                                .advance = transfer_advance,
                                .has_send_from = transfer_is_waiting,
                                .progress = watch_progress,
                                .abort = watch_abort,
                                .reset = mailboxes_reset,
                                .fuses = collective_fuses,
                                .algorithm = collective_algorithm};
