#include "library.h"

#include "settings.h"

#include <string.h>

static galop_status_t ask_for_metadata(const char *path, galop_value_t *out) {
  galop_module_t *module, *plugin = NULL;
  galop_function_t *function = NULL;
  GALOP_TRY(galop_module_load(path, &module));
  galop_status_t status = galop_plugin_load("tvm", &plugin);
  if (status == GALOP_OK)
    status = galop_module_function(plugin, "metadata", &function);
  if (status == GALOP_OK)
    status = galop_function_call(function, (galop_value_t[]){galop_object(module)}, 1, out);
  galop_release(function);
  galop_release(plugin);
  galop_release(module);
  return status == GALOP_OK ? GALOP_OK
                            : GALOP_FAIL(status, "cannot use %s as a model's library: %s", path,
                                         galop_error_message());
}

/* MLC-LLM writes -1 for no limit. Within a sliding window, attention is as it is without one. */
static galop_status_t read_limit(const json_object *root, const char *key, library_t *library) {
  int limit = -1;
  GALOP_TRY(setting_count(root, key, -1, &limit));
  if (limit > 0 && limit < library->max_positions) {
    library->max_positions = limit;
    library->positions_key = key;
  }
  return GALOP_OK;
}

static galop_status_t read_settings(const json_object *root, library_t *library) {
  const json_object *parameters = json_object_object_get(root, "params");
  const char *state = "kv_cache";
  if (!json_object_is_type(parameters, json_type_array))
    return REFUSE("it must be JSON with a list of \"params\"");
  library->parameters = (int)json_object_array_length(parameters);
  GALOP_TRY(setting_text(root, "kv_state_kind", &state));
  if (strcmp(state, "kv_cache") != 0)
    return REFUSE("\"kv_state_kind\" is \"%s\", and only \"kv_cache\" is supported", state);
  GALOP_TRY(setting_count(root, "tensor_parallel_shards", 1, &library->shards));
  GALOP_TRY(setting_count(root, "pipeline_parallel_stages", 1, &library->stages));
  GALOP_TRY(setting_count(root, "prefill_chunk_size", 1, &library->chunk_capacity));
  if ((int64_t)library->shards * library->stages > GALOP_MAX_RANKS)
    return REFUSE("it is for more than %d workers", GALOP_MAX_RANKS);
  if (!library->chunk_capacity)
    return REFUSE("it has no \"prefill_chunk_size\"");
  GALOP_TRY(read_limit(root, "context_window_size", library));
  return read_limit(root, "sliding_window_size", library);
}

galop_status_t library_read(const char *path, library_t *out) {
  galop_value_t metadata;
  const char *text = "";
  *out = (library_t){.path = path,
                     .shards = 1,
                     .stages = 1,
                     .max_positions = MAX_COUNT,
                     .positions_key = "context_window_size"};
  GALOP_TRY(ask_for_metadata(path, &metadata));
  galop_unpack(&metadata, 1, "s", &text); /* any other value is refused as no JSON */
  json_object *root = json_tokener_parse(text);
  galop_status_t status = read_settings(root, out);
  json_object_put(root);
  galop_value_clear(&metadata);
  return status == GALOP_OK
             ? GALOP_OK
             : GALOP_FAIL(status, "the _metadata of %s: %s", path, galop_error_message());
}

galop_status_t library_choose_layout(const library_t *library, galop_session_options_t *layout) {
  int workers = library->shards * library->stages;
  if ((layout->workers && layout->workers != workers) ||
      (layout->groups && layout->groups != library->stages))
    return GALOP_FAIL(GALOP_ERR_ARGUMENT, "%s was compiled for --workers %d --groups %d",
                      library->path, workers, library->stages);
  layout->workers = workers;
  layout->groups = library->stages;
  return GALOP_OK;
}
