#include "module/metadata.h"

#include "base/error.h"
#include "base/json.h"

#include <stdlib.h>
#include <string.h>

/* An absent list is empty. */
static galop_status_t check_list(json_object *entry, const char *key, json_type type) {
  json_object *list = json_object_object_get(entry, key);
  bool good = !list || json_object_is_type(list, json_type_array);
  for (size_t i = 0; good && i < json_length(list); i++)
    good = json_object_is_type(json_object_array_get_idx(list, i), type);
  if (!good)
    return GALOP_FAIL(GALOP_ERR_FORMAT, "its \"%s\" is not a list of %s", key,
                      type == json_type_string ? "strings" : "integers");
  return GALOP_OK;
}

static galop_status_t add_strings(signature_t *signature, json_object *entry, const char *key,
                                  galop_status_t (*add)(signature_t *, galop_bytes_t)) {
  GALOP_TRY(check_list(entry, key, json_type_string));
  json_object *list = json_object_object_get(entry, key);
  for (size_t i = 0; i < json_length(list); i++)
    GALOP_TRY(add(signature, bytes_of(json_string(json_object_array_get_idx(list, i)))));
  return GALOP_OK;
}

static galop_status_t parse_signature(const char *name, json_object *entry, signature_t **out) {
  json_object *recorded_name = json_object_object_get(entry, "name");
  if (!json_object_object_get(entry, "arg_types"))
    return GALOP_FAIL(GALOP_ERR_FORMAT, "it has no \"arg_types\"");
  if (recorded_name && !json_object_is_type(recorded_name, json_type_string))
    return GALOP_FAIL(GALOP_ERR_FORMAT, "its \"name\" is not a string");
  GALOP_TRY(signature_create(bytes_of(name),
                             bytes_of(recorded_name ? json_string(recorded_name) : name), out));
  GALOP_TRY(add_strings(*out, entry, "arg_types", signature_add_type));
  const char *tags = json_object_object_get(entry, "launch_param_tags")
                         ? "launch_param_tags"
                         : "thread_axis_tags"; /* older */
  GALOP_TRY(add_strings(*out, entry, tags, signature_add_tag));
  GALOP_TRY(check_list(entry, "arg_extra_tags", json_type_int));
  json_object *extra_tags = json_object_object_get(entry, "arg_extra_tags");
  for (size_t i = 0; i < json_length(extra_tags); i++)
    GALOP_TRY(signature_add_extra_tag(
        *out, json_object_get_int64(json_object_array_get_idx(extra_tags, i))));
  for (size_t i = (*out)->extra_tags; i < (*out)->count; i++) /* one that is named as ours are */
    if ((*out)->parameters[i].passing == PASS_TENSOR_MAP)
      (*out)->extra_tags = i + 1;
  return GALOP_OK;
}

static galop_status_t parse_root(json_object *root, table_t *table) {
  json_object *entries = json_object_object_get(root, "func_info");
  if (!json_object_is_type(entries, json_type_object))
    return GALOP_FAIL(GALOP_ERR_FORMAT, "it has no object \"func_info\"");
  json_object_object_foreach(entries, name, entry) {
    signature_t *signature = NULL;
    galop_status_t status = parse_signature(name, entry, &signature);
    GALOP_TRY(table_add(table, bytes_of(name), signature, status));
  }
  return GALOP_OK;
}

galop_status_t metadata_read(const char *path, table_t *table) {
  json_object *root;
  GALOP_TRY(with_plain_message(json_read_file(path, &root)));
  galop_status_t status = parse_root(root, table);
  json_object_put(root);
  return status == GALOP_OK ? GALOP_OK : GALOP_FAIL(status, "%s: %s", path, galop_error_message());
}

/* json-c does not report every allocation that fails, so the caller looks at errno. */
static json_object *format_signature(const signature_t *signature) {
  json_object *types = json_object_new_array(), *tags = json_object_new_array();
  json_object *extra_tags = json_object_new_array(), *entry = json_object_new_object();
  for (size_t i = 0; i < signature->count; i++) {
    const parameter_t *parameter = &signature->parameters[i];
    bool is_map = parameter->passing == PASS_TENSOR_MAP;
    json_add(types, NULL,
             json_object_new_string(is_map ? "handle" : parameter_name(parameter).text));
    if (i < signature->extra_tags)
      json_add(extra_tags, NULL, json_object_new_int(is_map));
  }
  for (size_t i = 0; i < signature->tag_count; i++)
    json_add(tags, NULL, json_object_new_string(signature->tags[i]->name));
  json_add(entry, "name", json_object_new_string(signature->recorded_name));
  json_add(entry, "arg_types", types);
  json_add(entry, "launch_param_tags", tags);
  json_add(entry, "arg_extra_tags", extra_tags);
  return entry;
}

galop_status_t metadata_format(const table_t *table, char **out) {
  for (size_t i = 0; i < table->count; i++)
    GALOP_TRY(signature_check_writable(table->signatures[i]));
  errno = 0;
  json_object *root = json_object_new_object(), *entries = json_object_new_object();
  for (size_t i = 0; i < table->count; i++)
    json_add(entries, table->signatures[i]->name, format_signature(table->signatures[i]));
  json_add(root, "tvm_version", json_object_new_string("0.1.0"));
  json_add(root, "func_info", entries);
  const char *text = json_object_to_json_string_ext(
      root, JSON_C_TO_STRING_PRETTY | JSON_C_TO_STRING_SPACED | JSON_C_TO_STRING_NOSLASHESCAPE);
  char *copy = text && errno != ENOMEM ? strdup(text) : NULL;
  json_object_put(root);
  if (!copy)
    return FAIL_MEMORY();
  *out = copy;
  return GALOP_OK;
}
