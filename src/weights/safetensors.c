/* The safetensors format: an 8-byte length, a JSON header, then the data. An index is a JSON file
 * whose "weight_map" gives each tensor's file. */
#include "base/error.h"
#include "weights/catalog.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

static const struct {
  const char *theirs, *ours;
} dtype_names[] = {
    {"BOOL", "bool"},
    {"U8", "uint8"},
    {"I8", "int8"},
    {"U16", "uint16"},
    {"I16", "int16"},
    {"U32", "uint32"},
    {"I32", "int32"},
    {"U64", "uint64"},
    {"I64", "int64"},
    {"F16", "float16"},
    {"BF16", "bfloat16"},
    {"F32", "float32"},
    {"F64", "float64"},
    {"C64", "complex64"},
    {"F8_E4M3", "float8_e4m3fn"},
    {"F8_E4M3FNUZ", "float8_e4m3fnuz"},
    {"F8_E5M2", "float8_e5m2"},
    {"F8_E5M2FNUZ", "float8_e5m2fnuz"},
    {"F8_E8M0", "float8_e8m0fnu"},
    {"F4", "float4_e2m1fn_x2"},
};

static galop_status_t read_header(const file_t *file, json_object **header, uint64_t *data_start) {
  file_start_t start;
  GALOP_TRY(file_read_start(file, &start));
  uint64_t bytes;
  memcpy(&bytes, start.bytes, sizeof bytes);
  *data_start = sizeof bytes + bytes;
  if (bytes > UINT32_MAX || !strspn(start.bytes + sizeof bytes, "{ \t\r\n"))
    return foreign_refuse(file, "not a safetensors file, a .npy file or a JSON index");
  return json_read_range(file, sizeof bytes, bytes, header);
}

typedef struct range {
  int64_t begin, end;
  const char *name;
} range_t;

static galop_status_t read_range(const file_t *file, const char *name, json_object *record,
                                 range_t *out) {
  json_object *offsets = json_object_object_get(record, "data_offsets");
  int64_t ends[2] = {0};
  if (json_length(offsets) != 2 || !json_get_naturals(offsets, 2, ends) || ends[0] > ends[1])
    return GALOP_FAIL(GALOP_ERR_FORMAT, "%s: tensor '%s' lacks valid data_offsets", file->path,
                      name);
  *out = (range_t){ends[0], ends[1], name};
  return GALOP_OK;
}

static int compare_ranges(const void *left, const void *right) {
  const range_t *a = left, *b = right;
  return a->begin != b->begin ? (a->begin > b->begin) - (a->begin < b->begin)
                              : (a->end > b->end) - (a->end < b->end);
}

static galop_status_t check_ranges(const file_t *file, uint64_t data_start, json_object *header,
                                   range_t *ranges) {
  size_t count = 0;
  json_object_object_foreach(header, name, record) {
    GALOP_TRY(read_range(file, name, record, &ranges[count++]));
  }
  qsort(ranges, count, sizeof *ranges, compare_ranges);
  int64_t end = 0;
  for (size_t i = 0; i < count; end = ranges[i++].end)
    if (ranges[i].begin != end)
      return GALOP_FAIL(GALOP_ERR_FORMAT, "%s: tensor '%s' %s", file->path, ranges[i].name,
                        ranges[i].begin < end ? "overlaps another" : "has unused bytes before it");
  if (data_start + (uint64_t)end != file->bytes)
    return GALOP_FAIL(GALOP_ERR_FORMAT, "%s has %" PRIu64 " bytes, and its header says %" PRIu64,
                      file->path, file->bytes, data_start + (uint64_t)end);
  return GALOP_OK;
}

/* The tensors must fill the data exactly. That is the format's only guard against a damaged offset,
 * or a download that was resumed at the wrong place. */
static galop_status_t check_layout(const file_t *file, uint64_t data_start, json_object *header) {
  range_t *ranges = calloc((size_t)json_object_object_length(header) + 1, sizeof *ranges);
  if (!ranges)
    return FAIL_MEMORY();
  galop_status_t status = check_ranges(file, data_start, header, ranges);
  free(ranges);
  return status;
}

/* For what the format allows and a DLPack tensor does not. */
static const char *find_obstacle(const char *dtype, const json_object *dims) {
  size_t ndim = json_length(dims);
  int64_t last = ndim ? json_object_get_int64(json_object_array_get_idx(dims, ndim - 1)) : 1;
  if (strcmp(dtype, "F6_E2M3") == 0 || strcmp(dtype, "F6_E3M2") == 0)
    return "its elements are 6-bit floats";
  if (strcmp(dtype, "F4") == 0 && last % 2)
    return "its rows are not whole bytes";
  return ndim > GALOP_MAX_DIMS ? "it has more than 64 dimensions" : NULL;
}

