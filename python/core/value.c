/* Python's values as Galop's, and back. */
#include "core.h"

int to_address(PyObject *number, void **out) {
  *out = PyLong_AsVoidPtr(number);
  return !PyErr_Occurred();
}

int to_dtype(PyObject *name, DLDataType *out) {
  const char *text;
  return PyArg_Parse(name, "s", &text) && check(galop_dtype_parse(text, out));
}

int to_device(PyObject *device, DLDevice *out) {
  int type;
  PyObject *pair = PyObject_GetAttrString(device, "_dlpack");
  bool parsed = pair && PyArg_ParseTuple(pair, "ii", &type, &out->device_id);
  if (parsed)
    out->device_type = (DLDeviceType)type;
  Py_XDECREF(pair);
  return parsed;
}

PyObject *from_dtype(DLDataType dtype) {
  PyObject *class = class_of(KIND_DTYPE);
  return class ? PyObject_CallMethod(class, "_named", "s", galop_dtype_name(dtype)) : NULL;
}

PyObject *from_device(DLDevice device) {
  PyObject *class = class_of(KIND_DEVICE);
  return class ? PyObject_CallMethod(class, "_from_dlpack", "ii", (int)device.device_type,
                                     device.device_id)
               : NULL;
}

PyObject *from_integers(const int64_t *items, size_t count) {
  PyObject *tuple = PyTuple_New((Py_ssize_t)count);
  for (size_t i = 0; tuple && i < count; i++) {
    PyObject *item = PyLong_FromLongLong(items[i]);
    if (!item || PyTuple_SetItem(tuple, (Py_ssize_t)i, item) != 0)
      Py_CLEAR(tuple);
  }
  return tuple;
}

bool to_shape(PyObject *sequence, galop_value_t *out) {
  *out = galop_none();
  if (sequence == Py_None)
    return true;
  PyObject *tuple = PySequence_Tuple(sequence);
  if (!tuple)
    return false;
  Py_ssize_t count = PyTuple_Size(tuple);
  int64_t *dims = PyMem_Calloc((size_t)count, sizeof *dims);
  bool made = dims || PyErr_NoMemory();
  for (Py_ssize_t i = 0; dims && made && i < count; i++)
    made = (dims[i] = PyLong_AsLongLong(PyTuple_GetItem(tuple, i))) != -1 || !PyErr_Occurred();
  made = made && check(galop_shape_create(dims, (size_t)count, out));
  PyMem_Free(dims);
  Py_DECREF(tuple);
  return made;
}

bool to_list_for_each(PyObject *sequence, int size, const char *items, const char *whom,
                      galop_value_t *out) {
  return to_shape(sequence, out) &&
         (sequence == Py_None || ndim_of(*out) == size ||
          check(GALOP_FAIL(GALOP_ERR_ARGUMENT, "there are %d %s for %d %s", ndim_of(*out), items,
                           size, whom)));
}

static bool is_named_tuple(PyObject *value) {
  return PyTuple_Check(value) && !PyTuple_CheckExact(value) &&
         PyObject_HasAttrString(value, "_fields");
}

static bool is_shape(PyObject *value) {
  if (!PyTuple_Check(value))
    return false;
  for (Py_ssize_t i = 0; i < PyTuple_Size(value); i++) {
    PyObject *item = PyTuple_GetItem(value, i);
    if (!PyLong_CheckExact(item) &&
        (!PyIndex_Check(item) || PyObject_HasAttrString(item, "__dlpack__")))
      return false;
  }
  return true;
}

/* Fails with no exception if the item needs a box, which its whole list then gets. */
static bool to_item(PyObject *item, galop_value_t *out) {
  if (to_value(item, out) && !box_content(out))
    return true;
  galop_value_clear(out);
  return false;
}

static bool to_array(PyObject *sequence, galop_value_t *out) {
  static _Thread_local int depth;
  const int deepest = 32; /* past this it may well hold itself */
  PyObject *tuple = depth < deepest ? PySequence_Tuple(sequence) : NULL;
  values_t values = {0};
  depth++;
  bool made = tuple && to_values_by(to_item, tuple, &values) &&
              check(galop_array_create(values.items, (size_t)values.count, out));
  depth--;
  values_clear(&values);
  Py_XDECREF(tuple);
  return made;
}

