/* Any collective, of any type and alignment. One thread both sends and receives each offset of the
 * spans, which makes working in place safe. */
#pragma once

#include "lanes.cuh"

constexpr int own_span = MAX_PEERS;

/* As abandon_words, for every span. This rank's own part stays if it is already in its place. */
static __device__ __noinline__ void abandon_spans(const exchange_t &e, uint32_t first,
                                                  uint32_t stride) {
  bool reduces = e.arithmetic.number != NUMBER_NONE;
  report_break(e.team);
#pragma unroll 1
  for (int span = reduces ? own_span : 0; span <= own_span; span++)
    if (reduces || span != own_span || e.from[span] != e.to[span])
      poison_words(e.from[span], e.from_bytes[span], e.team.poison, first, stride);
}

INLINE bool receive_packets(const exchange_t &e, const Lanes<General> &lanes, uint32_t at) {
  uint32_t own_bytes = uint32_t(e.from_bytes[own_span]);
  Word words[MAX_PEERS];
  Word own = at < own_bytes ? General::load<Word>(e.to[own_span] + at, own_bytes - at) : 0;
  auto sends = [&](int peer) { return at < uint32_t(e.from_bytes[peer]); };
  if (!lanes.receive(at / PACKET_DATA_BYTES, words, sends))
    return false;
  bool reduces = e.arithmetic.number != NUMBER_NONE;
  UNROLLED
  for (int peer = 0; peer < MAX_PEERS; peer++)
    if (!reduces && sends(peer))
      General::store(e.from[peer] + at, e.from_bytes[peer] - at, words[peer]);
  if (at < own_bytes)
    General::store(e.from[own_span] + at, own_bytes - at,
                   reduces ? lanes.reduce(words, own, e.arithmetic) : own);
  return true;
}

/* As an allreduce, it sends the packets that the one-shot kernels do. */
INLINE void exchange_packets(const exchange_t &e) {
  if (kept_books(e.team))
    return;
  uint32_t first = grid_thread() * PACKET_DATA_BYTES, end = uint32_t(e.longest);
  uint32_t stride = (gridDim.x - 1) * blockDim.x * PACKET_DATA_BYTES;
  Lanes<General> lanes(e.team);
  await_previous_kernel();
  if (__builtin_expect(!lanes.begin(), 0))
    return abandon_spans(e, first, stride);
  for (uint32_t at = first; at < end; at += stride)
    lanes.send_each(at / PACKET_DATA_BYTES, [&](int peer, Word &word) {
      uint32_t bytes = uint32_t(e.to_bytes[peer]);
      word = at < bytes ? General::load<Word>(e.to[peer] + at, bytes - at) : 0;
      return at < bytes;
    });
  for (uint32_t at = first; at < end; at += stride)
    if (__builtin_expect(!receive_packets(e, lanes, at), 0))
      return abandon_spans(e, at, stride);
}

INLINE void empty_bays(const exchange_t &e, const char *stage, uint64_t done) {
  const team_t &team = e.team;
  uint32_t threads = gridDim.x * blockDim.x;
  auto source = [&](int rank) {
    return rank == team.rank ? e.to[own_span] + done : stage + rank * e.bay_bytes;
  };
  if (e.arithmetic.number == NUMBER_NONE) {
    for (int rank = 0; rank < team.size; rank++) {
      int span = rank == team.rank ? own_span : rank - (rank > team.rank);
      if (e.from[span] + done != source(rank))
        copy_share(e.from[span] + done, source(rank),
                   piece_of(e.from_bytes[span], done, e.bay_bytes), grid_thread(), threads);
    }
    return;
  }
  uint32_t bytes = piece_of(e.from_bytes[own_span], done, e.bay_bytes);
  for (uint32_t at = grid_thread() * VECTOR_BYTES; at < bytes; at += threads * VECTOR_BYTES) {
    Vector vectors[CUDA_MAX_RANKS];
    UNROLLED
    for (int rank = 0; rank < CUDA_MAX_RANKS; rank++)
      if (rank < team.size)
        vectors[rank] = General::load<Vector>(source(rank) + at, bytes - at);
    General::store(e.from[own_span] + done + at, bytes - at,
                   General::reduce(vectors, team.size, e.arithmetic));
  }
}

/* Each rank fills its bay in every peer's stage, a chunk at a time. */
INLINE bool exchange_all_chunks(const exchange_t &e) {
  const team_t &team = e.team;
  Round round(team);
  Greeter greeter(team);
  await_previous_kernel();
  Barrier barrier(team);
  bool keeps_books = grid_thread() < warp_threads;
  if (!round.begin())
    return false;
  if (keeps_books)
    greeter.greet(round);
  for (uint64_t done = 0; done < e.longest; done += e.bay_bytes) {
    for (int step = 0; step < team.size - 1; step++) { /* no two ranks begin with the same one */
      int peer = (team.rank + step) % (team.size - 1);
      char *stage = team.mailboxes[rank_of_peer(team, peer)]->stages[round.number % 2];
      copy_share(stage + team.rank * e.bay_bytes, e.to[peer] + done,
                 piece_of(e.to_bytes[peer], done, e.bay_bytes), grid_thread(),
                 gridDim.x * blockDim.x);
    }
    if (keeps_books && !done)
      greeter.check_greetings(round);
    if (!barrier.pass())
      return false;
    empty_bays(e, team.own->stages[round.number % 2], done);
    if (done + e.bay_bytes < e.longest && !barrier.pass())
      return false;
  }
  return true;
}

INLINE void exchange_chunks(const exchange_t &e) {
  if (__builtin_expect(!exchange_all_chunks(e), 0))
    abandon_spans(e, threadIdx.x * sizeof(Word), blockDim.x * sizeof(Word));
}
