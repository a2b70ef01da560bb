/* Waiting for another thread or process: spin, then yield, then sleep on a futex.
 *
 *   waiter_t waiter = waiter_start(wakeup, crowded);
 *   while (!ready())
 *     if (waiter_pause(&waiter))
 *       ...fail if wait_check_cancelled() does, or once waiter_elapsed(&waiter) is too long...
 *
 * Whoever makes ready() true then calls eventcount_notify. */
#ifndef GALOP_BASE_WAIT_H
#define GALOP_BASE_WAIT_H

#include "base/common.h"

#include <galop/status.h>

#include <stdatomic.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <time.h>

#define CACHE_LINE 64
/* Keeps a field clear of its neighbours' lines, which processors fetch in pairs. */
#define OWN_LINE _Alignas(2 * CACHE_LINE)

#define MICROSECOND INT64_C(1000)
#define MILLISECOND INT64_C(1000000)
#define SECOND INT64_C(1000000000)

/* May lie in memory shared between processes. The low bit says that someone sleeps on it. */
typedef struct eventcount {
  _Atomic uint32_t word;
} eventcount_t;

/* Work that only waiters do, such as polling a network. `poll` is true if anything moved. */
typedef struct poller {
  bool (*poll)(struct poller *poller);
} poller_t;

/* Measures a wait, leaving out the time that the process spent stopped. Starts zeroed. */
typedef struct stopwatch {
  int64_t read_at_ns, elapsed_ns;
} stopwatch_t;

typedef struct waiter {
  eventcount_t *wakeup; /* NULL if nobody notifies: the waiter then takes short naps */
  poller_t *poller;     /* optional; the waiter then naps too, if no eventcount wakes it sooner */
  uint32_t spins;
  uint32_t epoch;   /* the eventcount's word when it was armed, or 0 */
  bool spins_again; /* for longer, unless busy threads share the core */
  bool saves_quota; /* sleeps early if the process has a CPU quota */
  int64_t yield_ns;
  int64_t nap_ns;
  stopwatch_t stopwatch;
} waiter_t;

#define LONGEST_NAP_NS (50 * MILLISECOND)

static inline int64_t clock_ns(void) {
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  return now.tv_sec * SECOND + now.tv_nsec;
}

/* The time since the first reading. Read it after every nap: a longer gap is taken for a stop. */
static inline int64_t stopwatch_read(stopwatch_t *stopwatch) {
  int64_t now = clock_ns();
  if (stopwatch->read_at_ns)
    stopwatch->elapsed_ns += MIN(now - stopwatch->read_at_ns, LONGEST_NAP_NS + 10 * MILLISECOND);
  stopwatch->read_at_ns = now;
  return stopwatch->elapsed_ns;
}

/* What ends the waits of one thread, in whichever layer they are. A session's worker has one. */
typedef struct wait_policy {
  int64_t timeout_ns;
  galop_status_t (*check)(void *context); /* fails, with a message, if waits should be given up */
  void *context;
  _Atomic uint64_t *progress; /* optional; whoever keeps this thread's deadline watches it */
  int64_t call_timeout_ns;    /* of the present call, if that has its own; else 0 */
} wait_policy_t;

/* Lends `policy` to the calling thread. NULL removes it. */
void wait_policy_set(const wait_policy_t *policy);

/* Shows that long work on this thread is getting on. */
void wait_note_progress(void);

/* `timeout_ns`, unless that is the policy's or more, and the present call may take longer still. */
int64_t wait_extended_timeout(int64_t timeout_ns);

/* Converts a public timeout. 0 is that of the thread's policy, or else the default. */
galop_status_t timeout_to_ns(double seconds, int64_t *out);

static inline double to_seconds(int64_t ns) {
  return (double)ns / (double)SECOND;
}

/* Fails if the thread's galop_interrupt_set callback or its policy asks that waits be given up. */
galop_status_t wait_check_cancelled(void);

/* While this is false, only a timeout ends the thread's waits. That is for clean-up, which would
 * leak what it gave up waiting for. Returns the previous setting, which the caller restores. */
bool wait_set_cancellable(bool cancellable);

void eventcount_wake(eventcount_t *wakeup);

/* Sleeps for `ns` at most. Whoever sets `*done` then calls eventcount_wake. */
void eventcount_sleep_unless(eventcount_t *wakeup, const _Atomic bool *done, int64_t ns);

static inline bool eventcount_is_armed(const eventcount_t *wakeup) {
  return atomic_load_explicit(&wakeup->word, memory_order_relaxed) & 1;
}

/* There is no fence between the caller's store and this load, to keep the fast path fast. A sleeper
 * that arms the eventcount in that window misses the notification, so its first nap is a short one.
 */
static inline void eventcount_notify(eventcount_t *wakeup) {
  if (eventcount_is_armed(wakeup))
    eventcount_wake(wakeup);
}

/* If `crowded`, busy threads outnumber cores, so spinning would only delay the awaited one. */
static inline waiter_t waiter_start_polling(poller_t *poller, eventcount_t *wakeup, bool crowded) {
  return (waiter_t){.wakeup = wakeup,
                    .poller = poller,
                    .spins = crowded || poller ? 0 : 32,
                    .spins_again = !crowded && !poller,
                    .saves_quota = crowded && wakeup && !poller,
                    .yield_ns = 500 * MICROSECOND};
}

static inline waiter_t waiter_start(eventcount_t *wakeup, bool crowded) {
  return waiter_start_polling(NULL, wakeup, crowded);
}

static inline void cpu_relax(void) {
#if defined(__x86_64__)
  __builtin_ia32_pause();
#elif defined(__aarch64__)
  __asm__ volatile("isb");
#endif
}

/* Starts to fetch a line with the right to write it. On x86-64 the builtin alone would only read.
 */
static inline void prefetch_for_writing(const void *line) {
#if defined(__x86_64__)
  __asm__ volatile("prefetchw (%0)" : : "r"(line));
#else
  __builtin_prefetch(line, 1);
#endif
}

bool waiter_rest(waiter_t *waiter);

/* Passes a little time. Returns true when the wait has grown long enough to look for trouble,
 * which is then at least every 50 ms. */
static inline bool waiter_pause(waiter_t *waiter) {
  if (!waiter->spins)
    return waiter_rest(waiter);
  waiter->spins--;
  cpu_relax();
  return false;
}

/* As of the latest pause. */
static inline int64_t waiter_elapsed(const waiter_t *waiter) {
  return waiter->stopwatch.elapsed_ns;
}

#endif
