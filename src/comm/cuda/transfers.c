#include "comm/cuda/transfers.h"

#include "comm/cuda/annex.h"
#include "comm/cuda/kernels.h"
#include "comm/cuda/watch.h"
#include "comm/poison.h"
#include "device/cuda_extras.h"
#include "device/device.h"

#include <string.h>

/* The blocks of all routes must be able to run at once. */
static size_t queue_count(const mailboxes_t *self) {
  size_t routes = 2 * (size_t)(self->team.size - 1);
  return MAX(1, MIN(most_blocks(self->comm) / routes, MAX_QUEUES));
}

static bool sends(const collective_t *c) {
  return c->signature.operation == OP_SEND;
}

static int peer_of(const collective_t *c) {
  return c->signature.root;
}

static size_t pieces_in(size_t bytes) {
  return MAX(divide_up(bytes, SLOT_BYTES), 1);
}

static size_t rows_of(const mailboxes_t *self, const collective_t *c) {
  return divide_up(pieces_in(c->longest), queue_count(self));
}

static int receiver_of(const mailboxes_t *self, const collective_t *c) {
  return sends(c) ? peer_of(c) : self->team.rank;
}

/* A bit for the rank whose annex it needs, if any. */
static uint32_t annex_needed(const mailboxes_t *self, const collective_t *c) {
  return (uint32_t)(c->longest > SMALL_SLOT_BYTES) << receiver_of(self, c);
}

galop_status_t transfers_prepare(mailboxes_t *self, const collective_t *calls, int count) {
  uint32_t ranks = 0;
  for (int i = 0; i < count; i++)
    ranks |= annex_needed(self, &calls[i]);
  return annex_ready(self, ranks);
}

/* A kernel's argument in the making. */
typedef struct batch {
  transfers_t call;
  int routes, messages;
  size_t steps; /* how often the queues may have to be filled */
} batch_t;

static void begin_batch(const mailboxes_t *self, const collective_t *first, uint64_t position,
                        batch_t *batch) {
  *batch = (batch_t){.call = {.team = mailboxes_team_for(self, first, position),
                              .queues = (uint32_t)queue_count(self),
                              .uses_gates = ranks_take_turns(self->comm)}};
}

/* The messages of one route must be added one after another. */
static void add_message(const mailboxes_t *self, const collective_t *c, batch_t *batch) {
  route_t *route = &batch->call.routes[MAX(batch->routes - 1, 0)];
  if (!batch->routes || route->peer != peer_of(c) || route->sends != sends(c)) {
    route = &batch->call.routes[batch->routes++];
    *route = (route_t){
        .peer = (uint8_t)peer_of(c), .sends = sends(c), .first = (uint8_t)batch->messages};
  }
  int receiver = receiver_of(self, c), sender = sends(c) ? self->team.rank : peer_of(c);
  if (annex_needed(self, c))
    route->slots = **annex_of(self, receiver)->slots[sender - (sender > receiver)];
  route->count++;
  batch->call.messages[batch->messages++] =
      (gpu_message_t){sends(c) ? (char *)c->send : c->recv,
                      c->longest,
                      {c->signature.words[0], c->signature.words[1]},
                      poison_of(c->signature.dtype)};
  batch->steps += divide_up(rows_of(self, c), QUEUE_DEPTH);
}

static galop_status_t launch(const batch_t *batch, galop_stream_t *stream) {
  return kernels_launch(KERNEL_TRANSFERS, (size_t)batch->routes * batch->call.queues, BLOCK_THREADS,
                        &batch->call, stream);
}

/* Each opening of the gate lets some queue move, so the last kernel seldom has to wait. */
static galop_status_t launch_to_the_end(const mailboxes_t *self, batch_t *batch,
                                        galop_stream_t *stream) {
  for (size_t step = 0; batch->call.uses_gates && step < batch->steps; step++) {
    batch->call.stalling = STALL_RETURNS_TO_GATE;
    GALOP_TRY(launch(batch, stream));
    GALOP_TRY(mailboxes_wait_at_gate(self, stream));
    batch->call.resumes = true;
  }
  batch->call.stalling = STALL_WAITS;
  return launch(batch, stream);
}

/* More messages than one kernel takes go in waves, each with the next few of every route. Both ends
 * of a route then cut it at the same places. */
typedef struct waves {
  const collective_t *calls;
  int count;
  int next[2 * CUDA_MAX_RANKS]; /* where in `calls` each route goes on */
} waves_t;

