/* What the formats that describe tensors in JSON have in common. */
#include "base/error.h"
#include "weights/catalog.h"

#include <inttypes.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>

/* Judged by the name alone: links are the user's own, and download caches are made of them. */
static bool stays_inside(const char *name) {
  for (const char *part = name; *part; part += strspn(part, "/")) {
    size_t length = strcspn(part, "/");
    if (length == 0 || (length == 2 && strncmp(part, "..", 2) == 0))
      return false;
    part += length;
  }
  return true;
}

galop_status_t catalog_open_listed(const file_t *source, const char *name, file_t **out) {
  if (!stays_inside(name))
    return GALOP_FAIL(GALOP_ERR_FORMAT, "%s names a file outside its folder: %s", source->path,
                      name);
  const char *slash = strrchr(source->path, '/');
  char path[PATH_MAX + 1]; /* one too long to open, if it is cut */
  snprintf(path, sizeof path, "%.*s%s", slash ? (int)(slash + 1 - source->path) : 0, source->path,
           name);
  galop_status_t status = file_open_settled(path, out);
  return status == GALOP_OK ? GALOP_OK
                            : GALOP_FAIL(status, "%s: %s", source->path, galop_error_message());
}

galop_status_t catalog_read_shape(const file_t *source, json_object *dims, int64_t *shape,
                                  galop_weight_info_t *info) {
  GALOP_TRY(catalog_check_dimensions(source, info->name, json_length(dims)));
  if (!json_get_naturals(dims, GALOP_MAX_DIMS, shape))
    return GALOP_FAIL(GALOP_ERR_FORMAT, "%s: tensor '%s' lacks a valid shape", source->path,
                      info->name);
  info->ndim = (int)json_length(dims);
  return GALOP_OK;
}

galop_status_t catalog_check_bytes(const file_t *source, const entry_t *entry, int64_t stated) {
  size_t needed = entry_stored(entry, entry->info.bytes);
  if (stated != (int64_t)needed)
    return GALOP_FAIL(GALOP_ERR_FORMAT,
                      "%s: tensor '%s' has %" PRId64 " bytes, and its shape needs %zu",
                      source->path, entry->info.name, stated, needed);
  return GALOP_OK;
}

galop_status_t catalog_refuse_dtype(const file_t *source, const char *name, const char *dtype) {
  return GALOP_FAIL(GALOP_ERR_FORMAT, "%s: tensor '%s' has dtype %s, which Galop cannot read",
                    source->path, name, dtype);
}
