/* Printing results and errors. */
#include "cli.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

int exit_status(galop_status_t status) {
  if (status != GALOP_OK)
    fprintf(stderr, "galop: %s\n", galop_error_message());
  return status == GALOP_OK ? EXIT_DONE : EXIT_FAILED;
}

galop_status_t print_json(json_t *json) {
  if (!json)
    return FAIL_MEMORY();
  json_dumpf(json, stdout, JSON_INDENT(2) | JSON_REAL_PRECISION(6));
  putchar('\n');
  json_decref(json);
  return GALOP_OK;
}

json_t *json_text(const char *text) {
  json_t *json = json_string(text);
  char *ascii = json ? NULL : strdup(text);
  if (!ascii)
    return json;
  for (char *letter = ascii; *letter; letter++)
    if (*letter & 0x80)
      *letter = '?';
  json = json_string(ascii);
  free(ascii);
  return json;
}
