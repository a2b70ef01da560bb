/* What a kernel leaves in its output when it gives up. comm/poison.h has the values. */
#pragma once

#include "waiting.cuh"

/* Fills every `stride`th vector, from byte `first` on. */
static __device__ __noinline__ void poison_vectors(char *output, uint64_t bytes, Word poison,
                                                   uint64_t first, uint32_t stride) {
#pragma unroll 1
  for (uint64_t at = first; at < bytes; at += stride)
    General::store(output + at, bytes - at, Vector{poison, poison});
}

/* For a thread that gives up, and owes the vectors from byte `first` on, `stride` bytes apart.
 * Other threads may still be sending theirs from the same tensor. */
static __device__ __noinline__ void
abandon_vectors(const team_t &team, char *output, uint64_t bytes, uint32_t first, uint32_t stride) {
  report_break(team);
  poison_vectors(output, bytes, team.poison, first, stride);
}

/* For a block that gives up. All its threads call it. */
INLINE void abandon_all(const team_t &team, char *output, uint64_t bytes) {
  abandon_vectors(team, output, bytes, threadIdx.x * VECTOR_BYTES, blockDim.x * VECTOR_BYTES);
}
