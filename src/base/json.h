/* Reading JSON as Python reads it, with errors that name the file and the place.
 *
 * NaN and Infinity are numbers, and of two equal keys the last counts. A byte-order mark, comments
 * and trailing commas are skipped. In json-c, null is NULL. */
#ifndef GALOP_BASE_JSON_H
#define GALOP_BASE_JSON_H

#include "base/file.h"

#include <json-c/json.h>

enum {
  JSON_MAX_BYTES = 100000000, /* the limit that safetensors sets on a header */
  JSON_MAX_BRACKETS = 4000000,
  JSON_MAX_DEPTH = 128
};

/* Each gives the object at the top of the text, for the caller to json_object_put. No string in it
 * holds a NUL: \u0000 is read as U+FFFD, the replacement character. */
galop_status_t json_read_file(const char *path, json_object **out);
galop_status_t json_read_range(const file_t *file, uint64_t offset, uint64_t bytes,
                               json_object **out);

/* json-c's own getters convert or abort on a value of another type. These do not. */

/* NULL unless `value` is a string. */
const char *json_string(json_object *value);

/* 0 unless `value` is a list. */
size_t json_length(const json_object *value);

/* Whether `value` is an integer from 0 up, and below INT64_MAX, to which json-c clamps. */
bool json_get_natural(const json_object *value, int64_t *out);

/* Whether `array` is a list of at most `most` of those. */
bool json_get_naturals(const json_object *array, size_t most, int64_t *out);

/* Gives `value` to an object under `key`, or with no key to a list. Either may be NULL for lack of
 * memory; then, as on any failure, `value` is released and the result is false. */
bool json_add(json_object *parent, const char *key, json_object *value);

#endif
