/* Waiting for a peer on the GPU, with a deadline, and reporting why a wait failed. */
#pragma once

#include "formats.cuh"

/* The first to call it breaks the mailbox, which ends all present and later kernels. */
static __device__ __noinline__ void give_up(const team_t &team, uint32_t verdict, int peer,
                                            Word call = 0, Word count = 0) {
  if (atomicExch(&team.own->broken, 1))
    return;
  volatile report_t *report = team.report;
  report->peer = peer;
  report->ours[0] = team.greeting[GREETING_CALL];
  report->ours[1] = team.greeting[GREETING_COUNT];
  report->theirs[0] = call;
  report->theirs[1] = count;
  __threadfence_system();
  report->verdict = verdict;
}

INLINE bool is_broken(const team_t &team) {
  return *static_cast<volatile uint32_t *>(&team.own->broken);
}

/* Gives when the wait was first checked, or 0 if it is over. */
static __device__ __noinline__ uint64_t check_wait(const team_t &team, int rank, uint64_t since) {
  volatile report_t *report = team.report;
  uint64_t now;
  asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(now));
  report->awaited = 1 + rank;
  if (report->stop)
    give_up(team, VERDICT_STOPPED, rank);
  else if (since && now - since > team.timeout_ns)
    give_up(team, VERDICT_LATE, rank);
  return is_broken(team) ? 0 : since ? since : now;
}

/* Polls until `ready`. Now and then it asks which rank is `missing`, and whether to go on. */
template <class Ready, class Missing>
INLINE bool await(const team_t &team, Ready ready, Missing missing) {
  constexpr uint32_t polls_between_checks = 2048;
  uint64_t since = 0;
#pragma unroll 1
  for (uint32_t polls = 1; !ready(); polls++)
    if (__builtin_expect(polls % polls_between_checks == 0, 0) &&
        !(since = check_wait(team, missing(), since)))
      return false;
  return true;
}

/* Peers may be on other GPUs, so both have system scope. */
INLINE void store_release(uint64_t *at, uint64_t value) {
  asm volatile("st.release.sys.global.u64 [%0], %1;" ::"l"(at), "l"(value) : "memory");
}

INLINE uint64_t load_acquire(const uint64_t *at) {
  uint64_t value;
  asm volatile("ld.acquire.sys.global.u64 %0, [%1];" : "=l"(value) : "l"(at) : "memory");
  return value;
}

INLINE bool await_count(const team_t &team, int peer, const uint64_t *counter, uint64_t target) {
  return await(team, [&] { return load_acquire(counter) >= target; }, [&] { return peer; });
}

/* Between this block and the same block of every peer. All its threads call it. */
class Barrier {
  const team_t &team;
  uint64_t passed;

public:
  INLINE explicit Barrier(const team_t &team)
      : team(team), passed(*static_cast<volatile uint64_t *>(&team.own->barriers[blockIdx.x])) {}

  INLINE bool pass() {
    int peer = threadIdx.x;
    bool arrived = true;
    passed++;
    __syncthreads();
    if (peer == team.rank) {
      team.own->barriers[blockIdx.x] = passed;
    } else if (peer < team.size) {
      store_release(&team.mailboxes[peer]->arrivals[blockIdx.x][team.rank], passed);
      arrived = await_count(team, peer, &team.own->arrivals[blockIdx.x][peer], passed);
    }
    return __syncthreads_and(arrived);
  }
};
