/* Sessions, with their programs and timelines. */
#include "core.h"

/* `given` is None, one id for all, or one for each. */
static bool to_device_ids(PyObject *given, int workers, int ids[GALOP_MAX_RANKS]) {
  if (PyLong_Check(given)) {
    for (int i = 0; i < GALOP_MAX_RANKS; i++)
      if (!PyArg_Parse(given, "i", &ids[i]))
        return false;
    return true;
  }
  galop_value_t list;
  bool converted = to_list_for_each(given, workers, "device ids", "workers", &list);
  for (int i = 0; converted && i < ndim_of(list) && i < GALOP_MAX_RANKS; i++)
    ids[i] = dims_of(list)[i] == (int)dims_of(list)[i] ? (int)dims_of(list)[i] : -1;
  galop_value_clear(&list);
  return converted;
}

FUNCTION(session_create) {
  galop_session_options_t options = {.struct_size = sizeof options};
  int mode, local_worker0, ids[GALOP_MAX_RANKS] = {0};
  DLDevice device;
  PyObject *device_ids, *path;
  PARSE("iiiO&OsdOO&pzz", &options.workers, &options.groups, &mode, to_device, &device, &device_ids,
        &options.backend, &options.timeout, &path, to_address, &options.mpi_comm, &local_worker0,
        &options.address, &options.secret);
  if (!to_device_ids(device_ids, options.workers, ids) ||
      (path != Py_None && !PyArg_Parse(path, "y", &options.worker_path)))
    return NULL;
  options.mode = (galop_mode_t)mode;
  options.local_worker0 = local_worker0;
  options.device_type = device.device_type;
  options.device_ids = device_ids == Py_None ? NULL : ids;
  galop_session_t *session = NULL;
  WAIT(NULL, galop_session_create(&options, &session));
  return adopt(KIND_SESSION, session, NULL);
}

FUNCTION(session_close) {
  handle_t session = {.kind = KIND_SESSION};
  PARSE("O&", to_handle, &session);
  return none_if(WAIT(session.object, galop_session_close(session.it)));
}

FUNCTION(session_workers) {
  handle_t session = {.kind = KIND_SESSION};
  PARSE("O&", to_handle, &session);
  return PyLong_FromLong(galop_session_workers(session.it));
}

FUNCTION(session_replacements) {
  handle_t session = {.kind = KIND_SESSION};
  int worker;
  PARSE("O&i", to_handle, &session, &worker);
  return PyLong_FromLong(galop_session_replacements(session.it, worker));
}

FUNCTION(session_sync) {
  handle_t session = {.kind = KIND_SESSION};
  int worker;
  PARSE("O&i", to_handle, &session, &worker);
  return none_if(WAIT(session.object, galop_session_sync(session.it, worker)));
}

FUNCTION(session_cancel) {
  handle_t session = {.kind = KIND_SESSION};
  PARSE("O&", to_handle, &session);
  galop_session_cancel(session.it);
  Py_RETURN_NONE;
}

FUNCTION(session_sleep) {
  handle_t session = {.kind = KIND_SESSION};
  int keep;
  PARSE("O&p", to_handle, &session, &keep);
  return none_if(WAIT(session.object, galop_session_sleep(session.it, keep)));
}

FUNCTION(session_wake) {
  handle_t session = {.kind = KIND_SESSION};
  PARSE("O&", to_handle, &session);
  return none_if(WAIT(session.object, galop_session_wake(session.it)));
}

FUNCTION(session_recover) {
  handle_t session = {.kind = KIND_SESSION};
  PARSE("O&", to_handle, &session);
  return none_if(WAIT(session.object, galop_session_recover(session.it)));
}

static PyObject *adopt_ref(galop_ref_t *ref, const handle_t *session) {
  return adopt(KIND_REF, ref, (PyObject *)session->object);
}

FUNCTION(session_load) {
  handle_t session = {.kind = KIND_SESSION};
  const char *path;
  PARSE("O&y", to_handle, &session, &path);
  galop_ref_t *made = NULL;
  WAIT(session.object, galop_session_load(session.it, path, &made));
  return adopt_ref(made, &session);
}

FUNCTION(session_function) {
  handle_t session = {.kind = KIND_SESSION}, module = {.kind = KIND_REF, .optional = true};
  const char *name;
  PARSE("O&O&s", to_handle, &session, to_handle, &module, &name);
  galop_ref_t *made = NULL;
  WAIT(session.object, galop_session_function(session.it, module.it, name, &made));
  return adopt_ref(made, &session);
}

