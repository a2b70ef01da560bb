/* NumPy's .npy format: a magic string, a version, a length, a Python dict, then the data. */
#include "base/error.h"
#include "base/output.h"
#include "device/device.h"
#include "tensor/tensor.h"
#include "weights/catalog.h"

#include <ctype.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { MAGIC_BYTES = 6, MAX_HEADER_BYTES = 1 << 20 };

static const struct {
  char letter;
  uint8_t code;
} kinds[] = {
    {'b', GALOP_CODE_BOOL}, {'i', kDLInt}, {'u', kDLUInt}, {'f', kDLFloat}, {'c', kDLComplex}};

/* Whether NumPy has a type of that kind and size that is also one of ours. */
static bool is_common(uint8_t code, long bytes) {
  long least = code == kDLComplex ? 8 : code == kDLFloat ? 2 : 1;
  long most = code == kDLComplex ? 16 : code == GALOP_CODE_BOOL ? 1 : 8;
  return bytes >= least && bytes <= most && (bytes & (bytes - 1)) == 0;
}

static const char *skip_space(const char *text) {
  return text + strspn(text, " \t\r\n");
}

/* Where the value of `key` starts, or "" if it is not there. */
static const char *value_of(const char *header, const char *key) {
  const char *found = strstr(header, key);
  if (!found || !found[strlen(key)])
    return "";
  found = skip_space(found + strlen(key) + 1); /* past the closing quote */
  return *found == ':' ? skip_space(found + 1) : "";
}

static galop_status_t parse_dtype(const char *text, entry_t *entry) {
  bool quoted = *text == '\'' || *text == '"';
  if (quoted && text[1] && strchr("<>|=", text[1]) && text[2]) {
    char *end;
    long bytes = strtol(text + 3, &end, 10);
    for (size_t i = 0; i < LENGTH(kinds); i++)
      if (kinds[i].letter == text[2] && *end == *text && is_common(kinds[i].code, bytes)) {
        entry->info.dtype = GALOP_DTYPE(kinds[i].code, (uint8_t)(8 * bytes));
        entry->encoding = text[1] == '>' ? BYTES_SWAPPED : AS_IN_MEMORY;
        return GALOP_OK;
      }
  }
  return GALOP_FAIL(GALOP_ERR_FORMAT, "%s holds %.*s, which is not a number type that Galop has",
                    entry->file->path, quoted ? (int)MIN(strcspn(text, ",}"), 32) : 8,
                    quoted ? text : "a record");
}

/* Counts all the dimensions, and keeps as many as a tensor may have. */
static bool parse_shape(const char *text, int64_t *shape, int *ndim) {
  if (*text != '(')
    return false;
  text = skip_space(text + 1);
  for (*ndim = 0; isdigit((unsigned char)*text);) {
    char *end;
    errno = 0;
    shape[MIN(*ndim, GALOP_MAX_DIMS - 1)] = strtoll(text, &end, 10);
    ++*ndim;
    text = skip_space(end + (*end == 'L')); /* Python 2 wrote long integers so */
    if (errno || *text != ',')
      return !errno && *text == ')';
    text = skip_space(text + 1);
  }
  return *text == ')';
}

static galop_status_t add_array(galop_weights_t *weights, file_t *file, const char *header,
                                uint64_t data_start) {
  int64_t shape[GALOP_MAX_DIMS];
  entry_t entry = {.info = {.name = "array", .shape = shape}, .file = file, .offset = data_start};
  const char *order = value_of(header, "fortran_order"), *dtype = value_of(header, "descr");
  if (*dtype) /* first, since a record's fields may have the names of the other keys */
    GALOP_TRY(parse_dtype(dtype, &entry));
  entry.column_major = strncmp(order, "True", 4) == 0;
  if (!*dtype || (!entry.column_major && strncmp(order, "False", 5) != 0) ||
      !parse_shape(value_of(header, "shape"), shape, &entry.info.ndim))
    return GALOP_FAIL(GALOP_ERR_FORMAT, "%s has a .npy header that cannot be read", file->path);
  GALOP_TRY(catalog_check_dimensions(file, "array", (size_t)entry.info.ndim));
  return catalog_add(weights, &entry);
}

