/* Collecting names into an array value. */
#ifndef GALOP_MODULE_NAMES_H
#define GALOP_MODULE_NAMES_H

#include <galop/value.h>

/* Start it zeroed. */
typedef struct name_list {
  galop_value_t *names;
  size_t count;
  galop_status_t status;
} name_list_t;

void name_list_add(name_list_t *list, const char *name, size_t length);
galop_status_t name_list_finish(name_list_t *list, galop_value_t *out);

/* Lends a name of a finished list, or gives NULL past its end. */
const char *name_at(const galop_value_t *names, int64_t index);

#endif
