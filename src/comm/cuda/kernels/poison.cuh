/* What a kernel leaves in its output when it gives up. comm/poison.h has the values. */
#pragma once

#include "waiting.cuh"

/* Fills every `stride`th word, from byte `first` on. */
static __device__ __noinline__ void poison_words(char *output, uint64_t bytes, Word poison,
                                                 uint32_t first, uint32_t stride) {
#pragma unroll 1
  for (uint64_t at = first; at < bytes; at += stride)
    General::store(output + at, bytes - at, poison);
}

/* For a thread that gives up, and owes the words from byte `first` on, `stride` bytes apart. Other
 * threads may still be sending theirs from the same tensor. */
static __device__ __noinline__ void abandon_words(const team_t &team, char *output, uint64_t bytes,
                                                  uint32_t first, uint32_t stride) {
  report_break(team);
  poison_words(output, bytes, team.poison, first, stride);
}

/* For a block that gives up. All its threads call it. */
INLINE void abandon_all(const team_t &team, char *output, uint64_t bytes) {
  abandon_words(team, output, bytes, threadIdx.x * sizeof(Word), blockDim.x * sizeof(Word));
}

INLINE void run_herald(const herald_t &herald) {
  await_previous_kernel();
  static_cast<volatile progress_t *>(herald.progress)->running =
      global_ns() << NEEDS_BITS | herald.needs;
}

INLINE void run_guard(const guard_t &guard) {
  await_previous_kernel();
  admit_next_kernel();
  if (__syncthreads_or(!threadIdx.x && *static_cast<const volatile uint64_t *>(guard.aborted)))
    for (int i = 0; i < 2; i++)
      poison_words(guard.outputs[i], guard.bytes[i], guard.poison, threadIdx.x * sizeof(Word),
                   blockDim.x * sizeof(Word));
  if (threadIdx.x)
    return;
  volatile progress_t *progress = guard.progress;
  progress->running = 0;
  if (guard.call)
    progress->finished = guard.call;
}
