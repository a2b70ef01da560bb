#include "comm/request.h"

#include "base/object.h"
#include "comm/host.h"

typedef void callback_t(void *context, galop_status_t status);

enum { IS_DONE = 1, HAS_CALLBACK = 2, CALLBACK_IS_SET = 4 };

struct galop_request {
  galop_object_t header;
  _Atomic int parts;
  _Atomic unsigned state; /* whoever sets the later of IS_DONE and CALLBACK_IS_SET calls back */
  callback_t *callback;
  void *context;
  int source;
  failure_t failure;
  int comm_count;
  galop_comm_t *comms[];
};

static void destroy_request(void *self) {
  galop_request_t *request = self;
  for (int i = 0; i < request->comm_count; i++)
    galop_release(request->comms[i]);
}

galop_status_t request_create(galop_comm_t *const *comms, int count, galop_request_t **out) {
  static const galop_class_t request_class = {"request", destroy_request};
  galop_request_t *request =
      object_new(&request_class, sizeof *request + (size_t)count * sizeof(galop_comm_t *));
  if (!request)
    return FAIL_MEMORY();
  request->source = -1;
  request->comm_count = count;
  for (int i = 0; i < count; i++)
    request->comms[i] = galop_retain(comms[i]);
  *out = request_add_part(request);
  return GALOP_OK;
}

galop_request_t *request_add_part(galop_request_t *request) {
  object_retain_weak(request);
  atomic_fetch_add(&request->parts, 1);
  return request;
}

static bool is_done(const galop_request_t *request) {
  return atomic_load(&request->state) & IS_DONE;
}

static galop_status_t outcome(const galop_request_t *request) {
  const failure_t *failure = &request->failure;
  return failure_is_written(failure) ? GALOP_FAIL(failure->status, "%s", failure->message)
                                     : GALOP_OK;
}

void request_finish_part(galop_request_t *request, galop_status_t status) {
  if (status != GALOP_OK)
    failure_record(&request->failure, -1, 0, status, galop_error_message(), (label_t){""});
  if (atomic_fetch_sub(&request->parts, 1) == 1 &&
      (atomic_fetch_or(&request->state, IS_DONE) & CALLBACK_IS_SET))
    request->callback(request->context, outcome(request));
  object_release_weak(request);
}

void request_set_source(galop_request_t *request, int source) {
  request->source = source;
}

int galop_request_source(const galop_request_t *request) {
  return request && is_done(request) ? request->source : -1;
}

galop_status_t galop_request_on_done(galop_request_t *request, callback_t *callback,
                                     void *context) {
  REQUIRE(request && callback);
  for (int i = 0; i < request->comm_count && !is_done(request); i++)
    GALOP_TRY(queue_watch_events(request->comms[i]->queue, request));
  if (atomic_fetch_or(&request->state, HAS_CALLBACK) & HAS_CALLBACK)
    return GALOP_FAIL(GALOP_ERR_STATE, "the request already has a callback");
  request->callback = callback;
  request->context = context;
  if (atomic_fetch_or(&request->state, CALLBACK_IS_SET) & IS_DONE)
    callback(context, outcome(request));
  return GALOP_OK;
}

galop_status_t galop_request_test(galop_request_t *request, bool *done) {
  REQUIRE(request && done);
  galop_retain(request); /* a callback may release it */
  for (int i = 0; i < request->comm_count && !is_done(request); i++)
    queue_poll(request->comms[i]->queue);
  *done = is_done(request);
  galop_status_t status = *done ? outcome(request) : GALOP_OK;
  object_discard(request);
  return status;
}

/* The request is then soon done. */
static void cancel(const galop_request_t *request, galop_status_t status) {
  for (int i = 0; i < request->comm_count; i++)
    bootstrap_abort_on(request->comms[i]->bootstrap, status);
}

/* Does what it can of the work itself, which spares it two switches of threads. */
static void await_done(galop_request_t *request) {
  const waiter_t fresh =
      waiter_start(NULL, request->comm_count && request->comms[0]->bootstrap->root->crowded);
  bool is_cancelled = false;
  for (waiter_t waiter = fresh; !is_done(request);) {
    bool moved = false;
    for (int i = 0; i < request->comm_count; i++)
      moved |= queue_help(request->comms[i]->queue, request);
    if (moved) {
      waiter = fresh;
    } else if (waiter_pause(&waiter) && !is_cancelled) {
      galop_status_t status = wait_check_cancelled();
      if ((is_cancelled = status != GALOP_OK))
        cancel(request, status);
    }
  }
  for (int i = 0; i < request->comm_count; i++)
    bootstrap_end_wait(request->comms[i]->bootstrap);
}

galop_status_t galop_request_wait(galop_request_t *request) {
  REQUIRE(request);
  galop_retain(request); /* a callback may release it */
  await_done(request);
  galop_status_t status = outcome(request);
  object_discard(request);
  return status;
}
