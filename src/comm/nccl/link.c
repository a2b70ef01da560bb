#include "comm/nccl/link.h"

#include "base/object.h"
#include "base/thread.h"
#include "comm/host.h"
#include "device/cuda_driver.h"

#include <stdlib.h>
#include <string.h>
#include <time.h>

enum { CLOSING_SECONDS = 4 };

typedef struct closing {
  ncclComm_t handle;
  int gpu;
  bool gently;
} closing_t;

static ncclResult_t state_of(ncclComm_t handle) {
  ncclResult_t state, asked = nccl.ncclCommGetAsyncError(handle, &state);
  return asked == ncclSuccess ? state : asked;
}

/* Lets what this rank has sent reach its peers. */
static bool finalize(ncclComm_t handle) {
  ncclResult_t state = nccl.ncclCommFinalize(handle);
  waiter_t waiter = waiter_start(NULL, true);
  for (; state == ncclInProgress && waiter_elapsed(&waiter) < CLOSING_SECONDS * SECOND / 2;
       state = state_of(handle))
    waiter_pause(&waiter);
  return state == ncclSuccess;
}

static void *close_handle(void *argument) {
  closing_t closing = *(closing_t *)argument;
  free(argument);
  cuda_scope_t scope = cuda_enter(closing.gpu);
  if (closing.gently && finalize(closing.handle))
    nccl.ncclCommDestroy(closing.handle);
  else
    nccl.ncclCommAbort(closing.handle);
  cuda_leave(&scope, CUDA_SUCCESS);
  return NULL;
}

/* One that does not end is left alone: NCCL waits for every graph that holds its work. */
static bool join_closer(nccl_link_t *link) {
  if (!link->has_closer)
    return true;
  struct timespec until;
  clock_gettime(CLOCK_REALTIME, &until);
  until.tv_sec += CLOSING_SECONDS;
  link->has_closer = false;
  bool ended = pthread_timedjoin_np(link->closer, NULL, &until) == 0;
  if (!ended)
    pthread_detach(link->closer);
  return ended;
}

/* The first reason stands. */
static void flag_abort(const nccl_link_t *link, uint64_t reason) {
  if (link->guard.page)
    atomic_compare_exchange_strong(&link->guard.page->aborted, &(uint64_t){NOT_ABORTED}, reason);
}

/* If no thread can be made, the next poll tries again. */
static void start_closing(nccl_link_t *link, bool gently) {
  if (!gently)
    flag_abort(link, ABORTED);
  closing_t *closing = link->handle ? malloc(sizeof *closing) : NULL;
  if (!closing)
    return;
  *closing = (closing_t){link->handle, link->gpu, gently};
  link->has_closer = thread_start(&link->closer, close_handle, closing) == GALOP_OK;
  if (link->has_closer)
    link->handle = NULL;
  else
    free(closing);
}

static bool misses_a_rank(const galop_comm_t *comm, uint64_t running) {
  int needs = (int)(running & NEEDS_ALL);
  for (int peer = 0; peer < comm->bootstrap->size; peer++)
    if ((needs == NEEDS_ALL || needs == 1 + peer) &&
        bootstrap_check_present(comm->bootstrap, peer) != GALOP_OK)
      return true;
  return false;
}

static void time_running_call(nccl_link_t *link) {
  uint64_t running = guard_progress(&link->guard).running;
  if (!running || running != link->running) {
    link->running = running;
    link->running_ns = link->missing_ns = 0;
    return;
  }
  link->running_ns += WATCHDOG_PERIOD_NS;
  link->missing_ns += misses_a_rank(link->comm, running) ? WATCHDOG_PERIOD_NS : 0;
}

/* NCCL notices a lost peer only over a network. One that ends having done its part leaves this
 * rank's kernel a little still to do, so it must be missed for some time. */
static void abort_if_hopeless(void *state) {
  nccl_link_t *link = state;
  if (!link->handle)
    return;
  ncclResult_t result = state_of(link->handle);
  if (result != ncclSuccess && result != ncclInProgress)
    link->error = result;
  time_running_call(link);
  if (link->running_ns > link->comm->bootstrap->timeout_ns)
    flag_abort(link, ABORTED_AT_DEADLINE);
  if (link->error || link->missing_ns > SECOND || link->guard.page->aborted ||
      watchdog_sees_failure(link->comm))
    start_closing(link, false);
}

static bool has_work(const nccl_link_t *link) {
  return link->guard.queued && guard_progress(&link->guard).finished < link->guard.queued;
}

