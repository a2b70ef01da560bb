/* References: calling them, and collecting their results. */
#include "core.h"

/* An argument for "O&": a reference, and the session that it is of. */
typedef struct ref {
  galop_ref_t *it;
  object_t *object;
  handle_t session;
} ref_t;

static int to_ref(PyObject *value, ref_t *out) {
  handle_t ref = {.kind = KIND_REF};
  *out = (ref_t){.session = {.kind = KIND_SESSION}};
  if (!to_handle(value, &ref))
    return false;
  out->it = ref.it;
  out->object = ref.object;
  return to_handle(ref.object->owner, &out->session);
}

/* As WAIT, for what any thread may do while another uses the session. */
#define COLLECT(reference, call)                                                                   \
  WITHOUT_GIL(call, .interruptible = true, .source = {(reference).session.it, (reference).it})

static PyObject *submit(const handle_t *session, const object_t *function, PyObject *args,
                        const galop_call_options_t *options) {
  values_t values;
  galop_ref_t *made = NULL;
  if (to_values(args, &values))
    WAIT(session->object, galop_session_submit(session->it, function->handle, values.items,
                                               values.count, options, &made));
  values_clear(&values);
  PyObject *result = adopt(KIND_REF, made, (PyObject *)session->object);
  if (result)
    ((object_t *)result)->is_python = function->is_python;
  return result;
}

/* The arguments as the library takes them. A Python function gets the simple ones that come first
 * as they are, and then the rest with the keywords as one packed value. */
static PyObject *encode_arguments(const ref_t *function, PyObject *args, PyObject *keywords) {
  const Py_ssize_t most_plain_bytes = 1 << 20;
  Py_ssize_t simple = count_simple(args), count = PyTuple_Size(args);
  if (simple == count && !PyDict_Size(keywords))
    return Py_NewRef(args);
  PyObject *session = (PyObject *)function->session.object;
  if (!function->object->is_python)
    return call_package("galop._sending", "arguments_for_c", "OOO", session, args, keywords);
  PyObject *first = PyTuple_GetSlice(args, 0, simple),
           *rest = PyTuple_GetSlice(args, simple, count);
  PyObject *pair = first && rest ? PyTuple_Pack(2, rest, keywords) : NULL;
  PyObject *packed = pair ? pack_plain(pair, most_plain_bytes) : NULL;
  if (packed == Py_None) {
    Py_DECREF(packed);
    packed = call_package("galop._sending", "pack_arguments", "OOO", session, rest, keywords);
  }
  PyObject *all = packed ? PySequence_Concat(first, packed) : NULL;
  Py_XDECREF(packed);
  Py_XDECREF(pair);
  Py_XDECREF(rest);
  Py_XDECREF(first);
  return all;
}

FUNCTION(ref_call) {
  ref_t function;
  PyObject *given, *keywords;
  galop_call_options_t options = {.struct_size = sizeof options, .flags = GALOP_CALL_REPLY};
  int restore = false;
  PARSE("O&O!O!|dp", to_ref, &function, &PyTuple_Type, &given, &PyDict_Type, &keywords,
        &options.timeout, &restore);
  options.flags |= restore ? GALOP_CALL_RESTORE : 0;
  PyObject *encoded = encode_arguments(&function, given, keywords);
  PyObject *result = encoded ? submit(&function.session, function.object, encoded, &options) : NULL;
  Py_XDECREF(encoded);
  return result;
}

FUNCTION(session_submit) {
  handle_t session = {.kind = KIND_SESSION}, function = {.kind = KIND_REF};
  PyObject *encoded;
  galop_call_options_t options = {.struct_size = sizeof options};
  unsigned flags;
  PARSE("O&O&O!I", to_handle, &session, to_handle, &function, &PyTuple_Type, &encoded, &flags);
  options.flags = flags;
  return submit(&session, function.object, encoded, &options);
}

FUNCTION(ref_disown) {
  handle_t ref = {.kind = KIND_REF};
  PARSE("O&", to_handle, &ref);
  Py_XDECREF(ref.object->owner);
  ref.object->owner = Py_NewRef(Py_None);
  return Py_NewRef((PyObject *)ref.object);
}

/* Clears `value`. */
static PyObject *adopt_reply(galop_value_t *value) {
  const galop_array_t *array = value->type == GALOP_TYPE_ARRAY ? value->as.pointer : NULL;
  if (!array || !array->size || !is_mark(array->items) || PyErr_Occurred())
    return adopt_value(value);
  PyObject *unpacked = unpack(array->items, (int32_t)array->size, NULL);
  galop_value_clear(value);
  return unpacked;
}

