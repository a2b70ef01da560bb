/* Object, the base of every class that holds a handle. */
#include "core.h"

#include <pthread.h>

static unsigned forks;

/* Its state is in shared memory, where a child's use or release of it would wreck the parent's. */
static bool is_parents(const object_t *object) {
  return object->forks != forks &&
         (object->kind == KIND_SESSION || object->kind == KIND_REF ||
          object->kind == KIND_REQUEST || object->kind == KIND_BOOTSTRAP ||
          object->kind == KIND_COMMUNICATOR);
}

bool object_check(const object_t *object) {
  if (!object->handle)
    return check(GALOP_FAIL(GALOP_ERR_STATE, "the %s is closed", class_names[object->kind]));
  if (is_parents(object))
    return check(GALOP_FAIL(GALOP_ERR_STATE, "a %s cannot be used in a forked process",
                            class_names[object->kind]));
  return true;
}

/* Without the GIL, since a release can wait for a GPU or for workers that need it. */
static void release(kind_t kind, void *handle) {
  PyThreadState *thread = kind == KIND_REF ? NULL : PyEval_SaveThread();
  galop_release(handle);
  if (thread)
    PyEval_RestoreThread(thread);
}

static void drop_handle(object_t *object) {
  void *handle = object->handle;
  object->handle = NULL;
  if (handle && !is_parents(object))
    release(object->kind, handle);
}

PyObject *adopt(kind_t kind, void *handle, PyObject *owner) {
  if (!handle)
    return none_if(!PyErr_Occurred());
  PyObject *class = PyErr_Occurred() ? NULL : class_of(kind);
  object_t *object = class ? (object_t *)PyType_GenericAlloc((PyTypeObject *)class, 0) : NULL;
  if (!object) {
    release(kind, handle);
    return NULL;
  }
  object->handle = handle;
  object->owner = Py_XNewRef(owner);
  object->kind = kind;
  object->forks = forks;
  return &object->base;
}

int to_handle(PyObject *value, handle_t *out) {
  if (value == Py_None && out->optional)
    return true;
  if (!is_instance(value, KIND_OBJECT) ||
      (out->kind != KIND_OBJECT && ((object_t *)value)->kind != out->kind)) {
    PyErr_Format(PyExc_TypeError, "expected a galop.%s, got %S", class_names[out->kind],
                 Py_TYPE(value));
    return false;
  }
  out->object = (object_t *)value;
  out->it = out->object->handle;
  return object_check(out->object);
}

static void deallocate(PyObject *self) {
  PyTypeObject *class = Py_TYPE(self);
  drop_handle((object_t *)self); /* first, so that a reference is never its session's last holder */
  Py_XDECREF(((object_t *)self)->owner);
  ((freefunc)PyType_GetSlot(class, Py_tp_free))(self);
  Py_DECREF(class);
}

static PyObject *release_now(PyObject *self, PyObject *unused) {
  object_t *object = (object_t *)self;
  if (object->busy && !is_parents(object))
    return none_if(
        check(GALOP_FAIL(GALOP_ERR_STATE, "the %s is in use", class_names[object->kind])));
  drop_handle(object);
  Py_RETURN_NONE;
}

static PyObject *get_owner(PyObject *self, void *unused) {
  PyObject *owner = ((object_t *)self)->owner;
  return Py_NewRef(owner ? owner : Py_None);
}

static PyObject *get_address(PyObject *self, void *unused) {
  return PyLong_FromVoidPtr(((object_t *)self)->handle);
}

static PyObject *get_is_python(PyObject *self, void *unused) {
  return PyBool_FromLong(((object_t *)self)->is_python);
}

static int set_is_python(PyObject *self, PyObject *value, void *unused) {
  ((object_t *)self)->is_python = value == Py_True;
  return 0;
}

static void count_fork(void) {
  forks++;
}

bool object_class_create(PyObject *core) {
  static PyMethodDef methods[] = {{"_release", release_now, METH_NOARGS, NULL}, {0}};
  static PyGetSetDef properties[] = {
      {.name = "_owner", .get = get_owner},
      {.name = "_address", .get = get_address},
      {.name = "_is_python", .get = get_is_python, .set = set_is_python},
      {0}};
  static PyType_Slot slots[] = {{Py_tp_doc, "A value that Python can only pass on."},
                                {Py_tp_dealloc, deallocate},
                                {Py_tp_methods, methods},
                                {Py_tp_getset, properties},
                                {0}};
  static PyType_Spec spec = {"galop.Object", sizeof(object_t), 0,
                             Py_TPFLAGS_BASETYPE | Py_TPFLAGS_DISALLOW_INSTANTIATION, slots};
  if (pthread_atfork(NULL, NULL, count_fork) != 0)
    return PyErr_NoMemory();
  PyObject *class = PyType_FromSpec(&spec);
  class_register(KIND_OBJECT, class);
  return PyModule_AddObjectRef(core, "Object", class) == 0;
}
