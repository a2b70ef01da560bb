/* Send and receive. Each block has its own queue, whose slots lie in the receiver's mailbox. */
#pragma once

#include "poison.cuh"

INLINE void send_piece(const transfer_t &piece) {
  const team_t &team = piece.team;
  mailbox_t *receiver = team.mailboxes[piece.peer];
  queue_ends_t *ours = &team.own->queues[piece.peer][blockIdx.x];
  queue_ends_t *theirs = &receiver->queues[team.rank][blockIdx.x];
  uint64_t number = ours->sent + 1;
  uint32_t start = blockIdx.x * QUEUE_SLOT_BYTES, slot = number % QUEUE_DEPTH;
  bool has_room =
      threadIdx.x ||
      (!is_broken(team) && (number <= QUEUE_DEPTH ||
                            await_count(team, piece.peer, &ours->emptied, number - QUEUE_DEPTH)));
  if (!__syncthreads_and(has_room))
    return report_break(team);
  copy_share(receiver->slots[team.rank][blockIdx.x][slot], piece.data + start,
             piece_of(piece.bytes, start, QUEUE_SLOT_BYTES), threadIdx.x, BLOCK_THREADS);
  if (threadIdx.x <= GREETING_COUNT)
    theirs->signatures[slot][threadIdx.x] = team.greeting[threadIdx.x];
  __syncthreads();
  if (threadIdx.x == 0) {
    ours->sent = number;
    store_release(&theirs->filled, number);
  }
}

INLINE bool await_piece(const transfer_t &piece, const queue_ends_t *ours, uint64_t number) {
  const team_t &team = piece.team;
  if (is_broken(team) || !await_count(team, piece.peer, &ours->filled, number))
    return false;
  const uint64_t *sent = ours->signatures[number % QUEUE_DEPTH];
  bool same_dtype = sent[GREETING_CALL] >> 32 == team.greeting[GREETING_CALL] >> 32;
  if (same_dtype && sent[GREETING_COUNT] == team.greeting[GREETING_COUNT])
    return true;
  give_up(team, CAUSE(VERDICT_MISMATCH, piece.peer), sent[GREETING_CALL], sent[GREETING_COUNT]);
  return false;
}

INLINE void receive_piece(const transfer_t &piece) {
  const team_t &team = piece.team;
  queue_ends_t *ours = &team.own->queues[piece.peer][blockIdx.x];
  uint64_t number = ours->received + 1;
  uint32_t start = blockIdx.x * QUEUE_SLOT_BYTES;
  if (!__syncthreads_and(threadIdx.x || await_piece(piece, ours, number)))
    return abandon_all(team, piece.data + start, piece_of(piece.bytes, start, QUEUE_SLOT_BYTES));
  copy_share(piece.data + start, team.own->slots[piece.peer][blockIdx.x][number % QUEUE_DEPTH],
             piece_of(piece.bytes, start, QUEUE_SLOT_BYTES), threadIdx.x, BLOCK_THREADS);
  __syncthreads();
  if (threadIdx.x == 0) {
    ours->received = number;
    store_release(&team.mailboxes[piece.peer]->queues[team.rank][blockIdx.x].emptied, number);
  }
}
