/* Waiting for a peer on the GPU, with a deadline, and reporting why a wait failed. */
#pragma once

#include "formats.cuh"

INLINE uint64_t global_ns() {
  uint64_t now;
  asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(now));
  return now;
}

INLINE volatile report_t *report_of(const team_t &team, int rank) {
  return team.report + (rank - team.rank);
}

/* Breaks the mailbox, which ends all present and later kernels. The host hears the first cause, and
 * the signatures of this rank and of one that disagrees. */
static __device__ __noinline__ void give_up(const team_t &team, uint32_t cause,
                                            const uint64_t *ours, Word call = 0, Word count = 0) {
  if (!atomicExch(&team.own->reported, 1)) {
    volatile report_t *report = team.report;
    report->ours[0] = ours[HEADER_CALL];
    report->ours[1] = ours[HEADER_COUNT];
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
  give_up(team, is_broken(team), team.header);
}

/* Peers may be reading this rank's tensors, so they are warned before any poison is written. */
INLINE void break_all_mailboxes(const team_t &team, uint32_t cause) {
#pragma unroll 1
  for (int rank = 0; rank < team.size; rank++)
    if (rank != team.rank)
      *static_cast<volatile uint32_t *>(&team.mailboxes[rank]->broken) = cause;
  __threadfence_system();
  give_up(team, cause, team.header);
#pragma unroll 1
  for (int rank = 0; rank < team.size; rank++)
    report_of(team, rank)->gate = 1;
}

/* The cause that the host has given this kernel to wait no more, or 0. */
INLINE uint32_t cause_to_stop(const team_t &team) {
  volatile report_t *report = team.report;
  uint32_t cause = report->stop;
  uint64_t from = report->stop_from;
  uint64_t position =
      team.position == POSITION_OF_REPLAY ? team.own->replay_position : team.position;
  return !cause && from && position >= from ? CAUSE(VERDICT_STOPPED, 0) : cause;
}

/* Gives the time that the deadline counts from, or 0 if the wait is over. */
static __device__ __noinline__ uint64_t check_wait(const team_t &team, int rank, uint64_t since) {
  volatile report_t *report = team.report;
  uint64_t now = global_ns();
  report->awaited[rank] = true;
  since = since && !report->excused[rank] ? since : now;
  if (now - since > team.timeout_ns) /* this clock runs on in a stopped job, so the host decides */
    report->overdue = CAUSE(VERDICT_LATE, rank);
  if (is_broken(team))
    report_break(team);
  else if (uint32_t cause = cause_to_stop(team))
    break_all_mailboxes(team, cause);
  else
    return since;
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

/* The last warp of every block checks the peers' headers. */
INLINE bool is_header_warp() {
  return threadIdx.x >= blockDim.x - WARP_THREADS;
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

  /* The last warp does `meanwhile`, which must succeed too. */
  template <class Task> INLINE bool pass(Task meanwhile) {
    int peer = threadIdx.x;
    bool arrived = true;
    passed++;
    __syncthreads();
    if (peer == team.rank) {
      team.own->barriers[blockIdx.x] = passed;
    } else if (peer < team.size) {
      store_release(&team.mailboxes[peer]->arrivals[blockIdx.x][team.rank], passed);
      arrived = await_arrival(peer);
    } else if (is_header_warp()) {
      arrived = meanwhile();
    }
    return __syncthreads_and(arrived);
  }

  INLINE bool pass() {
    return pass([] { return true; });
  }
};
