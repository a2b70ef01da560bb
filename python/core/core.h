/* galop._core: the C API as flat functions, which the package's classes call.
 *
 * Handles are instances of the package's own classes, all derived from Object. A failure is a
 * pending Python exception, so the helpers that make results give NULL when there is one. */
#ifndef GALOP_PYTHON_CORE_H
#define GALOP_PYTHON_CORE_H

#define PY_SSIZE_T_CLEAN
#include <Python.h>

#include <galop/galop.h>

/* The head of a function of the module, and its entry in a table. */
#define FUNCTION(name) static PyObject *name(PyObject *core, PyObject *args)
#define ENTRY(name) {#name, name, METH_VARARGS, NULL}

/* Returns from the enclosing function unless its arguments fit. */
#define PARSE(...)                                                                                 \
  do {                                                                                             \
    if (!PyArg_ParseTuple(args, __VA_ARGS__))                                                      \
      return NULL;                                                                                 \
  } while (0)

extern PyMethodDef comm_functions[], device_functions[], function_functions[], memory_functions[],
    module_functions[], packing_functions[], ref_functions[], request_functions[],
    session_functions[], tensor_functions[], weights_functions[];

/* box.c */

bool to_box(PyObject *content, galop_value_t *out);

/* Lends what `value` holds if it is a box, or gives NULL. Needs no GIL. */
PyObject *box_content(const galop_value_t *value);

/* Drops a reference from any thread, with or without the GIL. */
void drop_python(void *object);

/* classes.c */

/* The package's classes. */
typedef enum kind {
  KIND_OBJECT,
  KIND_BOOTSTRAP,
  KIND_COMMUNICATOR,
  KIND_FUNCTION,
  KIND_KERNEL,
  KIND_MODULE,
  KIND_REF,
  KIND_REQUEST,
  KIND_RESOURCE,
  KIND_SESSION,
  KIND_STREAM,
  KIND_TENSOR,
  KIND_WEIGHTS,
  KIND_DEVICE, /* this and the rest hold no handle */
  KIND_DTYPE,
  KINDS
} kind_t;

extern const char *const class_names[KINDS];

/* Takes over a class that this module defines itself. */
void class_register(kind_t kind, PyObject *class);

/* Lends the class, or raises. */
PyObject *class_of(kind_t kind);
bool is_instance(PyObject *value, kind_t kind);

/* Calls a function of one of the package's modules. `format` is Py_BuildValue's, for a tuple. */
PyObject *call_package(const char *module, const char *function, const char *format, ...);

/* error.c */

/* What was waited for. Either may be NULL. */
typedef struct source {
  galop_session_t *session;
  galop_ref_t *ref;
} source_t;

/* With a session, the exception names the worker that failed, and has its traceback. */
void raise_error(galop_status_t status, const source_t *source);

/* Turns the pending exception into a status and a message. */
galop_status_t fail_with_exception(bool on_worker);

/* Raises galop.Error unless `status` is GALOP_OK. */
bool check(galop_status_t status);

static inline PyObject *none_if(bool succeeded) {
  return succeeded ? Py_NewRef(Py_None) : NULL;
}

/* function.c */

/* A new function that calls `callable`, or NULL with an exception. */
galop_function_t *function_of(const char *name, PyObject *callable);

/* The same for a callable that stands where a value should. callable_of lends it again, or gives
 * NULL for any other function. */
bool to_function(PyObject *callable, galop_value_t *out);
PyObject *callable_of(galop_function_t *function);

/* object.c */

typedef struct object {
  PyObject base;
  void *handle;    /* NULL once closed */
  PyObject *owner; /* a reference's session, a tensor's stream, or a communicator's device */
  kind_t kind;
  unsigned forks; /* how many had happened when it was made */
  bool busy;      /* a thread is using it without the GIL */
  bool is_python; /* a reference to what Python put or returned */
} object_t;

bool object_class_create(PyObject *core);

/* Raises if the object is closed, or shares its state with the process that this was forked from.
 */
bool object_check(const object_t *object);

/* Takes over `handle`, even on failure. NULL gives None. */
PyObject *adopt(kind_t kind, void *handle, PyObject *owner);

/* An argument for "O&". Set `kind` and `optional`; None leaves the rest NULL. */
typedef struct handle {
  kind_t kind;
  bool optional;
  object_t *object;
  void *it;
} handle_t;
int to_handle(PyObject *value, handle_t *out);

