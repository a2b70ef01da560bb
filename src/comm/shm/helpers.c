#include "comm/shm/helpers.h"

#include "base/host.h"
#include "base/thread.h"
#include "base/wait.h"

#include <sched.h>
#include <stdlib.h>

enum { IDLE, OFFERED, TAKEN };

typedef struct helper {
  OWN_LINE _Atomic int state;
  part_t *part;
  const void *job;
  size_t offset, bytes;
  helpers_t *all;
  pthread_t thread;
} helper_t;

struct helpers {
  int count;
  eventcount_t first, others; /* waking many takes long, so the first helper does that */
  _Atomic bool stopping;
  helper_t each[MOST_THREADS - 1];
};

/* Does the part on offer, unless another thread has taken it. */
static bool take(helper_t *helper) {
  int offered = OFFERED;
  if (atomic_load_explicit(&helper->state, memory_order_relaxed) != OFFERED ||
      !atomic_compare_exchange_strong(&helper->state, &offered, TAKEN))
    return false;
  helper->part(helper->job, helper->offset, helper->bytes);
  atomic_store_explicit(&helper->state, IDLE, memory_order_release);
  return true;
}

/* It spins only for as long as the steps of a call lie apart, since the program's own threads want
 * the core next. An offer that it sleeps through is taken back. */
static void *help(void *context) {
  const int64_t spin_ns = 100 * MICROSECOND;
  helper_t *helper = context;
  helpers_t *all = helper->all;
  bool is_first = helper == all->each;
  while (!atomic_load(&all->stopping)) {
    for (int64_t worked_ns = clock_ns(); clock_ns() - worked_ns < spin_ns; cpu_relax()) {
      if (is_first)
        eventcount_notify(&all->others);
      if (take(helper))
        worked_ns = clock_ns();
    }
    eventcount_sleep_unless(is_first ? &all->first : &all->others, &all->stopping, SECOND - 1);
  }
  return NULL;
}

/* A virtual machine would otherwise wake them on the rank's own core, since an idle one looks busy
 * to it. Ranks that may all use the same cores each take their own run of those. */
static void give_each_a_core(const helpers_t *all, int rank) {
  cpu_set_t allowed, one;
  if (sched_getaffinity(0, sizeof allowed, &allowed) != 0)
    return;
  int threads = all->count + 1, own = sched_getcpu();
  int skipped = CPU_COUNT(&allowed) >= (rank + 1) * threads ? rank * threads : 0;
  for (int core = 0, given = 0; core < CPU_SETSIZE && given < all->count; core++) {
    if (!CPU_ISSET(core, &allowed) || skipped-- > 0 || core == own)
      continue;
    CPU_ZERO(&one);
    CPU_SET(core, &one);
    pthread_setaffinity_np(all->each[given++].thread, sizeof one, &one);
  }
}

static helpers_t *start(int count, int rank) {
  helpers_t *all = aligned_alloc(_Alignof(helpers_t), sizeof *all);
  if (!all)
    return NULL;
  *all = (helpers_t){0};
  for (; all->count < count; all->count++) {
    helper_t *helper = &all->each[all->count];
    helper->all = all;
    if (thread_start(&helper->thread, help, helper) != GALOP_OK)
      break;
  }
  give_each_a_core(all, rank);
  return all;
}

void helpers_stop(helpers_t *helpers) {
  if (!helpers)
    return;
  atomic_store(&helpers->stopping, true);
  eventcount_wake(&helpers->first);
  eventcount_wake(&helpers->others);
  for (int i = 0; i < helpers->count; i++)
    pthread_join(helpers->each[i].thread, NULL);
  free(helpers);
}

static void share(helpers_t *all, part_t *part, const void *job, size_t bytes) {
  const size_t threads = (size_t)all->count + 1, least_bytes = 8192;
  size_t each = round_up(MAX((bytes + threads - 1) / threads, least_bytes), CACHE_LINE), at = 0;
  helper_t *end = all->each;
  for (; at + each < bytes; at += each, end++) {
    end->part = part;
    end->job = job;
    end->offset = at;
    end->bytes = each;
    atomic_store_explicit(&end->state, OFFERED, memory_order_release);
  }
  eventcount_notify(&all->first);
  part(job, at, bytes - at);
  for (helper_t *helper = all->each; helper < end; helper++)
    take(helper);
  waiter_t waiter = waiter_start(NULL, false);
  for (const helper_t *helper = all->each; helper < end; helper++)
    while (atomic_load_explicit(&helper->state, memory_order_acquire) != IDLE)
      waiter_pause(&waiter);
}

void helpers_share(helpers_t **helpers, int threads, int rank, part_t *part, const void *job,
                   size_t bytes) {
  if (!*helpers) /* the rank may have been bound to fewer cores since it counted them */
    *helpers = start(MIN(threads, host_cores()) - 1, rank);
  if (*helpers)
    share(*helpers, part, job, bytes);
  else
    part(job, 0, bytes);
}
