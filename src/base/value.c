#include "base/value.h"

#include "base/object.h"

#include <string.h>

_Static_assert(sizeof(galop_value_t) == 16 && sizeof(galop_object_t) == 24, "tvm-ffi's layout");

typedef struct text {
  galop_object_t header;
  galop_bytes_t bytes;
  char storage[];
} text_t;

typedef struct shape {
  galop_shape_t base;
  int64_t storage[];
} shape_t;

typedef struct array {
  galop_array_t base;
  int64_t capacity;           /* tvm-ffi's layout */
  void (*free_items)(void *); /* likewise; NULL, as the items are inline */
  galop_value_t storage[];
} array_t;

static void destroy_array(void *self) {
  array_t *array = self;
  for (int64_t i = 0; i < array->base.size; i++)
    galop_value_clear(&array->storage[i]);
}

static const galop_class_t text_class = {"string", NULL};
static const galop_class_t shape_class = {"shape", NULL};
static const galop_class_t array_class = {"array", destroy_array};

static galop_status_t create_text(int32_t type, const void *data, size_t size, galop_value_t *out) {
  text_t *text =
      size < PTRDIFF_MAX ? object_new_typed(&text_class, type, sizeof *text + size + 1) : NULL;
  if (!text)
    return FAIL_MEMORY();
  if (size)
    memcpy(text->storage, data, size);
  text->bytes = (galop_bytes_t){text->storage, size};
  *out = galop_object(text);
  return GALOP_OK;
}

galop_status_t galop_string_create(const char *data, size_t size, galop_value_t *out) {
  REQUIRE((data || !size) && out);
  return create_text(GALOP_TYPE_STRING, data, size, out);
}

galop_status_t galop_bytes_create(const void *data, size_t size, galop_value_t *out) {
  REQUIRE((data || !size) && out);
  return create_text(GALOP_TYPE_BYTES, data, size, out);
}

galop_status_t galop_shape_create(const int64_t *dims, size_t ndim, galop_value_t *out) {
  REQUIRE((dims || !ndim) && ndim <= INT32_MAX && out);
  shape_t *shape =
      object_new_typed(&shape_class, GALOP_TYPE_SHAPE, sizeof *shape + ndim * sizeof *dims);
  if (!shape)
    return FAIL_MEMORY();
  if (ndim)
    memcpy(shape->storage, dims, ndim * sizeof *dims);
  shape->base.dims = shape->storage;
  shape->base.ndim = ndim;
  *out = galop_object(shape);
  return GALOP_OK;
}

galop_status_t galop_array_create(const galop_value_t *items, size_t size, galop_value_t *out) {
  REQUIRE((items || !size) && size <= INT32_MAX && out);
  array_t *array =
      object_new_typed(&array_class, GALOP_TYPE_ARRAY, sizeof *array + size * sizeof *items);
  if (!array)
    return FAIL_MEMORY();
  array->base.items = array->storage;
  array->base.size = array->capacity = (int64_t)size;
  galop_status_t status = GALOP_OK;
  for (size_t i = 0; i < size && status == GALOP_OK; i++)
    status = galop_value_copy(&items[i], &array->storage[i]);
  if (status == GALOP_OK)
    *out = galop_object(array);
  else
    object_discard(array);
  return status;
}

galop_status_t galop_value_copy(const galop_value_t *value, galop_value_t *out) {
  REQUIRE(value && out);
  if (value->type == GALOP_TYPE_BORROWED_STRING)
    return galop_string_create(value->as.string, strlen(value->as.string), out);
  if (value->type == GALOP_TYPE_BORROWED_BYTES) {
    const galop_bytes_t *bytes = value->as.pointer;
    return galop_bytes_create(bytes->data, bytes->size, out);
  }
  if (value->type == GALOP_TYPE_BORROWED_TENSOR)
    return GALOP_FAIL(GALOP_ERR_ARGUMENT, "a borrowed DLTensor cannot be kept: import it first");
  if (value->type >= GALOP_TYPE_OBJECT)
    galop_retain(value->as.object);
  *out = *value;
  return GALOP_OK;
}

void galop_value_clear(galop_value_t *value) {
  if (!value)
    return;
  galop_value_t old = *value;
  *value = galop_none();
  if (old.type >= GALOP_TYPE_OBJECT)
    galop_release(old.as.object);
}

const char *value_type_name(const galop_value_t *value) {
  switch (value->type) {
  case GALOP_TYPE_NONE: return "None";
  case GALOP_TYPE_INT: return "int";
  case GALOP_TYPE_BOOL: return "bool";
  case GALOP_TYPE_FLOAT: return "float";
  case GALOP_TYPE_POINTER: return "pointer";
  case GALOP_TYPE_DTYPE: return "dtype";
  case GALOP_TYPE_DEVICE: return "device";
  case GALOP_TYPE_BORROWED_TENSOR:
  case GALOP_TYPE_TENSOR: return "tensor";
  case GALOP_TYPE_BORROWED_STRING:
  case GALOP_TYPE_SMALL_STRING:
  case GALOP_TYPE_STRING: return "string";
  case GALOP_TYPE_BORROWED_BYTES:
  case GALOP_TYPE_SMALL_BYTES:
  case GALOP_TYPE_BYTES: return "bytes";
  case GALOP_TYPE_FUNCTION: return "function";
  case GALOP_TYPE_SHAPE: return "shape";
  case GALOP_TYPE_ARRAY: return "array";
  case GALOP_TYPE_REF: return "reference";
  default: break;
  }
  const galop_class_t *kind =
      value->type >= GALOP_TYPE_OBJECT ? object_class(value->as.object) : NULL;
  return kind ? kind->name : "a foreign value";
}

bool value_as_string(const galop_value_t *value, galop_bytes_t *out) {
  if (value->type == GALOP_TYPE_BORROWED_STRING)
    *out = (galop_bytes_t){value->as.string, strlen(value->as.string)};
  else if (value->type == GALOP_TYPE_SMALL_STRING)
    *out = (galop_bytes_t){value->as.small, value->small_size};
  else if (value->type == GALOP_TYPE_STRING)
    *out = ((const text_t *)value->as.object)->bytes;
  else
    return false;
  return true;
}

bool value_as_bytes(const galop_value_t *value, galop_bytes_t *out) {
  if (value->type == GALOP_TYPE_BORROWED_BYTES)
    *out = *(const galop_bytes_t *)value->as.pointer;
  else if (value->type == GALOP_TYPE_SMALL_BYTES)
    *out = (galop_bytes_t){value->as.small, value->small_size};
  else if (value->type == GALOP_TYPE_BYTES)
    *out = ((const text_t *)value->as.object)->bytes;
  else
    return false;
  return true;
}

const DLTensor *value_as_tensor(const galop_value_t *value) {
  if (value->type == GALOP_TYPE_TENSOR)
    return (const DLTensor *)(value->as.object + 1);
  return value->type == GALOP_TYPE_BORROWED_TENSOR ? value->as.pointer : NULL;
}

galop_status_t galop_object_cast(const galop_value_t *value, const galop_class_t *kind,
                                 void **out) {
  REQUIRE(value && kind && out);
  if (value->type < GALOP_TYPE_OBJECT || object_class(value->as.object) != kind)
    return GALOP_FAIL(GALOP_ERR_ARGUMENT, "expected %s, got %s", kind->name,
                      value_type_name(value));
  *out = value->as.object;
  return GALOP_OK;
}
