/* A quick encoding of plain data: None, bools, ints, floats, strings and bytes, in tuples, lists
 * and dicts. It checks the types as it writes, where marshal would need a walk of its own for that.
 *
 * Each value is a head, and then its bytes or items. A container that occurs twice is written
 * once, so that it is still one object afterwards. */
#include "core.h"

#include <string.h>

typedef enum tag { /* and what the head's number is */
                   TAG_NONE,
                   TAG_BOOL,    /* the value */
                   TAG_INT32,   /* the value */
                   TAG_INT64,   /* the count of bytes that follow, as for the next four */
                   TAG_HEX_INT, /* with a closing zero byte */
                   TAG_FLOAT,
                   TAG_STRING,
                   TAG_BYTES,
                   TAG_TUPLE, /* the count of items, as for the next two */
                   TAG_LIST,
                   TAG_DICT,
                   TAG_SHARED, /* 0; the container that follows may occur again */
                   TAG_AGAIN,  /* which of those it is, in the order in which they ended */
} tag_t;

typedef struct __attribute__((packed, may_alias)) head {
  uint8_t tag;
  int32_t number;
} head_t;

enum { DEEPEST = 32 }; /* which also ends the walk of a cycle */

/* Writing runs no Python code, and makes nothing that could start a collection, so the value cannot
 * change meanwhile. A function that fails leaves an exception, or none if the data is not plain. */
typedef struct writer {
  char *data;
  Py_ssize_t size, capacity, limit;
  PyObject *shared; /* a dict from addresses to numbers */
  bool has_string;
} writer_t;

static __attribute__((noinline)) bool grow(writer_t *w, Py_ssize_t more) {
  const Py_ssize_t least = 2048;
  if (more > w->limit - w->size)
    return false;
  Py_ssize_t capacity = Py_MIN(2 * (w->size + more) + least, w->limit);
  char *data = PyMem_Realloc(w->data, (size_t)capacity);
  if (!data) {
    PyErr_NoMemory();
    return false;
  }
  w->data = data;
  w->capacity = capacity;
  return true;
}

static inline bool put(writer_t *w, const void *data, Py_ssize_t size) {
  if (size > w->capacity - w->size && !grow(w, size))
    return false;
  memcpy(w->data + w->size, data, (size_t)size);
  w->size += size;
  return true;
}

/* A count that does not fit is past the limit too, so the rest will fail. */
static inline bool put_head(writer_t *w, tag_t tag, Py_ssize_t number) {
  if ((Py_ssize_t)sizeof(head_t) > w->capacity - w->size && !grow(w, sizeof(head_t)))
    return false;
  *(head_t *)(w->data + w->size) = (head_t){tag, (int32_t)number};
  w->size += sizeof(head_t);
  return true;
}

static inline bool put_sized(writer_t *w, tag_t tag, const void *data, Py_ssize_t size) {
  return put_head(w, tag, size) && put(w, data, size);
}

static bool write_hex_int(writer_t *w, PyObject *value) {
  Py_ssize_t size;
  PyObject *digits = PyNumber_ToBase(value, 16);
  const char *text = digits ? PyUnicode_AsUTF8AndSize(digits, &size) : NULL;
  bool written = text && put_sized(w, TAG_HEX_INT, text, size + 1);
  Py_XDECREF(digits);
  return written;
}

static inline bool write_int(writer_t *w, PyObject *value) {
  int overflow;
  int64_t number = PyLong_AsLongLongAndOverflow(value, &overflow);
  return overflow                    ? write_hex_int(w, value)
         : number == (int32_t)number ? put_head(w, TAG_INT32, number)
                                     : put_sized(w, TAG_INT64, &number, sizeof number);
}

static bool write_string(writer_t *w, PyObject *value) {
  Py_ssize_t size;
  const char *text = PyUnicode_AsUTF8AndSize(value, &size);
  if (!text)
    PyErr_Clear(); /* it has a lone surrogate, which pickle can carry */
  w->has_string = true;
  return text && put_sized(w, TAG_STRING, text, size);
}

static bool write_value(writer_t *w, PyObject *value, int depth);

static bool write_dict(writer_t *w, PyObject *dict, int depth) {
  bool written = put_head(w, TAG_DICT, PyDict_Size(dict));
  PyObject *key, *item;
  for (Py_ssize_t at = 0; written && PyDict_Next(dict, &at, &key, &item);) {
    bool had_string = w->has_string;
    written = write_value(w, key, depth);
    w->has_string = had_string;
    written = written && write_value(w, item, depth);
  }
  return written;
}

static bool write_items(writer_t *w, PyObject *value, int depth) {
  if (depth == DEEPEST)
    return false;
  if (PyDict_CheckExact(value))
    return write_dict(w, value, depth + 1);
  bool is_list = PyList_CheckExact(value);
  bool written = put_head(w, is_list ? TAG_LIST : TAG_TUPLE, Py_SIZE(value));
  for (Py_ssize_t i = 0; written && i < Py_SIZE(value); i++) {
    PyObject *item = is_list ? PyList_GetItem(value, i) : PyTuple_GetItem(value, i);
    written = PyLong_CheckExact(item) ? write_int(w, item) : write_value(w, item, depth + 1);
  }
  return written;
}

static bool write_shared(writer_t *w, PyObject *value, int depth) {
  PyObject *address = PyLong_FromVoidPtr(value);
  if (!address)
    return false;
  PyObject *known = PyDict_GetItem(w->shared, address), *number = NULL;
  bool written = known ? put_head(w, TAG_AGAIN, PyLong_AsSsize_t(known))
                       : put_head(w, TAG_SHARED, 0) && write_items(w, value, depth) &&
                             (number = PyLong_FromSsize_t(PyDict_Size(w->shared))) &&
                             PyDict_SetItem(w->shared, address, number) == 0;
  Py_XDECREF(number);
  Py_DECREF(address);
  return written;
}

