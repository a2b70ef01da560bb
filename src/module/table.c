#include "module/table.h"

#include "base/list.h"
#include "module/names.h"

#include <search.h>
#include <string.h>

static int compare_names(const void *a, const void *b) {
  return strcmp(((const signature_t *)a)->name, ((const signature_t *)b)->name);
}

static galop_status_t insert(table_t *table, signature_t *signature) {
  if (table->count == MAX_KERNELS)
    return GALOP_FAIL(GALOP_ERR_FORMAT, "there are over %d kernels, the limit", MAX_KERNELS);
  TRY_MAKE_ROOM(table->signatures, table->count, table->capacity);
  signature_t **found = tsearch(signature, &table->by_name, compare_names);
  if (!found)
    return FAIL_MEMORY();
  if (*found != signature)
    return GALOP_FAIL(GALOP_ERR_FORMAT, "it already has another signature");
  table->signatures[table->count++] = signature;
  return GALOP_OK;
}

galop_status_t table_add(table_t *table, galop_bytes_t name, signature_t *signature,
                         galop_status_t status) {
  if (status == GALOP_OK)
    status = insert(table, signature);
  if (status == GALOP_OK)
    return GALOP_OK;
  signature_destroy(signature);
  return GALOP_FAIL(status, "kernel '%s': %s", excerpt(name).text, galop_error_message());
}

const signature_t *table_find(const table_t *table, const char *name) {
  signature_t **found = tfind(&(signature_t){.name = (char *)name}, &table->by_name, compare_names);
  return found ? *found : NULL;
}

galop_status_t table_copy(const table_t *from, table_t *to) {
  for (size_t i = 0; i < from->count; i++) {
    signature_t *copy = NULL;
    galop_status_t status = signature_copy(from->signatures[i], &copy);
    GALOP_TRY(table_add(to, bytes_of(from->signatures[i]->name), copy, status));
  }
  return GALOP_OK;
}

galop_status_t table_names(const table_t *table, galop_value_t *out) {
  name_list_t list = {0};
  for (size_t i = 0; i < table->count; i++)
    name_list_add(&list, table->signatures[i]->name, strlen(table->signatures[i]->name));
  return name_list_finish(&list, out);
}

static void destroy_signature(void *signature) {
  signature_destroy(signature);
}

void table_clear(table_t *table) {
  tdestroy(table->by_name, destroy_signature);
  free(table->signatures);
  *table = (table_t){0};
}
