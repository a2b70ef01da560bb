#include "comm/nccl/link.h"

#include "base/object.h"
#include "base/thread.h"
#include "comm/host.h"
#include "device/cuda_driver.h"
#include "device/device.h"

#include <stdlib.h>
#include <string.h>
#include <time.h>

#define ABORT_NS (4 * SECOND)  /* that an abort may take */
#define TRIAL_NS (30 * SECOND) /* that the first calls may take, once all are queued */

typedef struct closing {
  ncclComm_t handle;
  int gpu;
  int64_t patience_ns; /* for what it has sent to reach its peers; 0 aborts it */
} closing_t;

static _Atomic int closers; /* that are running */

static ncclResult_t state_of(ncclComm_t handle) {
  ncclResult_t state, asked = nccl.ncclCommGetAsyncError(handle, &state);
  return asked == ncclSuccess ? state : asked;
}

static bool finalize(ncclComm_t handle, int64_t patience_ns) {
  ncclResult_t state = nccl.ncclCommFinalize(handle);
  waiter_t waiter = waiter_start(NULL, true);
  for (; state == ncclInProgress && waiter_elapsed(&waiter) < patience_ns; state = state_of(handle))
    waiter_pause(&waiter);
  return state == ncclSuccess;
}

static void *close_handle(void *argument) {
  closing_t closing = *(closing_t *)argument;
  free(argument);
  cuda_scope_t scope = cuda_enter(closing.gpu);
  if (closing.patience_ns && finalize(closing.handle, closing.patience_ns))
    nccl.ncclCommDestroy(closing.handle);
  else
    nccl.ncclCommAbort(closing.handle);
  cuda_leave(&scope, CUDA_SUCCESS);
  closers--;
  return NULL;
}

/* Runs at exit, before NCCL's and CUDA's own handlers free what a slow closer is using. */
static void await_closers(void) {
  waiter_t waiter = waiter_start(NULL, true);
  while (closers && waiter_elapsed(&waiter) < ABORT_NS)
    waiter_pause(&waiter);
}

static void await_closers_at_exit(void) {
  atexit(await_closers);
}

/* One that does not end is left alone: NCCL waits for every graph that holds its work. */
static void join_closer(nccl_link_t *link) {
  if (!link->has_closer)
    return;
  struct timespec until;
  clock_gettime(CLOCK_REALTIME, &until);
  until.tv_sec += ABORT_NS / SECOND;
  link->has_closer = false;
  if (pthread_timedjoin_np(link->closer, NULL, &until) == 0)
    return;
  static pthread_once_t once = PTHREAD_ONCE_INIT;
  pthread_once(&once, await_closers_at_exit);
  pthread_detach(link->closer);
}

/* The first reason stands. */
static void flag_abort(const nccl_link_t *link, uint32_t reason) {
  atomic_compare_exchange_strong(&link->guard.page->aborted, &(uint32_t){NOT_ABORTED}, reason);
}

void link_abort(nccl_link_t *link) {
  flag_abort(link, ABORTED);
}

/* If no thread can be made, the watchdog tries again. */
static void start_closing(nccl_link_t *link) {
  closing_t *closing = link->handle ? malloc(sizeof *closing) : NULL;
  if (!closing)
    return;
  *closing = (closing_t){link->handle, link->comm->device.device_id,
                         link_is_aborted(link) ? 0 : link->comm->bootstrap->timeout_ns};
  closers++;
  if ((link->has_closer = thread_start(&link->closer, close_handle, closing) == GALOP_OK)) {
    link->handle = NULL;
    return;
  }
  closers--;
  free(closing);
}

/* After a failure, a rank may never launch its graph. A session's workers first finish all that
 * came before the failure. */
static bool misses_a_rank(const galop_comm_t *comm, int64_t awaits) {
  if (!bootstrap_is_in_session(comm->bootstrap) && bootstrap_has_failed(comm->bootstrap))
    return true;
  for (int peer = 0; peer < comm->bootstrap->size; peer++)
    if ((awaits == AWAITS_ALL || awaits == 1 + peer) &&
        bootstrap_check_present(comm->bootstrap, peer) != GALOP_OK)
      return true;
  return false;
}

static void time_running_call(nccl_link_t *link) {
  volatile call_log_t *log = guard_log(&link->guard);
  int64_t awaits = log->awaits;
  if (awaits == AWAITS_NONE || log->finished != link->finished) {
    link->finished = log->finished;
    link->running_ns = link->missing_ns = 0;
    return;
  }
  link->running_ns += WATCHDOG_PERIOD_NS;
  link->missing_ns += misses_a_rank(link->comm, awaits) ? WATCHDOG_PERIOD_NS : 0;
  if (link->running_ns - WATCHDOG_PERIOD_NS > log->timeout_ns)
    flag_abort(link, ABORTED_AT_DEADLINE);
}

