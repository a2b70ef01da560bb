#include "comm/cuda/collectives.h"

#include "base/hash.h"
#include "comm/cuda/annex.h"
#include "comm/cuda/kernels.h"
#include "comm/host.h"
#include "comm/reduce.h"
#include "device/device.h"
#include "symmetric/buffer.h"

typedef enum method { THROUGH_LANES, BULK_ALLREDUCE, IN_CHUNKS, AROUND_GATES } method_t;

/* One collective on its way to the GPU. */
typedef struct launch {
  const mailboxes_t *self;
  const collective_t *c;
  team_t team;
} launch_t;

static bool counts_are_pairwise(const collective_t *c) {
  return c->counts && c->signature.operation == OP_ALL_TO_ALL;
}

static bool meets_before_gates(const galop_comm_t *comm, const collective_t *c) {
  return threads_share_gpu(comm) && !(c->stream && stream_capture_id(c->stream));
}

/* The same on all ranks. With pairwise counts, only the kernel finds out the longest span, unless
 * the ranks have met. */
static method_t method_of(const galop_comm_t *comm, const collective_t *c) {
  if (meets_before_gates(comm, c))
    return AROUND_GATES;
  if (counts_are_pairwise(c))
    return IN_CHUNKS;
  if (ranks_take_turns(comm))
    return AROUND_GATES;
  if (c->longest <= comm->topology.packet_bytes)
    return THROUGH_LANES;
  return c->signature.operation == OP_ALLREDUCE ? BULK_ALLREDUCE : IN_CHUNKS;
}

/* Each span's part of a stage. */
static uint32_t chunk_bytes(uint32_t stage_bytes, bool multicast, int ranks) {
  return multicast ? stage_bytes : stage_bytes / (uint32_t)rank_bound(ranks);
}

static bool fits_mailbox(const galop_comm_t *comm, const collective_t *c) {
  int size = comm->bootstrap->size;
  switch (method_of(comm, c)) {
  case THROUGH_LANES: return c->longest <= lane_capacity(SMALL_LANES_BYTES, size);
  case AROUND_GATES: return c->longest <= chunk_bytes(SMALL_STAGE_BYTES, c->multicast, size);
  default: return false;
  }
}

galop_status_t collective_prepare(mailboxes_t *self, const collective_t *c) {
  return fits_mailbox(self->comm, c) ? GALOP_OK : annex_ready(self, ALL_RANKS);
}

static bool has_tuned_kernel(const collective_t *c) {
  return c->signature.operation == OP_ALLREDUCE && is_tuned(number_of(c->signature.dtype)) &&
         ((uintptr_t)c->send | (uintptr_t)c->recv | c->longest) % VECTOR_BYTES == 0;
}

static arithmetic_t arithmetic_of(const collective_t *c) {
  return (arithmetic_t){(int32_t)(c->reduces ? number_of(c->signature.dtype) : NUMBER_NONE),
                        c->signature.reduction};
}

static lanes_t lanes_of(const launch_t *l) {
  int own = l->team.rank;
  bool is_small = fits_mailbox(l->self->comm, l->c);
  lanes_t lanes = {.set_bytes = is_small ? SMALL_LANES_BYTES : LARGE_LANES_BYTES};
  lanes.capacity = lane_capacity(lanes.set_bytes, l->team.size);
  const uint32_t stride = lanes.stride = lanes.capacity + lanes.capacity / 8;
  for (int rank = 0; rank < l->team.size; rank++) {
    char *first = is_small ? *l->team.mailboxes[rank]->lanes : *annex_of(l->self, rank)->lanes;
    if (rank == own)
      lanes.in = first;
    else
      lanes.out[rank - (rank > own)] = first + (size_t)(own - (own > rank)) * stride;
  }
  return lanes;
}

/* Small blocks while there are multiprocessors for them, since each has its own path to memory. */
static galop_status_t launch_for_lanes(const launch_t *l, kernel_id_t id, const void *argument) {
  const size_t fewest_threads = l->team.size > 4 ? 64 : 128, most = most_blocks(l->self->comm);
  size_t vectors = MAX(divide_up(l->c->longest, VECTOR_BYTES), 1);
  size_t threads = MIN(round_up(divide_up(vectors, most), fewest_threads), BLOCK_THREADS);
  return kernels_launch(id, MIN(divide_up(vectors, threads), most), (int)threads + WARP_THREADS,
                        argument, l->c->stream);
}

