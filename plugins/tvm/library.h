/* Shared libraries that were built with TVM or tvm-ffi. Each is opened once and kept, since its
 * code holds pointers in statics. */
#ifndef GALOP_PLUGINS_TVM_LIBRARY_H
#define GALOP_PLUGINS_TVM_LIBRARY_H

#include "runtime.h"

typedef struct name_list {
  char **names;
  size_t count;
} name_list_t;

/* Read-only once open, apart from the kernels. */
typedef struct library {
  struct library *next;
  char *path;
  void *handle;
  void *module;        /* TVM's: for a Relax model, its executable */
  const void *context; /* what its code names itself by when it looks a function up */
  bool is_relax;
  name_list_t entries;  /* a model's Relax functions */
  name_list_t callees;  /* the functions that those call */
  name_list_t exports;  /* its compiled functions */
  struct kept *kernels; /* its CUDA modules */
  struct kept *lent;    /* the functions that its code has been lent */
} library_t;

/* Registers the loader of CUDA modules. */
galop_status_t library_start(void);

/* Lends the library at `path`, which dlopen must be given as `loader_path`. `symbols` has the names
 * of its dynamic symbols. */
galop_status_t library_open(const char *path, const char *loader_path, const galop_array_t *symbols,
                            const library_t **out);

bool name_list_has(const name_list_t *list, const char *name);

#endif
