#ifndef GALOP_MODULE_MODULE_H
#define GALOP_MODULE_MODULE_H

#include "base/file.h"
#include "module/names.h"

#include <galop/kernel.h>

/* The first member of each kind of module. */
struct galop_module {
  galop_object_t header;
  const char *kind;
  const char *origin; /* a path, or what stands for one in messages */
  galop_status_t (*names)(galop_module_t *module, galop_value_t *out);
};

/* A module over a table of exports, which must outlive it. */
galop_status_t library_from_exports(const char *origin, const galop_export_t *exports,
                                    galop_module_t **out);

/* Lends the library in `value`. */
galop_status_t library_cast(const galop_value_t *value, galop_module_t **out);

/* The same for a module of any kind. */
galop_status_t module_cast(const galop_value_t *value, galop_module_t **out);

bool is_library(const void *object);

/* As galop_module_function. */
galop_status_t library_function(galop_module_t *module, const char *name, galop_function_t **out);

/* Takes a library that TVM built, with the path to give dlopen and its dynamic symbols' names. */
typedef galop_status_t tvm_loader_t(const char *real_path, const char *loader_path,
                                    galop_value_t symbols, galop_module_t **out);

/* With a NULL `load_with_tvm`, the library must be one for Galop. */
galop_status_t library_load(const file_t *file, tvm_loader_t *load_with_tvm, galop_module_t **out);

galop_status_t cuda_module_load(const file_t *file, galop_module_t **out);

/* Makes `stream` the one that kernel functions use by default on this thread; NULL for none. */
void kernel_functions_use_stream(galop_stream_t *stream);

#endif
