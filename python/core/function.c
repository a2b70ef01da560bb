/* Calling functions, and Python's callables as functions. */
#include "core.h"

/* Turns the pending exception into a status. The package has made it a galop.Error if it could. */
static galop_status_t fail_with_exception(void) {
  PyObject *type, *error, *traceback;
  PyErr_Fetch(&type, &error, &traceback);
  PyErr_NormalizeException(&type, &error, &traceback);
  PyObject *code = is_instance(error, KIND_ERROR) ? PyObject_GetAttrString(error, "code") : NULL;
  long number = code ? PyLong_AsLong(code) : 0; /* an attribute, so it may be anything */
  galop_status_t status = number > GALOP_OK && number <= GALOP_ERR_PEER_LOST
                              ? (galop_status_t)number
                              : GALOP_ERR_FUNCTION;
  PyErr_Clear();
  PyObject *text = code ? PyObject_Str(error) : PyObject_Repr(error);
  PyObject *bytes = text ? PyUnicode_AsEncodedString(text, "utf-8", "backslashreplace") : NULL;
  PyErr_Clear();
  Py_XDECREF(traceback); /* before the message is set, since dropping frames may call Galop */
  Py_XDECREF(error);
  Py_XDECREF(type);
  galop_error_set("%s", bytes ? PyBytes_AsString(bytes) : "an exception that cannot be printed");
  Py_XDECREF(bytes);
  Py_XDECREF(text);
  Py_XDECREF(code);
  return status;
}

static PyObject *from_arguments(const galop_value_t *args, int32_t count,
                                const galop_worker_t *worker) {
  bool has_stream = worker && worker->device.device_type != kDLCPU;
  PyObject *stream = adopt(KIND_STREAM, has_stream ? galop_retain(worker->stream) : NULL, NULL);
  PyObject *tuple = stream ? PyTuple_New(count) : NULL;
  for (int32_t i = 0; tuple && i < count; i++) {
    PyObject *item = from_value(&args[i], stream);
    if (!item || PyTuple_SetItem(tuple, i, item) != 0)
      Py_CLEAR(tuple);
  }
  Py_XDECREF(stream);
  return tuple;
}

static PyObject *call_in_capture(PyObject *callable, PyObject *arguments) {
  PyObject *package = PyImport_ImportModule("galop._capture");
  PyObject *returned =
      package ? PyObject_CallMethod(package, "call_in_capture", "OO", callable, arguments) : NULL;
  Py_XDECREF(package);
  return returned;
}

static galop_status_t call_python(void *callable, const galop_value_t *args, int32_t count,
                                  galop_value_t *result) {
  if (!Py_IsInitialized())
    return GALOP_FAIL(GALOP_ERR_STATE, "Python has ended");
  const galop_worker_t *worker = NULL;
  galop_worker_current(&worker);
  PyGILState_STATE gil = PyGILState_Ensure();
  PyObject *arguments = from_arguments(args, count, worker);
  bool is_captured = worker && galop_stream_capture(worker->stream);
  PyObject *returned = !arguments    ? NULL
                       : is_captured ? call_in_capture(callable, arguments)
                                     : PyObject_CallObject(callable, arguments);
  bool succeeded = returned && to_value(returned, result);
  Py_XDECREF(returned);
  Py_XDECREF(arguments);
  galop_status_t status = GALOP_OK;
  if (!succeeded && !worker && PyErr_ExceptionMatches(PyExc_KeyboardInterrupt))
    status = GALOP_FAIL(GALOP_ERR_CANCELLED, "interrupted"); /* stays pending, for our caller */
  else if (!succeeded)
    status = fail_with_exception();
  PyGILState_Release(gil);
  return status;
}

static void drop_python(void *callable) {
  if (!Py_IsInitialized())
    return;
  PyGILState_STATE gil = PyGILState_Ensure();
  Py_DECREF((PyObject *)callable);
  PyGILState_Release(gil);
}

galop_function_t *function_of(const char *name, PyObject *callable) {
  galop_function_t *function = NULL;
  if (check(galop_function_create(name, call_python, callable, drop_python, &function)))
    Py_INCREF(callable);
  return function;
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
