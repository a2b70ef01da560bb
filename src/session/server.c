/* Requests, from the worker's side. Between commands the worker answers them itself. During a call
 * its server does, a thread that otherwise sleeps, so that no result waits for a later call. */
#include "base/object.h"
#include "base/thread.h"
#include "base/value.h"
#include "comm/recovery.h"
#include "device/device.h"
#include "session/reply.h"
#include "session/worker.h"
#include "symmetric/buffer.h"
#include "tensor/tensor.h"

/* Which later calls could change a value. */
typedef enum exposure { TO_NONE, TO_THOSE_THAT_TAKE_IT, TO_ALL } exposure_t;

/* `holders` is how many references to it are accounted for. A call that took an object other than a
 * tensor may have kept a part of it, which no count shows. */
static exposure_t exposure_of(const galop_value_t *value, uint32_t holders, bool was_taken) {
  int32_t type = value->type;
  if (type < GALOP_TYPE_OBJECT || type == GALOP_TYPE_STRING || type == GALOP_TYPE_BYTES ||
      type == GALOP_TYPE_SHAPE)
    return TO_NONE;
  if (was_taken && type != GALOP_TYPE_ARRAY && type != GALOP_TYPE_TENSOR)
    return TO_ALL;
  if (type == GALOP_TYPE_TENSOR && symmetric_holds(galop_tensor_data(value_as_tensor(value))))
    return TO_ALL; /* peers write to it, and any later call may be the barrier that awaits them */
  exposure_t exposure = type == GALOP_TYPE_ARRAY ? TO_NONE : TO_THOSE_THAT_TAKE_IT;
  const galop_array_t *array = type == GALOP_TYPE_ARRAY ? value->as.pointer : NULL;
  for (int64_t i = 0; array && i < array->size; i++) {
    exposure_t item = exposure_of(&array->items[i], 1, was_taken);
    exposure = MAX(exposure, item);
  }
  galop_tensor_t *viewed = type == GALOP_TYPE_TENSOR ? tensor_viewed(value->as.pointer) : NULL;
  if (viewed)
    exposure = exposure_of((galop_value_t[]){galop_object(viewed)}, 1, was_taken);
  uint32_t count = (uint32_t)__atomic_load_n(&value->as.object->counts, __ATOMIC_ACQUIRE);
  return exposure != TO_NONE && count > holders ? TO_ALL : exposure;
}

static bool is_on_gpu(const worker_t *worker) {
  return worker->public.device.device_type != kDLCPU;
}

/* Gives what the packer makes of a value that cannot travel. Without one, it fails as `status`. */
static galop_status_t pack(worker_t *worker, const galop_value_t *value, galop_value_t limit,
                           galop_status_t status, galop_value_t *out) {
  pthread_mutex_lock(&worker->lock);
  galop_function_t *packer = galop_retain(worker->packer);
  pthread_mutex_unlock(&worker->lock);
  if (!packer)
    return status;
  status = galop_function_call(packer, (galop_value_t[]){*value, limit}, 2, out);
  galop_release(packer);
  return status;
}

static void add_mark(worker_t *worker, uint64_t position) {
  mark_t mark = {position, NULL};
  if (stream_mark(worker->public.stream, &mark.event) != GALOP_OK)
    return;
  pthread_mutex_lock(&worker->lock);
  mark_t *oldest = &worker->marks[worker->mark_count++ % LENGTH(worker->marks)];
  galop_event_t *dropped = oldest->event;
  *oldest = mark;
  pthread_mutex_unlock(&worker->lock);
  galop_release(dropped);
}

void server_offer_result(worker_t *worker, const command_t *command) {
  control_t *control = worker->control;
  int id = worker->public.id;
  uint64_t made_at = worker->position + command->bytes;
  galop_value_t value, packed = galop_none();
  if (command->result == NO_OPERAND || register_read(worker, command->result, &value) != GALOP_OK)
    return;
  exposure_t exposure = exposure_of(&value, 1, false);
  if (exposure != TO_NONE && is_on_gpu(worker))
    add_mark(worker, made_at);
  if (control->settings.mode != GALOP_MODE_PROCESS || shares_objects(&control->settings, id) ||
      exposure == TO_ALL)
    return;
  /* The first test only spares the common case the cost of an error message. */
  if (value.type != GALOP_TYPE_OBJECT && pipe_measure(&value, &(value_size_t){0}) == GALOP_OK) {
    if (exposure == TO_NONE || !is_on_gpu(worker))
      reply_write(control, id, command->result, made_at, &value, exposure != TO_NONE);
    return;
  }
  if (pack(worker, &value, galop_int(REPLY_BYTES), GALOP_ERR_ARGUMENT, &packed) == GALOP_OK &&
      packed.type != GALOP_TYPE_NONE)
    reply_write(control, id, command->result, made_at, &packed, true);
  galop_value_clear(&packed);
}