FUNCTION(ref_get) {
  ref_t ref;
  int worker;
  PARSE("O&i", to_ref, &ref, &worker);
  galop_value_t value = galop_none();
  COLLECT(ref, galop_session_get(ref.session.it, ref.it, worker, &value));
  return adopt_reply(&value);
}

FUNCTION(ref_get_all) {
  ref_t ref;
  PARSE("O&", to_ref, &ref);
  int workers = galop_session_workers(ref.session.it);
  PyObject *list = PyList_New(workers);
  for (int worker = 0; list && worker < workers; worker++) {
    galop_value_t value = galop_none();
    COLLECT(ref, galop_session_get(ref.session.it, ref.it, worker, &value));
    PyObject *item = adopt_reply(&value);
    if (!item || PyList_SetItem(list, worker, item) != 0)
      Py_CLEAR(list);
  }
  return list;
}

FUNCTION(ref_set) {
  ref_t ref;
  int worker;
  PyObject *given;
  PARSE("O&iO", to_ref, &ref, &worker, &given);
  galop_value_t value;
  bool done = to_value(given, &value) &&
              WAIT(ref.session.object, galop_session_set(ref.session.it, ref.it, worker, value));
  galop_value_clear(&value);
  return none_if(done);
}

FUNCTION(ref_read) {
  ref_t ref;
  int worker;
  const DLTensor *to;
  PARSE("O&iO&", to_ref, &ref, &worker, to_output, &to);
  return none_if(COLLECT(ref, galop_session_read(ref.session.it, ref.it, worker, to)));
}

FUNCTION(ref_write) {
  ref_t ref;
  int worker;
  const DLTensor *from;
  PARSE("O&iO&", to_ref, &ref, &worker, to_input, &from);
  return none_if(
      WAIT(ref.session.object, galop_session_write(ref.session.it, ref.it, worker, from)));
}

FUNCTION(ref_done) {
  ref_t ref;
  int worker;
  PARSE("O&i", to_ref, &ref, &worker);
  bool done = false;
  return COLLECT(ref, galop_session_poll(ref.session.it, ref.it, worker, &done))
             ? PyBool_FromLong(done)
             : NULL;
}

FUNCTION(session_wait) {
  handle_t session = {.kind = KIND_SESSION};
  PyObject *tuple;
  int worker;
  double seconds;
  PARSE("O&O!id", to_handle, &session, &PyTuple_Type, &tuple, &worker, &seconds);
  size_t count = (size_t)PyTuple_Size(tuple), first = count;
  galop_ref_t **refs = PyMem_Calloc(count, sizeof(galop_ref_t *));
  if (!refs)
    return PyErr_NoMemory();
  bool succeeded = true;
  for (size_t i = 0; succeeded && i < count; i++) {
    handle_t ref = {.kind = KIND_REF};
    succeeded = to_handle(PyTuple_GetItem(tuple, (Py_ssize_t)i), &ref);
    refs[i] = ref.it;
  }
  succeeded =
      succeeded &&
      WITHOUT_GIL(galop_session_wait(session.it, refs, count, worker, seconds, &first),
                  .interruptible = true, .source = {session.it, count == 1 ? refs[0] : NULL});
  PyMem_Free(refs);
  return succeeded ? PyLong_FromSize_t(first) : NULL;
}

static void call_once(void *callback) {
  if (!Py_IsInitialized())
    return;
  PyGILState_STATE gil = PyGILState_Ensure();
  PyObject *returned = PyObject_CallNoArgs(callback);
  if (!returned)
    PyErr_WriteUnraisable(callback);
  Py_XDECREF(returned);
  Py_DECREF((PyObject *)callback);
  PyGILState_Release(gil);
}

FUNCTION(ref_notify) {
  ref_t ref;
  PyObject *callback;
  PARSE("O&O", to_ref, &ref, &callback);
  Py_INCREF(callback);
  bool asked =
      RUN(galop_session_notify(ref.session.it, ref.it, GALOP_ALL_WORKERS, call_once, callback));
  if (!asked)
    Py_DECREF(callback);
  return none_if(asked);
}

PyMethodDef ref_functions[] = {ENTRY(ref_call),     ENTRY(session_submit), ENTRY(ref_disown),
                               ENTRY(ref_get),      ENTRY(ref_get_all),    ENTRY(ref_set),
                               ENTRY(ref_read),     ENTRY(ref_write),      ENTRY(ref_done),
                               ENTRY(session_wait), ENTRY(ref_notify),     {0}};
