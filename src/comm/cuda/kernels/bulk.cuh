/* Allreduce of large tensors.
 *
 * In two shots, each rank reduces one slice and gives it to all. Where every rank's tensor is at
 * one place in symmetric memory, peers read or write it directly. Otherwise a rank shows its data
 * in its stage and its result in its outbox, a chunk at a time. The barrier after the reduction
 * frees the stage, and the one before it the outbox.
 *
 * In one shot, each rank reduces all of every stage. That takes only the first barrier, since the
 * next round has the other stage. */
#pragma once

#include "rounds.cuh"

template <class Format> class Bulk {
  static constexpr int bound = Format::bound, peers = bound - 1;
  static constexpr int batch = CUDA_MAX_RANKS / bound; /* so that 8 loads are in flight */
  static constexpr uint32_t line_bytes = 128;

  const bulk_t &call;
  const team_t &team;
  Round round;
  uint32_t first, stride; /* this thread's offsets in any slice */
  bool reads_peers, writes_peers, in_one_shot;
  uint64_t chunk_start;
  uint32_t chunk_bytes, slice_bytes;

  INLINE uint32_t start_of(int rank) const { return in_one_shot ? 0 : rank * slice_bytes; }

  INLINE uint32_t bytes_of(int rank) const {
    return piece_of(chunk_bytes, start_of(rank), slice_bytes);
  }

  /* Where `owner` stages the slice of `rank`. The place does not depend on the chunk's length, or a
   * block could overwrite what another block of a peer still reads. */
  INLINE char *staged_slice(int owner, int rank) const {
    return call.annexes[owner]->stages[round.set()] + (in_one_shot ? 0 : rank * call.chunk_bytes);
  }

  /* Copies the slices of the first `count` peers, between this rank's tensor and annexes. */
  template <bool FromTensor, class Place>
  INLINE void copy_slices(int count, char *tensor, Place place_of) const {
    constexpr int steps = CUDA_MAX_RANKS / peers;
    char *places[peers];
    uint32_t starts[peers], ends[peers];
    UNROLLED
    for (int peer = 0; peer < peers; peer++) {
      int rank = peer < count ? rank_of_peer(team, peer) : team.rank;
      places[peer] = settled(place_of(rank));
      starts[peer] = settled(start_of(rank));
      ends[peer] = settled(peer < count ? bytes_of(rank) : 0);
    }
#pragma unroll 1
    for (uint32_t base = first; base < ends[0]; base += steps * stride) {
      Vector vectors[steps][peers];
      UNROLLED
      for (uint32_t step = 0, at = base; step < steps; step++, at += stride)
        UNROLLED
      for (int peer = 0; peer < peers; peer++)
        if (at < ends[peer])
          vectors[step][peer] =
              FromTensor ? Format::template load<Vector, BRIEFLY>(tensor + (starts[peer] + at),
                                                                  ends[peer] - at)
                         : Format::template load<Vector>(places[peer] + at, ends[peer] - at);
      UNROLLED
      for (uint32_t step = 0, at = base; step < steps; step++, at += stride)
        UNROLLED
      for (int peer = 0; peer < peers; peer++)
        if (at < ends[peer])
          FromTensor ? Format::store(places[peer] + at, ends[peer] - at, vectors[step][peer])
                     : Format::template store<BRIEFLY>(tensor + (starts[peer] + at),
                                                       ends[peer] - at, vectors[step][peer]);
    }
  }

  INLINE void stage() const {
    copy_slices<true>(in_one_shot ? 1 : team.size - 1,
                      settled(const_cast<char *>(call.sends[team.rank]) + chunk_start),
                      [&](int rank) { return staged_slice(team.rank, rank); });
  }

  INLINE void gather() const {
    copy_slices<false>(team.size - 1, settled(call.recvs[team.rank] + chunk_start),
                       [&](int rank) { return call.annexes[rank]->outbox; });
  }

  INLINE void reduce() const {
    uint32_t start = start_of(team.rank), end = settled(bytes_of(team.rank));
    int size = settled(team.size), outputs = settled(writes_peers ? size : in_one_shot ? 1 : 2);
    arithmetic_t how = {call.arithmetic.number, int(settled(call.arithmetic.reduction))};
    const char *from[bound];
    char *to[bound]; /* this rank's own first */
    UNROLLED
    for (int i = 0; i < bound; i++) {
      int turn = team.rank + i - (team.rank + i < size ? 0 : size);
      from[i] = settled(reads_peers || i == team.rank ? call.sends[i] + (chunk_start + start)
                                                      : staged_slice(i, team.rank));
      to[i] = settled(writes_peers || !i ? call.recvs[turn % bound] + (chunk_start + start)
                                         : call.annexes[team.rank]->outbox);
    }
#pragma unroll 1
    for (uint32_t base = first; base < end; base += batch * stride) {
      Vector vectors[batch][bound];
      UNROLLED
      for (uint32_t step = 0, at = base; step < batch; step++, at += stride)
        UNROLLED
      for (int rank = 0; rank < bound; rank++)
        if (at < end && Format::has_rank(rank, size))
          vectors[step][rank] = Format::template load<Vector>(from[rank] + at, end - at);
      UNROLLED
      for (uint32_t step = 0, at = base; step < batch && at < end; step++, at += stride) {
        Vector total = Format::reduce(vectors[step], size, how);
        Format::template store<BRIEFLY>(to[0] + at, end - at, total);
        UNROLLED
        for (int i = 1; i < bound; i++)
          if (i < outputs)
            Format::store(to[i] + at, end - at, total);
      }
    }
  }

  /* All threads call it. A rank sends its header once its earlier work is done, so its tensors are
   * then ready. They are used directly if every rank names the same place. */
  INLINE bool compare_places(Header &header) {
    bool agreed = round.conclude(!is_header_warp() || header.receive<ACQUIRING>(round));
    reads_peers = __syncthreads_and(team.header[HEADER_SEND_ID] && !header.differs(HEADER_SEND_ID));
    writes_peers =
        __syncthreads_and(team.header[HEADER_RECV_ID] && !header.differs(HEADER_RECV_ID));
    return agreed;
  }

  INLINE bool run_to_the_end() {
    Header header(team, HEADER_COUNT);
    Barrier barrier(team);
    bool is_symmetric = team.header[HEADER_SEND_ID] || team.header[HEADER_RECV_ID];
    if (!__syncthreads_and(round.begin()))
      return false;
    if (is_header_warp())
      header.send_from_last_block(round);
    reads_peers = writes_peers = false;
    if (is_symmetric && !compare_places(header))
      return false;
    in_one_shot = call.in_one_shot && !reads_peers && !writes_peers;
    uint32_t limit =
        in_one_shot || (reads_peers && writes_peers) ? 1u << 30 : team.size * call.chunk_bytes;
    for (chunk_start = 0; chunk_start < call.bytes; chunk_start += limit) {
      chunk_bytes = piece_of(call.bytes, chunk_start, limit);
      slice_bytes = in_one_shot ? chunk_bytes
                                : ((chunk_bytes - 1) / (team.size * line_bytes) + 1) * line_bytes;
      if (!reads_peers)
        stage();
      bool passed = true;
      if (!is_symmetric && !chunk_start) /* the headers are checked during the barrier */
        passed = round.conclude(barrier.pass([&] { return header.receive(round); }));
      else if (!reads_peers || (!writes_peers && chunk_start))
        passed = barrier.pass();
      if (!passed)
        return false;
      reduce();
      if (in_one_shot)
        return true;
      if (!barrier.pass())
        return false;
      if (!writes_peers)
        gather();
    }
    return true;
  }

public:
  /* Neighbouring warps' offsets go to different blocks, so that short slices still use them all. */
  INLINE explicit Bulk(const bulk_t &call)
      : call(call), team(call.team), round(call.team),
        first(((threadIdx.x / WARP_THREADS * gridDim.x + blockIdx.x) * WARP_THREADS +
               threadIdx.x % WARP_THREADS) *
              VECTOR_BYTES),
        stride(settled(gridDim.x * blockDim.x * VECTOR_BYTES)) {}

  INLINE void run() {
    if (__builtin_expect(!run_to_the_end(), 0))
      abandon_all(team, call.recvs[team.rank], call.bytes);
  }
};
