/* Calling functions, and Python's callables as functions. */
#include "core.h"

#include <stdlib.h>

static PyObject *call_unpacked(const galop_worker_t *worker, PyObject *callable, PyObject *args,
                               PyObject *keywords) {
  if (!worker || !galop_stream_capture(worker->stream))
    return PyObject_Call(callable, args, keywords);
  return call_package("galop._capture", "call_in_capture", "OOO", callable, args,
                      keywords ? keywords : Py_None);
}

/* `packed` is the arguments after `first`, and the keywords. */
static PyObject *call_packed(const galop_worker_t *worker, PyObject *callable, PyObject *first,
                             const galop_value_t *packed, int32_t count, PyObject *stream) {
  PyObject *pair = unpack(packed, count, stream), *rest, *keywords;
  if (!pair) {
    galop_worker_decline();
    return NULL;
  }
  PyObject *args = PyArg_ParseTuple(pair, "OO!", &rest, &PyDict_Type, &keywords)
                       ? PySequence_Concat(first, rest)
                       : NULL;
  PyObject *returned = args ? call_unpacked(worker, callable, args, keywords) : NULL;
  Py_XDECREF(args);
  Py_DECREF(pair);
  return returned;
}

static PyObject *call_with_values(const galop_worker_t *worker, PyObject *callable,
                                  const galop_value_t *args, int32_t count) {
  int32_t simple = 0;
  while (simple < count && !is_mark(&args[simple]))
    simple++;
  bool has_stream = worker && worker->device.device_type != kDLCPU;
  PyObject *stream = adopt(KIND_STREAM, has_stream ? galop_retain(worker->stream) : NULL, NULL);
  PyObject *first = stream ? from_values(args, simple, stream) : NULL;
  PyObject *returned = !first            ? NULL
                       : simple == count ? call_unpacked(worker, callable, first, NULL)
                                         : call_packed(worker, callable, first, args + simple,
                                                       count - simple, stream);
  Py_XDECREF(first);
  Py_XDECREF(stream);
  return returned;
}

static galop_status_t call_python(void *callable, const galop_value_t *args, int32_t count,
                                  galop_value_t *result) {
  if (!Py_IsInitialized())
    return GALOP_FAIL(GALOP_ERR_STATE, "Python has ended");
  const galop_worker_t *worker = NULL;
  galop_worker_current(&worker);
  PyGILState_STATE gil = PyGILState_Ensure();
  PyObject *returned = call_with_values(worker, callable, args, count);
  bool succeeded = returned && to_value(returned, result);
  Py_XDECREF(returned);
  galop_status_t status = GALOP_OK;
  if (!succeeded && !worker && PyErr_ExceptionMatches(PyExc_KeyboardInterrupt))
    status = GALOP_FAIL(GALOP_ERR_CANCELLED, "interrupted"); /* stays pending, for our caller */
  else if (!succeeded)
    status = fail_with_exception(worker);
  PyGILState_Release(gil);
  return status;
}

galop_function_t *function_of(const char *name, PyObject *callable) {
  galop_function_t *function = NULL;
  if (check(galop_function_create(name, call_python, callable, drop_python, &function)))
    Py_INCREF(callable);
  return function;
}

/* The callable of each live function from to_function, by the function's address. */
static PyObject *callables;

typedef struct entry {
  PyObject *address, *callable; /* the dictionary holds the callable */
} entry_t;

static galop_status_t call_entry(void *entry, const galop_value_t *args, int32_t count,
                                 galop_value_t *result) {
  return call_python(((entry_t *)entry)->callable, args, count, result);
}

static void drop_entry(void *context) {
  entry_t *entry = context;
  if (entry->callable && Py_IsInitialized()) {
    PyGILState_STATE gil = PyGILState_Ensure();
    PyDict_DelItem(callables, entry->address);
    Py_DECREF(entry->address);
    PyGILState_Release(gil);
  }
  free(entry);
}

static bool to_named_function(PyObject *callable, const char *name, galop_value_t *out) {
  if (!callables && !(callables = PyDict_New()))
    return false;
  entry_t *entry = calloc(1, sizeof *entry);
  if (!entry)
    return PyErr_NoMemory();
  galop_function_t *function;
  if (!check(galop_function_create(name, call_entry, entry, drop_entry, &function))) {
    free(entry);
    return false;
  }
  entry->address = PyLong_FromVoidPtr(function);
  if (!entry->address || PyDict_SetItem(callables, entry->address, callable) != 0) {
    Py_XDECREF(entry->address);
    galop_release(function);
    return false;
  }
  entry->callable = callable;
  *out = galop_object(function);
  return true;
}

bool to_function(PyObject *callable, galop_value_t *out) {
  PyObject *name = call_package("galop._function", "name_of", "(O)", callable);
  const char *text = name ? PyUnicode_AsUTF8AndSize(name, NULL) : NULL;
  bool made = text && to_named_function(callable, text, out);
  Py_XDECREF(name);
  return made;
}

PyObject *callable_of(galop_function_t *function) {
  PyObject *address = callables ? PyLong_FromVoidPtr(function) : NULL;
  PyObject *callable = address ? PyDict_GetItem(callables, address) : NULL;
  Py_XDECREF(address);
  return callable;
}

FUNCTION(function_create) {
  const char *name;
  PyObject *callable;
  PARSE("sO", &name, &callable);
  return adopt(KIND_FUNCTION, function_of(name, callable), NULL);
}

FUNCTION(function_call) {
  handle_t function = {.kind = KIND_FUNCTION};
  PyObject *tuple;
  PARSE("O&O!", to_handle, &function, &PyTuple_Type, &tuple);
  values_t values;
  galop_value_t result = galop_none();
  if (to_values(tuple, &values))
    RUN(galop_function_call(function.it, values.items, values.count, &result));
  PyObject *returned = adopt_value(&result); /* first: it may borrow from an argument */
  values_clear(&values);
  return returned;
}

FUNCTION(function_register) {
  const char *name;
  handle_t function = {.kind = KIND_FUNCTION, .optional = true};
  PARSE("sO&", &name, to_handle, &function);
  return none_if(RUN(galop_function_register(name, function.it)));
}

PyMethodDef function_functions[] = {
    ENTRY(function_create), ENTRY(function_call), ENTRY(function_register), {0}};
