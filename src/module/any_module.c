/* The functions that take a module of any kind. */
#include "base/object.h"
#include "module/elf.h"
#include "module/module.h"
#include "module/plugin.h"

static galop_status_t load_with_tvm(const char *real_path, const char *loader_path,
                                    galop_value_t symbols, galop_module_t **out) {
  galop_value_t module, args[] = {galop_string(real_path), galop_string(loader_path), symbols};
  GALOP_TRY(plugin_call("tvm", "open_library", args, LENGTH(args), &module));
  return library_cast(&module, out);
}

static galop_status_t load_file(const file_t *file, galop_module_t **out) {
  Elf64_Ehdr start = {0};
  GALOP_TRY(file_read(file, 0, MIN(sizeof start, file->bytes), &start));
  if (elf_has_magic(&start, sizeof start) && start.e_machine != EM_CUDA)
    return library_load(file, load_with_tvm, out);
  return cuda_module_load(file, out);
}

galop_status_t galop_module_load(const char *path, galop_module_t **out) {
  REQUIRE(path && out);
  file_t *file;
  GALOP_TRY(file_open(path, &file));
  galop_status_t status = load_file(file, out);
  galop_release(file);
  return status;
}

const char *galop_module_kind(const galop_module_t *module) {
  return module->kind;
}

galop_status_t galop_module_names(galop_module_t *module, galop_value_t *out) {
  REQUIRE(module && out);
  return module->names(module, out);
}

galop_status_t galop_module_function(galop_module_t *module, const char *name,
                                     galop_function_t **out) {
  REQUIRE(module && name && out);
  return is_library(module) ? library_function(module, name, out)
                            : galop_cuda_module_function(module, name, NULL, NULL, out);
}
