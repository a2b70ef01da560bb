/* Collectives by Galop's own kernels.
 *
 * Outside graphs, no kernel waits for work that is not queued yet. So none waits for a rank that
 * has failed or is elsewhere, and ranks that share a GPU may load modules and free memory, which
 * wait for running kernels. Ranks meet on the host before a collective's launch, and after it too
 * if they share a GPU. A send or receive is launched only once its partner in the queue has been.
 */
#include "base/hash.h"
#include "comm/capture.h"
#include "comm/cuda/kernels.h"
#include "comm/cuda/mailboxes.h"
#include "comm/host.h"
#include "comm/poison.h"
#include "comm/reduce.h"
#include "comm/shm/shm.h"
#include "device/cuda_driver.h"
#include "device/device.h"
#include "symmetric/buffer.h"

static size_t divide_up(size_t count, size_t each) {
  return (count + each - 1) / each;
}

/* Waiting blocks must all run at once, those of every rank on the GPU. */
static size_t most_blocks(const galop_comm_t *comm) {
  return (size_t)MAX(1, MIN(comm->topology.processors_each, MAX_DATA_BLOCKS));
}

/* A packet holds half of a complex128, which is enough for any reduction but the product. */
static bool goes_in_packets(const galop_comm_t *comm, const collective_t *c) {
  bool needs_vectors = c->signature.reduction == GALOP_PROD && c->signature.dtype.bits == 128;
  return c->longest <= (needs_vectors ? 0 : comm->topology.packet_bytes);
}

static bool is_aligned(const collective_t *c, size_t unit) {
  return ((uintptr_t)c->send | (uintptr_t)c->recv | c->longest) % unit == 0;
}

static arithmetic_t arithmetic_of(const collective_t *c) {
  return (arithmetic_t){(int32_t)(c->reduces ? number_of(c->signature.dtype) : NUMBER_NONE),
                        c->signature.reduction};
}

/* Small blocks while there are multiprocessors for them, since each has its own path to memory. */
static galop_status_t launch_for_packets(const galop_comm_t *comm, const collective_t *c,
                                         size_t packets, packet_launch_t launch) {
  const size_t fewest_threads = 128, room = most_blocks(comm) + 1, half = MAX(room / 2, 2) - 1;
  bool leaves_room = packets <= half * BLOCK_THREADS && !c->norm; /* for the next to overlap it */
  size_t most = leaves_room ? half : room - 1;
  size_t threads = MIN(round_up(divide_up(MAX(packets, 1), most), fewest_threads), BLOCK_THREADS);
  launch.blocks = MAX(1, MIN(divide_up(packets, threads), most)) + 1; /* one keeps the books */
  launch.threads = (int)threads;
  mailboxes_t *mailboxes = comm->engines[MAIN_ENGINE].state;
  if (comm->topology.gpu_is_shared && stream_capture(c->stream))
    return overlap_launch(&mailboxes->latest_captured, &launch, room, c->stream);
  return kernels_launch(launch.id, launch.blocks, launch.threads, launch.argument, c->stream);
}

#define LAUNCH_OF(kernel, call)                                                                    \
  ((packet_launch_t){                                                                              \
      .id = (kernel), .argument = &(call), .argument_bytes = sizeof(call), .team = &(call).team})

static galop_status_t launch_for_bulk(const galop_comm_t *comm, const collective_t *c,
                                      kernel_id_t id, const void *argument) {
  size_t blocks = divide_up(c->longest, (size_t)BLOCK_THREADS * VECTOR_BYTES);
  return kernels_launch(id, MIN(blocks, most_blocks(comm)), BLOCK_THREADS, argument, c->stream);
}

static size_t threads_to_fuse(const norm_t *norm) {
  return norm->rows * norm_runs(norm) * NORM_RUN;
}

