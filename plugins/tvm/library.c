#include "library.h"

#include "builtins.h"
#include "globals.h"
#include "memory.h"
#include "threads.h"

#include <dlfcn.h>
#include <stdlib.h>
#include <string.h>

#define EXPORT_PREFIX "__tvm_ffi_"

typedef struct kept {
  struct kept *next;
  void *object;
} kept_t;

static library_t *libraries; /* under the runtime's lock */
static _Thread_local library_t *opening;

/* Takes over `object`. */
static galop_status_t keep(kept_t **list, void *object) {
  kept_t *kept = malloc(sizeof *kept);
  if (!kept) {
    galop_release(object);
    return FAIL_MEMORY();
  }
  *kept = (kept_t){*list, object};
  *list = kept;
  return GALOP_OK;
}

static galop_status_t name_list_add(name_list_t *list, const char *name, size_t length) {
  char **grown = reallocarray(list->names, list->count + 1, sizeof *grown);
  if (grown)
    list->names = grown;
  if (!grown || !(grown[list->count] = strndup(name, length)))
    return FAIL_MEMORY();
  list->count++;
  return GALOP_OK;
}

bool name_list_has(const name_list_t *list, const char *name) {
  for (size_t i = 0; i < list->count; i++)
    if (strcmp(list->names[i], name) == 0)
      return true;
  return false;
}

static void name_list_free(name_list_t *list) {
  for (size_t i = 0; i < list->count; i++)
    free(list->names[i]);
  free(list->names);
}

static bool starts_with(const char *text, const char *prefix) {
  return strncmp(text, prefix, strlen(prefix)) == 0;
}

/* TVM wants a module of its own for each that a library embeds. It gets an empty one, and the
 * library's code finds the kernels through look_up. */
static FUNCTION(load_cuda_module) {
  galop_bytes_t bytes;
  galop_module_t *module;
  if (!opening)
    return context ? runtime_call(context, args, count, result)
                   : GALOP_FAIL(GALOP_ERR_UNAVAILABLE, "TVM's CUDA runtime did not open: %s",
                                tvm.no_cuda);
  GALOP_TRY(galop_unpack(args, count, "y", &bytes));
  GALOP_TRY(galop_cuda_module_deserialize(bytes.data, bytes.size, &module));
  GALOP_TRY(keep(&opening->kernels, module));
  return runtime_call_global("ffi.SystemLib", ARGS(galop_string("galop.nothing.")), result);
}

/* Lends a kernel as a function of TVM's, or gives NULL. */
static galop_status_t lend_kernel(library_t *library, const char *name, void **out) {
  *out = NULL;
  for (const kept_t *module = library->kernels; module; module = module->next) {
    galop_function_t *kernel;
    galop_status_t status =
        galop_cuda_module_function(module->object, name, builtins_launch_stream, NULL, &kernel);
    if (status == GALOP_ERR_NOT_FOUND)
      continue;
    GALOP_TRY(status);
    status = bridge_export(name, kernel, ON_CURRENT_STREAM, out);
    galop_release(kernel);
    GALOP_TRY(status);
    return keep(&library->lent, *out);
  }
  return GALOP_OK;
}

static galop_status_t look_up_locked(void *context, const char *name, void **out) {
  library_t *library = libraries;
  void *kernel = NULL;
  while (library && library->context != context)
    library = library->next;
  if (library)
    GALOP_TRY(lend_kernel(library, name, &kernel));
  if (kernel) {
    *out = kernel;
    return GALOP_OK;
  }
  GALOP_TRY(globals_offer(name));
  return runtime_check(tvm.EnvModLookupFromImports(context, name, out));
}

/* Stands in for TVMFFIEnvModLookupFromImports. Kernels' names repeat between libraries, so they
 * cannot be globals. */
static int look_up(void *context, const char *name, void **out) {
  runtime_lock();
  galop_status_t status = look_up_locked(context, name, out);
  runtime_unlock();
  return status == GALOP_OK ? 0 : runtime_raise(status, name);
}

galop_status_t library_start(void) {
  memory_start();
  threads_start();
  return bridge_override("ffi.Module.load_from_bytes.cuda", load_cuda_module, ON_CURRENT_STREAM);
}

/* Compiled code reaches TVM's runtime through pointers, which the loader has just filled in. */
static void redirect_runtime_calls(library_t *library) {
  const struct {
    const char *pointer;
    void *function;
  } ours[] = {{"__TVMFFIEnvModLookupFromImports", (void *)look_up},
              {"__TVMBackendAllocWorkspace", (void *)memory_alloc_workspace},
              {"__TVMBackendFreeWorkspace", (void *)memory_free_workspace},
              {"__TVMBackendParallelLaunch", (void *)threads_launch}};
  for (size_t i = 0; i < LENGTH(ours); i++) {
    void **pointer = dlsym(library->handle, ours[i].pointer);
    if (pointer)
      *pointer = ours[i].function;
  }
  void **context = dlsym(library->handle, EXPORT_PREFIX "_library_ctx");
  library->context = context ? *context : NULL;
}

