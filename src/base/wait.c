#include "base/wait.h"

#include "base/error.h"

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

void bell_wake(bell_t *bell) {
  uint32_t word = atomic_load(&bell->word);
  if ((word & 1) && atomic_compare_exchange_strong(&bell->word, &word, word + 1))
    syscall(SYS_futex, &bell->word, FUTEX_WAKE, INT_MAX, NULL, NULL, 0);
}

static void sleep_on(bell_t *bell, uint32_t ticket, int64_t ns) {
  syscall(SYS_futex, &bell->word, FUTEX_WAIT, ticket, &(struct timespec){.tv_nsec = ns}, NULL, 0);
}

void bell_sleep_unless(bell_t *bell, const _Atomic bool *done, int64_t ns) {
  uint32_t ticket = atomic_fetch_or(&bell->word, 1) | 1;
  if (!atomic_load(done))
    sleep_on(bell, ticket, ns);
}

bool waiter_rest(waiter_t *waiter) {
  bool moved = waiter->pump && waiter->pump->take_turn(waiter->pump);
  int64_t elapsed = stopwatch_read(&waiter->stopwatch);
  if (moved)
    return elapsed >= waiter->yield_ns;
  if (elapsed < waiter->yield_ns) {
    sched_yield();
    return false;
  }
  if (!waiter->bell) { /* oversleeps by a few percent of the wait at most */
    nanosleep(&(struct timespec){.tv_nsec = MIN(elapsed / 32, MILLISECOND)}, NULL);
    return true;
  }
  if (!waiter->ticket) { /* the caller must look once more between arming and sleeping */
    waiter->ticket = atomic_fetch_or(&waiter->bell->word, 1) | 1;
    waiter->nap_ns = MILLISECOND;
    return true;
  }
  int64_t limit_ns = waiter->pump ? MIN(elapsed / 32, 10 * MILLISECOND) : SECOND;
  sleep_on(waiter->bell, waiter->ticket, MIN(waiter->nap_ns, limit_ns));
  waiter->nap_ns = MIN(waiter->nap_ns * 8, LONGEST_NAP_NS);
  if (atomic_load(&waiter->bell->word) != waiter->ticket)
    waiter->ticket = 0;
  return true;
}
