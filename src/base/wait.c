#include "base/wait.h"

#include "base/error.h"
#include "base/quota.h"

#include <limits.h>
#include <linux/futex.h>
#include <sched.h>
#include <sys/syscall.h>
#include <unistd.h>

static _Thread_local struct {
  const wait_policy_t *policy;
  bool (*interrupted)(void *context);
  void *context;
  bool uncancellable;
} this_thread;

void wait_policy_set(const wait_policy_t *policy) {
  this_thread.policy = policy;
}

void wait_note_progress(void) {
  if (this_thread.policy && this_thread.policy->progress)
    atomic_fetch_add(this_thread.policy->progress, 1);
}

int64_t wait_extended_timeout(int64_t timeout_ns) {
  const wait_policy_t *policy = this_thread.policy;
  return policy && timeout_ns >= policy->timeout_ns ? MAX(timeout_ns, policy->call_timeout_ns)
                                                    : timeout_ns;
}

galop_status_t timeout_to_ns(double seconds, int64_t *out) {
  const double decades = 1e9; /* keeps sums of deadlines within 64 bits */
  if (!(seconds >= 0))
    return GALOP_FAIL(GALOP_ERR_ARGUMENT, "a timeout must be positive, not %g", seconds);
  *out = (int64_t)((seconds == 0 ? GALOP_DEFAULT_TIMEOUT : MIN(seconds, decades)) * (double)SECOND);
  if (seconds == 0 && this_thread.policy)
    *out = this_thread.policy->timeout_ns;
  return GALOP_OK;
}

void galop_interrupt_set(bool (*interrupted)(void *context), void *context) {
  this_thread.interrupted = interrupted;
  this_thread.context = context;
}

galop_status_t wait_check_cancelled(void) {
  const wait_policy_t *policy = this_thread.policy;
  /* Even if the answer is ignored, since a worker's check stops the kernels that are stuck. */
  galop_status_t status = policy ? policy->check(policy->context) : GALOP_OK;
  if (this_thread.uncancellable)
    return GALOP_OK;
  if (status == GALOP_OK && this_thread.interrupted && this_thread.interrupted(this_thread.context))
    return GALOP_FAIL(GALOP_ERR_CANCELLED, "interrupted");
  return status;
}

bool wait_set_cancellable(bool cancellable) {
  bool was = !this_thread.uncancellable;
  this_thread.uncancellable = !cancellable;
  return was;
}

void eventcount_wake(eventcount_t *wakeup) {
  uint32_t word = atomic_load(&wakeup->word);
  if ((word & 1) && atomic_compare_exchange_strong(&wakeup->word, &word, word + 1))
    syscall(SYS_futex, &wakeup->word, FUTEX_WAKE, INT_MAX, NULL, NULL, 0);
}

static void sleep_on(eventcount_t *wakeup, uint32_t epoch, int64_t ns) {
  syscall(SYS_futex, &wakeup->word, FUTEX_WAIT, epoch, &(struct timespec){.tv_nsec = ns}, NULL, 0);
}

void eventcount_sleep_unless(eventcount_t *wakeup, const _Atomic bool *done, int64_t ns) {
  uint32_t epoch = atomic_fetch_or(&wakeup->word, 1) | 1;
  if (!atomic_load(done))
    sleep_on(wakeup, epoch, ns);
}

/* A yield is the quickest way to hand the core to a thread that will soon hand it back. But a busy
 * thread keeps it for a whole time slice, whereas the kernel would run a woken sleeper at once. So
 * a thread whose yields keep coming back late sleeps instead, with exponential backoff. */
typedef struct backoff {
  int64_t until_ns, period_ns;
  int64_t waits; /* that have not had to sleep at once, since the last late yield */
} backoff_t;

static _Thread_local backoff_t backoff;

#define COST_OF_SLEEP_NS (20 * MICROSECOND) /* with its wake-up, roughly */

static void note_late_yield(int64_t lost_ns, int64_t now_ns) {
  const int64_t shortest_ns = 4 * MILLISECOND, longest_ns = 256 * MILLISECOND;
  if (lost_ns < backoff.waits * 2 * COST_OF_SLEEP_NS) { /* the quick ones have paid for it */
    backoff.period_ns /= 4;
  } else {
    backoff.period_ns = MIN(MAX(4 * backoff.period_ns, shortest_ns), longest_ns);
    /* On a multiple of the period, so that all threads try again in the same time slice. */
    backoff.until_ns = (now_ns / backoff.period_ns + 1) * backoff.period_ns;
  }
  backoff.waits = 0;
}

/* Yields, or at first spins some more. False if the waiter should sleep instead. */
static bool try_yield(waiter_t *waiter) {
  const int64_t late_ns = 500 * MICROSECOND;
  int64_t began_ns = waiter->stopwatch.read_at_ns;
  if (began_ns < backoff.until_ns)
    return false;
  /* Under a CPU quota, yielding on an idle core spends the time that the awaited thread needs. */
  if (waiter->saves_quota && waiter_elapsed(waiter) > COST_OF_SLEEP_NS && cpu_quota().cores)
    return false;
  backoff.waits += !waiter_elapsed(waiter);
  if (waiter->spins_again) {
    waiter->spins_again = false;
    waiter->spins = 1024;
    return true;
  }
  sched_yield();
  int64_t now_ns = clock_ns();
  if (now_ns - began_ns > late_ns)
    note_late_yield(now_ns - began_ns, now_ns);
  return true;
}

static void sleep_once(waiter_t *waiter) {
  int64_t nap_ns = waiter_elapsed(waiter) / 32; /* oversleeps by a few percent of the wait */
  if (!waiter->wakeup) {
    nanosleep(&(struct timespec){.tv_nsec = MIN(nap_ns + 1, MILLISECOND)}, NULL);
    return;
  }
  int64_t limit_ns = waiter->poller ? MIN(nap_ns + 1, 10 * MILLISECOND) : SECOND;
  sleep_on(waiter->wakeup, waiter->epoch, MIN(waiter->nap_ns, limit_ns));
  waiter->nap_ns = MIN(waiter->nap_ns * 8, LONGEST_NAP_NS);
  if (atomic_load(&waiter->wakeup->word) != waiter->epoch)
    waiter->epoch = 0;
}

/* The caller then polls a little longer, until a store whose notification it has missed is visible.
 */
static void arm_wakeup(waiter_t *waiter) {
  waiter->epoch = atomic_fetch_or(&waiter->wakeup->word, 1) | 1;
  waiter->nap_ns = MILLISECOND;
  waiter->spins = 8;
}

bool waiter_rest(waiter_t *waiter) {
  bool moved = waiter->poller && waiter->poller->poll(waiter->poller);
  bool is_long = stopwatch_read(&waiter->stopwatch) >= waiter->yield_ns;
  if (moved || (!is_long && try_yield(waiter)))
    return is_long;
  if (waiter->wakeup && !waiter->epoch) {
    arm_wakeup(waiter);
    return is_long;
  }
  sleep_once(waiter);
  return stopwatch_read(&waiter->stopwatch) >= waiter->yield_ns;
}
