/* Bootstraps and communicators. */
#include "core.h"

#include <string.h>

FUNCTION(bootstrap_threads) {
  int size;
  double timeout;
  PARSE("id", &size, &timeout);
  galop_bootstrap_t *made[GALOP_MAX_RANKS];
  if (!check(galop_bootstrap_create_threads(size, timeout, made)))
    return NULL;
  PyObject *list = PyList_New(size);
  for (int rank = 0; rank < size; rank++) {
    PyObject *item = adopt(KIND_BOOTSTRAP, made[rank], NULL);
    if (!item || PyList_SetItem(list, rank, item) != 0)
      Py_CLEAR(list);
  }
  return list;
}

typedef struct gatherer {
  PyObject *callable; /* gives all the ranks' bytes, joined */
  int size;
} gatherer_t;

/* An exception stays pending, and is what the caller gets. */
static galop_status_t gather_in_python(void *context, const void *send, size_t bytes, void *recv) {
  const gatherer_t *gatherer = context;
  Py_ssize_t expected = (Py_ssize_t)bytes * gatherer->size;
  PyGILState_STATE gil = PyGILState_Ensure();
  PyObject *all = PyObject_CallFunction(gatherer->callable, "y#", send, (Py_ssize_t)bytes);
  Py_ssize_t got = all ? PyBytes_Size(all) : -1;
  if (all && got == expected)
    memcpy(recv, PyBytes_AsString(all), (size_t)expected);
  Py_XDECREF(all);
  PyGILState_Release(gil);
  return got == expected
             ? GALOP_OK
             : GALOP_FAIL(GALOP_ERR_ARGUMENT, "It gave %zd bytes, not %zu from each of %d ranks",
                          got, bytes, gatherer->size);
}

FUNCTION(bootstrap_create) {
  int rank;
  gatherer_t gatherer;
  double timeout;
  PARSE("iiOd", &rank, &gatherer.size, &gatherer.callable, &timeout);
  galop_bootstrap_t *made = NULL;
  RUN(galop_bootstrap_create(rank, gatherer.size, gather_in_python, &gatherer, timeout, &made));
  return adopt(KIND_BOOTSTRAP, made, NULL);
}

FUNCTION(bootstrap_mpi) {
  void *comm;
  double timeout;
  PARSE("O&d", to_address, &comm, &timeout);
  galop_bootstrap_t *made = NULL;
  WAIT(NULL, galop_bootstrap_create_mpi(comm, timeout, &made));
  return adopt(KIND_BOOTSTRAP, made, NULL);
}

FUNCTION(token_create) {
  galop_token_t token;
  return check(galop_token_create(&token)) ? PyBytes_FromStringAndSize(token.bytes, sizeof token)
                                           : NULL;
}

FUNCTION(bootstrap_token) {
  const char *bytes;
  Py_ssize_t length;
  int rank, size;
  double timeout;
  PARSE("y#iid", &bytes, &length, &rank, &size, &timeout);
  galop_token_t token = {""};
  if (length == sizeof token)
    memcpy(&token, bytes, sizeof token);
  galop_bootstrap_t *made = NULL;
  WAIT(NULL, galop_bootstrap_create_token(rank, size, &token, timeout, &made));
  return adopt(KIND_BOOTSTRAP, made, NULL);
}

FUNCTION(bootstrap_describe) {
  handle_t bootstrap = {.kind = KIND_BOOTSTRAP};
  PARSE("O&", to_handle, &bootstrap);
  return Py_BuildValue("iii", galop_bootstrap_rank(bootstrap.it),
                       galop_bootstrap_size(bootstrap.it),
                       galop_bootstrap_local_rank(bootstrap.it));
}

FUNCTION(comm_create) {
  handle_t bootstrap = {.kind = KIND_BOOTSTRAP};
  galop_comm_options_t options = {.struct_size = sizeof options};
  PARSE("O&O&s", to_handle, &bootstrap, to_device, &options.device, &options.backend);
  galop_comm_t *made = NULL;
  WAIT(bootstrap.object, galop_comm_create(bootstrap.it, &options, &made));
  return adopt(KIND_COMMUNICATOR, made, PyTuple_GetItem(args, 1));
}

FUNCTION(comm_split) {
  handle_t comm = {.kind = KIND_COMMUNICATOR};
  int color, key;
  PARSE("O&ii", to_handle, &comm, &color, &key);
  galop_comm_t *made = NULL;
  WAIT(comm.object, galop_comm_split(comm.it, color, key, &made));
  return adopt(KIND_COMMUNICATOR, made, comm.object->owner);
}

