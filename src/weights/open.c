/* Telling what form a checkpoint has, from its file's contents. */
#include "base/object.h"
#include "weights/catalog.h"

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

galop_status_t any_file_add(galop_weights_t *weights, const char *path) {
  file_t *file;
  GALOP_TRY(file_open_settled(path, &file));
  return catalog_finish_file(weights, file, add_by_contents(weights, file));
}

static galop_status_t fill_catalog(galop_weights_t *weights) {
  struct stat info;
  bool exists = stat(weights->path, &info) == 0;
  if (!exists && errno != ENOENT)
    return FAIL_ERRNO("cannot open %s", weights->path);
  bool is_folder = exists && S_ISDIR(info.st_mode);
  GALOP_TRY(is_folder ? folder_add(weights) : any_file_add(weights, weights->path));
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
