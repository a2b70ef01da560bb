/* Telling what form a checkpoint has, from a file's contents or a folder's names. */
#include "base/object.h"
#include "weights/catalog.h"

#include <dirent.h>
#include <fnmatch.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

static galop_status_t add_listed(galop_weights_t *weights, const file_t *index) {
  json_object *root;
  GALOP_TRY(json_read_range(index, 0, index->bytes, &root));
  json_object *map = json_object_object_get(root, "weight_map"),
              *records = json_object_object_get(root, "records");
  galop_status_t status;
  if (json_object_is_type(map, json_type_object))
    status = safetensors_add_index(weights, index, map);
  else if (json_object_is_type(records, json_type_array))
    status = tensor_cache_add(weights, index, records);
  else
    status = GALOP_FAIL(GALOP_ERR_FORMAT,
                        "%s is JSON, but not an index: it has no \"weight_map\" or \"records\"",
                        index->path);
  json_object_put(root);
  return status;
}

static galop_status_t add_by_contents(galop_weights_t *weights, file_t *file) {
  file_start_t start;
  GALOP_TRY(file_read_start(file, &start));
  if (strncmp(start.bytes, NPY_MAGIC, strlen(NPY_MAGIC)) == 0)
    return npy_add(weights, file);
  /* A safetensors file starts with its header's length, whose high bytes are zero. */
  bool has_length = file->bytes >= 8 && memcmp(start.bytes + 4, "\0\0\0\0", 4) == 0;
  if (!has_length && start.bytes[strspn(start.bytes, BYTE_ORDER_MARK " \t\r\n")] == '{')
    return add_listed(weights, file);
  return safetensors_add_all(weights, file);
}

static galop_status_t add_file(galop_weights_t *weights, const char *path) {
  file_t *file;
  GALOP_TRY(file_open(path, &file));
  return catalog_finish_file(weights, file, add_by_contents(weights, file));
}

/* What a folder's files can be, from the least wanted up. */
typedef enum role { UNRELATED, OTHER_WEIGHTS, OLD_CACHE, CACHE, SHARD, INDEX } role_t;

static role_t role_of(const char *name) {
  static const struct {
    const char *pattern;
    role_t role;
  } roles[] = {
      {"*.safetensors.index.json", INDEX},
      {"*.safetensors", SHARD},
      {"tensor-cache.json", CACHE},
      {"ndarray-cache.json", OLD_CACHE},
      {"*.gguf", OTHER_WEIGHTS},
      {"*.bin", OTHER_WEIGHTS},
      {"*.pt", OTHER_WEIGHTS},
      {"*.pth", OTHER_WEIGHTS},
      {"*.ckpt", OTHER_WEIGHTS},
      {"*.h5", OTHER_WEIGHTS},
      {"*.npz", OTHER_WEIGHTS},
  };
  for (size_t i = 0; i < LENGTH(roles); i++)
    if (fnmatch(roles[i].pattern, name, FNM_PERIOD) == 0)
      return roles[i].role;
  return UNRELATED;
}

static galop_status_t add_best(galop_weights_t *weights, struct dirent **items, int count) {
  role_t best = UNRELATED;
  const char *cache = NULL;
  for (int i = 0; i < count; i++) {
    role_t role = role_of(items[i]->d_name);
    best = MAX(best, role);
    cache = role == CACHE || role == OLD_CACHE ? items[i]->d_name : cache;
  }
  if (cache && best > CACHE)
    return GALOP_FAIL(GALOP_ERR_ARGUMENT, "%s holds both safetensors and %s: name one file",
                      weights->path, cache);
  if (best == UNRELATED)
    return GALOP_FAIL(GALOP_ERR_NOT_FOUND, "%s holds no .safetensors file or tensor-cache.json",
                      weights->path);
  for (int i = 0; i < count; i++) {
    if (role_of(items[i]->d_name) != best)
      continue;
    char path[PATH_MAX + NAME_MAX + 2];
    snprintf(path, sizeof path, "%s/%s", weights->path, items[i]->d_name);
    galop_status_t status = add_file(weights, path);
    if (status == GALOP_ERR_FORMAT && best == OTHER_WEIGHTS)
      return GALOP_FAIL(GALOP_ERR_NOT_FOUND,
                        "%s holds no .safetensors file or tensor-cache.json; %s", weights->path,
                        galop_error_message());
    GALOP_TRY(status);
  }
  return GALOP_OK;
}

static galop_status_t add_folder(galop_weights_t *weights) {
  struct dirent **items;
  int count = scandir(weights->path, &items, NULL, versionsort);
  if (count < 0)
    return FAIL_ERRNO("cannot list %s", weights->path);
  galop_status_t status = add_best(weights, items, count);
  for (int i = 0; i < count; i++)
    free(items[i]);
  free(items);
  return status;
}

static galop_status_t fill_catalog(galop_weights_t *weights) {
  struct stat info;
  bool exists = stat(weights->path, &info) == 0;
  if (!exists && errno != ENOENT)
    return FAIL_ERRNO("cannot open %s", weights->path);
  bool is_folder = exists && S_ISDIR(info.st_mode);
  GALOP_TRY(is_folder ? add_folder(weights) : add_file(weights, weights->path));
  return catalog_sort(weights);
}

galop_status_t galop_weights_open(const char *path, galop_weights_t **out) {
  REQUIRE(path && out);
  size_t size = strlen(path) + 1;
  galop_weights_t *weights = object_new(&weights_class, sizeof *weights + size);
  if (!weights)
    return FAIL_MEMORY();
  memcpy(weights->path, path, size);
  RETURN_OBJECT(with_plain_message(fill_catalog(weights)), weights, out);
}