FUNCTION(comm_create_all) {
  PyObject *given;
  const char *backend;
  double timeout;
  PARSE("O!sd", &PyList_Type, &given, &backend, &timeout);
  DLDevice devices[GALOP_MAX_HOST_RANKS];
  galop_comm_t *made[GALOP_MAX_HOST_RANKS] = {0};
  int size = (int)PyList_Size(given);
  for (int rank = 0; rank < size && rank < GALOP_MAX_HOST_RANKS; rank++)
    if (!to_device(PyList_GetItem(given, rank), &devices[rank]))
      return NULL;
  if (!RUN(galop_comm_create_all(size, devices, backend, timeout, made)))
    return NULL;
  PyObject *list = PyList_New(size);
  for (int rank = 0; rank < size; rank++) {
    PyObject *item = adopt(KIND_COMMUNICATOR, made[rank], PyList_GetItem(given, rank));
    if (!item || PyList_SetItem(list, rank, item) != 0)
      Py_CLEAR(list);
  }
  return list;
}

FUNCTION(comm_subset) {
  handle_t comm = {.kind = KIND_COMMUNICATOR};
  PyObject *given;
  PARSE("O&O!", to_handle, &comm, &PyList_Type, &given);
  int ranks[GALOP_MAX_RANKS + 1], count = 0; /* one too many is enough to be refused */
  for (; count < PyList_Size(given) && count <= GALOP_MAX_RANKS; count++)
    if (!PyArg_Parse(PyList_GetItem(given, count), "i", &ranks[count]))
      return NULL;
  galop_comm_t *made = NULL;
  WAIT(comm.object, galop_comm_subset(comm.it, ranks, count, &made));
  return adopt(KIND_COMMUNICATOR, made, comm.object->owner);
}

FUNCTION(comm_describe) {
  handle_t comm = {.kind = KIND_COMMUNICATOR};
  PARSE("O&", to_handle, &comm);
  return Py_BuildValue("iis", galop_comm_rank(comm.it), galop_comm_size(comm.it),
                       galop_comm_backend(comm.it));
}

FUNCTION(comm_abort) {
  handle_t comm = {.kind = KIND_COMMUNICATOR};
  const char *reason;
  PARSE("O&y", to_handle, &comm, &reason);
  galop_comm_abort(comm.it, reason);
  Py_RETURN_NONE;
}

FUNCTION(comm_sync) {
  handle_t comm = {.kind = KIND_COMMUNICATOR};
  PARSE("O&", to_handle, &comm);
  return none_if(WAIT(comm.object, galop_comm_sync(comm.it, NULL)));
}

FUNCTION(comm_status) {
  handle_t comm = {.kind = KIND_COMMUNICATOR};
  PARSE("O&", to_handle, &comm);
  return none_if(check(galop_comm_status(comm.it)));
}

FUNCTION(comm_rank_is_lost) {
  handle_t comm = {.kind = KIND_COMMUNICATOR};
  int rank;
  PARSE("O&i", to_handle, &comm, &rank);
  return PyBool_FromLong(galop_comm_rank_is_lost(comm.it, rank));
}

FUNCTION(comm_explain) {
  handle_t comm = {.kind = KIND_COMMUNICATOR};
  const char *operation;
  DLDataType dtype;
  long long count;
  int reduction;
  galop_comm_choice_t choice = {.struct_size = sizeof choice};
  PARSE("O&sO&Li", to_handle, &comm, &operation, to_dtype, &dtype, &count, &reduction);
  if (!check(galop_comm_explain(comm.it, operation, dtype, count, (galop_reduction_t)reduction,
                                &choice)))
    return NULL;
  return Py_BuildValue(
      "ssNN", choice.backend, choice.algorithm, PyBool_FromLong(choice.can_capture),
      PyUnicode_DecodeUTF8(choice.reason, (Py_ssize_t)strlen(choice.reason), "replace"));
}

PyMethodDef comm_functions[] = {ENTRY(bootstrap_threads),
                                ENTRY(bootstrap_create),
                                ENTRY(bootstrap_mpi),
                                ENTRY(bootstrap_describe),
                                ENTRY(comm_create),
                                ENTRY(comm_split),
                                ENTRY(comm_describe),
                                ENTRY(comm_abort),
                                ENTRY(comm_sync),
                                ENTRY(comm_status),
                                ENTRY(comm_rank_is_lost),
                                ENTRY(comm_subset),
                                ENTRY(comm_create_all),
                                ENTRY(token_create),
                                ENTRY(bootstrap_token),
                                ENTRY(comm_explain),
                                {0}};
