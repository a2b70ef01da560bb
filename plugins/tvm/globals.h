/* Finding functions by name, among Galop's, TVM's and those that the plug-in serves in place of
 * Disco's and MLC-LLM's. */
#ifndef GALOP_PLUGINS_TVM_GLOBALS_H
#define GALOP_PLUGINS_TVM_GLOBALS_H

#include "bridge.h"

/* Opens TVM and puts the plug-in's functions in its registry, unless that has been done. */
galop_status_t globals_start(void);

/* Lets TVM call `name`, if it has no such global and Galop or the plug-in has. */
galop_status_t globals_offer(const char *name);

/* The function `name` of Galop's registry, of the plug-in, or of TVM's registry. `use` is that of
 * the last kind, unless it is one of the VM's built-in functions. */
galop_status_t globals_find(const char *name, stream_use_t use, galop_function_t **out);

/* A function of a module of either side, or NULL if it has none of that name. */
galop_status_t module_function(galop_value_t module, const char *name, galop_function_t **out);

/* The module's function if it has one, or else a global. `module` may be None. */
galop_status_t module_function_or_global(galop_value_t module, const char *name,
                                         galop_function_t **out);

#endif
