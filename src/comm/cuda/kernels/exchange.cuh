/* Any collective, of any type and alignment. One thread both sends and receives each offset of the
 * spans, which makes working in place safe. */
#pragma once

#include "lanes.cuh"

constexpr int own_span = MAX_PEERS;

INLINE int span_of(const team_t &team, int rank) {
  return rank == team.rank ? own_span : rank - (rank > team.rank);
}

/* As abandon_vectors, for every span. This rank's own part stays if it is already in its place. */
static __device__ __noinline__ void abandon_spans(const exchange_t &e, uint64_t first,
                                                  uint32_t stride, uint64_t end = UINT64_MAX) {
  bool reduces = e.arithmetic.number != NUMBER_NONE;
  report_break(e.team);
#pragma unroll 1
  for (int span = reduces ? own_span : 0; span <= own_span; span++)
    if (reduces || span != own_span || e.from[span] != e.to[span])
      poison_vectors(e.from[span], min(e.from_bytes[span], end), e.team.poison, first, stride);
}

/* As an allreduce, it sends what the one-shot kernels do. */
INLINE void exchange_through_lanes(const exchange_t &e) {
  uint32_t end = uint32_t(e.team.header[HEADER_LONGEST]);
  uint32_t own_bytes = uint32_t(e.from_bytes[own_span]);
  bool reduces = e.arithmetic.number != NUMBER_NONE;
  const auto [first, stride] = Offsets(end);
  Lanes<General> lanes(e.team, e.lanes);
  bool is_well = lanes.begin();
  Vector vectors[MAX_PEERS];
  for (uint32_t at = first; is_well && at < end; at += stride) {
    UNROLLED
    for (int peer = 0; peer < MAX_PEERS; peer++)
      if (at < uint32_t(e.to_bytes[peer]))
        vectors[peer] = General::load<Vector>(e.to[peer] + at, e.to_bytes[peer] - at);
    UNROLLED
    for (int peer = 0; peer < MAX_PEERS; peer++)
      if (at < uint32_t(e.to_bytes[peer]))
        lanes.send(peer, at, vectors[peer]);
  }
#pragma unroll 1
  for (uint32_t at = first; at == first || at < end; at += stride) {
    Vector own =
        at < own_bytes ? General::load<Vector>(e.to[own_span] + at, own_bytes - at) : Vector{};
    auto sends = [&](int peer) { return at < uint32_t(e.from_bytes[peer]); };
    is_well = is_well && lanes.receive(at, vectors, sends);
    if (at == first)
      is_well = lanes.round.conclude(is_well);
    if (__builtin_expect(!is_well, 0))
      return abandon_spans(e, at, stride);
    UNROLLED
    for (int peer = 0; peer < MAX_PEERS; peer++)
      if (!reduces && sends(peer))
        General::store(e.from[peer] + at, e.from_bytes[peer] - at, vectors[peer]);
    if (at < own_bytes)
      General::store(e.from[own_span] + at, own_bytes - at,
                     reduces ? lanes.reduce(vectors, own, e.arithmetic) : own);
  }
}

/* Places or reduces one chunk of every span. `staged(rank)` is where a peer's lies. */
template <class Staged>
INLINE void collect_chunk(const exchange_t &e, uint64_t done, Staged staged) {
  const team_t &team = e.team;
  uint32_t threads = gridDim.x * blockDim.x;
  auto source = [&](int rank) { return rank == team.rank ? e.to[own_span] + done : staged(rank); };
  if (e.arithmetic.number == NUMBER_NONE) {
    for (int rank = 0; rank < team.size; rank++) {
      int span = span_of(team, rank);
      if (e.from[span] + done != source(rank))
        copy_share(e.from[span] + done, source(rank),
                   piece_of(e.from_bytes[span], done, e.chunk_bytes), grid_thread(), threads);
    }
    return;
  }
  uint32_t bytes = piece_of(e.from_bytes[own_span], done, e.chunk_bytes);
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

/* The header warp calls it, and finds the longest span of any rank. */
INLINE bool receive_longest(Header &header, const Round &round, uint64_t &longest) {
  bool is_well = header.receive(round);
  Word most = header.word == HEADER_LONGEST ? header.theirs : 0;
  UNROLLED
  for (int half = WARP_THREADS / 2; half; half /= 2)
    most = max(most, __shfl_xor_sync(~0u, most, half));
  if (threadIdx.x % WARP_THREADS == 0)
    longest = most;
  return is_well;
}

/* Each rank fills its part of every peer's stage, a chunk at a time. */
INLINE bool exchange_all_chunks(const exchange_t &e) {
  __shared__ uint64_t longest;
  const team_t &team = e.team;
  Round round(team);
  Header header(team, HEADER_COUNTS);
  if (e.counts_are_pairwise && header.is_peer && header.word == HEADER_COUNTS) {
    header.ours = e.to_bytes[span_of(team, header.rank)];
    header.expected = e.from_bytes[span_of(team, header.rank)];
  }
  Barrier barrier(team);
  if (!__syncthreads_and(round.begin()))
    return false;
  if (is_header_warp())
    header.send_from_last_block(round);
  auto part = [&](int owner, int sender) {
    return e.stages[owner] + (round.set() * e.stage_bytes + sender * e.chunk_bytes);
  };
  for (uint64_t done = 0;; done += e.chunk_bytes) {
    for (int step = 0; step < team.size - 1; step++) { /* no two ranks begin with the same one */
      int peer = (team.rank + step) % (team.size - 1);
      copy_share(part(rank_of_peer(team, peer), team.rank), e.to[peer] + done,
                 piece_of(e.to_bytes[peer], done, e.chunk_bytes), grid_thread(),
                 gridDim.x * blockDim.x);
    }
    if (!round.conclude(
            barrier.pass([&] { return done || receive_longest(header, round, longest); })))
      return false;
    collect_chunk(e, done, [&](int rank) { return part(team.rank, rank); });
    if (done + e.chunk_bytes >= longest)
      return true;
    if (!barrier.pass())
      return false;
  }
}

INLINE void exchange_in_chunks(const exchange_t &e) {
  if (__builtin_expect(!exchange_all_chunks(e), 0))
    abandon_spans(e, threadIdx.x * VECTOR_BYTES, blockDim.x * VECTOR_BYTES);
}