static galop_status_t one_shot(const galop_comm_t *comm, const team_t *team,
                               const collective_t *c) {
  number_t number = number_of(c->signature.dtype);
  one_shot_t call = {c->send,
                     c->recv,
                     (uint32_t)(c->longest / PACKET_DATA_BYTES),
                     c->signature.reduction,
                     *team,
                     c->norm ? *c->norm : (norm_t){0}};
  kernel_id_t id = kernel_version(c->norm ? TUNED_FUSED : TUNED_ONE_SHOT, number, team->size);
  return launch_for_packets(comm, c, c->norm ? threads_to_fuse(c->norm) : call.packets,
                            LAUNCH_OF(id, call));
}

/* The signature is part of a mark, so ranks that disagree never touch each other's tensors. */
static uint64_t mark_of(const galop_comm_t *comm, const collective_t *c, const char *tensor,
                        char **peers) {
  uint64_t place = symmetric_locate(comm->bootstrap, tensor, c->longest, peers);
  peers[comm->bootstrap->rank] = (char *)tensor;
  return place ? hash_mix(hash_mix(place, c->signature.words[0]), c->signature.words[1]) | 1 : 0;
}

static bool is_pulled_whole(const galop_comm_t *comm, const collective_t *c) {
  const size_t most = STAGE_BYTES / 2 / (size_t)(comm->bootstrap->size - 1);
  return c->longest <= MIN(most, 8 * comm->topology.packet_bytes);
}

static galop_status_t bulk(const galop_comm_t *comm, const team_t *team, const collective_t *c) {
  number_t number = number_of(c->signature.dtype);
  const size_t staged_by_all = 32 << 20; /* stays in the cache of a shared GPU */
  size_t bound = (size_t)rank_bound(team->size);
  bulk_t call = {.team = *team,
                 .bytes = c->longest,
                 .bay_bytes = (uint32_t)(MIN(STAGE_BYTES, staged_by_all / bound) / bound),
                 .in_one_shot = is_pulled_whole(comm, c),
                 .arithmetic = arithmetic_of(c)};
  call.team.greeting[GREETING_SEND_MARK] = mark_of(comm, c, c->send, (char **)call.sends);
  call.team.greeting[GREETING_RECV_MARK] = mark_of(comm, c, c->recv, call.recvs);
  kernel_id_t id = is_tuned(number) && is_aligned(c, VECTOR_BYTES)
                       ? kernel_version(TUNED_BULK, number, team->size)
                       : KERNEL_BULK;
  return launch_for_bulk(comm, c, id, &call);
}

static galop_status_t exchange(const galop_comm_t *comm, const team_t *team,
                               const collective_t *c) {
  exchange_t call = {.team = *team,
                     .longest = c->longest,
                     .arithmetic = arithmetic_of(c),
                     .bay_bytes = STAGE_BYTES / (uint32_t)rank_bound(team->size)};
  for (int rank = 0; rank < team->size; rank++) {
    int span = rank == team->rank ? MAX_PEERS : rank - (rank > team->rank);
    call.to_bytes[span] = c->to[rank].bytes;
    call.from_bytes[span] = c->from[rank].bytes;
    call.to[span] = c->send ? c->send + c->to[rank].offset : NULL;
    call.from[span] = c->recv ? c->recv + c->from[rank].offset : NULL;
  }
  return goes_in_packets(comm, c)
             ? launch_for_packets(comm, c, divide_up(c->longest, PACKET_DATA_BYTES),
                                  LAUNCH_OF(KERNEL_PACKETS, call))
             : launch_for_bulk(comm, c, KERNEL_CHUNKS, &call);
}

static galop_status_t launch_collective(const galop_comm_t *comm, const team_t *team,
                                        const collective_t *c) {
  if (c->signature.operation != OP_ALLREDUCE)
    return exchange(comm, team, c);
  if (!goes_in_packets(comm, c))
    return bulk(comm, team, c);
  bool tuned = is_tuned(number_of(c->signature.dtype)) && is_aligned(c, PACKET_DATA_BYTES);
  return tuned ? one_shot(comm, team, c) : exchange(comm, team, c);
}

