/* Tensors, and the capsules of Python's DLPack protocol. */
#include "core.h"

/* A consumer renames the capsule when it takes over what is inside. */
static const char versioned[] = "dltensor_versioned", used_versioned[] = "used_dltensor_versioned";
static const char legacy[] = "dltensor", used_legacy[] = "used_dltensor";

static bool lend(PyObject *value, bool writable, const DLTensor **out) {
  if (PyCapsule_IsValid(value, versioned)) {
    const DLManagedTensorVersioned *managed = PyCapsule_GetPointer(value, versioned);
    if (managed->version.major != 1)
      return check(GALOP_FAIL(GALOP_ERR_UNAVAILABLE, "the tensor is of DLPack %u, not 1",
                              managed->version.major));
    if (writable && (managed->flags & DLPACK_FLAG_BITMASK_READ_ONLY))
      return check(GALOP_FAIL(GALOP_ERR_ARGUMENT, "the tensor to write to is read-only"));
    *out = &managed->dl_tensor;
  } else if (PyCapsule_IsValid(value, legacy)) {
    *out = &((const DLManagedTensor *)PyCapsule_GetPointer(value, legacy))->dl_tensor;
  } else {
    handle_t tensor = {.kind = KIND_TENSOR, .optional = true};
    if (!to_handle(value, &tensor))
      return false;
    *out = tensor.it ? &((const galop_tensor_t *)tensor.it)->dl : NULL;
  }
  return true;
}

int to_input(PyObject *value, const DLTensor **out) {
  return lend(value, false, out);
}

int to_output(PyObject *value, const DLTensor **out) {
  return lend(value, true, out);
}

FUNCTION(tensor_import) {
  PyObject *capsule;
  handle_t stream = {.kind = KIND_STREAM, .optional = true};
  PARSE("OO&", &capsule, to_handle, &stream);
  bool is_legacy = PyCapsule_IsValid(capsule, legacy);
  void *managed = PyCapsule_GetPointer(capsule, is_legacy ? legacy : versioned);
  galop_tensor_t *tensor = NULL;
  if (managed && check(is_legacy ? galop_tensor_import_legacy(managed, &tensor)
                                 : galop_tensor_import(managed, &tensor)))
    PyCapsule_SetName(capsule, is_legacy ? used_legacy : used_versioned);
  return adopt(KIND_TENSOR, tensor, (PyObject *)stream.object);
}

FUNCTION(tensor_record_use) {
  handle_t tensor = {.kind = KIND_TENSOR}, stream = {.kind = KIND_STREAM};
  PARSE("O&O&", to_handle, &tensor, to_handle, &stream);
  return none_if(RUN(galop_tensor_record_use(tensor.it, stream.it)));
}

FUNCTION(tensor_observe_writes) {
  handle_t tensor = {.kind = KIND_TENSOR};
  PyObject *callable;
  PARSE("O&O", to_handle, &tensor, &callable);
  galop_function_t *observer = function_of("observer", callable);
  bool observes = observer && check(galop_tensor_observe_writes(tensor.it, observer));
  galop_release(observer);
  return none_if(observes);
}

FUNCTION(tensor_announce_write) {
  handle_t tensor = {.kind = KIND_TENSOR};
  PARSE("O&", to_handle, &tensor);
  galop_status_t status = galop_tensor_announce_write(tensor.it, NULL);
  return none_if(!PyErr_Occurred() && check(status));
}

static void delete_managed(void *managed, bool is_versioned) {
  if (is_versioned)
    ((DLManagedTensorVersioned *)managed)->deleter(managed);
  else
    ((DLManagedTensor *)managed)->deleter(managed);
}

static void delete_if_unused(PyObject *capsule) {
  bool is_versioned = PyCapsule_IsValid(capsule, versioned);
  if (is_versioned || PyCapsule_IsValid(capsule, legacy))
    delete_managed(PyCapsule_GetPointer(capsule, is_versioned ? versioned : legacy), is_versioned);
}

FUNCTION(tensor_export) {
  handle_t tensor = {.kind = KIND_TENSOR};
  int is_versioned;
  PARSE("O&p", to_handle, &tensor, &is_versioned);
  DLManagedTensorVersioned *new = NULL;
  DLManagedTensor *old = NULL;
  if (!check(is_versioned ? galop_tensor_export(tensor.it, &new)
                          : galop_tensor_export_legacy(tensor.it, &old)))
    return NULL;
  void *managed = is_versioned ? (void *)new : old;
  PyObject *capsule = PyCapsule_New(managed, is_versioned ? versioned : legacy, delete_if_unused);
  if (!capsule)
    delete_managed(managed, is_versioned);
  return capsule;
}

FUNCTION(tensor_create) {
  PyObject *dims;
  DLDataType dtype;
  handle_t resource = {.kind = KIND_RESOURCE}, stream = {.kind = KIND_STREAM, .optional = true};
  PARSE("O!O&O&O&", &PyTuple_Type, &dims, to_dtype, &dtype, to_handle, &resource, to_handle,
        &stream);
  galop_value_t shape;
  galop_tensor_t *tensor = NULL;
  if (to_shape(dims, &shape))
    RUN(galop_tensor_create(dtype, ndim_of(shape), dims_of(shape), resource.it, stream.it,
                            &tensor));
  galop_value_clear(&shape);
  return adopt(KIND_TENSOR, tensor, (PyObject *)stream.object);
}

FUNCTION(tensor_describe) {
  handle_t tensor = {.kind = KIND_TENSOR};
  PARSE("O&", to_handle, &tensor);
  const DLTensor *dl = &((const galop_tensor_t *)tensor.it)->dl;
  PyObject *dtype = from_dtype(dl->dtype), *device = dtype ? from_device(dl->device) : NULL;
  if (!device) {
    Py_XDECREF(dtype);
    return NULL;
  }
  return Py_BuildValue("NNNNn", from_integers(dl->shape, (size_t)dl->ndim), dtype, device,
                       PyLong_FromVoidPtr(galop_tensor_data(dl)),
                       (Py_ssize_t)galop_tensor_bytes(dl));
}

FUNCTION(tensor_is_dense) {
  const DLTensor *tensor;
  PARSE("O&", to_input, &tensor);
  return PyBool_FromLong(tensor && galop_tensor_is_dense(tensor));
}

FUNCTION(tensor_copy) {
  const DLTensor *to, *from;
  handle_t stream = {.kind = KIND_STREAM, .optional = true};
  PARSE("O&O&O&", to_output, &to, to_input, &from, to_handle, &stream);
  return none_if(RUN(galop_tensor_copy(to, from, stream.it)));
}

FUNCTION(dtype_parse) {
  DLDataType dtype;
  PARSE("O&", to_dtype, &dtype);
  return from_dtype(dtype);
}

PyMethodDef tensor_functions[] = {ENTRY(tensor_import),
                                  ENTRY(tensor_record_use),
                                  ENTRY(tensor_observe_writes),
                                  ENTRY(tensor_announce_write),
                                  ENTRY(tensor_export),
                                  ENTRY(tensor_create),
                                  ENTRY(tensor_describe),
                                  ENTRY(tensor_copy),
                                  ENTRY(tensor_is_dense),
                                  ENTRY(dtype_parse),
                                  {0}};