FUNCTION(session_empty) {
  handle_t session = {.kind = KIND_SESSION};
  PyObject *dims;
  DLDataType dtype;
  PARSE("O&O!O&", to_handle, &session, &PyTuple_Type, &dims, to_dtype, &dtype);
  galop_value_t shape;
  galop_ref_t *made = NULL;
  if (to_shape(dims, &shape))
    WAIT(session.object,
         galop_session_empty(session.it, dtype, ndim_of(shape), dims_of(shape), &made));
  galop_value_clear(&shape);
  return adopt_ref(made, &session);
}

FUNCTION(session_bind) {
  handle_t session = {.kind = KIND_SESSION};
  PyObject *sequence;
  PARSE("O&O", to_handle, &session, &sequence);
  galop_value_t cores;
  bool queued =
      to_shape(sequence, &cores) &&
      WAIT(session.object, galop_session_bind(session.it, dims_of(cores), (size_t)ndim_of(cores)));
  galop_value_clear(&cores);
  return none_if(queued);
}

FUNCTION(program_begin) {
  handle_t session = {.kind = KIND_SESSION};
  int count;
  PARSE("O&i", to_handle, &session, &count);
  PyObject *list = PyList_New(count);
  galop_ref_t **made = list ? PyMem_Calloc((size_t)count, sizeof(galop_ref_t *)) : NULL;
  galop_status_t status = GALOP_ERR_MEMORY;
  if (list && !made)
    PyErr_NoMemory();
  if (made)
    WAIT(session.object, status = galop_program_begin(session.it, count, made));
  for (int i = 0; status == GALOP_OK && i < count; i++) {
    PyObject *item = adopt_ref(made[i], &session);
    if (item)
      PyList_SetItem(list, i, item);
  }
  PyMem_Free(made);
  if (PyErr_Occurred())
    Py_CLEAR(list);
  return list;
}

FUNCTION(program_end) {
  handle_t session = {.kind = KIND_SESSION}, result = {.kind = KIND_REF, .optional = true};
  int graph;
  PARSE("O&O&p", to_handle, &session, to_handle, &result, &graph);
  galop_ref_t *made = NULL;
  WAIT(session.object,
       galop_program_end(session.it, result.it, graph ? GALOP_PROGRAM_GRAPH : 0, &made));
  return adopt_ref(made, &session);
}

FUNCTION(trace_begin) {
  handle_t session = {.kind = KIND_SESSION, .optional = true};
  PARSE("O&", to_handle, &session);
  return none_if(WAIT(session.object, galop_trace_begin(session.it)));
}

FUNCTION(trace_end) {
  handle_t session = {.kind = KIND_SESSION, .optional = true};
  const char *path;
  PARSE("O&y", to_handle, &session, &path);
  return none_if(WAIT(session.object, galop_trace_end(session.it, path)));
}

FUNCTION(worker_current) {
  const galop_worker_t *w;
  if (galop_worker_current(&w) != GALOP_OK)
    Py_RETURN_NONE;
  PyObject *device = from_device(w->device);
  PyObject *stream = adopt(KIND_STREAM, galop_retain(w->stream), NULL);
  PyObject *resource = adopt(KIND_RESOURCE, galop_retain(w->resource), NULL);
  PyObject *world = adopt(KIND_COMMUNICATOR, galop_retain(w->world), device);
  PyObject *group = adopt(KIND_COMMUNICATOR, galop_retain(w->group), device);
  return Py_BuildValue("iiiiNNNNN", w->id, w->workers, w->group_id, w->groups, device, stream,
                       resource, world, group);
}

FUNCTION(worker_progress) {
  galop_worker_progress();
  Py_RETURN_NONE;
}

PyMethodDef session_functions[] = {ENTRY(session_create),       ENTRY(session_close),
                                   ENTRY(session_workers),      ENTRY(session_sync),
                                   ENTRY(session_cancel),       ENTRY(session_recover),
                                   ENTRY(session_sleep),        ENTRY(session_wake),
                                   ENTRY(session_load),         ENTRY(session_function),
                                   ENTRY(session_empty),        ENTRY(session_bind),
                                   ENTRY(session_replacements), ENTRY(worker_progress),
                                   ENTRY(program_begin),        ENTRY(program_end),
                                   ENTRY(trace_begin),          ENTRY(trace_end),
                                   ENTRY(worker_current),       {0}};
