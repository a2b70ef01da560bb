#include "module/metadata.h"

#include "base/error.h"
#include "base/json.h"

#include <stdlib.h>
#include <string.h>

static galop_bytes_t text_of(const json_t *string) {
  return (galop_bytes_t){json_string_value(string), json_string_length(string)};
}

/* An absent list is empty. */
static galop_status_t check_list(const json_t *entry, const char *key, json_type type) {
  const json_t *list = json_object_get(entry, key);
  bool good = !list || json_is_array(list);
  for (size_t i = 0; good && i < json_array_size(list); i++)
    good = json_typeof(json_array_get(list, i)) == type;
  if (!good)
    return GALOP_FAIL(GALOP_ERR_FORMAT, "its \"%s\" is not a list of %s", key,
                      type == JSON_STRING ? "strings" : "integers");
  return GALOP_OK;
}

static galop_status_t add_strings(signature_t *signature, const json_t *entry, const char *key,
                                  galop_status_t (*add)(signature_t *, galop_bytes_t)) {
  GALOP_TRY(check_list(entry, key, JSON_STRING));
  const json_t *list = json_object_get(entry, key);
  for (size_t i = 0; i < json_array_size(list); i++)
    GALOP_TRY(add(signature, text_of(json_array_get(list, i))));
  return GALOP_OK;
}

static galop_status_t parse_signature(const char *name, const json_t *entry, signature_t **out) {
  const json_t *recorded_name = json_object_get(entry, "name");
  if (!json_object_get(entry, "arg_types"))
    return GALOP_FAIL(GALOP_ERR_FORMAT, "it has no \"arg_types\"");
  if (recorded_name && !json_is_string(recorded_name))
    return GALOP_FAIL(GALOP_ERR_FORMAT, "its \"name\" is not a string");
  GALOP_TRY(signature_create(bytes_of(name),
                             recorded_name ? text_of(recorded_name) : bytes_of(name), out));
  GALOP_TRY(add_strings(*out, entry, "arg_types", signature_add_type));
  const char *tags = json_object_get(entry, "launch_param_tags") ? "launch_param_tags"
                                                                 : "thread_axis_tags"; /* older */
  GALOP_TRY(add_strings(*out, entry, tags, signature_add_tag));
  GALOP_TRY(check_list(entry, "arg_extra_tags", JSON_INTEGER));
  const json_t *extra_tags = json_object_get(entry, "arg_extra_tags");
  for (size_t i = 0; i < json_array_size(extra_tags); i++)
    GALOP_TRY(signature_add_extra_tag(*out, json_integer_value(json_array_get(extra_tags, i))));
  for (size_t i = (*out)->extra_tags; i < (*out)->count; i++) /* one that is named as ours are */
    if ((*out)->parameters[i].passing == PASS_TENSOR_MAP)
      (*out)->extra_tags = i + 1;
  return GALOP_OK;
}

static galop_status_t parse_root(const json_t *root, table_t *table) {
  json_t *entries = json_object_get(root, "func_info"), *entry;
  if (!json_is_object(entries))
    return GALOP_FAIL(GALOP_ERR_FORMAT, "it has no object \"func_info\"");
  const char *name;
  json_object_foreach(entries, name, entry) {
    signature_t *signature = NULL;
    galop_status_t status = parse_signature(name, entry, &signature);
    GALOP_TRY(table_add(table, bytes_of(name), signature, status));
  }
  return GALOP_OK;
}

galop_status_t metadata_read(const char *path, table_t *table) {
  json_t *root;
  GALOP_TRY(with_plain_message(json_read_file(path, &root)));
  galop_status_t status = parse_root(root, table);
  json_decref(root);
  return status == GALOP_OK ? GALOP_OK : GALOP_FAIL(status, "%s: %s", path, galop_error_message());
}

/* NULL when memory is short. */
static json_t *format_signature(const signature_t *signature) {
  json_t *types = json_array(), *tags = json_array(), *extra_tags = json_array();
  int failed = 0;
  for (size_t i = 0; i < signature->count; i++) {
    const parameter_t *parameter = &signature->parameters[i];
    bool is_map = parameter->passing == PASS_TENSOR_MAP;
    failed |= json_array_append_new(
        types, json_string(is_map ? "handle" : parameter_name(parameter).text));
    if (i < signature->extra_tags)
      failed |= json_array_append_new(extra_tags, json_integer(is_map));
  }
  for (size_t i = 0; i < signature->tag_count; i++)
    failed |= json_array_append_new(tags, json_string(signature->tags[i]->name));
  json_t *entry = json_pack("{ss so so so}", "name", signature->recorded_name, "arg_types", types,
                            "launch_param_tags", tags, "arg_extra_tags", extra_tags);
  if (!failed)
    return entry;
  json_decref(entry);
  return NULL;
}

/* Not json_dumps, which leaves out part of a key when it cannot grow its buffer. */
static char *dump(const json_t *root) {
  size_t bytes = json_dumpb(root, NULL, 0, JSON_INDENT(2));
  char *text = bytes ? calloc(1, bytes + 1) : NULL;
  if (text && json_dumpb(root, text, bytes, JSON_INDENT(2)) == bytes)
    return text;
  free(text);
  return NULL;
}

galop_status_t metadata_format(const table_t *table, char **out) {
  for (size_t i = 0; i < table->count; i++)
    GALOP_TRY(signature_check_writable(table->signatures[i]));
  json_t *entries = json_object();
  int failed = 0;
  for (size_t i = 0; i < table->count; i++)
    failed |= json_object_set_new(entries, table->signatures[i]->name,
                                  format_signature(table->signatures[i]));
  json_t *root = json_pack("{ss so}", "tvm_version", "0.1.0", "func_info", entries);
  char *text = failed ? NULL : dump(root);
  json_decref(root);
  if (!text)
    return FAIL_MEMORY();
  *out = text;
  return GALOP_OK;
}
