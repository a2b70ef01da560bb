/* Plug-ins: libraries of functions that are installed with Galop. */
#include "module/plugin.h"

#include "base/error.h"
#include "base/installed.h"
#include "module/module.h"

#include <string.h>

static galop_status_t load_path(const char *path, galop_module_t **out) {
  file_t *file;
  GALOP_TRY(file_open(path, &file));
  galop_status_t status = library_load(file, NULL, out);
  galop_release(file);
  return status;
}

galop_status_t galop_plugin_load(const char *name, galop_module_t **out) {
  REQUIRE(name && !strchr(name, '/') && out);
  char file[NAME_MAX + 1] = "", path[PATH_MAX];
  text_append(file, sizeof file, "galop-%s.so", name);
  galop_status_t status = installed_find(file, path);
  if (status == GALOP_ERR_NOT_FOUND)
    return GALOP_FAIL(GALOP_ERR_UNAVAILABLE, "this build has no %s plug-in: %s", name,
                      galop_error_message());
  return status == GALOP_OK ? load_path(path, out) : status;
}

galop_status_t plugin_call(const char *plugin, const char *name, const galop_value_t *args,
                           int32_t count, galop_value_t *result) {
  galop_module_t *module;
  galop_function_t *function = NULL;
  GALOP_TRY(galop_plugin_load(plugin, &module));
  galop_status_t status = library_function(module, name, &function);
  if (status == GALOP_OK)
    status = galop_function_call(function, args, count, result);
  galop_release(function);
  galop_release(module);
  return status;
}
