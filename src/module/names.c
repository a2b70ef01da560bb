#include "module/names.h"

#include "base/error.h"
#include "base/value.h"

#include <stdlib.h>

void name_list_add(name_list_t *list, const char *name, size_t length) {
  if (list->status != GALOP_OK)
    return;
  galop_value_t *grown = reallocarray(list->names, list->count + 1, sizeof *grown);
  if (grown)
    list->names = grown;
  list->status = grown ? galop_string_create(name, length, &grown[list->count]) : FAIL_MEMORY();
  list->count += list->status == GALOP_OK;
}

galop_status_t name_list_finish(name_list_t *list, galop_value_t *out) {
  if (list->status == GALOP_OK)
    list->status = galop_array_create(list->names, list->count, out);
  for (size_t i = 0; i < list->count; i++)
    galop_value_clear(&list->names[i]);
  free(list->names);
  return list->status;
}

const char *name_at(const galop_value_t *names, int64_t index) {
  const galop_array_t *array = names->as.pointer;
  galop_bytes_t name;
  return index < array->size && value_as_string(&array->items[index], &name) ? name.data : NULL;
}