/* Each piece is announced on the host, once it is launched and again once it is received. */
static galop_status_t launch_piece(galop_comm_t *comm, const collective_t *c,
                                   const transfer_t *piece, bool captured) {
  bool sends = c->signature.operation == OP_SEND;
  if (!captured)
    GALOP_TRY(
        sends ? shm_await_room(comm->engines[HOST_ENGINE].state, piece->peer, QUEUE_DEPTH,
                               &c->signature)
              : shm_await_message(comm->engines[HOST_ENGINE].state, piece->peer, &c->signature));
  GALOP_TRY(kernels_launch(sends ? KERNEL_SEND : KERNEL_RECEIVE,
                           MAX(1, divide_up(piece->bytes, QUEUE_SLOT_BYTES)), BLOCK_THREADS, piece,
                           c->stream));
  return captured ? GALOP_OK : (sends ? comm_signal : comm_await_signal)(comm, &c->signature);
}

static galop_status_t transfer(galop_comm_t *comm, const team_t *team, const collective_t *c,
                               bool captured) {
  size_t limit = MIN(most_blocks(comm), QUEUES) * QUEUE_SLOT_BYTES, done = 0;
  char *data = c->signature.operation == OP_SEND ? (char *)c->send : c->recv;
  do {
    transfer_t piece = {*team, data ? data + done : NULL, (uint32_t)MIN(c->longest - done, limit),
                        c->signature.root};
    GALOP_TRY(launch_piece(comm, c, &piece, captured));
    done += limit;
  } while (done < c->longest);
  return GALOP_OK;
}

static galop_status_t run(galop_comm_t *comm, void *state, const collective_t *c) {
  if (!state) /* every collective of one rank is a copy */
    return c->send == c->recv ? GALOP_OK : galop_copy(c->recv, c->send, c->recv_bytes, c->stream);
  team_t team = ((const mailboxes_t *)state)->team;
  team.greeting[GREETING_CALL] = c->signature.words[0];
  team.greeting[GREETING_COUNT] = c->signature.words[1];
  team.poison = poison_of(c->signature.dtype);
  galop_graph_t *graph = stream_capture(c->stream);
  if (graph)
    GALOP_TRY(comm_join_graph(comm, graph, &c->signature, false));
  if (is_pairwise(c->signature.operation))
    return transfer(comm, &team, c, graph);
  if (!graph)
    GALOP_TRY(comm_checked_barrier(comm, &c->signature));
  GALOP_TRY(launch_collective(comm, &team, c));
  return !graph && (comm->topology.gpu_is_shared || comm->topology.shares_process)
             ? comm_checked_barrier(comm, &c->signature)
             : GALOP_OK;
}

static bool fuses(const galop_comm_t *comm, const collective_t *c) {
  return goes_in_packets(comm, c) && is_aligned(c, PACKET_DATA_BYTES) && norm_is_aligned(c->norm) &&
         threads_to_fuse(c->norm) <= most_blocks(comm) * BLOCK_THREADS;
}

static galop_status_t post(galop_comm_t *comm, void *state, const collective_t *calls, int count) {
  for (int i = 0; i < count; i++)
    GALOP_TRY(run(comm, state, &calls[i]));
  return GALOP_OK;
}

static bool post_waits(const galop_comm_t *comm, const void *state, const collective_t *c) {
  return !stream_capture(c->stream);
}

static const char *algorithm(const galop_comm_t *comm, const collective_t *c) {
  if (comm->bootstrap->size == 1)
    return "copy";
  if (is_pairwise(c->signature.operation))
    return "queue";
  if (goes_in_packets(comm, c))
    return "one-shot";
  if (c->signature.operation != OP_ALLREDUCE)
    return "in chunks";
  return is_pulled_whole(comm, c) ? "staged one-shot, or two-shot if symmetric" : "two-shot";
}

const backend_t cuda_backend = {.name = "cuda",
                                .can_capture = true,
                                .available = cuda_check_driver,
                                .open = mailboxes_open,
                                .post = post,
                                .post_waits = post_waits,
                                .fuses = fuses,
                                .algorithm = algorithm,
                                .progress = mailboxes_poll,
                                .reset = mailboxes_reset};
