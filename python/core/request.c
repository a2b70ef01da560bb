/* Posting operations, and their requests. */
#include "core.h"

#include <fenv.h>

/* Whatever this thread's floating-point mode. */
static float nearest_float(double value) {
  fenv_t callers;
  volatile double from = value;
  fegetenv(&callers);
  fesetenv(FE_DFL_ENV);
  volatile float to = (float)from;
  fesetenv(&callers);
  return to;
}

/* What an operation holds while it is being posted. */
typedef struct held {
  object_t *claimed; /* its communicator, unless an earlier operation has the same */
  galop_value_t counts, recv_counts;
  DLTensor scale; /* if that is given as a number */
  union {
    int64_t integer;
    double real;
  } number;
} held_t;

static bool to_scale(PyObject *given, held_t *own, galop_op_t *op) {
  if (given == Py_None || !PyNumber_Check(given))
    return to_input(given, &op->scale);
  bool is_integer = PyIndex_Check(given) && op->send &&
                    (op->send->dtype.code == kDLInt || op->send->dtype.code == kDLUInt);
  if (is_integer)
    own->number.integer = PyLong_AsLongLong(given);
  else
    own->number.real = PyFloat_AsDouble(given);
  own->scale =
      (DLTensor){&own->number, {kDLCPU, 0}, .dtype = is_integer ? GALOP_INT64 : GALOP_FLOAT64};
  op->scale = &own->scale;
  return !PyErr_Occurred();
}

static bool claim(object_t *comm, held_t *all, held_t *own) {
  for (const held_t *earlier = all; earlier < own; earlier++)
    if (earlier->claimed == comm)
      return true;
  if (comm->busy)
    return check(GALOP_FAIL(GALOP_ERR_STATE,
                            "the communicator is in use by another thread or an outer call"));
  comm->busy = true;
  own->claimed = comm;
  return true;
}

static bool to_op(PyObject *tuple, held_t *all, held_t *own, galop_op_t *op) {
  handle_t comm = {.kind = KIND_COMMUNICATOR}, stream = {.kind = KIND_STREAM, .optional = true};
  PyObject *scale, *counts, *recv_counts;
  int kind, reduction;
  double epsilon;
  *op = (galop_op_t){.struct_size = sizeof *op};
  if (!PyArg_ParseTuple(tuple, "O&O&O&O&O&O&OiiiiOOd", to_handle, &comm, to_handle, &stream,
                        to_input, &op->send, to_output, &op->recv, to_output, &op->residual,
                        to_input, &op->weight, &scale, &kind, &reduction, &op->root, &op->tag,
                        &counts, &recv_counts, &epsilon))
    return false;
  int size = galop_comm_size(comm.it);
  if (!to_scale(scale, own, op) || !claim(comm.object, all, own) ||
      !to_list_for_each(counts, size, "counts", "ranks", &own->counts) ||
      !to_list_for_each(recv_counts, size, "counts", "ranks", &own->recv_counts))
    return false;
  op->comm = comm.it;
  op->stream = stream.it;
  op->kind = (galop_op_kind_t)kind;
  op->reduction = (galop_reduction_t)reduction;
  op->counts = dims_of(own->counts);
  op->recv_counts = dims_of(own->recv_counts);
  op->epsilon = op->weight ? nearest_float(epsilon) : 0;
  return true;
}

/* With a loan, which the request then owns, it does not wait. */
FUNCTION(comm_post) {
  PyObject *list, *loan;
  double timeout;
  PARSE("O!dO", &PyList_Type, &list, &timeout, &loan);
  int count = (int)PyList_Size(list), ready = 0;
  galop_op_t *ops = PyMem_Malloc((size_t)count * sizeof *ops);
  held_t *held = PyMem_Calloc((size_t)count, sizeof *held);
  galop_request_t *request = NULL;
  if (!ops || !held)
    PyErr_NoMemory();
  while (ops && held && ready < count &&
         to_op(PyList_GetItem(list, ready), held, &held[ready], &ops[ready]))
    ready++;
  if (!PyErr_Occurred())
    WAIT(NULL, galop_comm_post(ops, count, timeout, loan == Py_None ? NULL : &request));
  for (int i = 0; held && i < count; i++) {
    if (held[i].claimed)
      held[i].claimed->busy = false;
    galop_value_clear(&held[i].counts);
    galop_value_clear(&held[i].recv_counts);
  }
  PyMem_Free(held);
  PyMem_Free(ops);
  if (request &&
      PyErr_Occurred()) /* from a signal handler; the operations still need their arrays */
    Py_INCREF(loan);
  return adopt(KIND_REQUEST, request, loan);
}

/* The exception that stands for `status`, or None. */
static PyObject *from_outcome(galop_status_t status) {
  if (check(status))
    Py_RETURN_NONE;
  PyObject *type, *error, *traceback;
  PyErr_Fetch(&type, &error, &traceback);
  PyErr_NormalizeException(&type, &error, &traceback);
  Py_XDECREF(type);
  Py_XDECREF(traceback);
  return error;
}

FUNCTION(request_wait) {
  handle_t request = {.kind = KIND_REQUEST};
  galop_status_t status = GALOP_OK;
  PARSE("O&", to_handle, &request);
  return WAIT(NULL, (status = galop_request_wait(request.it), GALOP_OK)) ? from_outcome(status)
                                                                         : NULL;
}

/* False if it is not done. */
FUNCTION(request_test) {
  handle_t request = {.kind = KIND_REQUEST};
  galop_status_t status = GALOP_OK;
  bool done = false;
  PARSE("O&", to_handle, &request);
  if (!RUN((status = galop_request_test(request.it, &done), GALOP_OK)))
    return NULL;
  return done ? from_outcome(status) : Py_NewRef(Py_False);
}

static void call_back(void *callable, galop_status_t status) {
  if (!Py_IsInitialized())
    return;
  PyGILState_STATE gil = PyGILState_Ensure();
  PyObject *type, *pending, *traceback; /* of the call that this thread is in */
  PyErr_Fetch(&type, &pending, &traceback);
  PyObject *outcome = from_outcome(status);
  PyObject *returned = outcome ? PyObject_CallFunctionObjArgs(callable, outcome, NULL) : NULL;
  if (!returned)
    PyErr_WriteUnraisable(callable);
  Py_XDECREF(returned);
  Py_XDECREF(outcome);
  Py_DECREF((PyObject *)callable);
  PyErr_Restore(type, pending, traceback);
  PyGILState_Release(gil);
}

FUNCTION(request_on_done) {
  handle_t request = {.kind = KIND_REQUEST};
  PyObject *callable;
  PARSE("O&O", to_handle, &request, &callable);
  Py_INCREF(callable); /* even on failure, since it may hold arrays that are in use */
  return none_if(RUN(galop_request_on_done(request.it, call_back, callable)));
}

FUNCTION(request_source) {
  handle_t request = {.kind = KIND_REQUEST};
  PARSE("O&", to_handle, &request);
  return PyLong_FromLong(galop_request_source(request.it));
}

PyMethodDef request_functions[] = {ENTRY(comm_post),      ENTRY(request_wait),
                                   ENTRY(request_test),   ENTRY(request_on_done),
                                   ENTRY(request_source), {0}};