static size_t blocks_for(const launch_t *l, size_t bytes) {
  size_t blocks = divide_up(bytes, (size_t)BLOCK_THREADS * VECTOR_BYTES);
  return MAX(1, MIN(blocks, most_blocks(l->self->comm)));
}

static galop_status_t one_shot(const launch_t *l) {
  const collective_t *c = l->c;
  one_shot_t call = {.send = c->send,
                     .recv = c->recv,
                     .bytes = (uint32_t)c->longest,
                     .reduction = c->signature.reduction,
                     .lanes = lanes_of(l),
                     .team = l->team};
  const size_t block_bytes = (size_t)BLOCK_THREADS * VECTOR_BYTES,
               most = most_blocks(l->self->comm);
  number_t number = number_of(c->signature.dtype);
  if (!c->norm) {
    bool is_short = call.reduction == GALOP_SUM && c->longest <= most * block_bytes;
    kernel_id_t id = is_short ? TUNED_SHORT_SUM : TUNED_ONE_SHOT;
    return launch_for_lanes(l, kernel_version(id, number, l->team.size), &call);
  }
  call.norm = *c->norm;
  size_t rows = call.norm.rows;
  kernel_id_t id = rows > 2 * most || c->longest > rows * block_bytes ? TUNED_FUSED
                   : rows > most                                      ? TUNED_TWO_ROWS
                                                                      : TUNED_ONE_ROW;
  return kernels_launch(kernel_version(id, number, l->team.size), MIN(rows, most),
                        norm_threads(c->norm) + WARP_THREADS, &call, l->c->stream);
}

/* The signature is part of an id, so ranks that disagree never touch each other's tensors. */
static uint64_t buffer_id(const galop_comm_t *comm, const collective_t *c, const char *tensor,
                          char **peers) {
  uint64_t place = symmetric_locate(comm->bootstrap, tensor, c->longest, peers);
  peers[comm->bootstrap->rank] = (char *)tensor;
  return place ? hash_mix(hash_mix(place, c->signature.words[0]), c->signature.words[1]) | 1 : 0;
}

static bool is_pulled_whole(const galop_comm_t *comm, const collective_t *c) {
  const size_t most = STAGE_BYTES / 2 / (size_t)(comm->bootstrap->size - 1);
  return c->longest <= MIN(most, 8 * comm->topology.packet_bytes);
}

static galop_status_t bulk_allreduce(const launch_t *l) {
  const size_t staged_by_all = 32 << 20; /* stays in the cache of a shared GPU */
  const galop_comm_t *comm = l->self->comm;
  const collective_t *c = l->c;
  size_t bound = (size_t)rank_bound(l->team.size);
  bulk_t call = {.team = l->team,
                 .bytes = c->longest,
                 .chunk_bytes = (uint32_t)(MIN(STAGE_BYTES, staged_by_all / bound) / bound),
                 .in_one_shot = is_pulled_whole(comm, c),
                 .arithmetic = arithmetic_of(c)};
  for (int rank = 0; rank < l->team.size; rank++)
    call.annexes[rank] = annex_of(l->self, rank);
  call.team.header[HEADER_SEND_ID] = buffer_id(comm, c, c->send, (char **)call.sends);
  call.team.header[HEADER_RECV_ID] = buffer_id(comm, c, c->recv, call.recvs);
  kernel_id_t id = has_tuned_kernel(c)
                       ? kernel_version(TUNED_BULK, number_of(c->signature.dtype), l->team.size)
                       : KERNEL_BULK;
  return kernels_launch(id, blocks_for(l, c->longest), BLOCK_THREADS, &call, l->c->stream);
}

static exchange_t exchange_of(const launch_t *l) {
  const collective_t *c = l->c;
  exchange_t call = {.team = l->team, .arithmetic = arithmetic_of(c)};
  call.team.header[HEADER_LONGEST] = c->longest;
  for (int rank = 0; rank < l->team.size; rank++) {
    int span = rank == l->team.rank ? MAX_PEERS : rank - (rank > l->team.rank);
    call.to_bytes[span] = c->to[rank].bytes;
    call.from_bytes[span] = c->from[rank].bytes;
    call.to[span] = c->send ? c->send + c->to[rank].offset : NULL;
    call.from[span] = c->recv ? c->recv + c->from[rank].offset : NULL;
    if (counts_are_pairwise(c))
      call.team.header[HEADER_LONGEST] = MAX(call.team.header[HEADER_LONGEST], c->from[rank].bytes);
  }
  return call;
}

