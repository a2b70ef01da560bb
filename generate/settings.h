/* Reading the JSON files of a checkpoint, and the settings in them. */
#ifndef GALOP_GENERATE_SETTINGS_H
#define GALOP_GENERATE_SETTINGS_H

#include <galop/status.h>

#include <json-c/json.h>
#include <stdbool.h>

#define REFUSE(...) GALOP_FAIL(GALOP_ERR_FORMAT, __VA_ARGS__)

/* Larger counts are taken as this, since some files use a huge one for "no limit". */
enum { MAX_COUNT = 1 << 30 };

/* The caller gives `*out` to json_object_put, even after a failure. Errors leave out the path. */
galop_status_t settings_read(const char *path, json_object **out);

/* Whether the key is there, with the value null. */
bool setting_is_null(const json_object *settings, const char *key);

/* NaN unless `value` is a finite number. */
double number_of(const json_object *value);

/* Each leaves `*out` as it is if the key is absent or null, and refuses a value of another kind. */
galop_status_t setting_real(const json_object *settings, const char *key, double *out); /* >= 0 */
galop_status_t setting_count(const json_object *settings, const char *key, int least, int *out);
galop_status_t setting_flag(const json_object *settings, const char *key, bool *out);
galop_status_t setting_text(const json_object *settings, const char *key, const char **out);

/* An empty object counts as null. */
galop_status_t setting_object(const json_object *settings, const char *key, json_object **out);

#endif
