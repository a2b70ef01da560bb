/* Recovering from a failure, and replacing the workers that did not survive it. */
#include "base/log.h"
#include "session/controller.h"
#include "session/membership.h"
#include "session/reply.h"

static galop_status_t await_all(galop_session_t *session) {
  return session_await(session, GALOP_ALL_WORKERS, session_position(session), UNTIL_HOPELESS);
}

static bool has_processes(const galop_session_t *session) {
  return session->control->settings.mode == GALOP_MODE_PROCESS;
}

static bool has_lobby(const galop_session_t *session) {
  return session->control->settings.mode == GALOP_MODE_NETWORK;
}

/* Whether a death stands that no replacement can mend. */
static bool is_doomed(const galop_session_t *session) {
  return status_page_has_death(session->page) && !has_processes(session) &&
         !(has_lobby(session) && session->page->death.rank > 0);
}

/* The old process must be gone first, since the new one needs its memory. */
static galop_status_t kill_broken_workers(galop_session_t *session) {
  wait_state_t state = session_wait_state(session, UNTIL_HOPELESS);
  for (int id = 0; id < galop_session_workers(session); id++) {
    const worker_slot_t *slot = &session->control->slots[id];
    if (!atomic_load(&slot->is_broken))
      continue;
    processes_kill(session->launcher, id);
    for (waiter_t waiter = session_waiter(session); !atomic_load(&slot->is_dead);)
      if (waiter_pause(&waiter))
        GALOP_TRY(session_look_for_trouble(session, id, &state));
  }
  return GALOP_OK;
}

static galop_status_t check_not_hopeless(const galop_session_t *session) {
  for (int id = 0; id < galop_session_workers(session); id++) {
    const failure_t *cause = status_page_cause(session->page);
    if (atomic_load(&session->control->slots[id].is_dead) &&
        session->histories[id].replacements_in_a_row >= session->max_replacements)
      return GALOP_FAIL(GALOP_ERR_PEER_LOST,
                        "worker %d keeps dying, and is given up after %d replacements in a row: %s",
                        id, session->histories[id].replacements_in_a_row,
                        cause ? cause->message : "");
  }
  return GALOP_OK;
}

/* The new worker will start at the next command. */
static void mark_start(galop_session_t *session, int id) {
  log_line(LOG_WARNING, "replacing worker %d", id);
  session->control->slots[id].start_position = session_position(session);
  session->control->slots[id].lost_registers = session->next_register;
}

static void count_replacement(galop_session_t *session, int id) {
  session->histories[id].replacements++;
  session->histories[id].replacements_in_a_row++;
  session->histories[id].is_bare = true;
}

static void prepare_for_new_process(galop_session_t *session, int id) {
  worker_slot_t *slot = &session->control->slots[id];
  mark_start(session, id);
  status_page_forget_rank(session->page, id);
  replies_forget(session->control, id);
  atomic_store(&slot->has_request, false);
  atomic_store(&slot->timeout_ns, 0);
  atomic_store(&slot->is_broken, false);
  atomic_store(&slot->is_dead, false);
  count_replacement(session, id);
}

/* Forgets the failure too. No death can be noted meanwhile, and so none is lost. */
static galop_status_t replace_dead_processes(galop_session_t *session) {
  processes_pause(session->launcher);
  galop_status_t status = check_not_hopeless(session);
  if (status == GALOP_OK) {
    for (int id = 0; id < galop_session_workers(session); id++)
      if (atomic_load(&session->control->slots[id].is_dead))
        prepare_for_new_process(session, id);
    status_page_clear(session->page);
  }
  processes_resume(session->launcher);
  return status;
}

/* Starts an epoch, which forgets the failure, unless it returns a worker that is dead. Else 0. */
static int start_epoch_unless_dead(galop_session_t *session) {
  network_t *network = session->launcher->relay->network;
  int id = galop_session_workers(session) - 1;
  pthread_mutex_lock(&network->lock);
  while (id && !atomic_load(&session->control->slots[id].is_dead))
    id--;
  if (!id)
    network_start_epoch(network);
  pthread_mutex_unlock(&network->lock);
  return id;
}

static galop_status_t replace_lost_workers(galop_session_t *session) {
  for (int id; (id = start_epoch_unless_dead(session)); count_replacement(session, id)) {
    galop_status_t status = check_not_hopeless(session);
    if (status == GALOP_OK) {
      mark_start(session, id);
      if ((status = members_replace(session->launcher->relay, id)) != GALOP_OK)
        galop_error_set("worker %d is lost, and no other has taken its place: %s", id,
                        galop_error_message());
    }
    if (status != GALOP_OK) { /* replacing another has cleared the page */
      status_page_raise_death(session->page, id, galop_error_message());
      return status;
    }
  }
  return GALOP_OK;
}