/* Gives the earliest event that follows the commands before `position`, or NULL if none can be had
 * now. The worker has run them. */
static galop_status_t find_mark(worker_t *worker, uint64_t position, galop_event_t **out) {
  mark_t *own = &worker->server.own_mark;
  pthread_mutex_lock(&worker->lock);
  const mark_t *best = own->position >= position ? own : NULL;
  for (const mark_t *mark = worker->marks; mark < worker->marks + LENGTH(worker->marks); mark++)
    if (mark->position >= position && (!best || mark->position < best->position))
      best = mark;
  *out = best ? galop_retain(best->event) : NULL;
  pthread_mutex_unlock(&worker->lock);
  if (best)
    return GALOP_OK;
  galop_status_t status = stream_mark(worker->public.stream, out);
  if (status != GALOP_OK)
    return status == GALOP_ERR_STATE ? GALOP_OK : status; /* another library is capturing */
  galop_release(own->event);
  *own = (mark_t){position, galop_retain(*out)};
  return GALOP_OK;
}

/* Waits only briefly, since other requests and perhaps the worker's next command wait meanwhile. */
static galop_status_t stream_has_reached(worker_t *worker, uint64_t position, bool *done) {
  galop_event_t *event;
  *done = false;
  GALOP_TRY(find_mark(worker, position, &event));
  galop_status_t status = GALOP_OK;
  for (waiter_t waiter = waiter_start(NULL, true); event;)
    if ((status = galop_event_query(event, done)) != GALOP_OK || *done || waiter_pause(&waiter))
      break;
  object_discard(event);
  return status;
}

/* For a failure that is more than one request's. */
static galop_status_t stop_session(worker_t *worker, galop_status_t status) {
  char text[MESSAGE_BYTES] = "";
  text_append(text, sizeof text, "worker %d: %s", worker->public.id, galop_error_message());
  status_page_raise_outside(worker->page, worker->public.id, status, text);
  eventcount_wake(&worker->control->controller_wakeup);
  if (worker->relay)
    network_flush(worker->relay->network);
  return status;
}

/* Finds whether `value` is as the calls so far leave it. If not, changes `*answer` to say why. */
static galop_status_t check_ready(worker_t *worker, const request_t *request,
                                  const galop_value_t *value, int64_t *answer) {
  exposure_t exposure = exposure_of(value, 2, request->was_taken); /* the register, and our copy */
  uint64_t needed = exposure == TO_ALL ? request->issued_at : request->used_at;
  if (exposure == TO_NONE)
    return GALOP_OK;
  if (needed > request->reached) {
    *answer = (int64_t)needed;
    return GALOP_OK;
  }
  if (!is_on_gpu(worker))
    return GALOP_OK;
  bool done;
  galop_status_t status = stream_has_reached(worker, needed, &done);
  if (status != GALOP_OK)
    return stop_session(worker, status);
  *answer = done ? ANSWER_READY : ANSWER_STREAM_BUSY;
  comms_poll(worker->bootstrap); /* which raises what has gone wrong in the stream */
  /* Kernels do not know which call they belong to, so any failure may have stopped them. */
  const failure_t *cause = status_page_cause(worker->page);
  return cause ? GALOP_FAIL(cause->status, "%s", cause->message) : GALOP_OK;
}

/* Gives what was asked for, as it is to be sent. */
static galop_status_t look_up(worker_t *worker, const request_t *request, int64_t *answer,
                              galop_value_t *value) {
  if (request->kind == REQUEST_DETAILS && request->subject == NO_OPERAND) {
    pthread_mutex_lock(&worker->lock);
    galop_value_copy(&worker->first_details, value);
    pthread_mutex_unlock(&worker->lock);
    return GALOP_OK;
  }
  galop_status_t status = register_copy(worker, request->subject, value);
  if (request->kind == REQUEST_DETAILS) {
    if (status == GALOP_OK)
      galop_value_clear(value);
    return GALOP_OK;
  }
  GALOP_TRY(status);
  if (request->kind == REQUEST_READ)
    GALOP_TRY(worker_check_copy(value, false, request->dtype, request->count));
  GALOP_TRY(check_ready(worker, request, value, answer));
  if (*answer != ANSWER_READY || shares_objects(&worker->control->settings, worker->public.id) ||
      (status = pipe_measure(value, &(value_size_t){0})) == GALOP_OK)
    return GALOP_OK;
  galop_value_t packed;
  GALOP_TRY(pack(worker, value, galop_none(), status, &packed));
  galop_value_clear(value);
  *value = packed;
  return pipe_measure(value, &(value_size_t){0});
}