/* False if none is left. */
static bool next_wave(const mailboxes_t *self, waves_t *waves, uint64_t position, batch_t *batch) {
  int each = waves->count <= MAX_MESSAGES ? waves->count : MAX_MESSAGES / (2 * MAX_PEERS);
  begin_batch(self, waves->calls, position, batch);
  for (int route = 0; route < 2 * self->team.size; route++)
    for (int taken = 0; taken < each && waves->next[route] < waves->count; waves->next[route]++) {
      const collective_t *c = &waves->calls[waves->next[route]];
      if (2 * peer_of(c) + sends(c) == route) {
        add_message(self, c, batch);
        taken++;
      }
    }
  return batch->messages;
}

galop_status_t transfers_launch(const mailboxes_t *self, const collective_t *calls, int count,
                                uint64_t position, rows_needed_t needed) {
  batch_t batch;
  for (waves_t waves = {calls, count, {0}}; next_wave(self, &waves, position, &batch);) {
    for (route_t *r = batch.call.routes; needed && r < batch.call.routes + batch.routes; r++)
      r->rows_needed = needed[r->sends][r->peer];
    GALOP_TRY(launch_to_the_end(self, &batch, calls->stream));
  }
  return GALOP_OK;
}

static transfer_counts_t *own_counts(const mailboxes_t *self, const collective_t *c) {
  return &self->page->hosts[self->team.rank].transfers[sends(c)][peer_of(c)];
}

static const transfer_counts_t *partners_counts(const mailboxes_t *self, bool sending, int peer) {
  return &self->page->hosts[peer].transfers[!sending][self->team.rank];
}

/* Adds the transfer's rows to one of its counts, and gives what that was. */
static uint64_t count_rows(const mailboxes_t *self, const collective_t *c,
                           _Atomic uint64_t *count) {
  uint64_t before = atomic_fetch_add(count, rows_of(self, c));
  eventcount_notify(bootstrap_wakeup(self->comm->bootstrap, peer_of(c)));
  return before;
}

static galop_status_t await_partners(const mailboxes_t *self, rows_needed_t needed, bool launched) {
  for (int sending = 0; ranks_meet(self->comm) && sending < 2; sending++)
    for (int peer = 0; peer < self->team.size; peer++) {
      const transfer_counts_t *counts = partners_counts(self, sending, peer);
      GALOP_TRY(bootstrap_wait(self->comm->bootstrap, peer,
                               launched ? &counts->launched : &counts->called,
                               needed[sending][peer], NULL, NULL));
    }
  return GALOP_OK;
}

/* A receive needs its own send. A send needs only the receives that make room for it. */
galop_status_t transfers_announce(const mailboxes_t *self, const collective_t *calls, int count,
                                  rows_needed_t needed) {
  memset(needed, 0, sizeof(rows_needed_t));
  for (const collective_t *c = calls; c < calls + count; c++) {
    uint64_t before = count_rows(self, c, &own_counts(self, c)->called);
    uint64_t to_make_room = MAX(before + rows_of(self, c), QUEUE_DEPTH) - QUEUE_DEPTH;
    needed[sends(c)][peer_of(c)] = sends(c) ? MIN(to_make_room, before + 1) : before + 1;
  }
  return await_partners(self, needed, false);
}

galop_status_t transfers_confirm(const mailboxes_t *self, const collective_t *calls, int count,
                                 rows_needed_t needed) {
  for (const collective_t *c = calls; c < calls + count; c++)
    count_rows(self, c, &own_counts(self, c)->launched);
  return await_partners(self, needed, true);
}

bool transfers_are_stranded(const mailboxes_t *self) {
  for (int sending = 0; sending < 2; sending++)
    for (int peer = 0; peer < self->team.size; peer++) {
      const _Atomic uint64_t *called = &partners_counts(self, sending, peer)->called;
      uint64_t needed =
          __atomic_load_n(&mailboxes_report(self)->rows_awaited[sending][peer], __ATOMIC_ACQUIRE);
      if (*called < needed && bootstrap_is_past_failure(self->comm->bootstrap, peer) &&
          *called < needed) /* it may have called just before */
        return true;
    }
  return false;
}

bool transfer_is_waiting(galop_comm_t *comm, void *state, int peer) {
  const mailboxes_t *self = state;
  return partners_counts(self, false, peer)->called >
         self->page->hosts[self->team.rank].transfers[false][peer].called;
}

static uint64_t count_pieces_done(const mailboxes_t *self, bool sending, int peer) {
  const cursor_t *cursors = mailboxes_report(self)->cursors[sending][peer];
  uint64_t done = 0;
  for (size_t queue = 0; queue < queue_count(self); queue++)
    done += __atomic_load_n(&cursors[queue].pieces_done, __ATOMIC_ACQUIRE);
  return done;
}