static galop_status_t read_symbols(library_t *library, const galop_array_t *symbols) {
  static const char *const internal[] = {"_library_", "_metadata_", "_doc_", "__vmtir__"};
  for (int64_t i = 0; i < symbols->size; i++) {
    const char *name;
    GALOP_TRY(galop_unpack(&symbols->items[i], 1, "s", &name));
    if (starts_with(name, "__TVM") || starts_with(name, "TVMBackend") ||
        strcmp(name, EXPORT_PREFIX "_library_bin") == 0)
      GALOP_TRY(runtime_require_all(library->path));
    bool is_export = starts_with(name, EXPORT_PREFIX);
    name += is_export ? strlen(EXPORT_PREFIX) : 0;
    for (size_t j = 0; j < LENGTH(internal); j++)
      is_export &= !starts_with(name, internal[j]);
    if (is_export)
      GALOP_TRY(name_list_add(&library->exports, name, strlen(name)));
  }
  return GALOP_OK;
}

/* An executable lists itself as text, with a line for each function: `@name:`, then its code;
 * `@name num_inputs=...` if it is compiled; or `@name packed_func;` if it is only called. */
static galop_status_t parse_listing(library_t *library, const char *text) {
  for (const char *line = text, *end; *line; line = end + (*end != 0)) {
    end = strchrnul(line, '\n');
    if (*line != '@' || end - line < 3)
      continue;
    const char *space = memchr(line, ' ', (size_t)(end - line));
    bool is_callee = space && starts_with(space, " packed_func");
    GALOP_TRY(name_list_add(is_callee ? &library->callees : &library->entries, line + 1,
                            (size_t)((space ? space : end - 1) - line - 1)));
  }
  return GALOP_OK;
}

static galop_status_t read_functions(library_t *library) {
  void *function;
  galop_value_t listing;
  const char *text;
  GALOP_TRY(runtime_module_function(library->module, "vm_load_executable", &function));
  library->is_relax = function;
  galop_release(function);
  if (!library->is_relax)
    return GALOP_OK;
  galop_status_t status = runtime_call_method(library->module, "as_text", NULL, 0, &listing);
  if (status != GALOP_OK)
    return status == GALOP_ERR_NOT_FOUND ? GALOP_OK : status;
  status = galop_unpack(&listing, 1, "s", &text);
  if (status == GALOP_OK)
    status = parse_listing(library, text);
  galop_value_clear(&listing);
  return status;
}

static galop_status_t load(library_t *library, const char *loader_path,
                           const galop_array_t *symbols) {
  galop_value_t module;
  GALOP_TRY(read_symbols(library, symbols));
  /* TVM binds lazily, so a missing symbol would end the process at its first use. */
  if (!(library->handle = dlopen(loader_path, RTLD_NOW | RTLD_LOCAL)))
    return GALOP_FAIL(GALOP_ERR_FORMAT, "cannot load %s", dlerror());
  library_t *outer = opening;
  opening = library;
  galop_status_t status =
      bridge_call_global("ffi.Module.load_from_file.so", /* whatever the name ends in */
                         ARGS(galop_string(loader_path), galop_string("so")), &module);
  opening = outer;
  if (status == GALOP_OK) {
    library->module = module.as.object;
    redirect_runtime_calls(library);
    status = read_functions(library);
  }
  if (status != GALOP_OK)
    return GALOP_FAIL(status == GALOP_ERR_FUNCTION ? GALOP_ERR_FORMAT : status,
                      "cannot load %s: %s", library->path, galop_error_message());
  return GALOP_OK;
}

static void discard(library_t *library) {
  for (kept_t *next; library->kernels; library->kernels = next) {
    next = library->kernels->next;
    galop_release(library->kernels->object);
    free(library->kernels);
  }
  name_list_free(&library->entries);
  name_list_free(&library->callees);
  name_list_free(&library->exports);
  galop_release(library->module);
  free(library->path);
  free(library);
}

/* The loader knows a library under any of its names. */
static library_t *find_open(const char *path) {
  void *handle = dlopen(path, RTLD_LAZY | RTLD_NOLOAD);
  library_t *library = libraries;
  while (library && library->handle != handle)
    library = library->next;
  if (handle)
    dlclose(handle);
  return library;
}

static galop_status_t open_locked(const char *path, const char *loader_path,
                                  const galop_array_t *symbols, const library_t **out) {
  library_t *library = find_open(loader_path);
  if (library) {
    *out = library;
    return GALOP_OK;
  }
  if (!(library = calloc(1, sizeof *library)))
    return FAIL_MEMORY();
  galop_status_t status =
      (library->path = strdup(path)) ? load(library, loader_path, symbols) : FAIL_MEMORY();
  if (status != GALOP_OK) {
    discard(library);
    return status;
  }
  library->next = libraries;
  *out = libraries = library;
  return GALOP_OK;
}

galop_status_t library_open(const char *path, const char *loader_path, const galop_array_t *symbols,
                            const library_t **out) {
  runtime_lock();
  galop_status_t status = open_locked(path, loader_path, symbols, out);
  runtime_unlock();
  return status;
}
