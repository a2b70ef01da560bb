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
  auto abandon_from = [&](uint32_t index) {
    abandon_words(call.team, recv, end * sizeof(Word), index * sizeof(Word), stride * sizeof(Word));
  };
  Lanes<Format> lanes(call.team);
  await_previous_kernel();
  Word word = own_word(first), next = own_word(first + stride); /* on their way while it begins */
  if (__builtin_expect(!lanes.begin(), 0))
    return abandon_from(first);
  if (first >= end)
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
    if (__builtin_expect(!lanes.receive_total(index, word, call.reduction), 0))
      return abandon_from(index);
    store_aligned(recv + index * sizeof(Word), word);
    word = next;
    next = ahead;
  }
}

/* Each thread poisons the word that it would have normalised. */
static __device__ __noinline__ void abandon_norm(const one_shot_t &call, uint32_t element_bytes) {
  uint32_t row_bytes = call.norm.width * element_bytes, run_bytes = NORM_RUN * sizeof(Word);
  uint32_t padded = ((row_bytes - 1) / run_bytes + 1) * run_bytes;
  uint32_t row = grid_thread() * sizeof(Word) / padded, at = grid_thread() * sizeof(Word) % padded;
  report_break(call.team);
  if (row < call.norm.rows && at < row_bytes) {
    store_aligned(call.norm.residual + row * row_bytes + at, Word(call.team.poison));
    store_aligned(call.norm.out + row * row_bytes + at, Word(call.team.poison));
  }
}

/* The same packets, with a warp for each run of each row. One multiprocessor could not take in a
 * row from all peers fast enough, so the warps of a row swap their sums as packets too. */
template <class Format, class Element> INLINE void one_shot_with_norm(const one_shot_t &call) {
  if (kept_books(call.team))
    return;
  constexpr Word all_nans = ~Word(0);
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
  if (__builtin_expect(!lanes.begin(), 0))
    return abandon_norm(call, sizeof(Element));
  if (!has_row)
    return;
  float squares = 0, total = 0;
  if (has_word) { /* after a failed wait it goes on with NaN, since the warp must stay whole */
    lanes.send_to_all(index, word);
    held.fetch(norm, start, at);
    if (!lanes.receive_total(index, word, SUM))
      word = all_nans;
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
      if (polls % 64 == 0 && is_broken(call.team)) {
        report_break(call.team);
        seen = stamped(all_nans, 0);
        break;
      }
    total = __fadd_rn(total, __uint_as_float(uint32_t(word_of(seen))));
  }
  float scale = scale_of_row(norm, total);
  if (has_word)
    held.finish(norm, start, at, scale);
}
