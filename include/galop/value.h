/* Objects and values.
 *
 * The structs here have the layout of tvm-ffi's C ABI. Only the library allocates objects. */
#ifndef GALOP_VALUE_H
#define GALOP_VALUE_H

#include <galop/dlpack.h>
#include <galop/status.h>

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum {
  GALOP_TYPE_NONE = 0,
  GALOP_TYPE_INT = 1,
  GALOP_TYPE_BOOL = 2,
  GALOP_TYPE_FLOAT = 3,
  GALOP_TYPE_POINTER = 4,
  GALOP_TYPE_DTYPE = 5,
  GALOP_TYPE_DEVICE = 6,
  GALOP_TYPE_BORROWED_TENSOR = 7, /* DLTensor * */
  GALOP_TYPE_BORROWED_STRING = 8, /* const char * */
  GALOP_TYPE_BORROWED_BYTES = 9,  /* galop_bytes_t * */
  GALOP_TYPE_SMALL_STRING = 11,
  GALOP_TYPE_SMALL_BYTES = 12,
  GALOP_TYPE_OBJECT = 64, /* this and all above are counted objects */
  GALOP_TYPE_STRING = 65,
  GALOP_TYPE_BYTES = 66,
  GALOP_TYPE_FUNCTION = 68,
  GALOP_TYPE_SHAPE = 69,
  GALOP_TYPE_TENSOR = 70,
  GALOP_TYPE_ARRAY = 71,
  GALOP_TYPE_REF = 114,
};

typedef struct galop_object_header {
  uint64_t counts; /* strong in the low half, weak in the high */
  int32_t type;
  uint32_t padding;
  void (*deleter)(void *self, int flags);
} galop_object_t;

/* A zeroed value is None. */
typedef struct galop_value {
  int32_t type;
  uint32_t small_size;
  union {
    int64_t integer;
    double real;
    void *pointer;
    const char *string;
    galop_object_t *object;
    DLDataType dtype;
    DLDevice device;
    char small[8];
  } as;
} galop_value_t;

typedef struct galop_bytes {
  const char *data;
  size_t size;
} galop_bytes_t;

typedef struct galop_shape {
  galop_object_t header;
  const int64_t *dims;
  size_t ndim;
} galop_shape_t;

typedef struct galop_array {
  galop_object_t header;
  const galop_value_t *items;
  int64_t size;
} galop_array_t;

/* Both accept NULL. galop_retain returns its argument. */
GALOP_API void *galop_retain(void *object);
GALOP_API void galop_release(void *object);

/* A kind of object of your own, told apart from others by this struct's address. The struct must
 * outlive its objects. */
typedef struct galop_class {
  const char *name;
  void (*destroy)(void *self); /* optional; drops the contents, not the object's own memory */
} galop_class_t;

/* Makes a zeroed object of `size` bytes, whose struct must begin with a galop_object_t. */
GALOP_API galop_status_t galop_object_create(const galop_class_t *kind, size_t size, void **out);

/* Lends the object in `value`, or fails if it is not of that class. */
GALOP_API galop_status_t galop_object_cast(const galop_value_t *value, const galop_class_t *kind,
                                           void **out);

/* These copy their input; an array's items as by galop_value_copy. The results never change. */
GALOP_API galop_status_t galop_string_create(const char *data, size_t size, galop_value_t *out);
GALOP_API galop_status_t galop_bytes_create(const void *data, size_t size, galop_value_t *out);
GALOP_API galop_status_t galop_shape_create(const int64_t *dims, size_t ndim, galop_value_t *out);
GALOP_API galop_status_t galop_array_create(const galop_value_t *items, size_t size,
                                            galop_value_t *out);

/* Gives a value that outlives `value`: retains an object, copies a borrowed string or bytes.
 * A borrowed tensor has no owner to retain and is refused. */
GALOP_API galop_status_t galop_value_copy(const galop_value_t *value, galop_value_t *out);

/* Drops an owned value and leaves None. */
GALOP_API void galop_value_clear(galop_value_t *value);

/* Checks the count and types of arguments and lends their contents. `format` has a letter each:
 *
 *   i int64_t (int or bool)   s const char *          t const DLTensor *
 *   b bool (bool or int)      y galop_bytes_t         h const galop_shape_t *
 *   f double (float or int)   d DLDataType            a const galop_array_t *
 *   p void *                  D DLDevice              v const galop_value_t * (any)
 *
 * and takes a pointer to that type. A `?` before a letter also accepts None, and arguments after
 * a `|` may be left out or None; in both cases the output keeps the value it had. */
GALOP_API galop_status_t galop_unpack(const galop_value_t *args, int32_t count, const char *format,
                                      ...);

/* Values that own nothing, for use as arguments. A string is not copied. */

static inline galop_value_t galop_scalar_(int32_t type, int64_t bits) {
  galop_value_t value = {type, 0, {bits}};
  return value;
}

static inline galop_value_t galop_none(void) {
  return galop_scalar_(GALOP_TYPE_NONE, 0);
}
static inline galop_value_t galop_int(int64_t x) {
  return galop_scalar_(GALOP_TYPE_INT, x);
}
static inline galop_value_t galop_bool(bool x) {
  return galop_scalar_(GALOP_TYPE_BOOL, x);
}

static inline galop_value_t galop_float(double x) {
  galop_value_t value = galop_scalar_(GALOP_TYPE_FLOAT, 0);
  value.as.real = x;
  return value;
}

static inline galop_value_t galop_dtype(DLDataType x) {
  galop_value_t value = galop_scalar_(GALOP_TYPE_DTYPE, 0);
  value.as.dtype = x;
  return value;
}

static inline galop_value_t galop_device(DLDevice x) {
  galop_value_t value = galop_scalar_(GALOP_TYPE_DEVICE, 0);
  value.as.device = x;
  return value;
}

static inline galop_value_t galop_string(const char *x) {
  galop_value_t value = galop_scalar_(x ? GALOP_TYPE_BORROWED_STRING : GALOP_TYPE_NONE, 0);
  value.as.string = x;
  return value;
}

/* Any handle, or None for NULL. The count is untouched, so storing this as a function's result
 * hands over the caller's reference. */
static inline galop_value_t galop_object(void *x) {
  galop_object_t *object = (galop_object_t *)x;
  galop_value_t value = galop_scalar_(object ? object->type : (int32_t)GALOP_TYPE_NONE, 0);
  value.as.object = object;
  return value;
}

#endif
