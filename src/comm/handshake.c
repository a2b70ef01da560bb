#include "comm/handshake.h"

#include "base/object.h"
#include "comm/queue.h"
#include "comm/request.h"
#include "device/device.h"

#include <stdlib.h>

#define TAG_NOTE (TAG_SIGNAL - 1)

/* Each transfer has tags of its own, so its messages need keep no order with another's. */
static int32_t new_tag(void) {
  static _Atomic uint32_t count;
  return TAG_NOTE - 1 - 2 * (int32_t)(atomic_fetch_add(&count, 1) % (1 << 29));
}

static bool sends(const task_t *task) {
  return task->call.signature.operation == OP_SEND;
}

static void pass_note(task_t *task, int peer, int tag, bool outgoing) {
  note_t *note = &task->handshake.note;
  signature_t signature =
      signature_make(outgoing ? OP_SEND : OP_RECV, 0, 0, peer, GALOP_UINT8, sizeof *note);
  task->transfer =
      (host_transfer_t){signature, peer, tag, (char *)note, sizeof *note, .sends = outgoing};
}

static void begin(task_t *task, note_t *result) {
  task->handshake = (handshake_t){
      HANDSHAKE_NOTE, {task->call.signature, new_tag(), !result}, result, task->transfer};
  pass_note(task, task->call.signature.root, TAG_NOTE, sends(task));
}

void handshake_begin(task_t *task) {
  begin(task, NULL);
}

galop_status_t handshake_continue(task_t *task, bool *goes_on) {
  handshake_t *self = &task->handshake;
  int peer = task->transfer.peer;
  bool is_first = self->step == HANDSHAKE_NOTE;
  if (is_first && !sends(task))
    GALOP_TRY(check_sent(task->comm->bootstrap->rank, &task->call.signature, peer,
                         &self->note.signature));
  bool needs_reply = is_first && !self->note.is_staged; /* the receiver has yet to choose */
  self->step = needs_reply ? HANDSHAKE_REPLY : HANDSHAKE_OVER;
  *goes_on = needs_reply || !self->result;
  if (needs_reply) {
    self->note.is_staged = !self->result;
    pass_note(task, peer, self->note.tag - 1, !sends(task));
  } else if (self->result) {
    *self->result = self->note;
  } else {
    task->transfer = self->data;
    task->transfer.peer = peer;
    task->transfer.tag = self->note.tag;
  }
  return GALOP_OK;
}

/* Sets the transfer of one task, for a call whose handshake gives, or has given, `note`. */
typedef galop_status_t prepare_t(task_t *task, note_t *note);

static galop_status_t prepare_handshake(task_t *task, note_t *note) {
  begin(task, note);
  return GALOP_OK;
}

static galop_status_t prepare_staging(task_t *task, note_t *note) {
  task->transfer = host_transfer_of(&task->call);
  task->transfer.tag = note->tag;
  GALOP_TRY(task_stage(task));
  return stream_mark(task->call.stream, &task->event);
}

static galop_status_t prepare_launch_notice(task_t *task, note_t *note) {
  pass_note(task, task->call.signature.root, note->tag - !sends(task), true);
  return GALOP_OK;
}

static galop_status_t prepare_to_await_launch(task_t *task, note_t *note) {
  pass_note(task, task->call.signature.root, note->tag - sends(task), false);
  return GALOP_OK;
}

static galop_status_t start(galop_comm_t *comm, galop_request_t *request, const collective_t *call,
                            prepare_t *prepare, note_t *note) {
  task_t *task = task_new(comm);
  if (!task)
    return FAIL_MEMORY();
  task->kind = TASK_MATCHED;
  task->call = *call;
  galop_retain(call->stream);
  galop_status_t status = prepare(task, note);
  if (status != GALOP_OK) {
    task_free(task);
    return status;
  }
  task->request = request_add_part(request);
  queue_add(comm->queue, task);
  return GALOP_OK;
}

/* Waits for all that was started for `request`. A failure in `status` cuts that short. */
static galop_status_t finish(galop_comm_t *comm, galop_request_t *request, galop_status_t status) {
  request_finish_part(request, bootstrap_abort_on(comm->bootstrap, status));
  status = galop_request_wait(request);
  object_discard(request);
  return status;
}

static galop_status_t shake_hands(galop_comm_t *comm, const collective_t *calls, note_t *notes,
                                  int count) {
  galop_request_t *request;
  galop_status_t status = GALOP_OK;
  GALOP_TRY(request_create(&comm, 1, &request));
  for (int i = 0; i < count && status == GALOP_OK; i++)
    status = start(comm, request, &calls[i], prepare_handshake, &notes[i]);
  return finish(comm, request, status);
}

static galop_status_t carry(galop_comm_t *comm, const engine_t *engine, galop_request_t *request,
                            collective_t *calls, note_t *notes, int count) {
  int direct = 0;
  for (int i = 0; i < count; i++) {
    if (notes[i].is_staged) {
      GALOP_TRY(start(comm, request, &calls[i], prepare_staging, &notes[i]));
    } else {
      notes[direct] = notes[i];
      calls[direct++] = calls[i];
    }
  }
  if (direct < count)
    queue_start(comm->queue, false, direct);
  if (direct)
    GALOP_TRY(engine->backend->post(comm, engine->state, calls, direct));
  /* A thread's next driver call may wait for its kernel, and hold up its peers' launches. */
  for (int i = 0; i < direct && comm->topology.shares_process; i++) {
    GALOP_TRY(start(comm, request, &calls[i], prepare_launch_notice, &notes[i]));
    GALOP_TRY(start(comm, request, &calls[i], prepare_to_await_launch, &notes[i]));
  }
  return GALOP_OK;
}

galop_status_t handshake_and_post(galop_comm_t *comm, const engine_t *engine, collective_t *calls,
                                  int count) {
  if (stream_capture_id(calls->stream)) /* and so is the other end */
    return engine->backend->post(comm, engine->state, calls, count);
  galop_request_t *request;
  note_t *notes = calloc((size_t)count, sizeof *notes);
  galop_status_t status = notes ? shake_hands(comm, calls, notes, count) : FAIL_MEMORY();
  if (status == GALOP_OK && (status = request_create(&comm, 1, &request)) == GALOP_OK)
    status = finish(comm, request, carry(comm, engine, request, calls, notes, count));
  free(notes);
  return status;
}
