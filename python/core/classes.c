/* The package's classes and functions, found when first needed. */
#include "core.h"

const char *const class_names[KINDS] = {[KIND_OBJECT] = "Object",
                                        [KIND_BOOTSTRAP] = "Bootstrap",
                                        [KIND_COMMUNICATOR] = "Communicator",
                                        [KIND_FUNCTION] = "Function",
                                        [KIND_KERNEL] = "Kernel",
                                        [KIND_MODULE] = "Module",
                                        [KIND_REF] = "Ref",
                                        [KIND_REQUEST] = "Request",
                                        [KIND_RESOURCE] = "Resource",
                                        [KIND_SESSION] = "Session",
                                        [KIND_STREAM] = "Stream",
                                        [KIND_TENSOR] = "Tensor",
                                        [KIND_WEIGHTS] = "Weights",
                                        [KIND_DEVICE] = "Device",
                                        [KIND_DTYPE] = "DType"};
static PyObject *classes[KINDS];

void class_register(kind_t kind, PyObject *class) {
  classes[kind] = class;
}

PyObject *class_of(kind_t kind) {
  if (!classes[kind]) {
    PyObject *package = PyImport_ImportModule("galop");
    classes[kind] = package ? PyObject_GetAttrString(package, class_names[kind]) : NULL;
    Py_XDECREF(package);
  }
  return classes[kind];
}

bool is_instance(PyObject *value, kind_t kind) {
  PyObject *class = class_of(kind);
  return class && PyObject_TypeCheck(value, (PyTypeObject *)class);
}

PyObject *call_package(const char *module, const char *function, const char *format, ...) {
  va_list values;
  va_start(values, format);
  PyObject *args = Py_VaBuildValue(format, values);
  va_end(values);
  PyObject *imported = args ? PyImport_ImportModule(module) : NULL;
  PyObject *found = imported ? PyObject_GetAttrString(imported, function) : NULL;
  PyObject *returned = found ? PyObject_CallObject(found, args) : NULL;
  Py_XDECREF(found);
  Py_XDECREF(imported);
  Py_XDECREF(args);
  return returned;
}
