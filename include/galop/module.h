/* Modules: shared libraries of functions, and CUDA images of kernels. */
#ifndef GALOP_MODULE_H
#define GALOP_MODULE_H

#include <galop/function.h>

typedef struct galop_module galop_module_t;

typedef struct galop_export {
  const char *name;
  galop_callback_t *callback;
} galop_export_t;

/* Makes a shared library a module. Its callbacks get a NULL context. Use it once, at file scope:
 *
 *   GALOP_MODULE({"scale", scale}, {"shift", shift}) */
#define GALOP_MODULE(...)                                                                          \
  GALOP_API const galop_export_t galop_module_exports[];                                           \
  const galop_export_t galop_module_exports[] = {__VA_ARGS__, {NULL, NULL}};

/* Opens a shared library, or a PTX, cubin or fatbin file; the contents say which. CUDA source must
 * be named .cu or .cuda, and CUDA code takes its table from a .tvm_meta.json beside it. A library
 * stays loaded until the process ends. Loading it again gives the same code and statics until its
 * file is replaced; earlier handles then keep the old code. The thread's floating-point mode is
 * left as it was. One that was built with TVM or tvm-ffi goes to the TVM plug-in, and each load of
 * a Relax model has a VM of its own. */
GALOP_API galop_status_t galop_module_load(const char *path, galop_module_t **out);

/* "library", "tvm-ffi", "relax", "ptx", "cubin", "fatbin", or "cuda" for source. */
GALOP_API const char *galop_module_kind(const galop_module_t *module);

/* An array of the names of its functions or kernels. */
GALOP_API galop_status_t galop_module_names(galop_module_t *module, galop_value_t *out);

/* A function of a library, or a kernel of a CUDA module's table, on the current worker's stream.
 * It stays usable after the module is released. */
GALOP_API galop_status_t galop_module_function(galop_module_t *module, const char *name,
                                               galop_function_t **out);

/* A library whose functions are known only at run time, such as those of another runtime. */
typedef struct galop_library_ops {
  size_t struct_size;
  const char *kind; /* must outlive the module */
  galop_status_t (*names)(void *self, galop_value_t *out);
  /* Succeeds with NULL if there is no such function. The function may outlive the module. */
  galop_status_t (*function)(void *self, const char *name, galop_function_t **out);
  void (*destroy)(void *self); /* optional; not called if creation fails */
} galop_library_ops_t;

/* `origin` stands for the library in messages. It and the table are copied. */
GALOP_API galop_status_t galop_library_create(const char *origin, const galop_library_ops_t *ops,
                                              void *self, galop_module_t **out);

/* Opens a plug-in that was installed with the library, such as "nvshmem". Each has a function
 * `check`, which gives the version of the library behind it or says what to install. */
GALOP_API galop_status_t galop_plugin_load(const char *name, galop_module_t **out);

/* For a plug-in that opens a library from a wheel. Calls `look_in` with the real path of each
 * site-packages folder until it returns true, and says whether it did. The folders are those of the
 * Python environment at `environment` or, if that is NULL, in turn: PYTHONPATH, the one that pip
 * installed Galop in, VIRTUAL_ENV, CONDA_PREFIX, that of each python3 on PATH, and ~/.local. */
GALOP_API bool galop_python_sites_search(const char *environment,
                                         bool (*look_in)(void *context, const char *site),
                                         void *context);

#endif