galop_status_t npy_add(galop_weights_t *weights, file_t *file) {
  uint8_t version[2];
  GALOP_TRY(file_read(file, MAGIC_BYTES, sizeof version, version));
  if (version[0] < 1 || version[0] > 3)
    return GALOP_FAIL(GALOP_ERR_FORMAT, "%s is of .npy version %d; Galop reads 1 to 3", file->path,
                      version[0]);
  uint32_t bytes = 0;
  size_t length_bytes = version[0] == 1 ? 2 : 4, start = MAGIC_BYTES + 2 + length_bytes;
  GALOP_TRY(file_read(file, MAGIC_BYTES + 2, length_bytes, &bytes));
  if (bytes > MAX_HEADER_BYTES)
    return GALOP_FAIL(GALOP_ERR_FORMAT, "%s has a header of %u bytes; the limit is %d", file->path,
                      bytes, MAX_HEADER_BYTES);
  char *header;
  GALOP_TRY(file_read_new(file, start, bytes, &header));
  galop_status_t status = add_array(weights, file, header, start + bytes);
  free(header);
  return status;
}

typedef struct header {
  char bytes[2048];
  size_t size;
} header_t;

static galop_status_t make_header(const DLTensor *tensor, header_t *header) {
  enum { PREFIX_BYTES = MAGIC_BYTES + 4, DATA_ALIGNMENT = 64 };
  size_t element = galop_dtype_size(tensor->dtype), kind = 0;
  while (kind < LENGTH(kinds) && kinds[kind].code != tensor->dtype.code)
    kind++;
  if (kind == LENGTH(kinds) || tensor->dtype.lanes != 1 ||
      !is_common(tensor->dtype.code, (long)element))
    return GALOP_FAIL(GALOP_ERR_ARGUMENT, "a .npy file cannot hold %s",
                      galop_dtype_name(tensor->dtype));
  char *text = header->bytes + PREFIX_BYTES;
  size_t room = sizeof header->bytes - PREFIX_BYTES;
  snprintf(text, room, "{'descr': '%c%c%zu', 'fortran_order': False, 'shape': (",
           element == 1 ? '|' : '<', kinds[kind].letter, element);
  for (int axis = 0; axis < tensor->ndim; axis++)
    text_append(text, room, "%" PRId64 ", ", tensor->shape[axis]);
  text_append(text, room, "), }");
  header->size = round_up(PREFIX_BYTES + strlen(text) + 1, DATA_ALIGNMENT);
  uint16_t length = (uint16_t)(header->size - PREFIX_BYTES);
  text_append(text, room, "%*s", (int)(length - strlen(text)), "\n");
  static const char magic_and_version[MAGIC_BYTES + 2] = NPY_MAGIC "\x01";
  memcpy(header->bytes, magic_and_version, sizeof magic_and_version);
  memcpy(header->bytes + sizeof magic_and_version, &length, sizeof length);
  return GALOP_OK;
}

static galop_status_t encode(const galop_file_t *file, header_t *header, output_t *out) {
  const DLTensor *tensor = file->tensor;
  *out = (output_t){file->path, {file->bytes}};
  if (!tensor)
    return GALOP_OK;
  size_t bytes;
  GALOP_TRY(shape_bytes(tensor->dtype, tensor->ndim, tensor->shape, &bytes));
  if (!device_is_host(tensor->device) || !galop_tensor_is_dense(tensor))
    return GALOP_FAIL(GALOP_ERR_ARGUMENT, "the tensor must be dense and on the CPU");
  GALOP_TRY(make_header(tensor, header));
  *out =
      (output_t){file->path, {{header->bytes, header->size}, {galop_tensor_data(tensor), bytes}}};
  return GALOP_OK;
}

galop_status_t galop_files_write(const galop_file_t *files, size_t count) {
  REQUIRE(files || !count);
  for (size_t i = 0; i < count; i++)
    REQUIRE(files[i].path && (files[i].bytes.data || !files[i].bytes.size));
  header_t *headers = calloc(count + 1, sizeof *headers);
  output_t *outputs = calloc(count + 1, sizeof *outputs);
  galop_status_t status = headers && outputs ? GALOP_OK : FAIL_MEMORY();
  for (size_t i = 0; i < count && status == GALOP_OK; i++)
    if ((status = encode(&files[i], &headers[i], &outputs[i])) != GALOP_OK)
      galop_error_set("cannot write %s: %s", files[i].path, galop_error_message());
  if (status == GALOP_OK)
    status = outputs_write(outputs, count);
  free(outputs);
  free(headers);
  return status;
}

galop_status_t galop_npy_write(const char *path, const DLTensor *tensor) {
  REQUIRE(path && tensor);
  return galop_files_write(&(galop_file_t){.path = path, .tensor = tensor}, 1);
}
