/* Which values travel as they are, and the quick way to pack plain data. _packing.py has the rest.
 *
 * A packed value is the mark, then bytes from plain.c or pickle, then what those refer to. */
#include "core.h"

#include <string.h>

PyObject *mark;
static PyObject *empty_string;

bool packing_create(PyObject *core) {
  return (empty_string = PyUnicode_FromString("")) &&
         (mark = PyObject_CallNoArgs((PyObject *)&PyBaseObject_Type)) &&
         PyModule_AddObjectRef(core, "MARK", mark) == 0;
}

static bool is_int64(PyObject *value) {
  int overflow = 0;
  return PyLong_CheckExact(value) && (PyLong_AsLongLongAndOverflow(value, &overflow), !overflow);
}

static bool is_c_string(PyObject *value) {
  Py_ssize_t size;
  const char *text = PyUnicode_AsUTF8AndSize(value, &size);
  PyErr_Clear();
  return text && strlen(text) == (size_t)size;
}

/* Whether any function, in C or in Python, gets this very value as an argument. */
static bool is_simple(PyObject *value) {
  if (PyUnicode_CheckExact(value))
    return is_c_string(value);
  if (!PyTuple_CheckExact(value))
    return value == Py_None || PyBool_Check(value) || is_int64(value) ||
           PyFloat_CheckExact(value) || PyBytes_CheckExact(value) || is_instance(value, KIND_REF) ||
           is_instance(value, KIND_DTYPE) || is_instance(value, KIND_DEVICE);
  for (Py_ssize_t i = 0; i < PyTuple_Size(value); i++)
    if (!is_int64(PyTuple_GetItem(value, i)))
      return false;
  return true;
}

Py_ssize_t count_simple(PyObject *args) {
  Py_ssize_t count = 0, size = PyTuple_Size(args);
  while (count < size && is_simple(PyTuple_GetItem(args, count)))
    count++;
  return count;
}

PyObject *pack_plain(PyObject *value, Py_ssize_t limit) {
  bool has_string;
  PyObject *payload = plain_encode(value, limit, &has_string);
  if (!payload || payload == Py_None)
    return payload;
  /* Any string may be a path, and passing one makes workers follow our working folder. */
  PyObject *packed = PyTuple_Pack(2 + has_string, mark, payload, empty_string);
  Py_DECREF(payload);
  return packed;
}

PyObject *unpack(const galop_value_t *packed, int32_t count, PyObject *stream) {
  const char pickles_start = '\x80';
  const int read_only = 0x100; /* PyBUF_READ, which the limited API has only from 3.11 */
  galop_bytes_t payload;
  if (!check(galop_unpack(packed + 1, count > 1, "y", &payload)))
    return NULL;
  if (!payload.size || *payload.data != pickles_start)
    return plain_decode(payload);
  PyObject *view =
      PyMemoryView_FromMemory((char *)payload.data, (Py_ssize_t)payload.size, read_only);
  PyObject *rest = view ? from_values(packed + 2, count - 2, stream) : NULL;
  PyObject *value = rest ? call_package("galop._packing", "unpack", "OO", view, rest) : NULL;
  Py_XDECREF(rest);
  Py_XDECREF(view);
  return value;
}

static bool can_leave_process(const galop_value_t *value, int depth) {
  const int deepest = 32;
  if (value->type == GALOP_TYPE_TENSOR) {
    const DLTensor *tensor = &((const galop_tensor_t *)value->as.pointer)->dl;
    return tensor->device.device_type == kDLCPU && galop_tensor_is_dense(tensor);
  }
  if (value->type != GALOP_TYPE_ARRAY)
    return value->type < GALOP_TYPE_OBJECT || value->type == GALOP_TYPE_STRING ||
           value->type == GALOP_TYPE_BYTES || value->type == GALOP_TYPE_SHAPE ||
           (value->type == GALOP_TYPE_REF && !depth);
  const galop_array_t *array = value->as.pointer;
  for (int64_t i = 0; i < array->size; i++)
    if (depth == deepest || !can_leave_process(&array->items[i], depth + 1))
      return false;
  return true;
}

FUNCTION(are_simple) {
  PyObject *tuple;
  PARSE("O!", &PyTuple_Type, &tuple);
  return PyBool_FromLong(count_simple(tuple) == PyTuple_Size(tuple));
}

FUNCTION(value_travels) {
  PyObject *given;
  int leaves_process;
  PARSE("Op", &given, &leaves_process);
  galop_value_t value;
  if (!to_value(given, &value))
    return NULL;
  bool travels = leaves_process ? can_leave_process(&value, 0) : !box_content(&value);
  galop_value_clear(&value);
  return PyBool_FromLong(travels);
}

/* What a worker sends unasked: small, plain data that nothing else there holds, and could change.
 */
static galop_status_t pack_at_once(PyObject *content, int64_t limit, galop_value_t *result) {
  PyGILState_STATE gil = PyGILState_Ensure();
  PyObject *packed = Py_REFCNT(content) == 1 ? pack_plain(content, limit) : Py_NewRef(Py_None);
  if (!packed || !to_value(packed, result))
    PyErr_Clear(); /* it will be asked for */
  Py_XDECREF(packed);
  PyGILState_Release(gil);
  return GALOP_OK;
}

static galop_status_t pack_result(void *pickler, const galop_value_t *args, int32_t count,
                                  galop_value_t *result) {
  if (args[1].type == GALOP_TYPE_NONE)
    return galop_function_call(pickler, args, 1, result);
  PyObject *content = box_content(&args[0]);
  return content ? pack_at_once(content, args[1].as.integer, result) : GALOP_OK;
}

FUNCTION(worker_set_packer) {
  handle_t pickler = {.kind = KIND_FUNCTION};
  PARSE("O&", to_handle, &pickler);
  galop_function_t *packer;
  if (!check(galop_function_create("get", pack_result, pickler.it, galop_release, &packer)))
    return NULL;
  galop_retain(pickler.it);
  bool set = check(galop_worker_set_packer(packer));
  galop_release(packer);
  return none_if(set);
}

PyMethodDef packing_functions[] = {
    ENTRY(are_simple), ENTRY(value_travels), ENTRY(worker_set_packer), {0}};