static bool to_text(PyObject *value, galop_value_t *out) {
  if (is_instance(value, KIND_DTYPE)) {
    *out = galop_scalar_(GALOP_TYPE_DTYPE, 0);
    return to_dtype(value, &out->as.dtype);
  }
  if (is_instance(value, KIND_DEVICE)) {
    *out = galop_scalar_(GALOP_TYPE_DEVICE, 0);
    return to_device(value, &out->as.device);
  }
  Py_ssize_t size;
  const char *text = PyErr_Occurred() ? NULL : PyUnicode_AsUTF8AndSize(value, &size);
  return text && check(galop_string_create(text, (size_t)size, out));
}

static bool to_object(PyObject *value, galop_value_t *out) {
  handle_t handle = {.kind = KIND_OBJECT};
  if (!to_handle(value, &handle))
    return false;
  *out = galop_object(galop_retain(handle.it));
  return true;
}

/* The package turns a value of another library into one of the simple kinds. It gives the value
 * itself if there is none, and a tuple of one item for what must stay as it is. */
static bool to_lowered(PyObject *value, galop_value_t *out) {
  PyObject *lowered = call_package("galop._values", "lower", "(O)", value);
  bool made = !lowered                            ? false
              : is_instance(lowered, KIND_OBJECT) ? to_object(lowered, out)
              : lowered == value       ? PyCallable_Check(value) && to_function(value, out)
              : PyTuple_Check(lowered) ? to_box(PyTuple_GetItem(lowered, 0), out)
                                       : to_value(lowered, out);
  Py_XDECREF(lowered);
  return made;
}

/* If Galop has no type for it, fails with no exception or with one that says why. */
static bool to_typed(PyObject *value, galop_value_t *out) {
  if (PyLong_Check(value)) {
    *out = PyBool_Check(value) ? galop_bool(value == Py_True) : galop_int(PyLong_AsLongLong(value));
    return !PyErr_Occurred();
  }
  if (PyFloat_Check(value)) {
    *out = galop_float(PyFloat_AsDouble(value));
    return true;
  }
  if (PyUnicode_Check(value))
    return to_text(value, out);
  if (PyBytes_Check(value))
    return check(galop_bytes_create(PyBytes_AsString(value), (size_t)PyBytes_Size(value), out));
  if (value == mark) {
    *out = galop_dtype(MARK_DTYPE);
    return true;
  }
  if (is_instance(value, KIND_OBJECT)) {
    const object_t *object = (object_t *)value;
    const galop_tensor_t *tensor = object->kind == KIND_TENSOR ? object->handle : NULL;
    bool has_stream = tensor && tensor->dl.device.device_type != kDLCPU;
    return (has_stream ? to_lowered : to_object)(value, out);
  }
  if (PyDict_CheckExact(value) || is_named_tuple(value))
    return false;
  if (is_shape(value))
    return to_shape(value, out);
  return (PyList_Check(value) || PyTuple_Check(value) ? to_array : to_lowered)(value, out);
}

bool to_value(PyObject *value, galop_value_t *out) {
  *out = galop_none();
  if (value == Py_None || to_typed(value, out))
    return true;
  *out = galop_none();
  if (PyErr_Occurred() && !PyErr_ExceptionMatches(PyExc_OverflowError) &&
      !PyErr_ExceptionMatches(PyExc_UnicodeEncodeError))
    return false;
  PyErr_Clear();
  return to_box(value, out);
}

bool to_values_by(bool (*convert)(PyObject *, galop_value_t *), PyObject *tuple, values_t *out) {
  Py_ssize_t count = PyTuple_Size(tuple);
  out->count = 0;
  out->items = out->few;
  if ((size_t)count > sizeof out->few / sizeof *out->few)
    out->items = count <= INT32_MAX ? PyMem_Calloc((size_t)count, sizeof *out->items) : NULL;
  if (!out->items)
    return PyErr_NoMemory();
  for (; out->count < count; out->count++)
    if (!convert(PyTuple_GetItem(tuple, out->count), &out->items[out->count]))
      return false;
  return true;
}

