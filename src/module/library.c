/* Libraries of functions. Shared ones are never closed: their functions and classes may outlive any
 * handle, and compiled code keeps pointers in statics. */
#include "base/object.h"
#include "base/sized.h"
#include "base/value.h"
#include "module/elf.h"
#include "module/module.h"
#include "module/shared_object.h"

#include <dlfcn.h>
#include <fenv.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#define EXPORTS_SYMBOL "galop_module_exports"

typedef struct library {
  galop_module_t base;
  galop_library_ops_t ops;
  void *self;
  char origin[];
} library_t;

static void destroy_library(void *object) {
  library_t *library = object;
  if (library->ops.destroy)
    library->ops.destroy(library->self);
}

static const galop_class_t library_class = {"module", destroy_library};

/* Recursive, since a library's constructors may load another. */
static pthread_mutex_t lock = PTHREAD_RECURSIVE_MUTEX_INITIALIZER_NP;

static galop_status_t list_functions(galop_module_t *module, galop_value_t *out) {
  library_t *library = (library_t *)module;
  return library->ops.names(library->self, out);
}

galop_status_t galop_library_create(const char *origin, const galop_library_ops_t *ops, void *self,
                                    galop_module_t **out) {
  galop_library_ops_t table;
  GALOP_TRY(sized_struct_read(&table, sizeof table, ops));
  REQUIRE(origin && table.kind && table.names && table.function && out);
  size_t size = strlen(origin) + 1;
  library_t *library = object_new(&library_class, sizeof *library + size);
  if (!library)
    return FAIL_MEMORY();
  library->base.kind = table.kind;
  library->base.origin = memcpy(library->origin, origin, size);
  library->base.names = list_functions;
  library->ops = table;
  library->self = self;
  *out = &library->base;
  return GALOP_OK;
}

static galop_status_t list_exports(void *self, galop_value_t *out) {
  name_list_t list = {0};
  for (const galop_export_t *entry = self; entry->name; entry++)
    name_list_add(&list, entry->name, strlen(entry->name));
  return name_list_finish(&list, out);
}

static galop_status_t find_export(void *self, const char *name, galop_function_t **out) {
  for (const galop_export_t *entry = self; entry->name; entry++)
    if (strcmp(entry->name, name) == 0)
      return galop_function_create(name, entry->callback, NULL, NULL, out);
  *out = NULL;
  return GALOP_OK;
}

galop_status_t library_from_exports(const char *origin, const galop_export_t *exports,
                                    galop_module_t **out) {
  static const galop_library_ops_t ops = {sizeof ops, "library", list_exports, find_export, NULL};
  return galop_library_create(origin, &ops, (void *)exports, out);
}

bool is_library(const void *object) {
  return object_class(object) == &library_class;
}

galop_status_t library_cast(const galop_value_t *value, galop_module_t **out) {
  if (value->type == GALOP_TYPE_OBJECT && is_library(value->as.object)) {
    *out = value->as.pointer;
    return GALOP_OK;
  }
  return GALOP_FAIL(GALOP_ERR_ARGUMENT, "expected a library of functions, got %s",
                    value_type_name(value));
}

/* Checks that the file is whole, and gives the names of its dynamic symbols. */
static galop_status_t read_symbols(const file_t *file, galop_value_t *out) {
  char *image = mmap(NULL, file->bytes, PROT_READ, MAP_PRIVATE, file->fd, 0);
  if (image == MAP_FAILED)
    return FAIL_ERRNO("cannot map %s", file->path);
  name_list_t list = {.status = elf_check(file->path, image, file->bytes)};
  if (list.status == GALOP_OK)
    elf_list_dynamic_symbols(image, &list);
  munmap(image, file->bytes);
  return name_list_finish(&list, out);
}