static galop_status_t add_opaque(galop_weights_t *weights, const entry_t *entry, int64_t bytes) {
  entry_t opaque = *entry;
  opaque.info.dtype = GALOP_UINT8;
  opaque.info.ndim = 1;
  opaque.info.shape = &bytes;
  GALOP_TRY(catalog_add(weights, &opaque));
  weights->entries[weights->count - 1]->info.dtype.code = kDLOpaqueHandle;
  return GALOP_OK;
}

static galop_status_t add_tensor(galop_weights_t *weights, file_t *file, uint64_t data_start,
                                 const char *name, json_object *record) {
  const char *dtype = json_string(json_object_object_get(record, "dtype"));
  int64_t shape[GALOP_MAX_DIMS];
  range_t range;
  GALOP_TRY(read_range(file, name, record, &range));
  if (!dtype)
    return GALOP_FAIL(GALOP_ERR_FORMAT, "%s: tensor '%s' lacks a valid dtype", file->path, name);
  entry_t entry = {.info = {.name = name, .shape = shape},
                   .file = file,
                   .offset = data_start + (uint64_t)range.begin};
  json_object *dims = json_object_object_get(record, "shape");
  if ((entry.obstacle = find_obstacle(dtype, dims)))
    return add_opaque(weights, &entry, range.end - range.begin);
  GALOP_TRY(catalog_read_shape(file, dims, shape, &entry.info));
  for (size_t i = 0; i < LENGTH(dtype_names); i++)
    if (strcmp(dtype, dtype_names[i].theirs) == 0)
      GALOP_TRY(galop_dtype_parse(dtype_names[i].ours, &entry.info.dtype));
  if (!entry.info.dtype.bits)
    return catalog_refuse_dtype(file, name, dtype);
  if (entry.info.ndim) /* the header counts 4-bit numbers singly, and a tensor in pairs */
    shape[entry.info.ndim - 1] /= entry.info.dtype.lanes;
  GALOP_TRY(catalog_add(weights, &entry));
  return catalog_check_bytes(file, &entry, range.end - range.begin);
}

static galop_status_t add_from_header(galop_weights_t *weights, file_t *file, uint64_t data_start,
                                      json_object *header, json_object *listed, json_object *map) {
  if (listed) {
    struct json_object_iter item;
    json_object_object_foreachC(listed, item) {
      json_object *record = json_object_object_get(header, item.key);
      if (!record)
        return GALOP_FAIL(GALOP_ERR_FORMAT, "%s lacks tensor '%s', which its index lists",
                          file->path, item.key);
      GALOP_TRY(add_tensor(weights, file, data_start, item.key, record));
    }
  }
  json_object_object_foreach(header, name, record) {
    if (!json_object_object_get(map, name))
      GALOP_TRY(add_tensor(weights, file, data_start, name, record));
  }
  return check_layout(file, data_start, header);
}

/* Adds the tensors that are keys of `listed`, and then, as transformers does, those that the
 * index's whole `map` does not mention. Both are NULL if there is no index. */
static galop_status_t add_tensors(galop_weights_t *weights, file_t *file, json_object *listed,
                                  json_object *map) {
  json_object *header = NULL;
  uint64_t data_start;
  GALOP_TRY(read_header(file, &header, &data_start));
  json_object_object_del(header, "__metadata__");
  galop_status_t status = add_from_header(weights, file, data_start, header, listed, map);
  json_object_put(header);
  return status;
}

galop_status_t safetensors_add_all(galop_weights_t *weights, file_t *file) {
  return add_tensors(weights, file, NULL, NULL);
}

static galop_status_t add_mapped(galop_weights_t *weights, const file_t *index, json_object *map,
                                 json_object *by_shard) {
  json_object_object_foreach(map, key, value) {
    const char *shard = json_string(value);
    if (!shard || !*shard)
      return GALOP_FAIL(GALOP_ERR_FORMAT, "%s gives no file name for '%s'", index->path, key);
    if (!json_object_object_get(by_shard, shard))
      json_add(by_shard, shard, json_object_new_object());
    if (!json_add(json_object_object_get(by_shard, shard), key, json_object_get(value)))
      return FAIL_MEMORY();
  }
  json_object_object_foreach(by_shard, shard, names) {
    file_t *file;
    GALOP_TRY(catalog_open_listed(index, shard, &file));
    GALOP_TRY(catalog_finish_file(weights, file, add_tensors(weights, file, names, map)));
  }
  return GALOP_OK;
}

galop_status_t safetensors_add_index(galop_weights_t *weights, const file_t *index,
                                     json_object *map) {
  json_object *by_shard = json_object_new_object();
  galop_status_t status = by_shard ? add_mapped(weights, index, map, by_shard) : FAIL_MEMORY();
  json_object_put(by_shard);
  return status;
}
