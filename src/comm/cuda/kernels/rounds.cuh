/* Rounds, packets and greetings. protocol.h has the model. */
#pragma once

#include "poison.cuh"

constexpr int warp_threads = 32;
static_assert(CUDA_MAX_RANKS * GREETING_WORDS == warp_threads, "one warp does the greetings");

INLINE packet_t stamped(Word word, uint32_t round) {
  return {Word(round) << 32 | uint32_t(word), Word(round) << 32 | word >> 32};
}

/* Volatile accesses are relaxed at system scope, and each 8-byte half is indivisible. */
INLINE void push(packet_t *to, Word word, uint32_t round) {
  packet_t packet = stamped(word, round);
  asm volatile("st.volatile.global.v2.u64 [%0], {%1, %2};" ::"l"(to), "l"(packet.halves[0]),
               "l"(packet.halves[1])
               : "memory");
}

INLINE packet_t peek(const packet_t *packet) {
  packet_t seen;
  asm volatile("ld.volatile.global.v2.u64 {%0, %1}, [%2];"
               : "=l"(seen.halves[0]), "=l"(seen.halves[1])
               : "l"(packet)
               : "memory");
  return seen;
}

INLINE packet_t peek_acquiring(const packet_t *packet) {
  packet_t seen;
  asm volatile("ld.acquire.sys.global.v2.u64 {%0, %1}, [%2];"
               : "=l"(seen.halves[0]), "=l"(seen.halves[1])
               : "l"(packet)
               : "memory");
  return seen;
}

/* Zero once the packet has arrived. */
INLINE uint32_t staleness(packet_t packet, uint32_t round) {
  return (uint32_t(packet.halves[0] >> 32) ^ round) | (uint32_t(packet.halves[1] >> 32) ^ round);
}

INLINE Word word_of(packet_t packet) {
  return uint32_t(packet.halves[0]) | packet.halves[1] << 32;
}

/* Renews the stamps of one packet in each lane if they are very old, so that an idle packet never
 * matches when the rounds wrap. A peer may be writing it meanwhile. */
static __device__ __noinline__ void renew_stamps(const team_t &team, uint32_t round,
                                                 uint32_t turn) {
  uint32_t lane = threadIdx.x / 4, set = threadIdx.x / 2 % 2, half = threadIdx.x % 2;
  if (lane >= ROUND_PACKETS / team.lane_packets)
    return;
  packet_t *packet = &team.own->lanes[set][lane * team.lane_packets + turn % team.lane_packets];
  auto *at = reinterpret_cast<unsigned long long *>(&packet->halves[half]);
  unsigned long long seen = *static_cast<volatile unsigned long long *>(at);
  if (int32_t(round - uint32_t(seen >> 32)) > 1 << 30)
    atomicCAS_system(at, seen, Word(round - 1) << 32);
}

class Round {
  const team_t &team;

public:
  uint32_t number;

  INLINE const packet_t *greeting_from(int rank, int word) const {
    return &team.own->greetings[number % 2][rank][word];
  }

  INLINE explicit Round(const team_t &team) : team(team) {}

  /* All threads call it, after the previous kernel. False if an earlier round has failed. */
  INLINE bool begin() {
    number = *static_cast<volatile uint32_t *>(&team.own->rounds[blockIdx.x]) + 1;
    if (__syncthreads_or(is_broken(team)))
      return false;
    if (threadIdx.x == 0)
      team.own->rounds[blockIdx.x] = number;
    return true;
  }

  INLINE bool receive(const packet_t *packet, int rank, Word &word) const {
    packet_t seen;
    bool arrived =
        await(team, [&] { return !staleness(seen = peek(packet), number); }, [&] { return rank; });
    word = word_of(seen);
    return arrived;
  }

  /* All threads call it. Finds which of this rank's marks every peer shares; a peer that greets has
   * finished its earlier work, so its tensors are ready. False if the wait fails. */
  INLINE bool compare_marks(bool &sends_alike, bool &recvs_alike) const {
    sends_alike = team.greeting[GREETING_SEND_MARK];
    recvs_alike = team.greeting[GREETING_RECV_MARK];
    if (!sends_alike && !recvs_alike)
      return true;
    /* By the last warp, since the first may be checking the signatures. */
    int thread = blockDim.x - 1 - threadIdx.x, rank = thread / 2,
        word = GREETING_SEND_MARK + thread % 2;
    bool heard = true, differs = false;
    if (rank < team.size && rank != team.rank) {
      packet_t seen;
      heard = await(
          team,
          [&] { return !staleness(seen = peek_acquiring(greeting_from(rank, word)), number); },
          [&] { return rank; });
      differs = word_of(seen) != team.greeting[word];
    }
    if (!__syncthreads_or(differs || !heard))
      return true;
    sends_alike &= !__syncthreads_or(differs && word == GREETING_SEND_MARK);
    recvs_alike &= !__syncthreads_or(differs && word == GREETING_RECV_MARK);
    return __syncthreads_and(heard);
  }
};

/* The first warp of one block, with a thread for each rank and word. Made before the round begins.
 */
class Greeter {
  const team_t &team;
  int rank, word;
  bool is_peer;
  Word ours;
  packet_t *to;

public:
  INLINE explicit Greeter(const team_t &team)
      : team(team), rank(threadIdx.x / GREETING_WORDS % CUDA_MAX_RANKS),
        word(threadIdx.x % GREETING_WORDS), is_peer(rank < team.size && rank != team.rank),
        ours(fetched_now(team.greeting[word])),
        to(fetched_now(&team.mailboxes[rank]->greetings[0][team.rank][word])) {}

  INLINE void greet(const Round &round) const {
    if (is_peer)
      push(to + round.number % 2 * CUDA_MAX_RANKS * GREETING_WORDS, ours, round.number);
    UNROLLED
    for (uint32_t block = threadIdx.x; block <= MAX_DATA_BLOCKS; block += warp_threads)
      if (block >= gridDim.x) /* it sits this round out */
        team.own->rounds[block] = round.number;
  }

  INLINE void check_greetings(const Round &round) const {
    constexpr uint32_t rounds_between_renewals = 1024;
    static_assert(uint64_t(ROUND_PACKETS) * rounds_between_renewals <= 1 << 30, "in time");
    if (__builtin_expect(round.number % rounds_between_renewals == 0, 0))
      renew_stamps(team, round.number, round.number / rounds_between_renewals);
    Word theirs = ours;
    if (is_peer && word <= GREETING_COUNT &&
        !round.receive(round.greeting_from(rank, word), rank, theirs))
      theirs = ours;
    Word call = __shfl_sync(~0u, theirs, GREETING_CALL, GREETING_WORDS);
    Word count = __shfl_sync(~0u, theirs, GREETING_COUNT, GREETING_WORDS);
    if (theirs != ours)
      give_up(team, CAUSE(VERDICT_MISMATCH, rank), call, count);
  }
};
