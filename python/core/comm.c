/* Bootstraps and communicators. */
#include "core.h"

#include <fenv.h>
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

FUNCTION(comm_barrier) {
  handle_t comm = {.kind = KIND_COMMUNICATOR};
  PARSE("O&", to_handle, &comm);
  return none_if(WAIT(comm.object, galop_comm_barrier(comm.it)));
}

/* The arguments of any operation. */
typedef struct request {
  const char *name;
  const DLTensor *send, *recv;
  int reduction, root;
  galop_value_t counts, recv_counts;
} request_t;

static galop_status_t run(galop_comm_t *comm, const request_t *r, galop_stream_t *stream) {
  const int64_t *counts = dims_of(r->counts);
  galop_reduction_t reduction = (galop_reduction_t)r->reduction;
  if (strcmp(r->name, "allreduce") == 0)
    return galop_comm_allreduce(comm, r->send, r->recv, reduction, stream);
  if (strcmp(r->name, "reduce") == 0)
    return galop_comm_reduce(comm, r->send, r->recv, reduction, r->root, stream);
  if (strcmp(r->name, "reduce_scatter") == 0)
    return galop_comm_reduce_scatter(comm, r->send, r->recv, counts, reduction, stream);
  if (strcmp(r->name, "allgather") == 0)
    return galop_comm_allgather(comm, r->send, r->recv, counts, stream);
  if (strcmp(r->name, "broadcast") == 0)
    return galop_comm_broadcast(comm, r->send, r->recv, r->root, stream);
  if (strcmp(r->name, "scatter") == 0)
    return galop_comm_scatter(comm, r->send, r->recv, counts, r->root, stream);
  if (strcmp(r->name, "gather") == 0)
    return galop_comm_gather(comm, r->send, r->recv, counts, r->root, stream);
  if (strcmp(r->name, "all_to_all") == 0)
    return galop_comm_all_to_all(comm, r->send, r->recv, counts, dims_of(r->recv_counts), stream);
  if (strcmp(r->name, "send") == 0)
    return galop_comm_send(comm, r->send, r->root, stream);
  if (strcmp(r->name, "recv") == 0)
    return galop_comm_recv(comm, r->recv, r->root, stream);
  return GALOP_FAIL(GALOP_ERR_NOT_FOUND, "there is no operation '%s'", r->name);
}

FUNCTION(comm_run) {
  handle_t comm = {.kind = KIND_COMMUNICATOR}, stream = {.kind = KIND_STREAM, .optional = true};
  request_t request = {0};
  PyObject *counts, *recv_counts;
  PARSE("O&sO&O&O&iiOO", to_handle, &comm, &request.name, to_input, &request.send, to_output,
        &request.recv, to_handle, &stream, &request.reduction, &request.root, &counts,
        &recv_counts);
  int size = galop_comm_size(comm.it);
  bool done = to_list_for_each(counts, size, "counts", "ranks", &request.counts) &&
              to_list_for_each(recv_counts, size, "counts", "ranks", &request.recv_counts) &&
              WAIT(comm.object, run(comm.it, &request, stream.it));
  galop_value_clear(&request.counts);
  galop_value_clear(&request.recv_counts);
  return none_if(done);
}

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

FUNCTION(comm_allreduce_rms_norm) {
  handle_t comm = {.kind = KIND_COMMUNICATOR}, stream = {.kind = KIND_STREAM, .optional = true};
  const DLTensor *send, *residual, *weight, *out;
  double epsilon;
  PARSE("O&O&O&O&dO&O&", to_handle, &comm, to_input, &send, to_output, &residual, to_input, &weight,
        &epsilon, to_output, &out, to_handle, &stream);
  return none_if(
      WAIT(comm.object, galop_comm_allreduce_rms_norm(comm.it, send, residual, weight,
                                                      nearest_float(epsilon), out, stream.it)));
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

PyMethodDef comm_functions[] = {ENTRY(bootstrap_threads), ENTRY(bootstrap_create),
                                ENTRY(bootstrap_mpi),     ENTRY(bootstrap_describe),
                                ENTRY(comm_create),       ENTRY(comm_split),
                                ENTRY(comm_describe),     ENTRY(comm_abort),
                                ENTRY(comm_sync),         ENTRY(comm_barrier),
                                ENTRY(comm_run),          ENTRY(comm_allreduce_rms_norm),
                                ENTRY(comm_explain),      {0}};
