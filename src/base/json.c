#include "base/json.h"

#include "base/object.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

/* An empty object takes 3 bytes of text and 800 of tree, so the size alone bounds too little. */
static bool has_too_many_brackets(const char *text) {
  size_t count = 0;
  for (; *text; text++)
    count += *text == '{' || *text == '[';
  return count > JSON_MAX_BRACKETS;
}

/* json-c would end a key at a NUL, and so take it for another. */
static void replace_nuls(char *text) {
  for (char *at = text; (at = strchr(at, '\\')) && at[1]; at += 2)
    if (strncmp(at, "\\u0000", 6) == 0)
      memcpy(at + 2, (char[]){'f', 'f', 'f', 'd'}, 4);
}

static galop_status_t fail_syntax(const char *source, const char *text, const char *at,
                                  const char *problem) {
  int line = 1;
  for (const char *end; (end = memchr(text, '\n', (size_t)(at - text))); text = end + 1)
    line++;
  return GALOP_FAIL(GALOP_ERR_FORMAT, "%s has bad JSON at line %d, column %td: %s", source, line,
                    at - text + 1, problem);
}

/* `text` has a NUL at `end`. The parser is not strict, since from 0.17 a strict one refuses long
 * integers, even under a key that nothing reads. */
static galop_status_t parse(const char *source, char *text, const char *end, json_object **out) {
  const char *mistake = text == end ? "empty" : file_mistaken_text(text);
  if (mistake)
    return GALOP_FAIL(GALOP_ERR_FORMAT, "%s is %s", source, mistake);
  if (has_too_many_brackets(text))
    return GALOP_FAIL(GALOP_ERR_FORMAT, "%s has more JSON objects and lists than the limit of %d",
                      source, JSON_MAX_BRACKETS);
  text += strncmp(text, BYTE_ORDER_MARK, 3) == 0 ? 3 : 0;
  replace_nuls(text);
  json_tokener *parser = json_tokener_new_ex(JSON_MAX_DEPTH + 1);
  if (!parser)
    return FAIL_MEMORY();
  json_tokener_set_flags(parser, JSON_TOKENER_VALIDATE_UTF8);
  errno = 0;
  json_object *root = json_tokener_parse_ex(parser, text, (int)(end - text) + 1);
  bool starved = errno == ENOMEM; /* the only sign of it before json-c 0.17 */
  enum json_tokener_error error = json_tokener_get_error(parser);
  const char *stop = MIN(text + json_tokener_get_parse_end(parser), end);
  json_tokener_free(parser);
  if (!starved && !error && stop == end && json_object_is_type(root, json_type_object)) {
    *out = root;
    return GALOP_OK;
  }
  json_object_put(root);
  if (starved)
    return GALOP_FAIL(GALOP_ERR_MEMORY, "out of host memory for the JSON of %s", source);
  if (error == json_tokener_error_depth)
    return GALOP_FAIL(GALOP_ERR_FORMAT, "%s has JSON nested past the limit of %d levels", source,
                      JSON_MAX_DEPTH);
  if (error || stop != end)
    return fail_syntax(source, text, stop,
                       error ? json_tokener_error_desc(error) : "more follows the value");
  return GALOP_FAIL(GALOP_ERR_FORMAT, "%s is JSON, but not an object", source);
}

galop_status_t json_read_range(const file_t *file, uint64_t offset, uint64_t bytes,
                               json_object **out) {
  if (bytes > JSON_MAX_BYTES)
    return GALOP_FAIL(GALOP_ERR_FORMAT, "%s has %" PRIu64 " bytes of JSON; the limit is %d",
                      file->path, bytes, JSON_MAX_BYTES);
  char *text;
  GALOP_TRY(file_read_new(file, offset, bytes, &text));
  galop_status_t status = parse(file->path, text, text + bytes, out);
  free(text);
  return status;
}

galop_status_t json_read_file(const char *path, json_object **out) {
  file_t *file;
  GALOP_TRY(file_open(path, &file));
  galop_status_t status = json_read_range(file, 0, file->bytes, out);
  galop_release(file);
  return status;
}

const char *json_string(json_object *value) {
  return json_object_is_type(value, json_type_string) ? json_object_get_string(value) : NULL;
}

size_t json_length(const json_object *value) {
  return json_object_is_type(value, json_type_array) ? json_object_array_length(value) : 0;
}

bool json_get_natural(const json_object *value, int64_t *out) {
  *out = json_object_is_type(value, json_type_int) ? json_object_get_int64(value) : -1;
  return *out >= 0 && *out < INT64_MAX;
}

bool json_get_naturals(const json_object *array, size_t most, int64_t *out) {
  if (!json_object_is_type(array, json_type_array) || json_length(array) > most)
    return false;
  for (size_t i = 0; i < json_length(array); i++)
    if (!json_get_natural(json_object_array_get_idx(array, i), &out[i]))
      return false;
  return true;
}

bool json_add(json_object *parent, const char *key, json_object *value) {
  if (parent && value &&
      (key ? json_object_object_add(parent, key, value) : json_object_array_add(parent, value)) ==
          0)
    return true;
  json_object_put(value);
  return false;
}
