#include "settings.h"

#include <errno.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

enum { MAX_BYTES = 4 << 20, MAX_DEPTH = 128 };

static galop_status_t parse(json_tokener *parser, char *text, size_t bytes, json_object **out) {
  if ((unsigned char)*text >= 0xfe)
    return REFUSE("it is UTF-16 text: save it as UTF-8");
  if (strncmp(text, "version https://git-lfs", 23) == 0)
    return REFUSE("it is a Git LFS pointer: run `git lfs pull`");
  for (char *nul = text; (nul = strstr(nul, "\\u0000"));) /* json-c would end a key there */
    nul[2] = 'f';
  size_t mark = strncmp(text, "\xef\xbb\xbf", 3) == 0 ? 3 : 0;
  *out = json_tokener_parse_ex(parser, text + mark, (int)(bytes - mark) + 1);
  enum json_tokener_error error = json_tokener_get_error(parser);
  size_t end = mark + json_tokener_get_parse_end(parser), line = 1;
  if (!error && end >= bytes)
    return json_object_is_type(*out, json_type_object) ? GALOP_OK
                                                       : REFUSE("it is JSON, but not an object");
  for (size_t i = 0; i < end; i++)
    line += text[i] == '\n';
  return REFUSE("bad JSON at line %zu: %s", line,
                error ? json_tokener_error_desc(error) : "more follows the value");
}

galop_status_t settings_read(const char *path, json_object **out) {
  struct stat info;
  if (stat(path, &info) != 0)
    return GALOP_FAIL(GALOP_ERR_NOT_FOUND, "%s", strerror(errno));
  if (!S_ISREG(info.st_mode) || info.st_size > MAX_BYTES)
    return REFUSE("it must be a regular file of at most %d MiB", MAX_BYTES >> 20);
  FILE *file = fopen(path, "rbe");
  if (!file)
    return GALOP_FAIL(GALOP_ERR_SYSTEM, "%s", strerror(errno));
  char *text = calloc(1, (size_t)info.st_size + 1);
  json_tokener *parser = text ? json_tokener_new_ex(MAX_DEPTH) : NULL;
  galop_status_t status = GALOP_FAIL(GALOP_ERR_MEMORY, "out of host memory");
  if (parser) {
    size_t bytes = fread(text, 1, (size_t)info.st_size, file);
    status = ferror(file) ? GALOP_FAIL(GALOP_ERR_SYSTEM, "%s", strerror(errno))
                          : parse(parser, text, bytes, out);
    json_tokener_free(parser);
  }
  free(text);
  fclose(file);
  return status;
}

bool setting_is_null(const json_object *settings, const char *key) {
  json_object *value;
  return json_object_object_get_ex(settings, key, &value) && !value;
}

double number_of(const json_object *value) {
  bool is_number =
      json_object_is_type(value, json_type_int) || json_object_is_type(value, json_type_double);
  double number = is_number ? json_object_get_double(value) : NAN;
  return isfinite(number) ? number : NAN;
}

galop_status_t setting_real(const json_object *settings, const char *key, double *out) {
  const json_object *value = json_object_object_get(settings, key);
  if (!value)
    return GALOP_OK;
  *out = number_of(value);
  bool clamped = json_object_is_type(value, json_type_int) && *out >= 0x1p64; /* by json-c */
  return *out >= 0 && !clamped ? GALOP_OK : REFUSE("\"%s\" must be a number, 0 or more", key);
}

galop_status_t setting_count(const json_object *settings, const char *key, int least, int *out) {
  const json_object *value = json_object_object_get(settings, key);
  if (!value)
    return GALOP_OK;
  double number = number_of(value);
  if (number != floor(number) || number < least)
    return REFUSE("\"%s\" must be a whole number, %d or more", key, least);
  *out = (int)fmin(number, MAX_COUNT);
  return GALOP_OK;
}

static galop_status_t get(const json_object *settings, const char *key, json_type type,
                          const char *kind, json_object **out) {
  *out = json_object_object_get(settings, key);
  return !*out || json_object_is_type(*out, type) ? GALOP_OK
                                                  : REFUSE("\"%s\" must be %s", key, kind);
}

galop_status_t setting_flag(const json_object *settings, const char *key, bool *out) {
  json_object *value;
  GALOP_TRY(get(settings, key, json_type_boolean, "true or false", &value));
  *out = value ? json_object_get_boolean(value) : *out;
  return GALOP_OK;
}

galop_status_t setting_text(const json_object *settings, const char *key, const char **out) {
  json_object *value;
  GALOP_TRY(get(settings, key, json_type_string, "a string", &value));
  *out = value ? json_object_get_string(value) : *out;
  return GALOP_OK;
}

galop_status_t setting_object(const json_object *settings, const char *key, json_object **out) {
  json_object *value;
  GALOP_TRY(get(settings, key, json_type_object, "an object", &value));
  *out = value && json_object_object_length(value) ? value : *out;
  return GALOP_OK;
}