/* NCCL notices a lost peer only over a network. One that ends having done its part leaves this
 * rank's kernel a little still to do, so it must be missed for some time. */
static void abort_if_hopeless(void *state) {
  nccl_link_t *link = state;
  if (pthread_mutex_trylock(&link->lock) != 0)
    return;
  ncclResult_t result = link->handle ? state_of(link->handle) : ncclSuccess;
  if (result != ncclSuccess && result != ncclInProgress)
    link->error = result;
  time_running_call(link);
  if (link->error || link->missing_ns > SECOND / 2 || watchdog_sees_failure(link->comm))
    link_abort(link);
  if (link_is_aborted(link))
    start_closing(link);
  pthread_mutex_unlock(&link->lock);
}

/* Closing would cut short what is still queued, so each such call gets the timeout. */
static void await_queued_calls(const nccl_link_t *link) {
  waiter_t waiter = waiter_start(NULL, true);
  for (uint64_t finished = 0; guard_has_work(&link->guard) && !link_is_aborted(link) &&
                              waiter_elapsed(&waiter) < link->comm->bootstrap->timeout_ns;
       waiter_pause(&waiter))
    if (guard_log(&link->guard)->finished != finished) {
      finished = guard_log(&link->guard)->finished;
      waiter = waiter_start(NULL, true);
    }
}

static bool uses_page(const nccl_link_t *link) {
  return guard_has_work(&link->guard) ||
         (link->trial_stream && !stream_is_idle(link->trial_stream));
}

void link_close(nccl_link_t *link) {
  await_queued_calls(link);
  galop_release(link->watchdog);
  link->watchdog = NULL;
  if (guard_has_work(&link->guard))
    link_abort(link);
  start_closing(link);
  join_closer(link);
}

static void destroy_link(void *self) {
  nccl_link_t *link = self;
  link_close(link);
  waiter_t waiter = waiter_start(NULL, true);
  while (uses_page(link) && waiter_elapsed(&waiter) < ABORT_NS)
    waiter_pause(&waiter);
  if (!uses_page(link)) /* or else a leak is the only safe course */
    galop_release(link->guard.region);
  galop_release(link->trial_stream);
  galop_release(link->replaced);
  pthread_mutex_destroy(&link->lock);
}

static galop_status_t fail_slow(const char *call, int64_t timeout_ns) {
  return GALOP_FAIL(GALOP_ERR_TIMEOUT, "%s has not finished after %.3g s", call,
                    to_seconds(timeout_ns));
}

/* Collective. The ranks poll in step, so all hear at once if one fails. Waits for the call that
 * gave `state`, and then for `stream` if there is one. */
static galop_status_t finish_together(const nccl_link_t *link, ncclResult_t state, const char *call,
                                      galop_stream_t *stream, int64_t timeout_ns) {
  galop_bootstrap_t *bootstrap = link->comm->bootstrap;
  stopwatch_t stopwatch = {0};
  for (;; nanosleep(&(struct timespec){0, 2 * MILLISECOND}, NULL)) {
    if (state == ncclSuccess || state == ncclInProgress)
      state = state_of(link->handle);
    bool pending =
        state == ncclInProgress || (state == ncclSuccess && stream && !stream_is_idle(stream));
    bool all[GALOP_MAX_RANKS];
    GALOP_TRY(bootstrap_agree(bootstrap, pending && stopwatch_read(&stopwatch) > timeout_ns
                                             ? fail_slow(call, timeout_ns)
                                             : nccl_status(state, call)));
    GALOP_TRY(bootstrap_all_gather(bootstrap, &pending, sizeof pending, all));
    if (!memchr(all, true, (size_t)bootstrap->size))
      return GALOP_OK;
  }
}