/* packing.c */

/* The mark is an object in Python, and in Galop a dtype that no name gives. */
extern PyObject *mark;
#define MARK_DTYPE GALOP_DTYPE(kDLOpaqueHandle, 0)

static inline bool is_mark(const galop_value_t *value) {
  return value->type == GALOP_TYPE_DTYPE && galop_dtype_equal(value->as.dtype, MARK_DTYPE);
}

bool packing_create(PyObject *core);

/* How many of a tuple's first items need no packing. */
Py_ssize_t count_simple(PyObject *args);

/* A tuple that starts with the mark, or None unless `value` is plain data of `limit` bytes or less.
 */
PyObject *pack_plain(PyObject *value, Py_ssize_t limit);

PyObject *unpack(const galop_value_t *packed, int32_t count, PyObject *stream);

/* plain.c */

/* Bytes that do not start as a pickle does, or None unless `value` is plain data that takes at most
 * `limit` of them. `has_string` tells whether it holds a string other than in a key. */
PyObject *plain_encode(PyObject *value, Py_ssize_t limit, bool *has_string);
PyObject *plain_decode(galop_bytes_t bytes);

/* wait.c */

typedef struct wait {
  object_t *claimed;
  source_t source;
  bool interruptible, interrupted;
  int64_t next_look_ns;
  PyThreadState *thread;
  struct wait *outer;
} wait_t;

bool wait_begin(wait_t *wait);
bool wait_end(galop_status_t status);

/* Both make a call without the GIL, and check its status. WAIT also lets signal handlers run, and
 * keeps other threads from `object`, which may be NULL. It is not for calls that hold a lock while
 * they wait, as allocations do, since a handler may need the lock. */
#define RUN(call) WITHOUT_GIL(call, .claimed = NULL)
#define WAIT(object, call) WITHOUT_GIL(call, .claimed = (object), .interruptible = true)
#define WITHOUT_GIL(call, ...) wait_end(wait_begin(&(wait_t){__VA_ARGS__}) ? (call) : GALOP_OK)

/* value.c */

/* The first three are for "O&". */
int to_address(PyObject *number, void **out);
int to_dtype(PyObject *name, DLDataType *out);
int to_device(PyObject *device, DLDevice *out);
PyObject *from_dtype(DLDataType dtype);
PyObject *from_device(DLDevice device);
PyObject *from_integers(const int64_t *items, size_t count);

/* A sequence of integers, as a shape that the caller clears. None gives None. */
bool to_shape(PyObject *sequence, galop_value_t *out);

/* The same for a list that the C API takes with no length: `size` `items`, one for each of `whom`.
 */
bool to_list_for_each(PyObject *sequence, int size, const char *items, const char *whom,
                      galop_value_t *out);

static inline const int64_t *dims_of(galop_value_t shape) {
  return shape.as.pointer ? ((const galop_shape_t *)shape.as.pointer)->dims : NULL;
}

static inline int ndim_of(galop_value_t shape) {
  return shape.as.pointer ? (int)((const galop_shape_t *)shape.as.pointer)->ndim : 0;
}

/* Gives an owned value, which is a box if Galop has no type for it. */
bool to_value(PyObject *value, galop_value_t *out);

/* A GPU tensor is taken to be ready on `stream`, which may be NULL. */
PyObject *from_value(const galop_value_t *value, PyObject *stream);

PyObject *from_values(const galop_value_t *values, int32_t count, PyObject *stream); /* a tuple */

/* The same, and clears the value even on failure. */
PyObject *adopt_value(galop_value_t *value);

typedef struct values {
  galop_value_t *items;
  int32_t count;
  galop_value_t few[8];
} values_t;

/* Converts a tuple. Clear `out` afterwards, whether or not it succeeded. */
bool to_values_by(bool (*convert)(PyObject *, galop_value_t *), PyObject *tuple, values_t *out);
bool to_values(PyObject *tuple, values_t *out); /* by to_value */
void values_clear(values_t *values);

/* tensor.c */

/* For "O&": both lend what a Tensor or an unused DLPack capsule holds. None gives NULL. */
int to_input(PyObject *value, const DLTensor **out);
int to_output(PyObject *value, const DLTensor **out);

#endif