/* Closing would cut short what is still queued, so that gets the communicator's timeout. */
static void destroy_link(void *self) {
  nccl_link_t *link = self;
  waiter_t waiter = waiter_start(NULL, true);
  while (has_work(link) && !link->guard.page->aborted &&
         waiter_elapsed(&waiter) < link->comm->bootstrap->timeout_ns)
    waiter_pause(&waiter);
  galop_release(link->watchdog);
  start_closing(link, !has_work(link));
  if (join_closer(link))
    galop_release(link->orphan);
  for (waiter = waiter_start(NULL, true); has_work(link); waiter_pause(&waiter))
    if (waiter_elapsed(&waiter) > CLOSING_SECONDS * SECOND)
      return; /* a guard that is still queued will use the region */
  galop_release(link->guard.region);
}

static nccl_link_t *new_link(const galop_comm_t *comm) {
  static const galop_class_t link_class = {"NCCL communicator", destroy_link};
  nccl_link_t *link = object_new(&link_class, sizeof *link);
  if (link)
    link->gpu = comm->device.device_id;
  return link;
}

static galop_status_t fail_slow(const galop_comm_t *comm, const char *call) {
  return GALOP_FAIL(GALOP_ERR_TIMEOUT, "%s has not finished after %.3g s", call,
                    to_seconds(comm->bootstrap->timeout_ns));
}

/* Collective. The ranks poll in step, so all hear at once if one fails. `child` may be NULL. */
static galop_status_t finish_together(galop_comm_t *comm, const nccl_link_t *link,
                                      const nccl_link_t *child, ncclResult_t state,
                                      const char *call) {
  stopwatch_t stopwatch = {0};
  for (;; nanosleep(&(struct timespec){0, 2 * MILLISECOND}, NULL)) {
    if (state == ncclSuccess || state == ncclInProgress)
      state = state_of(link->handle);
    if (state == ncclSuccess && child) {
      ncclComm_t made = __atomic_load_n(&child->handle, __ATOMIC_ACQUIRE);
      state = made ? state_of(made) : ncclInProgress;
    }
    bool pending = state == ncclInProgress, all[GALOP_MAX_RANKS];
    GALOP_TRY(bootstrap_agree(comm->bootstrap,
                              pending && stopwatch_read(&stopwatch) > comm->bootstrap->timeout_ns
                                  ? fail_slow(comm, call)
                                  : nccl_status(state, call)));
    GALOP_TRY(bootstrap_all_gather(comm->bootstrap, &pending, sizeof pending, all));
    if (!memchr(all, true, (size_t)comm->bootstrap->size))
      return GALOP_OK;
  }
}

static galop_status_t make_id(const galop_comm_t *comm, ncclUniqueId *id) {
  GALOP_TRY(nccl_open());
  return comm->bootstrap->rank ? GALOP_OK
                               : nccl_status(nccl.ncclGetUniqueId(id), "ncclGetUniqueId");
}

static galop_status_t start(galop_comm_t *comm, nccl_link_t *link) {
  galop_bootstrap_t *bootstrap = comm->bootstrap;
  ncclUniqueId id = {0};
  ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
  config.blocking = 0;
  GALOP_TRY(bootstrap_agree(bootstrap, make_id(comm, &id)));
  GALOP_TRY(bootstrap_broadcast(bootstrap, &id, sizeof id));
  cuda_scope_t scope = cuda_enter(link->gpu);
  ncclResult_t result =
      nccl.ncclCommInitRankConfig(&link->handle, bootstrap->size, id, bootstrap->rank, &config);
  cuda_leave(&scope, CUDA_SUCCESS);
  galop_status_t status = finish_together(comm, link, NULL, result, "ncclCommInitRankConfig");
  if (status != GALOP_OK)
    start_closing(link, false);
  return status;
}

static galop_status_t watch_over(galop_comm_t *comm, nccl_link_t *link) {
  link->comm = comm;
  GALOP_TRY(guard_open(comm, &link->guard));
  return bootstrap_agree(comm->bootstrap, watchdog_start(abort_if_hopeless, link, &link->watchdog));
}

galop_status_t link_open(galop_comm_t *comm, void *seed, void **state) {
  const int *twins = comm->topology.nccl_twins;
  if (!seed && twins[0] != twins[1])
    return GALOP_FAIL(GALOP_ERR_UNAVAILABLE,
                      "ranks %d and %d share a GPU, which NCCL allows only to processes with "
                      "different NCCL_HOSTID",
                      twins[0], twins[1]);
  nccl_link_t *link = new_link(comm);
  if (!link)
    return bootstrap_abort_on(comm->bootstrap, FAIL_MEMORY());
  if (seed) { /* which may outlive `comm` */
    link->handle = ((nccl_link_t *)seed)->handle;
    ((nccl_link_t *)seed)->handle = NULL;
  }
  galop_status_t status = seed ? GALOP_OK : start(comm, link);
  RETURN_OBJECT(status == GALOP_OK ? watch_over(comm, link) : status, link, state);
}

