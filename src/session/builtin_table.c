/* The table of built-in functions, and finding a function by its name. */
#include "base/error.h"
#include "module/module.h"
#include "module/plugin.h"
#include "session/builtins.h"

#include <string.h>

#define EXPORT_BUILTIN(name) {#name, builtin_##name},
static const galop_export_t exports[] = {BUILTINS(EXPORT_BUILTIN){NULL, NULL}};

galop_status_t galop_builtin_module(galop_module_t **out) {
  REQUIRE(out);
  return library_from_exports("builtin", exports, out);
}

static galop_status_t find_anywhere(const char *name, galop_function_t **out) {
  if (galop_function_lookup(name, out) == GALOP_OK)
    return GALOP_OK;
  if (strchr(name, '.')) { /* as no built-in function's name has */
    galop_value_t wanted = galop_string(name), found;
    GALOP_TRY(plugin_call("tvm", "get_global", &wanted, 1, &found));
    *out = found.as.pointer;
    return GALOP_OK;
  }
  galop_module_t *builtins;
  GALOP_TRY(galop_builtin_module(&builtins));
  galop_status_t status = galop_module_function(builtins, name, out);
  galop_release(builtins);
  return status;
}

BUILTIN(get_function) {
  const galop_value_t *from = NULL;
  const char *name;
  galop_module_t *module = NULL;
  galop_function_t *function = NULL;
  bool optional = false;
  GALOP_TRY(galop_unpack(args, count, "?vs|b", &from, &name, &optional));
  if (from)
    GALOP_TRY(module_cast(from, &module));
  galop_status_t status =
      module ? galop_module_function(module, name, &function) : find_anywhere(name, &function);
  if (status == GALOP_OK)
    *result = galop_object(function);
  return optional && status == GALOP_ERR_NOT_FOUND ? GALOP_OK : status;
}