static void choose_stages(const launch_t *l, exchange_t *call) {
  bool is_small = fits_mailbox(l->self->comm, l->c);
  for (int rank = 0; rank < l->team.size; rank++)
    call->stages[rank] =
        is_small ? *l->team.mailboxes[rank]->stages : *annex_of(l->self, rank)->stages;
  call->stage_bytes = is_small ? SMALL_STAGE_BYTES : STAGE_BYTES;
  call->chunk_bytes = chunk_bytes(call->stage_bytes, call->multicast, l->team.size);
}

static galop_status_t round_with_gate(const launch_t *l, const exchange_t *call, size_t bytes) {
  GALOP_TRY(kernels_launch(KERNEL_STAGE, blocks_for(l, bytes), BLOCK_THREADS, call, l->c->stream));
  if (meets_before_gates(l->self->comm, l->c))
    GALOP_TRY(comm_checked_barrier(l->self->comm, &l->c->signature));
  GALOP_TRY(mailboxes_wait_at_gate(l->self, l->c->stream));
  return kernels_launch(KERNEL_COLLECT, blocks_for(l, bytes), BLOCK_THREADS, call, l->c->stream);
}

static galop_status_t around_gates(const launch_t *l) {
  exchange_t call = exchange_of(l);
  call.multicast = l->c->multicast;
  choose_stages(l, &call);
  do
    GALOP_TRY(round_with_gate(l, &call, MIN(l->c->longest - call.done, call.chunk_bytes)));
  while ((call.done += call.chunk_bytes) < l->c->longest);
  return GALOP_OK;
}

static galop_status_t in_chunks(const launch_t *l) {
  exchange_t call = exchange_of(l);
  call.counts_are_pairwise = counts_are_pairwise(l->c);
  choose_stages(l, &call);
  if (ranks_take_turns(l->self->comm)) /* so that it does not wait long in the kernel */
    GALOP_TRY(
        round_with_gate(l, &(exchange_t){.team = l->team, .arithmetic.number = NUMBER_NONE}, 0));
  size_t blocks = blocks_for(l, call.counts_are_pairwise ? STAGE_BYTES : l->c->longest);
  return kernels_launch(KERNEL_CHUNKS, blocks, BLOCK_THREADS, &call, l->c->stream);
}

static galop_status_t through_lanes(const launch_t *l) {
  if (has_tuned_kernel(l->c))
    return one_shot(l);
  exchange_t call = exchange_of(l);
  call.lanes = lanes_of(l);
  return launch_for_lanes(l, KERNEL_LANES, &call);
}

galop_status_t collective_launch(const mailboxes_t *self, const collective_t *c,
                                 uint64_t position) {
  launch_t l = {self, c, mailboxes_team_for(self, c, position)};
  uint64_t *digest = &l.team.header[HEADER_COUNTS];
  for (int rank = 0; c->counts && !counts_are_pairwise(c) && rank < l.team.size; rank++)
    *digest = hash_mix(*digest, (uint64_t)c->counts[rank]);
  switch (method_of(self->comm, c)) {
  case THROUGH_LANES: return through_lanes(&l);
  case BULK_ALLREDUCE: return bulk_allreduce(&l);
  case IN_CHUNKS: return in_chunks(&l);
  default: return around_gates(&l);
  }
}

bool collective_fuses(const galop_comm_t *comm, const collective_t *c) {
  return method_of(comm, c) == THROUGH_LANES && c->longest && has_tuned_kernel(c) &&
         norm_is_aligned(c->norm);
}

const char *collective_algorithm(const galop_comm_t *comm, const collective_t *c) {
  if (comm->bootstrap->size == 1)
    return "copy";
  if (is_pairwise(c->signature.operation))
    return "queue";
  switch (method_of(comm, c)) {
  case THROUGH_LANES: return "one-shot";
  case BULK_ALLREDUCE:
    return is_pulled_whole(comm, c) ? "staged one-shot, or two-shot if symmetric" : "two-shot";
  case IN_CHUNKS: return "in chunks";
  default: return "one-shot, waiting in the stream";
  }
}