static galop_status_t split(galop_comm_t *comm, nccl_link_t *link, int color, int key,
                            void **seed) {
  if (!link->handle)
    return link_fail_aborted(comm, link);
  nccl_link_t *child = new_link(comm);
  if (!child)
    return FAIL_MEMORY();
  cuda_scope_t scope = cuda_enter(link->gpu);
  ncclResult_t result = nccl.ncclCommSplit(link->handle, color < 0 ? NCCL_SPLIT_NOCOLOR : color,
                                           key, &child->handle, NULL);
  cuda_leave(&scope, CUDA_SUCCESS);
  galop_status_t status =
      finish_together(comm, link, color < 0 ? NULL : child, result, "ncclCommSplit");
  if (status == GALOP_OK) {
    *seed = child;
    return GALOP_OK;
  }
  child->orphan = link->orphan;
  link->orphan = child;
  start_closing(link, false);
  return status;
}

galop_status_t link_split(galop_comm_t *comm, void *state, int color, int key, void **seed) {
  nccl_link_t *link = state;
  GALOP_TRY(galop_comm_sync(comm, NULL)); /* NCCL cannot split while it has work */
  watchdog_pause(link->watchdog);
  galop_status_t status = split(comm, link, color, key, seed);
  watchdog_resume(link->watchdog);
  return status;
}

/* NCCL knows a lost peer only by its address, and hears of it before the process has ended. */
static galop_status_t blame(const galop_comm_t *comm, ncclResult_t result, const char *call) {
  waiter_t waiter = waiter_start_polling(bootstrap_poller(comm->bootstrap), NULL, true);
  while (result == ncclRemoteError && waiter_elapsed(&waiter) < 3 * SECOND) {
    if (!waiter_pause(&waiter))
      continue;
    if (status_page_cause(comm->bootstrap->page))
      return bootstrap_fail_aborted(comm->bootstrap);
    for (int peer = 0; peer < comm->bootstrap->size; peer++)
      GALOP_TRY(bootstrap_check_present(comm->bootstrap, peer));
  }
  return nccl_status(result, call);
}

galop_status_t link_fail_aborted(const galop_comm_t *comm, const nccl_link_t *link) {
  if (status_page_cause(comm->bootstrap->page))
    return bootstrap_fail_aborted(comm->bootstrap);
  if (link->guard.page->aborted == ABORTED_AT_DEADLINE)
    return fail_slow(comm, "a call of NCCL");
  return blame(comm, link->error ? link->error : ncclRemoteError, "NCCL");
}

galop_status_t link_poll(galop_comm_t *comm, void *state) {
  nccl_link_t *link = state;
  if (!link->guard.page->aborted && !comm_work_may_be_stuck(comm))
    return GALOP_OK;
  watchdog_pause(link->watchdog);
  start_closing(link, false);
  watchdog_resume(link->watchdog);
  return link_fail_aborted(comm, link);
}

galop_status_t link_settle(galop_comm_t *comm, nccl_link_t *link, ncclResult_t result,
                           const char *call) {
  galop_status_t status = GALOP_OK;
  waiter_t waiter = waiter_start_polling(bootstrap_poller(comm->bootstrap), NULL, true);
  for (; result == ncclInProgress && status == GALOP_OK; result = state_of(link->handle)) {
    if (!waiter_pause(&waiter))
      continue;
    status = comm_work_may_be_stuck(comm) ? bootstrap_fail_aborted(comm->bootstrap)
                                          : wait_check_cancelled();
    if (status == GALOP_OK && waiter_elapsed(&waiter) > comm->bootstrap->timeout_ns)
      status = fail_slow(comm, call);
  }
  if (status == GALOP_OK)
    status = blame(comm, result, call);
  if (status != GALOP_OK)
    start_closing(link, false);
  return status;
}

/* An abort on any rank ends it for all. */
static galop_status_t restart_if_aborted(galop_comm_t *comm, nccl_link_t *link) {
  bool aborted = !link->handle, all[GALOP_MAX_RANKS];
  GALOP_TRY(bootstrap_all_gather(comm->bootstrap, &aborted, sizeof aborted, all));
  if (!memchr(all, true, (size_t)comm->bootstrap->size))
    return GALOP_OK;
  start_closing(link, false);
  join_closer(link);
  comm->restarts++;
  link->error = ncclSuccess;
  link->guard.page->aborted = NOT_ABORTED;
  return start(comm, link);
}

galop_status_t link_resume(galop_comm_t *comm, void *state) {
  nccl_link_t *link = state;
  watchdog_pause(link->watchdog);
  link->guard.page->ranks[link->guard.rank].running = 0; /* a failed call may have had no end */
  galop_status_t status = restart_if_aborted(comm, link);
  watchdog_resume(link->watchdog);
  return status;
}
