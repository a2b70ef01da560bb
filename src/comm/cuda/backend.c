/* Collectives by Galop's own kernels.
 *
 * A call of a process rank only queues work. Threads of one process must do more, because a driver
 * call such as loading a module waits for running kernels, and holds up the other threads' launches
 * meanwhile. So with a GPU each, they meet on the host before a launch and again after it. On one
 * GPU any other thread could make such a call in between, so outside graphs they queue nothing that
 * waits for work which is not queued yet. */
#include "comm/capture.h"
#include "comm/cuda/collectives.h"
#include "comm/cuda/kernels.h"
#include "comm/cuda/transfers.h"
#include "comm/cuda/watch.h"
#include "comm/host.h"
#include "device/cuda_driver.h"

static galop_status_t meet_and_launch(mailboxes_t *self, const collective_t *c) {
  GALOP_TRY(comm_checked_barrier(self->comm, &c->signature));
  GALOP_TRY(collective_launch(self, c, POSITION_SAFE));
  return comm_checked_barrier(self->comm, &c->signature);
}

static galop_status_t announce_and_launch(mailboxes_t *self, const collective_t *calls, int count) {
  uint64_t position =
      ranks_meet(self->comm) ? POSITION_SAFE : bootstrap_position(self->comm->bootstrap);
  rows_needed_t needed;
  GALOP_TRY(transfers_announce(self, calls, count, needed));
  GALOP_TRY(transfers_launch(self, calls, count, position, needed));
  return transfers_confirm(self, calls, count, needed);
}

/* Only a graph of Galop's own says when it is launched. */
static galop_status_t capture(mailboxes_t *self, const collective_t *calls, int count) {
  galop_comm_t *comm = self->comm;
  galop_graph_t *own = stream_capture(calls->stream);
  for (int i = 0; own && i < count; i++)
    GALOP_TRY(comm_join_graph(comm, own, &calls[i].signature, false));
  uint64_t position = !own                                       ? POSITION_UNKNOWN
                      : ranks_meet(comm)                         ? POSITION_SAFE
                      : bootstrap_is_in_session(comm->bootstrap) ? POSITION_OF_REPLAY
                                                                 : POSITION_UNKNOWN;
  return is_pairwise(calls->signature.operation)
             ? transfers_launch(self, calls, count, position, NULL)
             : collective_launch(self, calls, position);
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
  if (threads_share_gpu(comm))
    return are_transfers ? transfers_drive(state, calls, count)
                         : collective_launch(state, c, POSITION_SAFE);
  if (are_transfers)
    return announce_and_launch(state, calls, count);
  if (ranks_meet(comm))
    return meet_and_launch(state, c);
  comm_note_queued(comm, &c->signature);
  return collective_launch(state, c, bootstrap_position(comm->bootstrap));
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
