/* Requests, from the controller's side: getting and reading values, and uploading arguments. */
#include "base/value.h"
#include "session/controller.h"
#include "session/reply.h"

/* What one request sends, and where its answer goes. */
typedef struct exchange {
  int worker;
  request_t request;
  const galop_value_t *upload;
  const DLTensor *tensor; /* for a read */
  galop_value_t *value;   /* for a get, or details */
  int64_t answer;
} exchange_t;

static void post(galop_session_t *session, int worker, const request_t *request) {
  control_t *control = session->control;
  relay_t *relay = session->launcher->relay;
  if (relay && worker)
    relay_say(relay, worker, MESSAGE_REQUEST, request, sizeof *request);
  else
    control_post_request(control, worker, request, session_position(session));
}

/* Leaves the message of a refusal in this thread's. */
static galop_status_t read_refusal(const pipe_end_t *end, int worker) {
  galop_value_t message;
  const char *text = "it gave no reason";
  GALOP_TRY(pipe_read_value(end, &message));
  galop_unpack(&message, 1, "s", &text);
  galop_error_set("worker %d: %s", worker, text);
  galop_value_clear(&message);
  return GALOP_OK;
}

static galop_status_t talk(galop_session_t *session, exchange_t *exchange) {
  control_t *control = session->control;
  int worker = exchange->worker;
  transfer_t pipe;
  galop_value_t answer;
  post(session, worker, &exchange->request);
  if (exchange->upload) {
    transfer_start(&pipe, session, &control->to_worker, worker, UNTIL_UNSERVED);
    GALOP_TRY(pipe_write_value(&pipe.end, exchange->upload));
  }
  transfer_start(&pipe, session, &control->from_worker, worker, UNTIL_UNSERVED);
  GALOP_TRY(pipe_read_value(&pipe.end, &answer));
  galop_status_t status = galop_unpack(&answer, 1, "i", &exchange->answer);
  galop_value_clear(&answer);
  if (status != GALOP_OK || exchange->answer > ANSWER_READY)
    return status;
  if (exchange->answer < 0)
    return read_refusal(&pipe.end, worker);
  if (exchange->tensor)
    return pipe_read_elements(&pipe.end, exchange->tensor);
  if (!exchange->value)
    return GALOP_OK;
  if (!shares_objects(&control->settings, worker))
    return pipe_read_value(&pipe.end, exchange->value);
  *exchange->value = control->from_thread;
  control->from_thread = galop_none();
  return GALOP_OK;
}

/* Makes one request, and gives the worker's refusal as a failure. */
static galop_status_t ask(galop_session_t *session, exchange_t *exchange) {
  control_t *control = session->control;
  if (pthread_mutex_lock(&session->request_lock) != 0)
    return GALOP_FAIL(GALOP_ERR_STATE, "the session is in use by an outer call");
  galop_status_t status =
      control_serves(control, exchange->worker) ? talk(session, exchange) : session_status(session);
  if (status != GALOP_OK && atomic_load(&control->slots[exchange->worker].is_dead))
    pipe_reset(&control->from_worker); /* for the survivors' answers */
  else if (status != GALOP_OK && control_serves(control, exchange->worker)) /* it must stop too */
    status_page_raise_outside(session->page, -1, status, galop_error_message());
  pthread_mutex_unlock(&session->request_lock);
  return status == GALOP_OK && exchange->answer < 0 ? (galop_status_t)-exchange->answer : status;
}

galop_status_t session_upload(galop_session_t *session, int worker, const galop_value_t *value,
                              int64_t number) {
  /* After any failure an abandoned write may have left data in the pipe. */
  GALOP_TRY(session_status(session));
  bool all = worker == GALOP_ALL_WORKERS;
  for (int id = all ? 0 : worker; id < (all ? galop_session_workers(session) : worker + 1); id++)
    GALOP_TRY(ask(session, &(exchange_t){.worker = id,
                                         .request = {.kind = REQUEST_UPLOAD, .count = number},
                                         .upload = value}));
  return GALOP_OK;
}

/* Waits for the commands before `position`, and fails if the session has failed among them. */
static galop_status_t await_cleanly(galop_session_t *session, int worker, uint64_t position) {
  session_await_done(session, (goal_t){worker, position});
  return status_page_failed_by(session->page, position - 1) ? session_status(session) : GALOP_OK;
}

/* A death stops what has not finished, and does not spoil what has. */
static galop_status_t await_value(galop_session_t *session, int worker, uint64_t made_at) {
  galop_status_t status = await_cleanly(session, worker, made_at);
  bool has_survived = status != GALOP_OK && status_page_has_death(session->page) &&
                      !atomic_load(&session->page->outside.written) &&
                      position_of(session, worker) >= made_at;
  return has_survived ? GALOP_OK : status;
}

