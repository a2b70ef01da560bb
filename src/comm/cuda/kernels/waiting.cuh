/* Waiting for a peer on the GPU, with a deadline, and reporting why a wait failed. */
#pragma once

#include "formats.cuh"

INLINE uint64_t global_ns() {
  uint64_t now;
  asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(now));
  return now;
}

/* Breaks the mailbox, which ends all present and later kernels. The host hears the first cause. */
static __device__ __noinline__ void give_up(const team_t &team, uint32_t cause, Word call = 0,
                                            Word count = 0) {
  if (!atomicExch(&team.own->reported, 1)) {
    volatile report_t *report = team.report;
    report->ours[0] = team.greeting[GREETING_CALL];
    report->ours[1] = team.greeting[GREETING_COUNT];
    report->theirs[0] = call;
    report->theirs[1] = count;
    __threadfence_system();
    report->cause = cause;
  }
  atomicCAS(&team.own->broken, 0, cause);
}

INLINE uint32_t is_broken(const team_t &team) {
  return *static_cast<volatile uint32_t *>(&team.own->broken);
}

/* A peer may have broken the mailbox, so whoever skips work for that reason calls this. */
INLINE void report_break(const team_t &team) {
  give_up(team, is_broken(team));
}

/* Peers may be reading this rank's tensors, so they are warned before any poison is written. */
INLINE void break_all_mailboxes(const team_t &team, uint32_t cause) {
#pragma unroll 1
  for (int rank = 0; rank < team.size; rank++)
    if (rank != team.rank)
      *static_cast<volatile uint32_t *>(&team.mailboxes[rank]->broken) = cause;
  __threadfence_system();
  give_up(team, cause);
}

/* Gives when the wait was first checked, or 0 if it is over. */
static __device__ __noinline__ uint64_t check_wait(const team_t &team, int rank, uint64_t since) {
  volatile report_t *report = team.report;
  uint64_t now = global_ns();
  report->awaited = 1 + rank;
  uint32_t cause = report->stop;
  if (!cause && since && now - since > team.timeout_ns) {
    if (report->is_unwatched)
      cause = CAUSE(VERDICT_LATE, rank);
    else /* the GPU's clock runs on while the processes are stopped, so the host decides */
      report->overdue = CAUSE(VERDICT_LATE, rank);
  }
  if (is_broken(team))
    report_break(team);
  else if (cause)
    break_all_mailboxes(team, cause);
  else
    return since ? since : now;
  return 0;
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

  /* Fails in a broken mailbox even if the peer arrives, since poison may have been read as data. */
  INLINE bool await_arrival(int peer) const {
    const uint64_t *arrivals = &team.own->arrivals[blockIdx.x][peer];
    uint32_t broken;
    auto ready = [&] { return broken = is_broken(team), load_acquire(arrivals) >= passed; };
    return await(team, ready, [&] { return peer; }) && !broken;
  }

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
      arrived = await_arrival(peer);
    }
    return __syncthreads_and(arrived);
  }
};