static galop_status_t check_served(void *context) {
  worker_t *worker = context;
  bool is_served =
      control_serves(worker->control, worker->public.id) && !atomic_load(&worker->control->closing);
  return is_served ? GALOP_OK : GALOP_FAIL(GALOP_ERR_CANCELLED, "a request was abandoned");
}

static galop_status_t take_upload(worker_t *worker, int64_t number) {
  worker_pipe_t pipe;
  galop_value_t value;
  worker_pipe_open(&pipe, worker, &worker->control->to_worker, check_served);
  GALOP_TRY(pipe_read_value(&pipe.end, &value));
  return upload_add(worker, number, value);
}

/* `value` is the caller's to clear. Fails only if the pipes are left in disorder. */
static galop_status_t answer(worker_t *worker, const request_t *request, galop_value_t *value) {
  control_t *control = worker->control;
  worker_pipe_t pipe;
  worker_pipe_open(&pipe, worker, &control->from_worker, check_served);
  pipe.end.stream = worker->server.stream;
  galop_value_t head = galop_int(ANSWER_READY);
  if (request->kind == REQUEST_UPLOAD) {
    GALOP_TRY(take_upload(worker, request->count));
    return pipe_write_value(&pipe.end, &head);
  }
  galop_status_t status = look_up(worker, request, &head.as.integer, value);
  if (status != GALOP_OK) {
    char message[MESSAGE_BYTES] = "";
    text_append(message, sizeof message, "%s", galop_error_message());
    head = galop_int(status > 0 ? -status : -GALOP_ERR_FUNCTION);
    GALOP_TRY(pipe_write_value(&pipe.end, &head));
    return pipe_write_value(&pipe.end, (galop_value_t[]){galop_string(message)});
  }
  if (head.as.integer != ANSWER_READY) {
    galop_value_clear(value); /* first, or the next request would find it held elsewhere */
    return pipe_write_value(&pipe.end, &head);
  }
  if (request->kind != REQUEST_READ && shares_objects(&control->settings, worker->public.id)) {
    control->from_thread = *value;
    *value = galop_none();
    return pipe_write_value(&pipe.end, &head);
  }
  GALOP_TRY(pipe_write_value(&pipe.end, &head));
  return request->kind == REQUEST_READ ? pipe_write_elements(&pipe.end, value_as_tensor(value))
                                       : pipe_write_value(&pipe.end, value);
}

void server_answer(worker_t *worker) {
  pthread_mutex_lock(&worker->server.answering);
  if (atomic_exchange(&worker->slot->has_request, false) && check_served(worker) == GALOP_OK) {
    sanitizer_acquire(&worker->page->ranks[worker->public.id].position);
    request_t request = worker->control->request;
    galop_value_t value = galop_none();
    galop_status_t status = answer(worker, &request, &value);
    if (status != GALOP_OK && control_serves(worker->control, worker->public.id))
      stop_session(worker, status);
    galop_value_clear(&value);
  }
  pthread_mutex_unlock(&worker->server.answering);
}

void server_reset(worker_t *worker) {
  pthread_mutex_lock(&worker->server.answering);
  atomic_store(&worker->slot->has_request, false);
  pthread_mutex_unlock(&worker->server.answering);
  uploads_drop(worker, INT64_MAX);
}

static void *serve_requests(void *argument) {
  worker_t *worker = argument;
  worker_slot_t *slot = worker->slot;
  const device_ops_t *ops;
  if (device_open(worker->public.device, &ops) == GALOP_OK) /* for a packer */
    ops->bind_thread(worker->public.device.device_id);
  wait_policy_t policy = {
      .timeout_ns = worker->control->settings.timeout_ns, .check = check_served, .context = worker};
  wait_policy_set(&policy);
  while (!atomic_load(&worker->server.stopping)) {
    eventcount_sleep_unless(&slot->server_wakeup, &slot->has_request, SECOND - 1);
    if (atomic_load(&slot->has_request))
      server_answer(worker);
  }
  wait_policy_set(NULL);
  return NULL;
}

galop_status_t server_start(worker_t *worker) {
  server_t *server = &worker->server;
  GALOP_TRY(galop_stream_create(worker->public.device, &server->stream));
  GALOP_TRY(thread_start(&server->thread, serve_requests, worker));
  server->is_running = true;
  return GALOP_OK;
}

void server_stop(worker_t *worker) {
  server_t *server = &worker->server;
  atomic_store(&server->stopping, true);
  atomic_store(&worker->slot->has_request, true); /* which is not answered, as the session closes */
  eventcount_wake(&worker->slot->server_wakeup);
  if (server->is_running)
    pthread_join(server->thread, NULL);
  galop_release(server->own_mark.event);
  for (size_t i = 0; i < LENGTH(worker->marks); i++)
    galop_release(worker->marks[i].event);
  galop_release(server->stream);
}
