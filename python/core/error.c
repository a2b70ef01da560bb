/* Failures as exceptions, and exceptions as failures. */
#include "core.h"

#include <stdlib.h>
#include <string.h>

/* The worker that a session's failure is about, or -1. */
static int blamed_worker(galop_status_t status, const char *text, galop_session_t *session) {
  static const char prefix[] = "worker ";
  if (strncmp(text, prefix, strlen(prefix)) == 0) {
    char *end;
    long named = strtol(text + strlen(prefix), &end, 10);
    bool is_its_own = *end == ':' && status != GALOP_ERR_TIMEOUT;
    int blamed = galop_session_failed_worker(session);
    return (blamed < 0 || is_its_own) && end != text + strlen(prefix) ? (int)named : blamed;
  }
  /* The controller refuses a call with one of these, whatever failure the session has. */
  bool refused =
      status == GALOP_ERR_ARGUMENT || status == GALOP_ERR_STATE || status == GALOP_ERR_NOT_FOUND;
  return refused ? -1 : galop_session_failed_worker(session);
}

/* What the worker said of its exception, or None. */
static PyObject *details_of(const source_t *source, int worker) {
  galop_value_t details = galop_none();
  PyThreadState *thread = PyEval_SaveThread(); /* the worker may need the GIL to answer */
  if (source->ref)
    galop_session_failure_details(source->session, source->ref, worker, &details);
  if (details.type == GALOP_TYPE_NONE)
    galop_session_failure_details(source->session, NULL, worker, &details);
  PyEval_RestoreThread(thread);
  return adopt_value(&details);
}

void raise_error(galop_status_t status, const source_t *source) {
  const char *text = galop_error_message();
  PyObject *message = PyUnicode_DecodeUTF8(text, (Py_ssize_t)strlen(text), "backslashreplace");
  int worker = source && source->session ? blamed_worker(status, text, source->session) : -1;
  PyObject *details = !message     ? NULL
                      : worker < 0 ? Py_NewRef(Py_None)
                                   : details_of(source, worker);
  PyObject *error =
      details ? call_package("galop._error", "make", "OiiO", message, status, worker, details)
              : NULL;
  if (error)
    PyErr_SetObject((PyObject *)Py_TYPE(error), error);
  Py_XDECREF(error);
  Py_XDECREF(details);
  Py_XDECREF(message);
}

bool check(galop_status_t status) {
  if (status != GALOP_OK && !PyErr_Occurred())
    raise_error(status, NULL);
  return status == GALOP_OK;
}

galop_status_t fail_with_exception(bool on_worker) {
  PyObject *type, *error, *traceback, *details;
  PyErr_Fetch(&type, &error, &traceback);
  PyErr_NormalizeException(&type, &error, &traceback);
  PyObject *described = call_package("galop._error", "describe", "OOi", error,
                                     traceback ? traceback : Py_None, on_worker);
  Py_XDECREF(traceback); /* before the message is set, since dropping frames may call Galop */
  Py_XDECREF(error);
  Py_XDECREF(type);
  galop_status_t status = GALOP_ERR_FUNCTION;
  const char *message = "an exception that cannot be printed";
  galop_value_t value = galop_none();
  if (described && PyArg_ParseTuple(described, "iyO", &status, &message, &details) && on_worker &&
      to_value(details, &value))
    galop_worker_set_details(value);
  galop_value_clear(&value);
  PyErr_Clear();
  galop_error_set("%s", message);
  Py_XDECREF(described);
  return status;
}