/* Collective. A call that must succeed on all ranks, and in the link's context. */
#define TOGETHER(link, name, ...)                                                                  \
  __extension__({                                                                                  \
    cuda_scope_t scope_ = cuda_enter((link)->comm->device.device_id);                              \
    ncclResult_t result_ = nccl.name(__VA_ARGS__);                                                 \
    cuda_leave(&scope_, CUDA_SUCCESS);                                                             \
    finish_together(link, result_, #name, NULL, (link)->comm->bootstrap->timeout_ns);              \
  })

/* NCCL connects at its first calls, and only then shows whether it can serve. A small allreduce
 * takes its trees, and a broadcast its rings. */
static galop_status_t run_trial(nccl_link_t *link, galop_stream_t *stream) {
  galop_bootstrap_t *bootstrap = link->comm->bootstrap;
  volatile float *data = link->guard.page->ranks[bootstrap->rank].trial;
  float *on_gpu = link->guard.on_gpu->ranks[bootstrap->rank].trial;
  data[0] = 1;
  data[1] = bootstrap->rank == 0 ? 1 : 0;
  GALOP_TRY(TOGETHER(link, ncclAllReduce, on_gpu, on_gpu, 1, ncclFloat32, ncclSum, link->handle,
                     stream->handle));
  GALOP_TRY(TOGETHER(link, ncclBroadcast, on_gpu + 1, on_gpu + 1, sizeof(float), ncclUint8, 0,
                     link->handle, stream->handle));
  GALOP_TRY(finish_together(link, ncclSuccess, "NCCL's test transfer", stream,
                            MIN(bootstrap->timeout_ns, TRIAL_NS)));
  return bootstrap_agree(
      bootstrap, data[0] == (float)bootstrap->size && data[1] == 1
                     ? GALOP_OK
                     : GALOP_FAIL(GALOP_ERR_UNAVAILABLE, "NCCL's test transfer went wrong"));
}

static galop_status_t connect_ranks(nccl_link_t *link) {
  galop_bootstrap_t *bootstrap = link->comm->bootstrap;
  ncclUniqueId id = {0};
  ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
  config.blocking = 0;
  GALOP_TRY(bootstrap_agree(
      bootstrap,
      bootstrap->rank ? GALOP_OK : nccl_status(nccl.ncclGetUniqueId(&id), "ncclGetUniqueId")));
  GALOP_TRY(bootstrap_broadcast(bootstrap, &id, sizeof id));
  GALOP_TRY(TOGETHER(link, ncclCommInitRankConfig, &link->handle, bootstrap->size, id,
                     bootstrap->rank, &config));
  return run_trial(link, link->trial_stream);
}

static galop_status_t set_up(nccl_link_t *link) {
  galop_bootstrap_t *bootstrap = link->comm->bootstrap;
  DLDevice device = link->comm->device;
  GALOP_TRY(bootstrap_agree(bootstrap, galop_stream_create(device, &link->trial_stream)));
  GALOP_TRY(guard_open(bootstrap, device, &link->guard));
  galop_status_t status = connect_ranks(link);
  if (status == GALOP_OK)
    status = bootstrap_agree(bootstrap, watchdog_start(abort_if_hopeless, link, &link->watchdog));
  if (status != GALOP_OK)
    link_abort(link);
  return status;
}

galop_status_t link_connect(const galop_comm_t *comm, nccl_link_t **out) {
  static const galop_class_t link_class = {"NCCL communicator", destroy_link};
  nccl_link_t *link = object_new(&link_class, sizeof *link);
  if (!link)
    return bootstrap_abort_on(comm->bootstrap, FAIL_MEMORY());
  link->comm = comm;
  pthread_mutex_init(&link->lock, NULL);
  RETURN_OBJECT(set_up(link), link, out);
}

/* NCCL knows a lost peer only by its address, and hears of it before the process has ended. */
static galop_status_t blame(const galop_comm_t *comm, ncclResult_t result, const char *call) {
  waiter_t waiter = waiter_start_polling(bootstrap_poller(comm->bootstrap), NULL, true);
  while (result == ncclRemoteError && waiter_elapsed(&waiter) < 3 * SECOND) {
    if (!waiter_pause(&waiter))
      continue;
    if (bootstrap_cause(comm->bootstrap))
      return bootstrap_fail_aborted(comm->bootstrap);
    for (int peer = 0; peer < comm->bootstrap->size; peer++)
      GALOP_TRY(bootstrap_check_present(comm->bootstrap, peer));
  }
  return nccl_status(result, call);
}

galop_status_t link_fail_aborted(const nccl_link_t *link) {
  if (bootstrap_cause(link->comm->bootstrap))
    return bootstrap_fail_aborted(link->comm->bootstrap);
  if (link->guard.page->aborted == ABORTED_AT_DEADLINE)
    return fail_slow("a call of NCCL", guard_log(&link->guard)->timeout_ns);
  return blame(link->comm, link->error ? link->error : ncclRemoteError, "NCCL");
}

galop_status_t link_settle(nccl_link_t *link, ncclResult_t result, const char *call,
                           int64_t timeout_ns) {
  const galop_comm_t *comm = link->comm;
  galop_status_t status = GALOP_OK;
  waiter_t waiter = waiter_start_polling(bootstrap_poller(comm->bootstrap), NULL, true);
  for (; result == ncclInProgress && status == GALOP_OK; result = state_of(link->handle)) {
    if (!waiter_pause(&waiter))
      continue;
    bool is_hopeless = link_is_aborted(link) || comm_work_may_be_stuck(comm);
    status = is_hopeless ? link_fail_aborted(link) : wait_check_cancelled();
    if (status == GALOP_OK && waiter_elapsed(&waiter) > timeout_ns)
      status = fail_slow(call, timeout_ns);
  }
  if (status == GALOP_OK)
    status = blame(comm, result, call);
  if (status != GALOP_OK)
    link_abort(link);
  return status;
}
