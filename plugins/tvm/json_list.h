/* Reading JSON lists that may be absent, short or of another type. */
#ifndef GALOP_PLUGINS_TVM_JSON_LIST_H
#define GALOP_PLUGINS_TVM_JSON_LIST_H

#include <json-c/json.h>

static inline size_t length_of(json_object *list) {
  return json_object_is_type(list, json_type_array) ? json_object_array_length(list) : 0;
}

/* NULL unless there is such an item, of that type. */
static inline json_object *item_of(json_object *list, size_t index, json_type type) {
  json_object *item = index < length_of(list) ? json_object_array_get_idx(list, index) : NULL;
  return json_object_is_type(item, type) ? item : NULL;
}

#endif
