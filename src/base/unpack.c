/* Checking a function's arguments against a format. */
#include "base/error.h"
#include "base/fp_mode.h"
#include "base/value.h"

#include <stdarg.h>

/* Stores `value` as `letter` asks. Returns NULL, or the name of the type that was wanted. */
static const char *convert(const galop_value_t *value, char letter, void *out) {
  bool integral = value->type == GALOP_TYPE_INT || value->type == GALOP_TYPE_BOOL;
  galop_bytes_t text;
  switch (letter) {
  case 'i':
    if (!integral)
      return "an int";
    *(int64_t *)out = value->as.integer;
    return NULL;
  case 'b':
    if (!integral)
      return "a bool";
    *(bool *)out = value->as.integer != 0;
    return NULL;
  case 'f':
    if (!integral && value->type != GALOP_TYPE_FLOAT)
      return "a float";
    *(double *)out = integral ? FP_CONVERT(double, value->as.integer) : value->as.real;
    return NULL;
  case 'p':
    if (value->type != GALOP_TYPE_POINTER)
      return "a pointer";
    *(void **)out = value->as.pointer;
    return NULL;
  case 's':
    if (!value_as_string(value, &text))
      return "a string";
    *(const char **)out = text.data;
    return NULL;
  case 'y': return value_as_bytes(value, out) ? NULL : "bytes";
  case 'd':
    if (value->type != GALOP_TYPE_DTYPE)
      return "a dtype";
    *(DLDataType *)out = value->as.dtype;
    return NULL;
  case 'D':
    if (value->type != GALOP_TYPE_DEVICE)
      return "a device";
    *(DLDevice *)out = value->as.device;
    return NULL;
  case 't':
    *(const DLTensor **)out = value_as_tensor(value);
    return *(const DLTensor **)out ? NULL : "a tensor";
  case 'h':
    if (value->type != GALOP_TYPE_SHAPE)
      return "a shape";
    *(const galop_shape_t **)out = value->as.pointer;
    return NULL;
  case 'a':
    if (value->type != GALOP_TYPE_ARRAY)
      return "an array";
    *(const galop_array_t **)out = value->as.pointer;
    return NULL;
  case 'v': *(const galop_value_t **)out = value; return NULL;
  default: return "of a type that the format names wrongly";
  }
}

static galop_status_t check_count(int32_t count, const char *format) {
  int most = 0, least = -1;
  for (const char *letter = format; *letter; letter++) {
    if (*letter == '|')
      least = most;
    else if (*letter != '?')
      most++;
  }
  if (least < 0 && count != most)
    return GALOP_FAIL(GALOP_ERR_ARGUMENT, "takes %d argument%s, got %d", most, most == 1 ? "" : "s",
                      count);
  if (count < least || count > most)
    return GALOP_FAIL(GALOP_ERR_ARGUMENT, "takes %d to %d arguments, got %d", least, most, count);
  return GALOP_OK;
}

galop_status_t galop_unpack(const galop_value_t *args, int32_t count, const char *format, ...) {
  REQUIRE((args || !count) && format);
  GALOP_TRY(check_count(count, format));
  va_list outputs;
  va_start(outputs, format);
  galop_status_t status = GALOP_OK;
  bool optional = false;
  for (int32_t i = 0; i < count && status == GALOP_OK; i++) {
    bool nullable = false;
    for (; *format == '|' || *format == '?'; format++)
      *(*format == '|' ? &optional : &nullable) = true;
    char letter = *format++;
    void *out = va_arg(outputs, void *);
    if ((optional || nullable) && args[i].type == GALOP_TYPE_NONE &&
        !value_is_no_communicator(&args[i]))
      continue;
    const char *wanted = convert(&args[i], letter, out);
    if (wanted)
      status = GALOP_FAIL(GALOP_ERR_ARGUMENT, "argument %d must be %s, got %s", i, wanted,
                          value_type_name(&args[i]));
  }
  va_end(outputs);
  return status;
}
