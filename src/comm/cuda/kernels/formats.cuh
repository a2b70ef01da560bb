/* How kernels read, reduce and write tensors. `left` counts the bytes from `at` to the end.
 *
 * The two formats put the same bytes in a mailbox, so each rank picks its own. */
#pragma once

#include "arithmetic.cuh"

#define UNROLLED _Pragma("unroll")

/* How long data should stay in the L2 cache. */
enum Stay { BRIEFLY, AS_USUAL };

template <class Unit, Stay stay = AS_USUAL> INLINE Unit load_aligned(const char *at) {
  const Unit *unit = reinterpret_cast<const Unit *>(at);
  return stay == BRIEFLY ? __ldcs(unit) : __ldcg(unit);
}

template <Stay stay = AS_USUAL, class Unit> INLINE void store_aligned(char *at, Unit unit) {
  stay == BRIEFLY ? __stcs(reinterpret_cast<Unit *>(at), unit)
                  : __stcg(reinterpret_cast<Unit *>(at), unit);
}

/* Aligned tensors of whole vectors of one floating-point type, on more than Bound / 2 ranks. */
template <class Element, int Bound> struct Tuned {
  static constexpr int bound = Bound;

  static INLINE bool has_rank(int rank, int size) { return rank <= Bound / 2 || rank < size; }

  template <class Unit, Stay stay = AS_USUAL> static INLINE Unit load(const char *at, size_t) {
    return load_aligned<Unit, stay>(at);
  }

  template <Stay stay = AS_USUAL, class Unit>
  static INLINE void store(char *at, size_t, Unit unit) {
    store_aligned<stay>(at, unit);
  }

  template <class Unit>
  static INLINE Unit reduce(const Unit (&units)[Bound], int size, arithmetic_t how) {
    Totals<Unit, Element> totals(units[0]);
    if (__builtin_expect(how.reduction == SUM, 1)) {
      UNROLLED
      for (int rank = 1; rank < Bound; rank++)
        if (has_rank(rank, size))
          totals.add(units[rank], SUM);
      return totals.rounded();
    }
    UNROLLED
    for (int rank = 1; rank < Bound; rank++)
      if (has_rank(rank, size))
        totals.add(units[rank], how.reduction);
    if (how.reduction == AVG)
      totals.divide(size);
    return totals.rounded();
  }
};

/* Bytes past the end are zero. */
static __device__ __noinline__ Word load_ragged(const char *at, size_t left) {
  const uint32_t *halves = reinterpret_cast<const uint32_t *>(at);
  if (left >= sizeof(Word) && uintptr_t(at) % sizeof *halves == 0)
    return halves[0] | Word(halves[1]) << 32;
  Word word = 0;
#pragma unroll
  for (size_t i = 0; i < sizeof word; i++)
    word |= i < left ? Word(uint8_t(at[i])) << 8 * i : 0;
  return word;
}

static __device__ __noinline__ void store_ragged(char *at, size_t left, Word word) {
  uint32_t *halves = reinterpret_cast<uint32_t *>(at);
  if (left >= sizeof word && uintptr_t(at) % sizeof *halves == 0) {
    halves[0] = uint32_t(word);
    halves[1] = uint32_t(word >> 32);
    return;
  }
#pragma unroll 1
  for (size_t i = 0; i < sizeof word && i < left; i++)
    at[i] = char(word >> 8 * i);
}

/* Any type, alignment, length and number of ranks. */
struct General {
  static constexpr int bound = CUDA_MAX_RANKS;

  static INLINE bool has_rank(int rank, int size) { return rank < size; }

  template <class Unit, Stay stay = AS_USUAL> static INLINE Unit load(const char *at, size_t left) {
    if (left >= sizeof(Unit) && uintptr_t(at) % sizeof(Unit) == 0)
      return load_aligned<Unit, stay>(at);
    if constexpr (sizeof(Unit) == sizeof(Word))
      return load_ragged(at, left);
    else
      return {load_ragged(at, left), left > 8 ? load_ragged(at + 8, left - 8) : 0};
  }

  template <Stay stay = AS_USUAL, class Unit>
  static INLINE void store(char *at, size_t left, Unit unit) {
    if (left >= sizeof(Unit) && uintptr_t(at) % sizeof(Unit) == 0) {
      store_aligned<stay>(at, unit);
    } else if constexpr (sizeof(Unit) == sizeof(Word)) {
      store_ragged(at, left, unit);
    } else {
      store_ragged(at, left, unit.x);
      if (left > 8)
        store_ragged(at + 8, left - 8, unit.y);
    }
  }

  template <class Unit>
  static INLINE Unit reduce(const Unit (&units)[bound], int size, arithmetic_t how) {
    Unit listed[bound]; /* in memory, while `units` stays in registers */
    UNROLLED
    for (int rank = 0; rank < bound; rank++)
      if (rank < size)
        listed[rank] = units[rank];
    return reduce_list(listed, 1, size, how);
  }
};

/* Keeps the compiler from working a value out again where it is used. A read of the kernel's
 * arguments between two loads would make the second wait for the first. */
template <class T> INLINE T *settled(T *pointer) {
  asm volatile("" : "+l"(pointer));
  return pointer;
}

INLINE uint32_t settled(uint32_t value) {
  asm volatile("" : "+r"(value));
  return value;
}

INLINE uint64_t settled_word(uint64_t value) {
  asm volatile("" : "+l"(value));
  return value;
}

INLINE int rank_of_peer(const team_t &team, int peer) {
  return peer + (peer >= team.rank);
}

/* This thread's share of a copy that `threads` of them make. Several loads are kept in flight. */
static __device__ __noinline__ void copy_share(char *to, const char *from, uint32_t bytes,
                                               uint32_t thread, uint32_t threads) {
  constexpr int batch = 4;
  uint32_t stride = threads * VECTOR_BYTES;
  for (uint32_t first = thread * VECTOR_BYTES; first < bytes; first += batch * stride) {
    Vector vectors[batch];
#pragma unroll
    for (uint32_t i = 0, at = first; i < batch; i++, at += stride)
      if (at < bytes)
        vectors[i] = General::load<Vector>(from + at, bytes - at);
#pragma unroll
    for (uint32_t i = 0, at = first; i < batch; i++, at += stride)
      if (at < bytes)
        General::store(to + at, bytes - at, vectors[i]);
  }
}

INLINE uint32_t grid_thread() {
  return blockIdx.x * blockDim.x + threadIdx.x;
}

/* What is left of `bytes` after `done`, up to `limit`. */
INLINE uint32_t piece_of(uint64_t bytes, uint64_t done, uint32_t limit) {
  return bytes > done ? uint32_t(min(bytes - done, uint64_t(limit))) : 0;
}