/* Updates `*done` after a launch has ended, and tells the peer if that is news. */
static void note_pieces_done(const mailboxes_t *self, bool sending, int peer, uint64_t *done) {
  uint64_t before = *done;
  if ((*done = count_pieces_done(self, sending, peer)) == before)
    return;
  self->page->hosts[peer].nudges++;
  eventcount_notify(bootstrap_wakeup(self->comm->bootstrap, peer));
}

static uint64_t pieces_on(const batch_t *batch, const route_t *route) {
  uint64_t pieces = 0;
  for (int i = route->first; i < route->first + route->count; i++)
    pieces += pieces_in(batch->call.messages[i].bytes);
  return pieces;
}

static galop_status_t drive_wave(const mailboxes_t *self, batch_t *batch, galop_stream_t *stream) {
  const _Atomic uint64_t *nudges = &self->page->hosts[self->team.rank].nudges;
  uint64_t done[LENGTH(batch->call.routes)] = {0};
  for (batch->call.stalling = STALL_RETURNS;; batch->call.resumes = true) {
    uint64_t seen = *nudges;
    GALOP_TRY(launch(batch, stream));
    GALOP_TRY(galop_comm_sync(self->comm, stream));
    int awaited = -1;
    for (int i = 0; i < batch->routes; i++) {
      const route_t *route = &batch->call.routes[i];
      note_pieces_done(self, route->sends, route->peer, &done[i]);
      awaited = done[i] < pieces_on(batch, route) ? route->peer : awaited;
    }
    if (awaited < 0)
      return GALOP_OK;
    GALOP_TRY(bootstrap_wait(self->comm->bootstrap, awaited, nudges, seen + 1, NULL, NULL));
  }
}

galop_status_t transfers_drive(const mailboxes_t *self, const collective_t *calls, int count) {
  batch_t batch;
  for (const collective_t *c = calls; c < calls + count; c++)
    count_rows(self, c, &own_counts(self, c)->called);
  for (waves_t waves = {calls, count, {0}}; next_wave(self, &waves, POSITION_SAFE, &batch);)
    GALOP_TRY(drive_wave(self, &batch, calls->stream));
  for (const collective_t *c = calls; c < calls + count; c++)
    count_rows(self, c, &own_counts(self, c)->launched);
  return GALOP_OK;
}

/* The words of a posted transfer's scratch. */
enum { STAGE, PIECES_DONE };
enum { UNANNOUNCED, ANNOUNCED, LAUNCHED };

/* Whether a launch could move a piece, as far as the hosts know. */
static bool may_move(const mailboxes_t *self, const collective_t *c) {
  return sends(c) ||
         partners_counts(self, false, peer_of(c))->called > own_counts(self, c)->launched;
}

galop_status_t transfer_advance(galop_comm_t *comm, void *state, const collective_t *c,
                                uint64_t scratch[2], bool *done) {
  mailboxes_t *self = state;
  if (scratch[STAGE] == UNANNOUNCED) {
    count_rows(self, c, &own_counts(self, c)->called);
    scratch[STAGE] = ANNOUNCED;
  }
  uint32_t unready = annex_needed(self, c);
  GALOP_TRY(annex_try_ready(self, &unready));
  if (!self->driven)
    GALOP_TRY(cuda_urgent_stream(comm->device.device_id, &self->driven));
  if (unready || !may_move(self, c))
    return GALOP_OK;
  galop_event_t *launched = self->driven_ends[sends(c)][peer_of(c)];
  if (scratch[STAGE] == LAUNCHED) {
    bool has_ended;
    GALOP_TRY(galop_event_query(launched, &has_ended));
    if (!has_ended)
      return GALOP_OK;
    GALOP_TRY(watch_progress(comm, self));
    note_pieces_done(self, sends(c), peer_of(c), &scratch[PIECES_DONE]);
    if ((*done = scratch[PIECES_DONE] == pieces_in(c->longest))) {
      count_rows(self, c, &own_counts(self, c)->launched);
      return GALOP_OK;
    }
  } else if (!launched) {
    GALOP_TRY(event_create_for(self->driven, &launched));
    self->driven_ends[sends(c)][peer_of(c)] = launched;
  }
  batch_t batch;
  begin_batch(self, c, POSITION_SAFE, &batch);
  add_message(self, c, &batch);
  batch.call.stalling = STALL_RETURNS;
  batch.call.resumes = scratch[STAGE] == LAUNCHED;
  scratch[STAGE] = LAUNCHED;
  GALOP_TRY(launch(&batch, self->driven));
  return galop_event_record(launched, self->driven);
}
