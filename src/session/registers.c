/* A worker's registers. */
#include "base/object.h"
#include "session/worker.h"

#include <stdlib.h>
#include <string.h>

typedef struct call_failure {
  galop_object_t header;
  failure_notes_t notes;
  char message[];
} call_failure_t;

static void destroy_failure(void *self) {
  galop_value_clear(&((call_failure_t *)self)->notes.details);
}

/* Of this thread's failure; None if there is no memory for it. */
static galop_value_t describe_failure(const failure_notes_t *notes, bool is_plain) {
  static const galop_class_t failure_class = {"failure", destroy_failure};
  static const char prefix[] = "depends on a call that failed: ";
  const char *cause = galop_error_message();
  size_t bytes = sizeof prefix + strlen(cause);
  call_failure_t *failure = object_new(&failure_class, sizeof *failure + bytes);
  if (!failure)
    return galop_none();
  is_plain |= notes->declines || strncmp(cause, prefix, strlen(prefix)) == 0;
  text_append(failure->message, bytes, "%s%s", is_plain ? "" : prefix, cause);
  failure->notes.declines = notes->declines;
  galop_value_copy(&notes->details, &failure->notes.details);
  return galop_object(failure);
}

static const cell_t *cell_at(const worker_t *worker, operand_t index) {
  static const cell_t missing = {.status = GALOP_ERR_MEMORY};
  return index < worker->register_count ? &worker->registers[index] : &missing;
}

/* Fails as the cell's call did. */
static galop_status_t fail_as(const cell_t *cell, failure_notes_t *notes) {
  const call_failure_t *failure = cell->value.as.pointer;
  if (!failure)
    return GALOP_FAIL(cell->status, "a reference is lost, since host memory ran out");
  galop_value_clear(&notes->details);
  galop_value_copy(&failure->notes.details, &notes->details);
  notes->declines = failure->notes.declines;
  return GALOP_FAIL(cell->status, "%s", failure->message);
}

galop_status_t register_read(worker_t *worker, operand_t index, galop_value_t *out) {
  const cell_t *cell = cell_at(worker, index);
  if (cell->status != GALOP_OK)
    return fail_as(cell, worker_notes(worker));
  *out = cell->value;
  return GALOP_OK;
}

galop_status_t register_copy(worker_t *worker, operand_t index, galop_value_t *out) {
  failure_notes_t notes = {0};
  pthread_mutex_lock(&worker->lock);
  const cell_t *cell = cell_at(worker, index);
  galop_status_t status =
      cell->status == GALOP_OK ? galop_value_copy(&cell->value, out) : fail_as(cell, &notes);
  pthread_mutex_unlock(&worker->lock);
  if (status != GALOP_OK)
    *out = notes.details;
  return status;
}

void register_clear(worker_t *worker, operand_t index) {
  if (index >= worker->register_count)
    return;
  cell_t *cell = &worker->registers[index];
  if (cell->value.type >= GALOP_TYPE_OBJECT)
    galop_release(cell->value.as.object);
  *cell = (cell_t){0};
}

static galop_status_t grow(worker_t *worker, operand_t index) {
  size_t count = 2 * (size_t)index + 64;
  pthread_mutex_lock(&worker->lock);
  cell_t *grown = reallocarray(worker->registers, count, sizeof *grown);
  worker->registers = grown ? grown : worker->registers;
  /* One of these may have had a result that there was no room for. */
  while (grown && worker->register_count < count)
    grown[worker->register_count++] = (cell_t){.status = GALOP_ERR_MEMORY};
  pthread_mutex_unlock(&worker->lock);
  return grown ? GALOP_OK : FAIL_MEMORY();
}

static galop_status_t make_room_for(worker_t *worker, operand_t index, galop_value_t *value) {
  if (index < worker->register_count || grow(worker, index) == GALOP_OK)
    return GALOP_OK;
  galop_value_clear(value);
  return GALOP_ERR_MEMORY;
}

galop_status_t register_write(worker_t *worker, operand_t index, galop_status_t status,
                              galop_value_t value) {
  GALOP_TRY(make_room_for(worker, index, &value));
  register_clear(worker, index);
  worker->registers[index] =
      (cell_t){status == GALOP_OK ? value : describe_failure(worker_notes(worker), false), status};
  return status;
}

galop_status_t register_replace(worker_t *worker, operand_t index, galop_value_t value) {
  GALOP_TRY(make_room_for(worker, index, &value));
  pthread_mutex_lock(&worker->lock);
  galop_value_t before = worker->registers[index].value;
  worker->registers[index] = (cell_t){value, GALOP_OK};
  pthread_mutex_unlock(&worker->lock);
  galop_value_clear(&before);
  return GALOP_OK;
}

galop_status_t registers_mark_lost(worker_t *worker, operand_t count) {
  if (count > worker->register_count)
    GALOP_TRY(grow(worker, count / 2));
  galop_error_set("a value was lost when this worker was replaced: only modules, functions and "
                  "weights from unchanged files come back, and programs that hold nothing else");
  galop_value_t failure = describe_failure(&(failure_notes_t){0}, true);
  if (!failure.as.object)
    return FAIL_MEMORY();
  for (operand_t i = FIXED_REGISTERS; i < count; i++)
    worker->registers[i] = (cell_t){galop_object(galop_retain(failure.as.object)), GALOP_ERR_STATE};
  galop_value_clear(&failure);
  return GALOP_OK;
}

galop_status_t register_lose(worker_t *worker, operand_t index) {
  galop_error_set("a value was lost when this worker was replaced: it is or holds a weight that a "
                  "call had changed in place, which its file cannot restore");
  galop_value_t failure = describe_failure(&(failure_notes_t){0}, true);
  GALOP_TRY(register_replace(worker, index, failure));
  worker->registers[index].status = GALOP_ERR_STATE;
  return GALOP_OK;
}

void free_registers(worker_t *worker) {
  for (size_t i = worker->register_count; i-- > 0;)
    register_clear(worker, (operand_t)i);
  free(worker->registers);
}
