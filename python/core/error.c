/* Failures as exceptions. */
#include "core.h"

#include <string.h>

void raise_error(galop_status_t status, galop_session_t *session) {
  const char *text = galop_error_message();
  /* The controller refuses a call with one of these, whatever failure the session has. */
  bool refused = (status == GALOP_ERR_ARGUMENT || status == GALOP_ERR_STATE ||
                  status == GALOP_ERR_NOT_FOUND) &&
                 strncmp(text, "worker ", strlen("worker ")) != 0;
  int worker = session && !refused ? galop_session_failed_worker(session) : -1;
  PyObject *message = PyUnicode_DecodeUTF8(text, (Py_ssize_t)strlen(text), "backslashreplace");
  PyObject *class = message ? class_of(KIND_ERROR) : NULL, *error = NULL;
  if (class)
    error = worker < 0 ? PyObject_CallFunction(class, "Oi", message, status)
                       : PyObject_CallFunction(class, "Oii", message, status, worker);
  if (error)
    PyErr_SetObject(class, error);
  Py_XDECREF(error);
  Py_XDECREF(message);
}

bool check(galop_status_t status) {
  if (status != GALOP_OK && !PyErr_Occurred())
    raise_error(status, NULL);
  return status == GALOP_OK;
}