static bool write_value(writer_t *w, PyObject *value, int depth) {
  if (PyLong_CheckExact(value))
    return write_int(w, value);
  if (PyFloat_CheckExact(value))
    return put_sized(w, TAG_FLOAT, &(double){PyFloat_AsDouble(value)}, sizeof(double));
  if (PyUnicode_CheckExact(value))
    return write_string(w, value);
  if (PyBytes_CheckExact(value))
    return put_sized(w, TAG_BYTES, PyBytes_AsString(value), PyBytes_Size(value));
  if (value == Py_None || PyBool_Check(value))
    return put_head(w, value == Py_None ? TAG_NONE : TAG_BOOL, value == Py_True);
  if (!PyList_CheckExact(value) && !PyDict_CheckExact(value) && !PyTuple_CheckExact(value))
    return false;
  return (depth && Py_REFCNT(value) > 1 ? write_shared : write_items)(w, value, depth);
}

PyObject *plain_encode(PyObject *value, Py_ssize_t limit, bool *has_string) {
  writer_t w = {.limit = Py_MIN(limit, INT32_MAX), .shared = PyDict_New()};
  PyObject *bytes = w.shared && write_value(&w, value, 0)
                        ? PyBytes_FromStringAndSize(w.data, w.size)
                        : none_if(!PyErr_Occurred());
  *has_string = w.has_string;
  PyMem_Free(w.data);
  Py_XDECREF(w.shared);
  return bytes;
}

typedef struct reader {
  const char *at, *end;
  PyObject *shared; /* a list, or NULL before the first */
} reader_t;

static PyObject *malformed(void) {
  return PyErr_Format(PyExc_ValueError, "a packed value is malformed");
}

static PyObject *read_sized(reader_t *r, head_t head) {
  const char *data = r->at;
  r->at += head.number;
  if (head.tag == TAG_STRING)
    return PyUnicode_DecodeUTF8(data, head.number, NULL);
  if (head.tag == TAG_BYTES)
    return PyBytes_FromStringAndSize(data, head.number);
  if (head.tag == TAG_HEX_INT)
    return head.number && !r->at[-1] ? PyLong_FromString(data, NULL, 16) : malformed();
  union {
    int64_t integer;
    double real;
  } word;
  if (head.number != sizeof word)
    return malformed();
  memcpy(&word, data, sizeof word);
  return head.tag == TAG_FLOAT ? PyFloat_FromDouble(word.real) : PyLong_FromLongLong(word.integer);
}

static PyObject *read_other(reader_t *r, head_t head, int depth);

static inline PyObject *read_value(reader_t *r, int depth) {
  if (r->end - r->at < (Py_ssize_t)sizeof(head_t))
    return malformed();
  head_t head = *(const head_t *)r->at;
  r->at += sizeof head;
  return head.tag == TAG_INT32 ? PyLong_FromLong(head.number) : read_other(r, head, depth);
}

static PyObject *read_sequence(reader_t *r, head_t head, int depth) {
  bool is_list = head.tag == TAG_LIST;
  PyObject *made = is_list ? PyList_New(head.number) : PyTuple_New(head.number);
  for (int32_t i = 0; made && i < head.number; i++) {
    PyObject *item = read_value(r, depth);
    if (!item || (is_list ? PyList_SetItem(made, i, item) : PyTuple_SetItem(made, i, item)) != 0)
      Py_CLEAR(made);
  }
  return made;
}

static PyObject *read_dict(reader_t *r, head_t head, int depth) {
  PyObject *dict = PyDict_New();
  for (int32_t i = 0; dict && i < head.number; i++) {
    PyObject *key = read_value(r, depth), *item = key ? read_value(r, depth) : NULL;
    if (!item || PyDict_SetItem(dict, key, item) != 0)
      Py_CLEAR(dict);
    Py_XDECREF(item);
    Py_XDECREF(key);
  }
  return dict;
}

static PyObject *read_shared(reader_t *r, int depth) {
  PyObject *value = r->shared || (r->shared = PyList_New(0)) ? read_value(r, depth) : NULL;
  if (value && PyList_Append(r->shared, value) != 0)
    Py_CLEAR(value);
  return value;
}

static PyObject *read_other(reader_t *r, head_t head, int depth) {
  if (head.tag == TAG_NONE || head.tag == TAG_BOOL)
    return head.tag == TAG_NONE ? Py_NewRef(Py_None) : PyBool_FromLong(head.number);
  if (head.tag == TAG_AGAIN)
    return r->shared ? Py_XNewRef(PyList_GetItem(r->shared, head.number)) : malformed();
  if (head.number < 0 || head.number > r->end - r->at || depth > 2 * DEEPEST)
    return malformed();
  switch (head.tag) {
  case TAG_TUPLE:
  case TAG_LIST: return read_sequence(r, head, depth + 1);
  case TAG_DICT: return read_dict(r, head, depth + 1);
  case TAG_SHARED: return read_shared(r, depth + 1);
  default: return head.tag <= TAG_BYTES ? read_sized(r, head) : malformed();
  }
}

PyObject *plain_decode(galop_bytes_t bytes) {
  reader_t r = {bytes.data, bytes.data + bytes.size, NULL};
  PyObject *value = read_value(&r, 0);
  Py_XDECREF(r.shared);
  return value;
}
