/* TVM's tensor cache: a JSON file whose "records" list the data files, and the tensors in each. */
#include "base/error.h"
#include "weights/catalog.h"

#include <inttypes.h>
#include <string.h>

/* The record of a file or of a tensor, with what to call it in errors. */
typedef struct record {
  const file_t *index;
  json_object *fields;
  const char *kind, *name;
} record_t;

static galop_status_t fail_field(const record_t *record, const char *key, const char *needed) {
  return GALOP_FAIL(GALOP_ERR_FORMAT, "%s: the \"%s\" of %s '%s' must be %s", record->index->path,
                    key, record->kind, record->name, needed);
}

static galop_status_t get_text(const record_t *record, const char *key, const char **out) {
  *out = json_string(json_object_object_get(record->fields, key));
  return *out ? GALOP_OK : fail_field(record, key, "a string");
}

static galop_status_t get_size(const record_t *record, const char *key, int64_t *out) {
  bool good = json_get_natural(json_object_object_get(record->fields, key), out);
  return good ? GALOP_OK : fail_field(record, key, "an integer from 0 up, with no point");
}

static galop_status_t add_tensor(galop_weights_t *weights, const file_t *index, file_t *file,
                                 json_object *fields) {
  const char *name = json_string(json_object_object_get(fields, "name")), *dtype, *format;
  if (!name)
    return GALOP_FAIL(GALOP_ERR_FORMAT, "%s: a tensor of %s has no name", index->path, file->path);
  record_t record = {index, fields, "tensor", name};
  int64_t shape[GALOP_MAX_DIMS], offset, bytes;
  entry_t entry = {.info = {.name = name, .shape = shape}, .file = file};
  GALOP_TRY(get_text(&record, "dtype", &dtype));
  GALOP_TRY(get_text(&record, "format", &format));
  GALOP_TRY(get_size(&record, "byteOffset", &offset));
  GALOP_TRY(get_size(&record, "nbytes", &bytes));
  GALOP_TRY(catalog_read_shape(index, json_object_object_get(fields, "shape"), shape, &entry.info));
  if (galop_dtype_parse(dtype, &entry.info.dtype) != GALOP_OK)
    return catalog_refuse_dtype(index, name, dtype);
  bool halves = strcmp(format, "f32-to-bf16") == 0;
  if (!halves && strcmp(format, "raw") != 0)
    return GALOP_FAIL(GALOP_ERR_FORMAT,
                      "%s: tensor '%s' has format '%s'; Galop reads raw and f32-to-bf16",
                      index->path, name, format);
  /* Tensors of other types carry that label too, but are stored as they are. */
  if (halves && galop_dtype_equal(entry.info.dtype, GALOP_FLOAT32))
    entry.encoding = UPPER_HALVES;
  entry.offset = (uint64_t)offset;
  GALOP_TRY(catalog_add(weights, &entry));
  return catalog_check_bytes(index, &entry, bytes);
}

static galop_status_t add_tensors(galop_weights_t *weights, const file_t *index, file_t *file,
                                  json_object *tensors, uint64_t file_bytes) {
  /* Data may begin with any bytes, so only a small file of the wrong size is taken for text. */
  if (file->bytes != file_bytes && file->bytes < sizeof(file_start_t))
    GALOP_TRY(foreign_check_text(file));
  for (size_t i = 0; i < json_length(tensors); i++)
    GALOP_TRY(add_tensor(weights, index, file, json_object_array_get_idx(tensors, i)));
  if (file->bytes != file_bytes) /* a file of another dump may be large enough for every range */
    return GALOP_FAIL(GALOP_ERR_FORMAT, "%s has %" PRIu64 " bytes, and %s says %" PRIu64,
                      file->path, file->bytes, index->path, file_bytes);
  return GALOP_OK;
}

galop_status_t tensor_cache_add(galop_weights_t *weights, const file_t *index,
                                json_object *records) {
  for (size_t i = 0; i < json_length(records); i++) {
    json_object *fields = json_object_array_get_idx(records, i);
    json_object *tensors = json_object_object_get(fields, "records");
    const char *name = json_string(json_object_object_get(fields, "dataPath")), *format;
    if (!name)
      return GALOP_FAIL(GALOP_ERR_FORMAT, "%s: record %zu has no valid dataPath", index->path, i);
    record_t record = {index, fields, "file", name};
    int64_t bytes;
    GALOP_TRY(get_text(&record, "format", &format));
    GALOP_TRY(get_size(&record, "nbytes", &bytes));
    if (!json_object_is_type(tensors, json_type_array))
      return fail_field(&record, "records", "a list");
    if (strcmp(format, "raw-shard") != 0)
      return GALOP_FAIL(GALOP_ERR_FORMAT, "%s: %s has format '%s'; Galop reads raw-shard",
                        index->path, name, format);
    file_t *file;
    GALOP_TRY(catalog_open_listed(index, name, &file));
    galop_status_t status = add_tensors(weights, index, file, tensors, (uint64_t)bytes);
    GALOP_TRY(catalog_finish_file(weights, file, status));
  }
  return GALOP_OK;
}
