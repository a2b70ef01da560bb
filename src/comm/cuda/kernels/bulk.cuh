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
  INLINE char *bay_of(int owner, int rank) const {
    return team.mailboxes[owner]->stages[round.number % 2] +
           (in_one_shot ? 0 : rank * call.bay_bytes);
  }

  /* Copies the slices of the first `count` peers, between this rank's tensor and mailboxes. */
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
                      [&](int rank) { return bay_of(team.rank, rank); });
  }

  INLINE void gather() const {
    copy_slices<false>(team.size - 1, settled(call.recvs[team.rank] + chunk_start),
                       [&](int rank) { return team.mailboxes[rank]->outbox; });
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
                                                      : bay_of(i, team.rank));
      to[i] = settled(writes_peers || !i ? call.recvs[turn % bound] + (chunk_start + start)
                                         : team.own->outbox);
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

  INLINE bool run_to_the_end() {
    Greeter greeter(team);
    await_previous_kernel();
    Barrier barrier(team);
    bool keeps_books = blockIdx.x == gridDim.x - 1 && threadIdx.x < warp_threads;
    bool is_marked = team.greeting[GREETING_SEND_MARK] || team.greeting[GREETING_RECV_MARK];
    if (!round.begin())
      return false;
    if (keeps_books)
      greeter.greet(round);
    if (keeps_books && is_marked)
      greeter.check_greetings(round);
    if (!round.compare_marks(reads_peers, writes_peers))
      return false;
    in_one_shot = call.in_one_shot && !reads_peers && !writes_peers;
    uint32_t limit =
        in_one_shot || (reads_peers && writes_peers) ? 1u << 30 : team.size * call.bay_bytes;
    for (chunk_start = 0; chunk_start < call.bytes; chunk_start += limit) {
      chunk_bytes = piece_of(call.bytes, chunk_start, limit);
      slice_bytes = in_one_shot ? chunk_bytes
                                : ((chunk_bytes - 1) / (team.size * line_bytes) + 1) * line_bytes;
      if (!reads_peers)
        stage();
      if (keeps_books && !is_marked && !chunk_start)
        greeter.check_greetings(round);
      if ((!reads_peers || (!writes_peers && chunk_start)) && !barrier.pass())
        return false;
      admit_next_kernel(); /* a barrier, or greetings from last blocks, showed that the peers run */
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
        first(((threadIdx.x / warp_threads * gridDim.x + blockIdx.x) * warp_threads +
               threadIdx.x % warp_threads) *
              VECTOR_BYTES),
        stride(settled(gridDim.x * blockDim.x * VECTOR_BYTES)) {}

  INLINE void run() {
    if (__builtin_expect(!run_to_the_end(), 0))
      abandon_all(team, call.recvs[team.rank], call.bytes);
  }
};
