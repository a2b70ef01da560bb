#include "base/wait.h"

#include "base/error.h"

#include <limits.h>
#include <linux/futex.h>
#include <sched.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

int64_t clock_ns(void) {
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  return now.tv_sec * SECOND + now.tv_nsec;
}

galop_status_t timeout_to_ns(double seconds, int64_t *out) {
  const double decades = 1e9; /* keeps sums of deadlines within 64 bits */
  if (!(seconds >= 0))
    return GALOP_FAIL(GALOP_ERR_ARGUMENT, "a timeout must be positive, not %g", seconds);
  *out = (int64_t)((seconds == 0 ? GALOP_DEFAULT_TIMEOUT : MIN(seconds, decades)) * (double)SECOND);
  return GALOP_OK;
}

static _Thread_local struct {
  bool (*interrupted)(void *context);
  void *context;
} interrupt;

void galop_interrupt_set(bool (*interrupted)(void *context), void *context) {
  interrupt.interrupted = interrupted;
  interrupt.context = context;
}

bool wait_is_interrupted(void) {
  return interrupt.interrupted && interrupt.interrupted(interrupt.context);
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
  int64_t now = clock_ns();
  if (!waiter->started_ns)
    waiter->started_ns = now;
  int64_t elapsed = now - waiter->started_ns;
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
  waiter->nap_ns = MIN(waiter->nap_ns * 8, 50 * MILLISECOND);
  if (atomic_load(&waiter->bell->word) != waiter->ticket)
    waiter->ticket = 0;
  return true;
}