/* Asks until the value is ready. The worker has run the call that made it. */
static galop_status_t fetch(galop_session_t *session, const galop_ref_t *ref,
                            exchange_t *exchange) {
  request_t *request = &exchange->request;
  int worker = exchange->worker;
  request->subject = ref->operand;
  request->used_at = ref->used_at;
  request->was_taken = request->used_at != ref->made_at;
  request->issued_at = MAX(session_position(session), request->used_at);
  uint64_t reached = position_of(session, worker);
  request->reached = status_page_failed_by(session->page, reached - 1) ? ref->made_at : reached;
  wait_state_t state = {.until = UNTIL_UNSERVED};
  for (waiter_t waiter = {0};;) {
    galop_status_t status = ask(session, exchange);
    if (status != GALOP_OK && status_page_failed_by(session->page, 0))
      return session_status(session); /* the better cause */
    if (status != GALOP_OK || exchange->answer == ANSWER_READY)
      return status;
    if (exchange->answer == ANSWER_STREAM_BUSY) {
      waiter_pause(&waiter);
      GALOP_TRY(session_look_for_trouble(session, worker, &state));
      continue;
    }
    request->reached = (uint64_t)exchange->answer;
    GALOP_TRY(await_cleanly(session, worker, request->reached));
  }
}

static galop_status_t enter_for(galop_session_t *session, const galop_ref_t *ref, int worker) {
  GALOP_TRY(session_check_worker(session, worker));
  if (worker == GALOP_ALL_WORKERS)
    return GALOP_FAIL(GALOP_ERR_ARGUMENT, "name one worker to read from");
  GALOP_TRY(ref_check_has_value(session, ref));
  return session->is_asleep ? FAIL_ASLEEP() : gate_enter(session);
}

static galop_status_t get(galop_session_t *session, const galop_ref_t *ref, int worker,
                          galop_value_t *out) {
  const settings_t *settings = &session->control->settings;
  uint64_t made_at = ref->made_at;
  GALOP_TRY(await_value(session, worker, made_at));
  if (settings->mode == GALOP_MODE_PROCESS &&
      reply_read(session->control, worker, ref->operand, made_at, ref->used_at != made_at, out))
    return GALOP_OK;
  GALOP_TRY(fetch(session, ref,
                  &(exchange_t){.worker = worker, .request.kind = REQUEST_GET, .value = out}));
  if (!shares_objects(settings, worker) || value_is_plain(out))
    return GALOP_OK;
  pthread_mutex_lock(&session->lock);
  galop_status_t status = loans_add(&session->loans, out, worker);
  pthread_mutex_unlock(&session->lock);
  return status;
}

galop_status_t galop_session_get(galop_session_t *session, galop_ref_t *ref, int worker,
                                 galop_value_t *out) {
  REQUIRE(out);
  GALOP_TRY(enter_for(session, ref, worker));
  galop_value_t value = galop_none();
  galop_status_t status = session_end_wait(session, get(session, ref, worker, &value));
  gate_leave(session);
  if (status == GALOP_OK)
    *out = value;
  else
    galop_value_clear(&value);
  return status;
}

galop_status_t galop_session_read(galop_session_t *session, galop_ref_t *ref, int worker,
                                  const DLTensor *to) {
  GALOP_TRY(transfer_check_tensor(to));
  GALOP_TRY(enter_for(session, ref, worker));
  exchange_t exchange = {
      .worker = worker,
      .request = {.kind = REQUEST_READ, .dtype = to->dtype, .count = galop_tensor_count(to)},
      .tensor = to};
  galop_status_t status = await_value(session, worker, ref->made_at);
  if (status == GALOP_OK)
    status = session_end_wait(session, fetch(session, ref, &exchange));
  gate_leave(session);
  return status;
}

galop_status_t galop_session_failure_details(galop_session_t *session, galop_ref_t *ref, int worker,
                                             galop_value_t *out) {
  REQUIRE(session && out);
  GALOP_TRY(ref ? enter_for(session, ref, worker) : gate_enter(session));
  galop_value_t details = galop_none();
  exchange_t exchange = {.worker = ref ? worker : galop_session_failed_worker(session),
                         .request = {REQUEST_DETAILS, .subject = ref ? ref->operand : NO_OPERAND},
                         .value = &details};
  bool has_any = exchange.worker >= 0 && control_serves(session->control, exchange.worker);
  /* A worker raises its failure before it has left the call, and keeps the details as it does. */
  const failure_t *cause = has_any && !ref ? status_page_cause(session->page) : NULL;
  uint64_t made_at = ref ? ref->made_at : cause ? cause->position + 1 : 0;
  has_any = has_any && session_await(session, exchange.worker, made_at, UNTIL_STOPPED) == GALOP_OK;
  galop_status_t status = has_any ? ask(session, &exchange) : GALOP_OK;
  gate_leave(session);
  if (status == GALOP_OK)
    *out = details;
  return status;
}
