/* The list of a checkpoint's tensors. */
#include "weights/catalog.h"

#include "base/list.h"
#include "base/object.h"
#include "tensor/tensor.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

enum { FILES_KEPT_OPEN = 4 };

galop_status_t catalog_check_dimensions(const file_t *source, const char *name, size_t count) {
  if (count > GALOP_MAX_DIMS)
    return GALOP_FAIL(GALOP_ERR_FORMAT, "%s: tensor '%s' has %zu dimensions; the limit is %d",
                      source->path, name, count, GALOP_MAX_DIMS);
  return GALOP_OK;
}

galop_status_t catalog_add(galop_weights_t *weights, entry_t *entry) {
  galop_weight_info_t *info = &entry->info;
  const file_t *file = entry->file;
  size_t bytes;
  if (shape_bytes(info->dtype, info->ndim, info->shape, &bytes) != GALOP_OK)
    return GALOP_FAIL(GALOP_ERR_FORMAT, "%s: tensor '%s': %s", file->path, info->name,
                      galop_error_message());
  size_t stored = entry_stored(entry, bytes);
  if (entry->offset > file->bytes || stored > file->bytes - entry->offset)
    return GALOP_FAIL(GALOP_ERR_FORMAT,
                      "%s is cut short: tensor '%s' ends at byte %" PRIu64 ", the file at %" PRIu64,
                      file->path, info->name, entry->offset + stored, file->bytes);
  info->bytes = bytes;
  info->file = file->path;
  info->position = weights->count;
  TRY_MAKE_ROOM(weights->entries, weights->count, weights->capacity);
  size_t shape_size = (size_t)info->ndim * sizeof *info->shape, name_size = strlen(info->name) + 1;
  entry_t *copy = malloc(sizeof *copy + shape_size + name_size);
  if (!copy)
    return FAIL_MEMORY();
  *copy = *entry;
  copy->info.shape = memcpy(copy + 1, info->shape, shape_size);
  copy->info.name = memcpy((char *)(copy + 1) + shape_size, info->name, name_size);
  galop_retain(copy->file);
  weights->entries[weights->count++] = copy;
  return GALOP_OK;
}

galop_status_t catalog_finish_file(galop_weights_t *weights, file_t *file, galop_status_t status) {
  if (status == GALOP_OK && ++weights->files > FILES_KEPT_OPEN)
    status = file_set_aside(file);
  galop_release(file);
  return status;
}

static int compare_entries(const void *a, const void *b) {
  return strverscmp((*(entry_t *const *)a)->info.name, (*(entry_t *const *)b)->info.name);
}

galop_status_t catalog_sort(galop_weights_t *weights) {
  entry_t **entries = weights->entries;
  if (entries)
    qsort(entries, weights->count, sizeof(entry_t *), compare_entries);
  for (size_t i = 1; entries && i < weights->count; i++)
    if (compare_entries(&entries[i - 1], &entries[i]) == 0)
      return GALOP_FAIL(GALOP_ERR_FORMAT, "tensor '%s' is in both %s and %s: name one file",
                        entries[i]->info.name, entries[i - 1]->info.file, entries[i]->info.file);
  return GALOP_OK;
}

void catalog_clear(galop_weights_t *weights) {
  for (size_t i = 0; i < weights->count; i++) {
    galop_release(weights->entries[i]->file);
    free(weights->entries[i]);
  }
  weights->count = weights->files = 0;
}

static void destroy_weights(void *self) {
  galop_weights_t *weights = self;
  catalog_clear(weights);
  free(weights->entries);
}

const galop_class_t weights_class = {"weights", destroy_weights};

const galop_weight_info_t *galop_weights_at(const galop_weights_t *weights, size_t index) {
  return weights && index < weights->count ? &weights->entries[index]->info : NULL;
}

galop_status_t galop_weights_find(const galop_weights_t *weights, const char *name,
                                  const galop_weight_info_t **out) {
  REQUIRE(weights && out);
  if (!name && weights->count != 1)
    return GALOP_FAIL(GALOP_ERR_ARGUMENT, "%s holds %zu tensors: name one", weights->path,
                      weights->count);
  entry_t key = {.info.name = name}, *wanted = &key;
  entry_t **found = weights->entries;
  if (name && found)
    found = bsearch(&wanted, found, weights->count, sizeof(entry_t *), compare_entries);
  if (!found)
    return GALOP_FAIL(GALOP_ERR_NOT_FOUND, "%s has no tensor '%s'", weights->path, name);
  *out = &(*found)->info;
  return GALOP_OK;
}