static galop_status_t forget_failure(galop_session_t *session) {
  control_t *control = session->control;
  galop_value_clear(&control->to_thread);
  galop_value_clear(&control->from_thread);
  pipe_reset(&control->to_worker);
  pipe_reset(&control->from_worker);
  session->cause = NULL;
  if (has_processes(session))
    return replace_dead_processes(session);
  if (session->launcher->relay)
    return replace_lost_workers(session);
  status_page_clear(session->page);
  return GALOP_OK;
}

/* Makes the communicators anew, and gives the new workers their values. */
static galop_status_t equip(galop_session_t *session, const galop_shape_t *bare) {
  galop_value_t epoch = galop_int(galop_session_replacements(session, GALOP_ALL_WORKERS));
  GALOP_TRY(session_run(session, ORDER_FOR_ALL(COMMAND_REJOIN, .args = &epoch, .count = 1)));
  for (size_t i = 0; session->is_traced && i < bare->ndim; i++) {
    order_t start = {.kind = COMMAND_TRACE,
                     .subject = TRACE_START,
                     .worker = (int)bare->dims[i],
                     .flags = COMMAND_IS_QUIET}; /* it may have begun in an earlier attempt */
    GALOP_TRY(session_issue(session, &start, NULL));
  }
  GALOP_TRY(journal_replay(session, bare->dims, bare->ndim));
  for (size_t i = 0; i < bare->ndim; i++)
    session->histories[bare->dims[i]].is_bare = false;
  return GALOP_OK;
}

/* The controller is the barrier between the phases. */
static galop_status_t attempt(galop_session_t *session) {
  GALOP_TRY(session_issue(session, ORDER_FOR_ALL(COMMAND_DRAIN), NULL));
  GALOP_TRY(await_all(session));
  const failure_t *cause = status_page_cause(session->page);
  if (cause && cause->position >= RING_START)
    journal_note_failure(session, cause->position);
  GALOP_TRY(kill_broken_workers(session));
  if (has_lobby(session))
    members_cut_lost(session->launcher->relay);
  GALOP_TRY(forget_failure(session));

  int64_t ids[GALOP_MAX_RANKS];
  galop_shape_t bare = {{.type = GALOP_TYPE_SHAPE}, ids, 0};
  for (int id = 0; id < galop_session_workers(session); id++)
    if (session->histories[id].is_bare)
      ids[bare.ndim++] = id;
  galop_value_t list = galop_object(&bare);
  galop_status_t status =
      session_run(session, ORDER_FOR_ALL(COMMAND_RESET, .args = &list, .count = bare.ndim > 0));
  if (status == GALOP_OK) {
    session->is_asleep = false;
    status = session_run(session, ORDER_FOR_ALL(COMMAND_RESUME));
  }
  if (status == GALOP_OK && bare.ndim)
    status = equip(session, &bare);
  if (status != GALOP_OK && bare.ndim) /* no call may run on a worker that is not equipped */
    status_page_raise_outside(session->page, -1, status, galop_error_message());
  return status;
}

static bool is_worth_repeating(galop_session_t *session, galop_status_t status) {
  return status == GALOP_ERR_PEER_LOST && status_page_has_death(session->page) &&
         !is_doomed(session) && check_not_hopeless(session) == GALOP_OK;
}

galop_status_t galop_session_recover(galop_session_t *session) {
  GALOP_TRY(session_check_can_wait(session, GALOP_ALL_WORKERS));
  GALOP_TRY(gate_check(session));
  if (is_doomed(session))
    return session_status(session);
  if (has_lobby(session))
    members_cut_lost(session->launcher->relay);
  unsigned cancels = atomic_load(&session->cancels);
  GALOP_TRY(await_all(session));
  gate_enter_alone(session);
  if (atomic_exchange(&session->has_served, false))
    for (int id = 0; id < galop_session_workers(session); id++)
      session->histories[id].replacements_in_a_row = 0;
  galop_status_t status;
  shipping_set_recovering(session->launcher->relay, true);
  do
    status = attempt(session);
  while (is_worth_repeating(session, status) && atomic_load(&session->cancels) == cancels);
  shipping_set_recovering(session->launcher->relay, false);
  gate_leave(session);
  return status;
}

int galop_session_replacements(galop_session_t *session, int worker) {
  int count = 0;
  for (int id = 0; session && id < galop_session_workers(session); id++)
    count += worker == GALOP_ALL_WORKERS || worker == id ? session->histories[id].replacements : 0;
  return count;
}
