/* Modules of CUDA C++, and the source of those that were compiled from it. */
#include "base/object.h"
#include "base/value.h"
#include "module/cuda_module.h"

#include <ctype.h>
#include <string.h>

galop_status_t galop_cuda_module_from_source(const char *source, galop_module_t **out) {
  REQUIRE(source && out);
  return cuda_module_create("<source>", "cuda", bytes_of(source), NULL, out);
}

galop_status_t galop_cuda_module_compile(galop_module_t *base, const char *arch,
                                         const char *const *flags, galop_module_t **out) {
  REQUIRE(base && arch && out);
  cuda_module_t *module;
  galop_value_t compiled;
  galop_bytes_t image;
  GALOP_TRY(cuda_module_cast(base, &module));
  if (!module->source)
    return GALOP_FAIL(GALOP_ERR_ARGUMENT, "%s has no CUDA source to compile", base->origin);
  GALOP_TRY(nvrtc_compile(base->origin, module->source->image, arch, flags, &compiled));
  value_as_bytes(&compiled, &image);
  table_t table = {0};
  pthread_mutex_lock(&module->lock);
  galop_status_t status = table_copy(&module->table, &table);
  pthread_mutex_unlock(&module->lock);
  if (status == GALOP_OK)
    status = cuda_module_create(base->origin, NULL, image, &table, out);
  if (status == GALOP_OK)
    ((cuda_module_t *)*out)->source = galop_retain(module->source);
  table_clear(&table);
  galop_value_clear(&compiled);
  return status;
}

static const char *source_text(const cuda_module_t *module) {
  if (module->source)
    return module->source->image;
  return strcmp(module->base.kind, "ptx") == 0 ? module->image : NULL;
}

galop_status_t galop_cuda_module_source(galop_module_t *base, const char **out) {
  REQUIRE(base && out);
  cuda_module_t *module;
  GALOP_TRY(cuda_module_cast(base, &module));
  if (!source_text(module))
    return GALOP_FAIL(GALOP_ERR_NOT_FOUND, "%s is a %s, which has no source", base->origin,
                      base->kind);
  *out = source_text(module);
  return GALOP_OK;
}

/* Whether the word of `length` bytes at `at` is followed by a list and a body. */
static bool is_definition(const char *text, const char *at, size_t length) {
  const char *after = at + length + strspn(at + length, " \t\r\n");
  if (*after != '(' || (at > text && (isalnum((unsigned char)at[-1]) || at[-1] == '_')))
    return false;
  return after[strcspn(after, ";{")] == '{';
}

size_t cuda_source_line(const cuda_module_t *module, const char *name) {
  const char *text = source_text(module), *at = text && *name ? strstr(text, name) : NULL;
  while (at && !is_definition(text, at, strlen(name)))
    at = strstr(at + 1, name);
  if (!at)
    return 0;
  size_t line = 1;
  for (; text < at; text++)
    line += *text == '\n';
  return line;
}
