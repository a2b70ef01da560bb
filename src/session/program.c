#include "session/program.h"

#include "base/list.h"
#include "base/object.h"
#include "base/value.h"
#include "device/device.h"

#include <stdlib.h>
#include <string.h>

enum { KEPT_GRAPHS = 8 };

/* An operand is an owned value, or a GALOP_TYPE_REF that numbers a local. */
typedef struct step {
  galop_value_t *operands; /* the function, then its arguments */
  int32_t count;
} step_t;

typedef struct local {
  galop_value_t value;
  size_t last_step; /* after which it is dropped, so that its memory can be reused */
} local_t;

typedef struct capture {
  galop_graph_t *graph;
  galop_value_t args, result;
} capture_t;

struct program {
  galop_object_t header;
  const worker_t *owner;
  size_t parameters, step_count, step_capacity;
  step_t *steps;
  galop_value_t result;
  local_t *locals;
  galop_value_t *scratch; /* as long as the longest step */
  bool as_graph, running;
  capture_t captures[KEPT_GRAPHS];
  int epoch;                   /* the worker's, when they were made */
  size_t capture_count;        /* ever made; the oldest gives way */
  galop_status_t status;       /* of the recording */
  char message[MESSAGE_BYTES]; /* if that failed */
};

static void drop_capture(capture_t *capture) {
  galop_release(capture->graph);
  galop_value_clear(&capture->result);
  galop_value_clear(&capture->args);
  capture->graph = NULL;
}

static bool is_local(const galop_value_t *operand) {
  return operand->type == GALOP_TYPE_REF;
}

static void drop_operand(galop_value_t *operand) {
  if (!is_local(operand))
    galop_value_clear(operand);
}

static void destroy_program(void *self) {
  program_t *program = self;
  for (size_t i = 0; i < KEPT_GRAPHS; i++)
    drop_capture(&program->captures[i]);
  for (size_t i = 0; i < program->step_count; i++) {
    for (int32_t j = 0; j < program->steps[i].count; j++)
      drop_operand(&program->steps[i].operands[j]);
    free(program->steps[i].operands);
  }
  drop_operand(&program->result);
  free(program->steps);
  free(program->locals);
  free(program->scratch);
}

static local_t *local_of(const program_t *program, const galop_value_t *operand) {
  return &program->locals[(operand_t)operand->as.integer & ~OPERAND_LOCAL];
}

static galop_value_t value_of(const program_t *program, const galop_value_t *operand) {
  return is_local(operand) ? local_of(program, operand)->value : *operand;
}

static galop_status_t run_step(program_t *program, worker_t *worker, size_t index) {
  const step_t *step = &program->steps[index];
  local_t *result = &program->locals[program->parameters + index];
  for (int32_t i = 0; i < step->count; i++)
    program->scratch[i] = value_of(program, &step->operands[i]);
  GALOP_TRY(
      worker_call(worker, program->scratch, program->scratch + 1, step->count - 1, &result->value));
  for (int32_t i = 0; i < step->count; i++)
    if (is_local(&step->operands[i]) && local_of(program, &step->operands[i])->last_step == index)
      galop_value_clear(&local_of(program, &step->operands[i])->value);
  if (result->last_step == index)
    galop_value_clear(&result->value);
  return GALOP_OK;
}

static galop_status_t run_steps(program_t *program, worker_t *worker, const galop_value_t *args,
                                galop_value_t *result) {
  for (size_t i = 0; i < program->parameters; i++)
    program->locals[i].value = args[i]; /* borrowed, and never cleared */
  galop_status_t status = GALOP_OK;
  for (size_t i = 0; i < program->step_count && status == GALOP_OK; i++)
    status = run_step(program, worker, i);
  galop_value_t returned = value_of(program, &program->result);
  if (status == GALOP_OK)
    status = galop_value_copy(&returned, result);
  for (size_t i = 0; i < program->step_count; i++)
    galop_value_clear(&program->locals[program->parameters + i].value);
  return status;
}

static bool same_bytes(galop_bytes_t a, galop_bytes_t b) {
  return a.size == b.size && memcmp(a.data, b.data, a.size) == 0;
}

static bool same_argument(const galop_value_t *a, const galop_value_t *b) {
  galop_bytes_t left, right;
  if ((value_as_string(a, &left) && value_as_string(b, &right)) ||
      (value_as_bytes(a, &left) && value_as_bytes(b, &right)))
    return same_bytes(left, right);
  if (a->type != GALOP_TYPE_SHAPE || b->type != GALOP_TYPE_SHAPE)
    return a->type == b->type && a->as.integer == b->as.integer;
  const galop_shape_t *x = a->as.pointer, *y = b->as.pointer;
  return x->ndim == y->ndim && memcmp(x->dims, y->dims, x->ndim * sizeof *x->dims) == 0;
}

static capture_t *find_capture(program_t *program, const galop_value_t *args) {
  for (capture_t *capture = program->captures; capture < program->captures + KEPT_GRAPHS;
       capture++) {
    const galop_array_t *kept = capture->args.as.pointer;
    size_t same = 0;
    while (kept && same < program->parameters && same_argument(&kept->items[same], &args[same]))
      same++;
    if (capture->graph && same == program->parameters)
      return capture;
  }
  return NULL;
}

static galop_status_t make_capture(program_t *program, worker_t *worker, const galop_value_t *args,
                                   capture_t *capture) {
  galop_stream_t *stream = worker->public.stream;
  drop_capture(capture);
  GALOP_TRY(galop_array_create(args, program->parameters, &capture->args));
  GALOP_TRY(galop_graph_begin(stream));
  galop_status_t status = run_steps(program, worker, args, &capture->result);
  if (status == GALOP_OK)
    return galop_graph_end(stream, &capture->graph);
  char cause[MESSAGE_BYTES] = "";
  text_append(cause, sizeof cause, "%s", galop_error_message());
  galop_graph_end(stream, &capture->graph);
  drop_capture(capture);
  return GALOP_FAIL(status, "%s", cause);
}

