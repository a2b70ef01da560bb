/* Passing floats between the blocks of running kernels, and summing them over ranks, with no
 * barrier and no fence. See device_comm.h for the host's side.
 *
 * A value travels in a 64-bit word with the number of its round, as in NCCL's low-latency protocol,
 * and a reader polls until it sees that number. Rounds count from 1. A wait that is abandoned, or
 * outlasts the communicator's timeout, gives NaN. */
#ifndef GALOP_DEVICE_COMM_CUH
#define GALOP_DEVICE_COMM_CUH

#include <galop/device_view.h>

namespace galop {

namespace detail {

__device__ __forceinline__ uint64_t word(float value, uint32_t round) {
  return uint64_t(round) << 32 | __float_as_uint(value);
}

/* Gives when the wait was first checked, or 0 if it should end. */
static __device__ __noinline__ uint64_t check_wait(volatile galop_device_watch_t *watch,
                                                   uint64_t timeout, uint64_t since) {
  uint64_t now = watch->clock;
  if (since && now - since > timeout)
    watch->abandoned = 1;
  return watch->abandoned ? 0 : since ? since : now;
}

__device__ __forceinline__ uint64_t *inbox(const galop_device_view_t &view, int owner, int sender,
                                           uint32_t round) {
  return view.inboxes[owner] + (round % 2 * view.size + sender) * 2 * view.pairs;
}

} // namespace detail

/* Writes one word, or two that are aligned to 16 bytes. Your own words start zeroed. */
__device__ __forceinline__ void put(uint64_t *at, uint32_t round, float value) {
  asm volatile("st.volatile.global.u64 [%0], %1;" ::"l"(at), "l"(detail::word(value, round)));
}

__device__ __forceinline__ void put(uint64_t *at, uint32_t round, float2 values) {
  asm volatile("st.volatile.global.v2.u64 [%0], {%1, %2};" ::"l"(at),
               "l"(detail::word(values.x, round)), "l"(detail::word(values.y, round)));
}

/* Waits until N aligned pairs of words are of that round, and polls them together. Pair i is at
 * address(i); it gives zeros unless is_wanted(i). */
template <int N, class Address, class Wanted>
__device__ __forceinline__ void get(const galop_device_view_t &view, uint32_t round,
                                    Address address, Wanted is_wanted, float2 (&out)[N]) {
  constexpr uint32_t polls_between_checks = 256;
  uint64_t words[N][2], since = 0;
#pragma unroll
  for (int i = 0; i < N; i++)
    words[i][0] = words[i][1] = detail::word(0, is_wanted(i) ? round - 1 : round);
  auto age = [&](int i) {
    return (uint32_t(words[i][0] >> 32) ^ round) | (uint32_t(words[i][1] >> 32) ^ round);
  };
  bool abandoned = false;
#pragma unroll 1
  for (uint32_t polls = 1;; polls++) {
    uint32_t stale = 0;
#pragma unroll
    for (int i = 0; i < N; i++)
      if (age(i))
        asm volatile("ld.volatile.global.v2.u64 {%0, %1}, [%2];"
                     : "=l"(words[i][0]), "=l"(words[i][1])
                     : "l"(address(i)));
#pragma unroll
    for (int i = 0; i < N; i++)
      stale |= age(i);
    if (!stale)
      break;
    if (__builtin_expect(polls % polls_between_checks == 0, 0) &&
        (abandoned = !(since = detail::check_wait(view.watch, view.timeout, since))))
      break;
  }
  uint32_t nan = abandoned ? 0x7fffffff : 0;
#pragma unroll
  for (int i = 0; i < N; i++)
    out[i] = {__uint_as_float(uint32_t(words[i][0]) | nan),
              __uint_as_float(uint32_t(words[i][1]) | nan)};
}

/* An allreduce has two halves. First, one thread of every rank sends each pair. Then any threads
 * receive it. Two sets of inboxes are used in turn, so take the rounds in order, and send a round
 * only when the one before the last has been received everywhere. That holds if every block that
 * receives also sends in each round, and receives all of one round before it sends the next. */
__device__ __forceinline__ void allreduce_send(const galop_device_view_t &view, uint32_t round,
                                               int pair, float2 values) {
#pragma unroll 1
  for (int rank = 0; rank < view.size; rank++)
    put(detail::inbox(view, rank, view.rank, round) + 2 * pair, round, values);
}

/* Waits for the sums of pairs first, first + stride, and so on; those from `end` on are left out.
 * They are taken in rank order, so have the same bits as galop_comm_allreduce's. */
template <int N>
__device__ __forceinline__ void allreduce_receive(const galop_device_view_t &view, uint32_t round,
                                                  int first, int stride, int end,
                                                  float2 (&sums)[N]) {
#pragma unroll
  for (int i = 0; i < N; i++)
    sums[i] = {-0.0f, -0.0f};
#pragma unroll 1
  for (int rank = 0; rank < view.size; rank += 2) { /* two at a time, to wait half as often */
    const uint64_t *one = detail::inbox(view, view.rank, rank, round) + 2 * first;
    const uint64_t *other = one + 2 * view.pairs;
    bool has_second = rank + 1 < view.size;
    float2 got[2 * N];
    get(
        view, round, [&](int i) { return (i < N ? one : other) + i % N * 2 * stride; },
        [&](int i) { return first + i % N * stride < end && (i < N || has_second); }, got);
#pragma unroll
    for (int i = 0; i < N; i++) {
      sums[i] = {sums[i].x + got[i].x, sums[i].y + got[i].y};
      if (has_second)
        sums[i] = {sums[i].x + got[N + i].x, sums[i].y + got[N + i].y};
    }
  }
}

} // namespace galop

#endif