/* Judged before it is opened, which such a library cannot be until TVM's own are. */
static bool is_for_tvm(const galop_value_t *symbols) {
  bool uses_tvm = false;
  const char *name;
  for (int64_t i = 0; (name = name_at(symbols, i)); i++) {
    if (strcmp(name, EXPORTS_SYMBOL) == 0)
      return false;
    uses_tvm |= strstr(name, "__tvm_ffi_") == name || strstr(name, "TVMFFI") == name;
  }
  return uses_tvm;
}

static galop_status_t load_own(const file_t *file, shared_object_t *object, galop_module_t **out) {
  errno = 0;
  void *handle = dlopen(object->loader_path, RTLD_NOW | RTLD_LOCAL);
  if (!handle && errno == ENOMEM)
    return FAIL_ERRNO("cannot load %s", object->real_path);
  if (!handle)
    return GALOP_FAIL(GALOP_ERR_FORMAT, "cannot load %s", dlerror());
  const galop_export_t *exports = dlsym(handle, EXPORTS_SYMBOL);
  if (!exports) {
    dlclose(handle);
    return GALOP_FAIL(GALOP_ERR_FORMAT,
                      "%s is a shared library, but has no GALOP_MODULE table or tvm-ffi function",
                      file->path);
  }
  GALOP_TRY(shared_object_keep(object));
  GALOP_TRY(library_from_exports(object->real_path, exports, &object->module));
  *out = galop_retain(object->module);
  return GALOP_OK;
}

/* Gives up the lock meanwhile, since the plug-in has one of its own. */
static galop_status_t load_for_tvm(tvm_loader_t *load, shared_object_t *object,
                                   galop_value_t symbols, galop_module_t **out) {
  galop_module_t *module;
  pthread_mutex_unlock(&lock);
  galop_status_t status = load(object->real_path, object->loader_path, symbols, &module);
  pthread_mutex_lock(&lock);
  GALOP_TRY(status);
  RETURN_OBJECT(shared_object_keep(object), module, out);
}

static galop_status_t load_locked(const file_t *file, shared_object_t *object,
                                  tvm_loader_t *load_with_tvm, galop_module_t **out) {
  if (object->module) {
    *out = galop_retain(object->module);
    return GALOP_OK;
  }
  galop_value_t symbols;
  GALOP_TRY(read_symbols(file, &symbols));
  galop_status_t status = load_with_tvm && is_for_tvm(&symbols)
                              ? load_for_tvm(load_with_tvm, object, symbols, out)
                              : load_own(file, object, out);
  galop_value_clear(&symbols);
  return status;
}

/* Workers that share a process all ask at once; the lock leaves the reading to the first. */
galop_status_t library_load(const file_t *file, tvm_loader_t *load_with_tvm, galop_module_t **out) {
  shared_object_t *object = NULL;
  fenv_t mode; /* the constructor of a library built with -Ofast turns on flush-to-zero */
  fegetenv(&mode);
  pthread_mutex_lock(&lock);
  galop_status_t status = shared_object_for(file, &object);
  if (status == GALOP_OK)
    status = load_locked(file, object, load_with_tvm, out);
  pthread_mutex_unlock(&lock);
  fesetenv(&mode);
  galop_release(object);
  return status;
}

static galop_status_t fail_not_found(galop_module_t *module, const char *wanted) {
  galop_value_t names;
  char known[MESSAGE_BYTES] = "";
  const char *name;
  GALOP_TRY(module->names(module, &names));
  for (int64_t i = 0; (name = name_at(&names, i)); i++)
    text_append(known, sizeof known, "%s%s", i ? ", " : "", name);
  galop_value_clear(&names);
  return GALOP_FAIL(GALOP_ERR_NOT_FOUND, "%s has no function '%s'; it has %s", module->origin,
                    wanted, *known ? known : "none");
}

galop_status_t library_function(galop_module_t *module, const char *name, galop_function_t **out) {
  library_t *library = (library_t *)module;
  galop_function_t *function = NULL;
  GALOP_TRY(library->ops.function(library->self, name, &function));
  if (!function)
    return fail_not_found(module, name);
  *out = function;
  return GALOP_OK;
}