static galop_status_t run_as_graph(program_t *program, worker_t *worker, const galop_value_t *args,
                                   galop_value_t *result) {
  for (size_t i = 0; program->epoch != worker->public.epoch && i < KEPT_GRAPHS; i++)
    drop_capture(&program->captures[i]);
  program->epoch = worker->public.epoch;
  capture_t *capture = find_capture(program, args);
  if (!capture) {
    capture = &program->captures[program->capture_count++ % KEPT_GRAPHS];
    GALOP_TRY(make_capture(program, worker, args, capture));
  }
  GALOP_TRY(galop_graph_launch(capture->graph, worker->public.stream));
  return galop_value_copy(&capture->result, result);
}

static galop_status_t replay(void *context, const galop_value_t *args, int32_t count,
                             galop_value_t *result) {
  program_t *program = context;
  worker_t *worker;
  GALOP_TRY(worker_current(&worker));
  if (worker != program->owner || program->running)
    return GALOP_FAIL(GALOP_ERR_STATE, "a program runs only on its own worker, and not in itself");
  if ((size_t)count != program->parameters)
    return GALOP_FAIL(GALOP_ERR_ARGUMENT, "takes %zu arguments, got %d", program->parameters,
                      count);
  program->running = true;
  galop_status_t status = program->as_graph && !stream_capture(worker->public.stream)
                              ? run_as_graph(program, worker, args, result)
                              : run_steps(program, worker, args, result);
  program->running = false;
  return status;
}

galop_status_t program_begin(worker_t *worker, const command_t *command) {
  static const galop_class_t program_class = {"program", destroy_program};
  galop_release(worker->recording);
  worker->recording = object_new(&program_class, sizeof(program_t));
  if (!worker->recording)
    return FAIL_MEMORY();
  worker->recording->owner = worker;
  worker->recording->parameters = command->subject;
  return GALOP_OK;
}

static galop_status_t keep_operand(const galop_value_t *value, galop_value_t *out) {
  if (!is_local(value))
    return galop_value_copy(value, out);
  *out = *value;
  return GALOP_OK;
}

static galop_status_t keep_subject(worker_t *worker, operand_t subject, galop_value_t *out) {
  galop_value_t value = galop_scalar_(GALOP_TYPE_REF, subject);
  if (!(subject & OPERAND_LOCAL))
    GALOP_TRY(register_read(worker, subject, &value));
  return keep_operand(&value, out);
}

static galop_status_t add_step(program_t *program, worker_t *worker, const command_t *command) {
  TRY_MAKE_ROOM(program->steps, program->step_count, program->step_capacity);
  galop_value_t *operands = calloc((size_t)command->arg_count + 1, sizeof *operands);
  if (!operands)
    return FAIL_MEMORY();
  program->steps[program->step_count++] = (step_t){operands, command->arg_count + 1};
  GALOP_TRY(keep_subject(worker, command->subject, &operands[0]));
  GALOP_TRY(decode_args(worker, command));
  for (int32_t i = 0; i < command->arg_count; i++)
    GALOP_TRY(keep_operand(&worker->args[i], &operands[i + 1]));
  return GALOP_OK;
}

galop_status_t program_record(worker_t *worker, const command_t *command) {
  program_t *program = worker->recording;
  if (!program || program->status != GALOP_OK)
    return GALOP_OK; /* already reported, and the program's reference will fail too */
  program->status = add_step(program, worker, command);
  if (program->status != GALOP_OK)
    text_append(program->message, sizeof program->message, "%s", galop_error_message());
  return program->status;
}

static galop_status_t plan_locals(program_t *program) {
  int32_t longest = 1;
  program->locals = calloc(program->parameters + program->step_count + 1, sizeof(local_t));
  if (!program->locals)
    return FAIL_MEMORY();
  for (size_t i = 0; i < program->step_count; i++) {
    const step_t *step = &program->steps[i];
    program->locals[program->parameters + i].last_step = i;
    for (int32_t j = 0; j < step->count; j++)
      if (is_local(&step->operands[j]))
        local_of(program, &step->operands[j])->last_step = i;
    longest = MAX(longest, step->count);
  }
  for (size_t i = 0; i < program->parameters; i++)
    program->locals[i].last_step = SIZE_MAX;
  if (is_local(&program->result))
    local_of(program, &program->result)->last_step = SIZE_MAX;
  program->scratch = calloc((size_t)longest, sizeof(galop_value_t));
  return program->scratch ? GALOP_OK : FAIL_MEMORY();
}

static galop_status_t finish(program_t *program, worker_t *worker, const command_t *command,
                             galop_function_t **out) {
  if (!program)
    return FAIL_MEMORY();
  if (program->status != GALOP_OK)
    return GALOP_FAIL(program->status, "%s", program->message);
  if (command->subject != NO_OPERAND)
    GALOP_TRY(keep_subject(worker, command->subject, &program->result));
  GALOP_TRY(plan_locals(program));
  program->as_graph = (command->args[0].as.integer & GALOP_PROGRAM_GRAPH) &&
                      worker->public.device.device_type == kDLCUDA;
  return galop_function_create("program", replay, program, galop_release, out);
}

galop_status_t program_finish(worker_t *worker, const command_t *command, galop_value_t *out) {
  program_t *program = worker->recording;
  galop_function_t *function = NULL;
  worker->recording = NULL;
  galop_status_t status = finish(program, worker, command, &function);
  if (status != GALOP_OK)
    object_discard(program);
  *out = galop_object(function);
  return status;
}
