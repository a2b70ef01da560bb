/* Reading values whatever form they take. */
#ifndef GALOP_BASE_VALUE_H
#define GALOP_BASE_VALUE_H

#include <galop/value.h>

/* For messages: "int", "tensor", or an object's class. */
const char *value_type_name(const galop_value_t *value);

/* Each is true, and lends the contents, if `value` is of that sort in any of its three forms. */
bool value_as_string(const galop_value_t *value, galop_bytes_t *out);
bool value_as_bytes(const galop_value_t *value, galop_bytes_t *out);

/* NULL unless `value` is a tensor, owned or borrowed. */
const DLTensor *value_as_tensor(const galop_value_t *value);

/* What `split` gives a rank that joins no communicator. It is None, but is marked so that it never
 * passes for an argument that was left out, which would select a default communicator. */
#define NO_COMMUNICATOR galop_scalar_(GALOP_TYPE_NONE, INT64_C(0x6d6d6f636f6e))

static inline bool value_is_no_communicator(const galop_value_t *value) {
  return value->type == GALOP_TYPE_NONE && value->as.integer == NO_COMMUNICATOR.as.integer;
}

/* Whether the 16 bytes of `value` are all there is to it, in any process. */
static inline bool value_is_plain(const galop_value_t *value) {
  return (uint32_t)value->type <= GALOP_TYPE_DEVICE && value->type != GALOP_TYPE_POINTER;
}

#endif
