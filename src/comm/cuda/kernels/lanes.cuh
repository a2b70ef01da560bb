/* A round whose data goes in packets. At these sizes each instruction shows, so the host works out
 * the addresses, and the tuned formats know at compile time which peers there are. */
#pragma once

#include "rounds.cuh"

/* The last block of such a kernel has no data, so that a mismatch is found while the others wait.
 * It also holds back the stream's next kernel, if need be until the peers' kernels have greeted. */
INLINE void keep_books(const team_t &team) {
  Greeter greeter(team);
  Round round(team);
  await_previous_kernel();
  if (team.admits_at_once)
    admit_next_kernel();
  if (!round.begin()) {
    report_break(team);
  } else if (threadIdx.x < warp_threads) {
    greeter.greet(round);
    greeter.check_greetings(round);
  }
}

/* True in the last block, which is then done. */
INLINE bool kept_books(const team_t &team) {
  bool is_last = blockIdx.x == gridDim.x - 1;
  is_last ? keep_books(team) : admit_next_kernel();
  return is_last;
}

template <class Format> class Lanes {
  static constexpr int peers = Format::bound - 1;

  const team_t &team;
  packet_t *outs[peers];
  const packet_t *in;
  uint32_t set; /* where this round's begins */

  INLINE bool has_peer(int peer) const { return Format::has_rank(peer + 1, team.size); }

public:
  Round round;

  INLINE explicit Lanes(const team_t &team) : team(team), in(team.own->lanes[0]), round(team) {
    UNROLLED
    for (int peer = 0; peer < peers; peer++)
      outs[peer] = peer ? team.lanes_out[peer] : fetched_now(team.lanes_out[0]); /* and its line */
  }

  INLINE bool begin() {
    bool began = round.begin();
    set = round.number % 2 * ROUND_PACKETS;
    return began;
  }

  /* `word_for(peer, word)` says whether there is one. */
  template <class WordFor> INLINE void send_each(uint32_t index, WordFor word_for) const {
    Word words[peers];
    bool present[peers];
    UNROLLED
    for (int peer = 0; peer < peers; peer++)
      present[peer] = has_peer(peer) && word_for(peer, words[peer]);
    UNROLLED
    for (int peer = 0; peer < peers; peer++)
      if (present[peer])
        push(outs[peer] + (set + index), words[peer], round.number);
  }

  INLINE void send_to_all(uint32_t index, Word word) const {
    send_each(index, [&](int, Word &out) { return out = word, true; });
  }

  /* Fills in the word of each peer that `sends`, polling them all at once. */
  template <class Sends>
  INLINE bool receive(uint32_t index, Word (&words)[peers], Sends sends) const {
    const packet_t *first = in + (set + index);
    packet_t seen[peers];
    auto ready = [&] {
      uint32_t stale = 0;
      UNROLLED
      for (int peer = 0; peer < peers; peer++)
        seen[peer] = has_peer(peer) && sends(peer) ? peek(first + peer * Format::lane_packets(team))
                                                   : stamped(0, round.number);
      UNROLLED
      for (int peer = 0; peer < peers; peer++)
        stale |= staleness(seen[peer], round.number);
      return !stale;
    };
    bool arrived = await(team, ready, [&] {
      int missing = 0;
      UNROLLED
      for (int peer = 0; peer < peers; peer++)
        missing = staleness(seen[peer], round.number) ? peer : missing;
      return rank_of_peer(team, missing);
    });
    UNROLLED
    for (int peer = 0; peer < peers; peer++)
      words[peer] = word_of(seen[peer]);
    return arrived;
  }

  INLINE Word reduce(const Word (&theirs)[peers], Word own, arithmetic_t how) const {
    Word by_rank[peers + 1];
    UNROLLED
    for (int rank = 0; rank <= peers; rank++) {
      Word before = rank < peers ? theirs[rank] : own, after = rank ? theirs[rank - 1] : own;
      by_rank[rank] = rank < team.rank ? before : rank > team.rank ? after : own;
    }
    return Format::reduce(by_rank, team.size, how);
  }

  /* Replaces this rank's `word` by its reduction with all peers'. */
  INLINE bool receive_total(uint32_t index, Word &word, int reduction) const {
    Word theirs[peers];
    bool arrived = receive(index, theirs, [](int) { return true; });
    word = reduce(theirs, word, {NUMBER_NONE, reduction});
    return arrived;
  }

  /* For the rank's blocks to tell each other things. */
  INLINE packet_t *own_lane() const {
    return const_cast<packet_t *>(in) + (set + peers * Format::lane_packets(team));
  }
};
