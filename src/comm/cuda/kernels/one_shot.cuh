/* One-shot allreduce in packets: every rank pushes all its data to every peer, and reduces what it
 * gets. One thread both sends and receives each index, which makes working in place safe. */
#pragma once

#include "lanes.cuh"
#include "norm.cuh"

template <class Format> INLINE void one_shot(const one_shot_t &call) {
  if (kept_books(call.team))
    return;
  uint32_t first = grid_thread(), stride = (gridDim.x - 1) * blockDim.x, end = call.packets;
  const char *send = call.send;
  char *recv = call.recv;
  auto own_word = [&](uint32_t index) {
    return index < end ? load_aligned<Word>(send + index * sizeof(Word)) : 0;
  };
  Lanes<Format> lanes(call.team);
  await_previous_kernel();
  Word word = own_word(first), next = own_word(first + stride); /* on their way while it begins */
  if (!lanes.begin() || first >= end)
    return;
  lanes.send_to_all(first, word);
  Word ahead = next;
#pragma unroll 1
  for (uint32_t index = first + stride; index < end; index += stride) {
    Word present = ahead;
    ahead = own_word(index + stride);
    lanes.send_to_all(index, present);
  }
#pragma unroll 1
  for (uint32_t index = first; index < end; index += stride) {
    ahead = own_word(index + 2 * stride);
    if (!lanes.receive_total(index, word, call.reduction))
      return;
    store_aligned(recv + index * sizeof(Word), word);
    word = next;
    next = ahead;
  }
}

/* The same packets, with a warp for each run of each row. One multiprocessor could not take in a
 * row from all peers fast enough, so the warps of a row swap their sums as packets too. */
template <class Format, class Element> INLINE void one_shot_with_norm(const one_shot_t &call) {
  if (kept_books(call.team))
    return;
  const norm_t &norm = call.norm;
  uint32_t row_words = norm.width * sizeof(Element) / sizeof(Word),
           runs = (row_words - 1) / NORM_RUN + 1;
  uint32_t warp = grid_thread() / NORM_RUN, lane = threadIdx.x % NORM_RUN;
  uint32_t row = warp / runs, column = warp % runs * NORM_RUN + lane,
           index = fetched_now(row * row_words + column);
  uint32_t start = row * row_words * sizeof(Word), at = column * sizeof(Word);
  bool has_row = row < norm.rows, has_word = has_row && column < row_words;
  Lanes<Format> lanes(call.team);
  NormWord<Format, Element> held;
  await_previous_kernel();
  Word word = has_word ? load_aligned<Word>(call.send + index * sizeof(Word)) : 0;
  if (!lanes.begin() || !has_row)
    return;
  float squares = 0, total = 0;
  if (has_word) { /* after a failed wait it goes on, since the warp must stay whole */
    lanes.send_to_all(index, word);
    held.fetch(norm, start, at);
    lanes.receive_total(index, word, SUM);
    squares = held.add(norm, start, at, word);
  }
  squares = fold_in_halves(squares);
  if (lane == 0)
    push(lanes.own_lane() + warp, __float_as_uint(squares), lanes.round.number);
#pragma unroll 1
  for (uint32_t run = lane; run < runs; run += NORM_RUN) {
    const packet_t *packet = lanes.own_lane() + (row * runs + run);
    packet_t seen;
    /* The awaited warp has the deadline, and knows whom to blame. */
    for (uint32_t polls = 1; staleness(seen = peek(packet), lanes.round.number); polls++)
      if (polls % 64 == 0 && is_broken(call.team))
        break;
    total = __fadd_rn(total, __uint_as_float(uint32_t(word_of(seen))));
  }
  float scale = scale_of_row(norm, total);
  if (has_word)
    held.finish(norm, start, at, scale);
}
