/* Printing results and errors. */
#include "cli.h"

#include <iconv.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

int exit_status(galop_status_t status) {
  if (status != GALOP_OK)
    fprintf(stderr, "galop: %s\n", galop_error_message());
  return status == GALOP_OK ? EXIT_DONE : EXIT_FAILED;
}

galop_status_t print_json(json_object *json) {
  if (!json)
    return FAIL_MEMORY();
  json_c_set_serialization_double_format("%.6g", JSON_C_OPTION_GLOBAL);
  const char *text = json_object_to_json_string_ext(
      json, JSON_C_TO_STRING_PRETTY | JSON_C_TO_STRING_SPACED | JSON_C_TO_STRING_NOSLASHESCAPE);
  if (text)
    puts(text);
  json_object_put(json);
  return text ? GALOP_OK : FAIL_MEMORY();
}

json_object *json_text(const char *text) {
  iconv_t utf8 = iconv_open("UTF-8//IGNORE", "UTF-8");
  if ((intptr_t)utf8 == -1)
    return NULL;
  size_t left = strlen(text), room = left;
  char *valid = malloc(room + 1), *end = valid;
  json_object *json = NULL;
  if (valid) {
    iconv(utf8, (char **)&text, &left, &end, &room);
    json = json_object_new_string_len(valid, (int)(end - valid));
  }
  free(valid);
  iconv_close(utf8);
  return json;
}

json_object *json_record(const json_field_t *fields) {
  json_object *record = json_object_new_object();
  for (; fields->key; fields++)
    if (!record || !fields->value ||
        json_object_object_add(record, fields->key, fields->value) != 0)
      json_object_put(fields->value);
  return record;
}
