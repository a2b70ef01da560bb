/* galop info */
#include "cli.h"

#include <stdio.h>
#include <string.h>

static const char help[] = "Usage: galop info [--json]\n"
                           "Shows the version, the CPU, the GPUs, and whether each back end and\n"
                           "plug-in is usable or what it lacks.\n";

static json_object *describe_device(DLDevice device) {
  galop_device_info_t info = {.struct_size = sizeof info};
  if (galop_device_describe(device, &info) != GALOP_OK)
    snprintf(info.name, sizeof info.name, "%s", galop_error_message());
  return JSON_RECORD({"name", json_text(info.name)}, {"features", json_text(info.features)},
                     {"processors", json_object_new_int(info.processors)},
                     {"memory_bytes", json_object_new_uint64(info.memory_bytes)});
}

static json_object *describe_backend(const char *name) {
  bool usable = galop_comm_backend_check(name) == GALOP_OK;
  return JSON_RECORD({"name", json_text(name)}, {"usable", json_object_new_boolean(usable)},
                     {"reason", usable ? NULL : json_text(galop_error_message())});
}

static galop_status_t check_plugin(const char *name, galop_value_t *out) {
  galop_module_t *plugin;
  galop_function_t *check = NULL;
  GALOP_TRY(galop_plugin_load(name, &plugin));
  galop_status_t status = galop_module_function(plugin, "check", &check);
  if (status == GALOP_OK)
    status = galop_function_call(check, NULL, 0, out);
  galop_release(check);
  galop_release(plugin);
  return status;
}

static json_object *describe_plugin(const char *name) {
  galop_value_t value = galop_none();
  const char *version = NULL;
  bool usable = check_plugin(name, &value) == GALOP_OK && !galop_unpack(&value, 1, "s", &version);
  json_object *json = JSON_RECORD(
      {"name", json_text(name)}, {"usable", json_object_new_boolean(usable)},
      {usable ? "version" : "reason", json_text(usable ? version : galop_error_message())});
  galop_value_clear(&value);
  return json;
}

static json_object *describe_host(void) {
  static const char *const plugin_names[] = {"openmpi", "mpich", "nvshmem", "tvm"};
  json_object *gpus = json_object_new_array(), *backends = json_object_new_array(),
              *plugins = json_object_new_array();
  int gpu_count = 0;
  galop_device_count(kDLCUDA, &gpu_count); /* with none, the cuda back end says why */
  for (int id = 0; id < gpu_count; id++)
    json_object_array_add(gpus, describe_device((DLDevice){kDLCUDA, id}));
  /* These come first: an MPI may load a UCX of its own, which other programs would not find. */
  json_object *ucx_backend = describe_backend("ucx");
  json_object_array_add(plugins, describe_plugin("ucx"));
  const char *name;
  for (int i = 0; (name = galop_comm_backend_name(i)); i++)
    json_object_array_add(backends, strcmp(name, "ucx") == 0 ? json_object_get(ucx_backend)
                                                             : describe_backend(name));
  json_object_put(ucx_backend);
  for (size_t i = 0; i < sizeof plugin_names / sizeof *plugin_names; i++)
    json_object_array_add(plugins, describe_plugin(plugin_names[i]));
  return JSON_RECORD({"version", json_text(galop_version())},
                     {"cpu", describe_device((DLDevice){kDLCPU, 0})}, {"gpus", gpus},
                     {"backends", backends}, {"plugins", plugins});
}

static const char *text_at(json_object *object, const char *key) {
  return json_object_get_string(json_object_object_get(object, key));
}

static void print_device(json_object *device, const char *processors) {
  printf("%s, %s, %.0f %s, %.1f GiB\n", text_at(device, "name"), text_at(device, "features"),
         json_object_get_double(json_object_object_get(device, "processors")), processors,
         json_object_get_double(json_object_object_get(device, "memory_bytes")) / (1 << 30));
}

static void print_parts(const char *kind, json_object *parts) {
  for (size_t i = 0; i < json_object_array_length(parts); i++) {
    json_object *part = json_object_array_get_idx(parts, i);
    const char *reason = text_at(part, "reason"), *version = text_at(part, "version");
    printf("%s %s: %s%s%s\n", kind, text_at(part, "name"), reason ? reason : "usable",
           version ? ", " : "", version ? version : "");
  }
}

static void print_host(json_object *host) {
  json_object *gpus = json_object_object_get(host, "gpus");
  printf("galop %s\ncpu: ", text_at(host, "version"));
  print_device(json_object_object_get(host, "cpu"), "cores");
  for (size_t i = 0; i < json_object_array_length(gpus); i++) {
    printf("cuda:%zu: ", i);
    print_device(json_object_array_get_idx(gpus, i), "multiprocessors");
  }
  print_parts("back end", json_object_object_get(host, "backends"));
  print_parts("plug-in", json_object_object_get(host, "plugins"));
}

int command_info(int argc, char **argv) {
  static const struct option options[] = {HELP_OPTION, JSON_OPTION, {0}};
  arguments_t arguments = {0};
  int status =
      parse_arguments(argc, argv, &(grammar_t){.help = help, .options = options}, &arguments);
  if (status != KEEP_GOING)
    return status;
  if (arguments.operand_count)
    return usage_error("info", "unexpected argument '%s'", arguments.operands[0]);
  json_object *host = describe_host();
  if (arguments.json || !host)
    return exit_status(print_json(host));
  print_host(host);
  json_object_put(host);
  return EXIT_DONE;
}
