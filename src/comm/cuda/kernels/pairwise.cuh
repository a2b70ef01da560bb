/* Sends and receives. Each block serves one queue, whose slots lie in the receiver's memory. */
#pragma once

#include "gates.cuh"
#include "poison.cuh"

class Transfer {
  const transfers_t &call;
  const team_t &team;
  const route_t &route;
  uint32_t queue;
  queue_ends_t *ours, *theirs;
  uint64_t count; /* of the pieces that have passed this end */

  enum Outcome { READY, STALLED, FAILED };

  INLINE volatile cursor_t &cursor() const {
    return team.report->cursors[route.sends][route.peer][queue];
  }

  INLINE char *slot_for(const gpu_message_t &message) const {
    uint32_t slot = count % QUEUE_DEPTH;
    if (message.bytes > SMALL_SLOT_BYTES)
      return route.slots + (queue * QUEUE_DEPTH + slot) * SLOT_BYTES;
    int sender = route.sends ? team.rank : route.peer;
    int receiver = route.sends ? route.peer : team.rank;
    return team.mailboxes[receiver]->slots[sender - (sender > receiver)][slot];
  }

  INLINE bool can_move() const {
    return route.sends ? load_acquire(&ours->emptied) + QUEUE_DEPTH > count
                       : load_acquire(&ours->filled) > count;
  }

  /* This end asks and then looks, and the other moves and then looks, so one sees the other. */
  INLINE bool can_move_after_asking() const {
    cursor().awaits_peer = true;
    __threadfence_system();
    if (!can_move())
      return false;
    cursor().awaits_peer = false;
    return true;
  }

  INLINE void open_peers_gate_if_asked() const {
    volatile report_t *report = report_of(team, route.peer);
    __threadfence_system();
    if (report->cursors[!route.sends][team.rank][queue].awaits_peer) {
      report->cursors[!route.sends][team.rank][queue].awaits_peer = false;
      report->gate = 1;
    }
  }

  /* Of the signatures' first words, only the dtypes are alike. */
  INLINE bool fits(const gpu_message_t &message) const {
    const volatile uint64_t *sent = ours->signatures[count % QUEUE_DEPTH];
    if (sent[HEADER_CALL] >> 32 == message.signature[HEADER_CALL] >> 32 &&
        sent[HEADER_COUNT] == message.signature[HEADER_COUNT])
      return true;
    give_up(team, CAUSE(VERDICT_MISMATCH, route.peer), message.signature, sent[HEADER_CALL],
            sent[HEADER_COUNT]);
    return false;
  }

  /* The first thread calls it. */
  INLINE Outcome await_turn(const gpu_message_t &message) const {
    if (is_broken(team))
      return FAILED;
    if (can_move())
      return route.sends || fits(message) ? READY : FAILED;
    report_of(team, team.rank)->rows_awaited[route.sends][route.peer] = route.rows_needed;
    if (call.stalling == STALL_WAITS) {
      if (!await(team, [&] { return can_move(); }, [&] { return int(route.peer); }))
        return FAILED;
    } else if (call.stalling == STALL_RETURNS || !can_move_after_asking()) {
      return STALLED;
    }
    return route.sends || fits(message) ? READY : FAILED;
  }

  INLINE Outcome move_piece(const gpu_message_t &message, uint64_t start) {
    __shared__ Outcome outcome;
    if (threadIdx.x == 0)
      outcome = await_turn(message);
    __syncthreads();
    if (outcome != READY)
      return outcome;
    char *slot = slot_for(message), *data = message.data + start;
    copy_share(route.sends ? slot : data, route.sends ? data : slot,
               piece_of(message.bytes, start, SLOT_BYTES), threadIdx.x, blockDim.x);
    if (route.sends && threadIdx.x <= HEADER_COUNT)
      theirs->signatures[count % QUEUE_DEPTH][threadIdx.x] = message.signature[threadIdx.x];
    __syncthreads();
    count++;
    if (threadIdx.x == 0) {
      (route.sends ? ours->sent : ours->received) = count;
      store_release(route.sends ? &theirs->filled : &theirs->emptied, count);
      if (call.uses_gates)
        open_peers_gate_if_asked();
    }
    return READY;
  }

public:
  INLINE explicit Transfer(const transfers_t &call)
      : call(call), team(call.team), route(call.routes[blockIdx.x / call.queues]),
        queue(blockIdx.x % call.queues), ours(&team.own->queues[route.peer][queue]),
        theirs(&team.mailboxes[route.peer]->queues[team.rank][queue]),
        count(route.sends ? ours->sent : ours->received) {}

  /* False if it has stalled. After a failure, all that is left to receive is poisoned. */
  INLINE bool run() {
    uint32_t skipped = call.resumes ? cursor().pieces_done : 0, done = 0;
    Outcome outcome = READY;
    __syncthreads();
    if (call.uses_gates && threadIdx.x == 0)
      cursor().awaits_peer = false;
    for (int i = route.first; i < route.first + route.count && outcome != STALLED; i++) {
      const gpu_message_t &message = call.messages[i];
      for (uint64_t start = uint64_t(queue) * SLOT_BYTES; start < max(message.bytes, uint64_t(1));
           start += call.queues * SLOT_BYTES, done++) {
        if (done < skipped)
          continue;
        if (outcome == READY && (outcome = move_piece(message, start)) == STALLED)
          break;
        if (outcome == FAILED)
          give_up(team, is_broken(team), message.signature);
        if (outcome == FAILED && !route.sends)
          poison_vectors(message.data + start, piece_of(message.bytes, start, SLOT_BYTES),
                         message.poison, threadIdx.x * VECTOR_BYTES, blockDim.x * VECTOR_BYTES);
      }
    }
    if (call.stalling != STALL_WAITS && threadIdx.x == 0)
      cursor().pieces_done = done;
    return outcome != STALLED;
  }
};

INLINE void run_transfers(const transfers_t &call) {
  bool stalled = !Transfer(call).run();
  if (call.stalling == STALL_RETURNS_TO_GATE && is_last_to_finish(call.team, stalled) &&
      threadIdx.x == 0)
    approach_gate(call.team, stalled);
}
