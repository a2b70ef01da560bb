/* Boxes: values that hold a Python object for which Galop has no type. */
#include "core.h"

typedef struct box {
  galop_object_t header;
  PyObject *content;
} box_t;

void drop_python(void *object) {
  if (!Py_IsInitialized())
    return;
  PyGILState_STATE gil = PyGILState_Ensure();
  Py_DECREF((PyObject *)object);
  PyGILState_Release(gil);
}

static void destroy_box(void *self) {
  drop_python(((box_t *)self)->content);
}

static const galop_class_t box_class = {"Python object", destroy_box};

bool to_box(PyObject *content, galop_value_t *out) {
  box_t *box;
  if (!check(galop_object_create(&box_class, sizeof *box, (void **)&box)))
    return false;
  box->content = Py_NewRef(content);
  *out = galop_object(box);
  return true;
}

PyObject *box_content(const galop_value_t *value) {
  box_t *box;
  bool is_box = value->type == GALOP_TYPE_OBJECT &&
                galop_object_cast(value, &box_class, (void **)&box) == GALOP_OK;
  return is_box ? box->content : NULL;
}