bool to_values(PyObject *tuple, values_t *out) {
  return to_values_by(to_value, tuple, out);
}

void values_clear(values_t *values) {
  while (values->count)
    galop_value_clear(&values->items[--values->count]);
  if (values->items != values->few)
    PyMem_Free(values->items);
}

static PyObject *from_array(const galop_array_t *array, PyObject *stream) {
  if (Py_EnterRecursiveCall(" while converting an array of Galop"))
    return NULL;
  PyObject *list = PyList_New(array->size);
  for (int64_t i = 0; list && i < array->size; i++) {
    PyObject *item = from_value(&array->items[i], stream);
    if (!item || PyList_SetItem(list, i, item) != 0)
      Py_CLEAR(list);
  }
  Py_LeaveRecursiveCall();
  return list;
}

static galop_bytes_t contents_of(const galop_value_t *value) {
  switch (value->type) {
  case GALOP_TYPE_BORROWED_STRING:
    return (galop_bytes_t){value->as.string, strlen(value->as.string)};
  case GALOP_TYPE_BORROWED_BYTES: return *(const galop_bytes_t *)value->as.pointer;
  case GALOP_TYPE_STRING:
  case GALOP_TYPE_BYTES: return *(const galop_bytes_t *)(value->as.object + 1);
  default: return (galop_bytes_t){value->as.small, value->small_size};
  }
}

PyObject *from_value(const galop_value_t *value, PyObject *stream) {
  galop_bytes_t text;
  PyObject *original =
      value->type == GALOP_TYPE_FUNCTION ? callable_of(value->as.pointer) : box_content(value);
  if (original)
    return Py_NewRef(original);
  switch (value->type) {
  case GALOP_TYPE_NONE: Py_RETURN_NONE;
  case GALOP_TYPE_INT: return PyLong_FromLongLong(value->as.integer);
  case GALOP_TYPE_BOOL: return PyBool_FromLong(value->as.integer != 0);
  case GALOP_TYPE_FLOAT: return PyFloat_FromDouble(value->as.real);
  case GALOP_TYPE_POINTER: return PyLong_FromVoidPtr(value->as.pointer);
  case GALOP_TYPE_DTYPE: return from_dtype(value->as.dtype);
  case GALOP_TYPE_DEVICE: return from_device(value->as.device);
  case GALOP_TYPE_BORROWED_STRING:
  case GALOP_TYPE_SMALL_STRING:
  case GALOP_TYPE_STRING:
    text = contents_of(value);
    return PyUnicode_DecodeUTF8(text.data, (Py_ssize_t)text.size, "surrogateescape");
  case GALOP_TYPE_BORROWED_BYTES:
  case GALOP_TYPE_SMALL_BYTES:
  case GALOP_TYPE_BYTES:
    text = contents_of(value);
    return PyBytes_FromStringAndSize(text.data, (Py_ssize_t)text.size);
  case GALOP_TYPE_SHAPE: return from_integers(dims_of(*value), (size_t)ndim_of(*value));
  case GALOP_TYPE_ARRAY: return from_array(value->as.pointer, stream);
  case GALOP_TYPE_TENSOR: return adopt(KIND_TENSOR, galop_retain(value->as.object), stream);
  case GALOP_TYPE_FUNCTION: return adopt(KIND_FUNCTION, galop_retain(value->as.object), NULL);
  default: break;
  }
  if (value->type >= GALOP_TYPE_OBJECT)
    return adopt(KIND_OBJECT, galop_retain(value->as.object), NULL);
  return PyErr_Format(PyExc_TypeError, "a value of type %d has no owner, so Python cannot hold it",
                      (int)value->type);
}

PyObject *from_values(const galop_value_t *values, int32_t count, PyObject *stream) {
  PyObject *tuple = PyTuple_New(count);
  for (int32_t i = 0; tuple && i < count; i++) {
    PyObject *item = from_value(&values[i], stream);
    if (!item || PyTuple_SetItem(tuple, i, item) != 0)
      Py_CLEAR(tuple);
  }
  return tuple;
}

PyObject *adopt_value(galop_value_t *value) {
  PyObject *result = PyErr_Occurred() ? NULL : from_value(value, NULL);
  galop_value_clear(value);
  return result;
}
