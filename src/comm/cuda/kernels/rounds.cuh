/* Rounds and their headers. protocol.h has the model. */
#pragma once

#include "poison.cuh"

static_assert(CUDA_MAX_RANKS * HEADER_WORDS == WARP_THREADS, "one warp handles the headers");

/* Volatile accesses are relaxed at system scope, and each 8-byte half is indivisible. */
INLINE void push(void *to, Vector vector) {
  asm volatile("st.volatile.global.v2.u64 [%0], {%1, %2};" ::"l"(to), "l"(vector.x), "l"(vector.y)
               : "memory");
}

enum Ordering { RELAXED, ACQUIRING };

template <Ordering ordering = RELAXED> INLINE Vector peek(const void *at) {
  Vector seen;
  if constexpr (ordering == RELAXED)
    asm volatile("ld.volatile.global.v2.u64 {%0, %1}, [%2];"
                 : "=l"(seen.x), "=l"(seen.y)
                 : "l"(at)
                 : "memory");
  else
    asm volatile("ld.acquire.sys.global.v2.u64 {%0, %1}, [%2];"
                 : "=l"(seen.x), "=l"(seen.y)
                 : "l"(at)
                 : "memory");
  return seen;
}

class Round {
  const team_t &team;

public:
  uint32_t number;

  INLINE explicit Round(const team_t &team) : team(team) {}

  /* False if an earlier round has failed. */
  INLINE bool begin() {
    number = *static_cast<volatile uint32_t *>(&team.own->rounds[blockIdx.x]) + 1;
    return !is_broken(team);
  }

  INLINE uint32_t set() const { return number % 2; }

  /* Counts the round, and says whether all is well in every thread of the block. They all call it,
   * once the headers are checked, and before any writes a result. */
  INLINE bool conclude(bool is_well) const {
    if (is_header_warp() && blockIdx.x == gridDim.x - 1) /* for the blocks that this grid lacks */
      for (uint32_t block = gridDim.x + threadIdx.x % WARP_THREADS; block < MAX_BLOCKS;
           block += WARP_THREADS)
        team.own->rounds[block] = number;
    is_well = __syncthreads_and(is_well);
    if (threadIdx.x == blockDim.x - 1)
      team.own->rounds[blockIdx.x] = number;
    return is_well;
  }
};

/* A warp's view of the headers, with a thread for each rank and word. The whole warp uses it. */
class Header {
  const team_t &team;
  line_t *to;
  bool is_compared;

public:
  int rank, word;
  bool is_peer;
  Word ours, expected, theirs;

  INLINE Header(const team_t &team, int last_compared)
      : team(team), rank(threadIdx.x / HEADER_WORDS % CUDA_MAX_RANKS),
        word(threadIdx.x % HEADER_WORDS), is_peer(rank < team.size && rank != team.rank) {
    to = settled(&team.mailboxes[rank]->headers[0][team.rank][word]);
    is_compared = word <= last_compared;
    ours = expected = theirs = settled_word(team.header[word]);
  }

  INLINE void send(const Round &round) const {
    Word stamp = Word(round.number) << 32;
    if (is_peer)
      push(to + round.set() * CUDA_MAX_RANKS * HEADER_WORDS,
           {stamp | uint32_t(ours), stamp | ours >> 32});
  }

  INLINE void send_from_last_block(const Round &round) const {
    if (blockIdx.x == gridDim.x - 1)
      send(round);
  }

  /* Looks once for this thread's word. */
  template <Ordering ordering = RELAXED> INLINE bool has_arrived(const Round &round) {
    Vector line = peek<ordering>(&team.own->headers[round.set()][rank][word]);
    theirs = uint32_t(line.x) | line.y << 32;
    return line.x >> 32 == round.number && line.y >> 32 == round.number;
  }

  /* False in some thread if a wait fails, or a peer disagrees. */
  template <Ordering ordering = RELAXED> INLINE bool receive(const Round &round) {
    bool arrived =
        !is_peer || await(team, [&] { return has_arrived<ordering>(round); }, [&] { return rank; });
    bool disagrees = is_peer && arrived && is_compared && theirs != expected;
    if (__builtin_expect(!__any_sync(~0u, disagrees), 1))
      return arrived;
    Word call = __shfl_sync(~0u, theirs, HEADER_CALL, HEADER_WORDS);
    Word count = __shfl_sync(~0u, theirs, HEADER_COUNT, HEADER_WORDS);
    if (disagrees)
      give_up(team, CAUSE(VERDICT_MISMATCH, rank), team.header, call, count);
    __syncwarp();
    return false;
  }

  /* After `receive`, in some thread if a peer's word is not this rank's. */
  INLINE bool differs(int which) const { return word == which && theirs != ours; }
};
