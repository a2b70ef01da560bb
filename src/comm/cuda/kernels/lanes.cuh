/* A round whose data goes through lanes. At these sizes each instruction shows, so the host works
 * out the addresses, and the tuned formats know at compile time which peers there are.
 *
 * A word of a lane is EMPTY until its data arrives, and the thread that reads it empties it again.
 * Data that is itself EMPTY or ESCAPED is sent as ESCAPED, after its last bit has been put in the
 * word's byte behind the lane. So any bits can pass. */
#pragma once

#include "rounds.cuh"

constexpr Word EMPTY = Word(SENTINEL_BYTE) * 0x0101010101010101, ESCAPED = EMPTY - 1;
static_assert(EMPTY % 2, "the two differ in their last bit alone");

/* A quick test that lets nearly all other data by. */
INLINE bool may_be_escaped(Vector vector) {
  return (vector.x >> 32 == EMPTY >> 32) | (vector.y >> 32 == EMPTY >> 32);
}

INLINE volatile uint8_t *last_bits(char *lane, uint32_t capacity, uint32_t at) {
  return reinterpret_cast<uint8_t *>(lane) + capacity + at / sizeof(Word);
}

static __device__ __noinline__ Vector escape(Vector vector, volatile uint8_t *bits) {
  bits[0] = vector.x % 2;
  bits[1] = vector.y % 2;
  __threadfence_system();
  return {vector.x == EMPTY ? ESCAPED : vector.x, vector.y == EMPTY ? ESCAPED : vector.y};
}

static __device__ __noinline__ Vector unescape(Vector vector, volatile uint8_t *bits) {
  __threadfence_system();
  return {vector.x == ESCAPED ? ESCAPED | bits[0] : vector.x,
          vector.y == ESCAPED ? ESCAPED | bits[1] : vector.y};
}

/* The blocks of such a kernel have one more warp than their data needs, for the headers. */
INLINE uint32_t data_threads() {
  return blockDim.x - WARP_THREADS;
}

template <class Format> class Lanes {
  static constexpr int peers = Format::bound - 1;

  const team_t &team;
  const lanes_t &lanes;
  uint32_t set; /* where this round's begins */

  INLINE bool has_peer(int peer) const { return Format::has_rank(peer + 1, team.size); }

public:
  Round round;

  INLINE Lanes(const team_t &team, const lanes_t &lanes) : team(team), lanes(lanes), round(team) {}

  /* As Round's. In the header warp, it also swaps the headers. */
  INLINE bool begin() {
    bool is_well = round.begin();
    set = round.set() * lanes.set_bytes;
    if (!is_header_warp())
      return is_well;
    Header header(team, HEADER_COUNTS); /* while the round's number is on its way */
    if (!__all_sync(~0u, is_well))
      return false;
    header.send_from_last_block(round);
    return header.receive(round);
  }

  INLINE void send(int peer, uint32_t at, Vector vector) const {
    char *lane = lanes.out[peer] + set;
    if (__builtin_expect(may_be_escaped(vector), 0))
      vector = escape(vector, last_bits(lane, lanes.capacity, at));
    push(lane + at, vector);
  }

  INLINE void send_to_all(uint32_t at, Vector vector) const {
    Vector sent = vector;
    if (__builtin_expect(may_be_escaped(vector), 0))
#pragma unroll 1
      for (int peer = 0; peer < team.size - 1; peer++)
        sent = escape(vector, last_bits(lanes.out[peer] + set, lanes.capacity, at));
    UNROLLED
    for (int peer = 0; peer < peers; peer++)
      if (has_peer(peer))
        push(lanes.out[peer] + (set + at), sent);
  }

  /* Takes the vector of each peer that `sends`, polling them all at once. */
  template <class Sends>
  INLINE bool receive(uint32_t at, Vector (&vectors)[peers], Sends sends) const {
    auto lane = [&](int peer) { return lanes.in + (set + peer * lanes.stride); };
    auto is_empty = [&](int peer) {
      return (vectors[peer].x == EMPTY) | (vectors[peer].y == EMPTY);
    };
    auto ready = [&] {
      bool lacks = false;
      UNROLLED
      for (int peer = 0; peer < peers; peer++)
        vectors[peer] = has_peer(peer) && sends(peer) ? peek(lane(peer) + at) : Vector{};
      UNROLLED
      for (int peer = 0; peer < peers; peer++)
        lacks |= is_empty(peer);
      return !lacks;
    };
    bool is_rare = false, arrived = await(team, ready, [&] {
                            int missing = 0;
                            UNROLLED
                            for (int peer = 0; peer < peers; peer++)
                              missing = is_empty(peer) ? peer : missing;
                            return rank_of_peer(team, missing);
                          });
    UNROLLED
    for (int peer = 0; peer < peers; peer++) {
      is_rare |= may_be_escaped(vectors[peer]);
      if (has_peer(peer) && sends(peer))
        store_aligned(lane(peer) + at, Vector{EMPTY, EMPTY});
    }
    if (__builtin_expect(is_rare, 0))
      UNROLLED
    for (int peer = 0; peer < peers; peer++)
      vectors[peer] = unescape(vectors[peer], last_bits(lane(peer), lanes.capacity, at));
    return arrived;
  }

  INLINE Vector reduce(const Vector (&theirs)[peers], Vector own, arithmetic_t how) const {
    Vector by_rank[peers + 1];
    UNROLLED
    for (int rank = 0; rank <= peers; rank++) {
      Vector before = rank < peers ? theirs[rank] : own, after = rank ? theirs[rank - 1] : own;
      by_rank[rank] = rank < team.rank ? before : rank > team.rank ? after : own;
    }
    return Format::reduce(by_rank, team.size, how);
  }

  /* Replaces this rank's `vector` by its reduction with all peers'. */
  INLINE bool receive_total(uint32_t at, Vector &vector, int reduction) const {
    Vector theirs[peers];
    bool arrived = receive(at, theirs, [](int) { return true; });
    vector = reduce(theirs, vector, {NUMBER_NONE, reduction});
    return arrived;
  }
};

/* A thread's offsets in a round through lanes. The header warp has none. */
struct Offsets {
  uint32_t first, stride;

  INLINE explicit Offsets(uint32_t end)
      : first(is_header_warp() ? end : (blockIdx.x * data_threads() + threadIdx.x) * VECTOR_BYTES),
        stride(gridDim.x * data_threads() * VECTOR_BYTES) {}
};
