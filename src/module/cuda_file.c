/* A CUDA module on disk: a file of code, and its table in a .tvm_meta.json beside it. */
#include "base/object.h"
#include "base/output.h"
#include "module/cuda_module.h"
#include "module/metadata.h"

#include <inttypes.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#define MAX_CODE_BYTES (UINT64_C(4) << 30)

/* From the last dot of the file's name, or empty. */
static const char *extension_of(const char *path) {
  const char *dot = strrchr(path, '.');
  return dot && !strchr(dot, '/') ? dot : path + strlen(path);
}

static bool names_source(const char *path) {
  return strcmp(extension_of(path), ".cu") == 0 || strcmp(extension_of(path), ".cuda") == 0;
}

static galop_status_t metadata_path(const char *path, char out[PATH_MAX]) {
  int stem = (int)MIN(extension_of(path) - path, PATH_MAX);
  if (snprintf(out, PATH_MAX, "%.*s.tvm_meta.json", stem, path) >= PATH_MAX)
    return GALOP_FAIL(GALOP_ERR_ARGUMENT, "the path is too long: %s", path);
  return GALOP_OK;
}

static galop_status_t read_table(const char *code_path, table_t *table) {
  char path[PATH_MAX];
  struct stat info;
  GALOP_TRY(metadata_path(code_path, path));
  if (lstat(path, &info) == 0)
    return metadata_read(path, table);
  return errno == ENOENT || errno == ENAMETOOLONG ? GALOP_OK : FAIL_ERRNO("cannot open %s", path);
}

galop_status_t cuda_module_load(const file_t *file, galop_module_t **out) {
  file_start_t start;
  GALOP_TRY(file_read_start(file, &start));
  if (file_mistaken_text(start.bytes))
    return GALOP_FAIL(GALOP_ERR_FORMAT, "%s is %s", file->path, file_mistaken_text(start.bytes));
  if (file->bytes > MAX_CODE_BYTES)
    return GALOP_FAIL(GALOP_ERR_FORMAT,
                      "%s has %" PRIu64 " bytes; the limit for CUDA code is 4 GiB", file->path,
                      file->bytes);
  char *code;
  table_t table = {0};
  GALOP_TRY(file_read_new(file, 0, file->bytes, &code));
  galop_status_t status = read_table(file->path, &table);
  if (status == GALOP_OK)
    status = cuda_module_create(file->path, names_source(file->path) ? "cuda" : NULL,
                                (galop_bytes_t){code, file->bytes}, &table, out);
  table_clear(&table);
  free(code);
  return status;
}

/* TVM goes by the extension, and so do we for source. */
static galop_status_t code_to_write(cuda_module_t *module, const char *path, galop_bytes_t *out) {
  if (names_source(path) && module->source) {
    *out = cuda_module_code(module->source);
    return GALOP_OK;
  }
  const char *extension = extension_of(path), *kind = module->base.kind;
  bool names_ptx = strcmp(extension, ".ptx") == 0;
  bool names_binary = strcmp(extension, ".cubin") == 0 || strcmp(extension, ".fatbin") == 0;
  bool is_source = module->source == module;
  if (is_source || names_source(path) || (strcmp(kind, "ptx") == 0 ? names_binary : names_ptx))
    return GALOP_FAIL(GALOP_ERR_ARGUMENT,
                      "cannot write %s: the module's code belongs in a .%s file", path,
                      is_source ? "cu" : kind);
  *out = cuda_module_code(module);
  return GALOP_OK;
}

galop_status_t galop_cuda_module_save(galop_module_t *base, const char *path) {
  REQUIRE(base && path);
  cuda_module_t *module;
  galop_bytes_t code;
  char table_path[PATH_MAX], *text = NULL;
  GALOP_TRY(cuda_module_cast(base, &module));
  GALOP_TRY(code_to_write(module, path, &code));
  GALOP_TRY(metadata_path(path, table_path));
  pthread_mutex_lock(&module->lock);
  galop_status_t status = metadata_format(&module->table, &text);
  pthread_mutex_unlock(&module->lock);
  if (status == GALOP_OK)
    status = outputs_write((output_t[]){{path, {code}}, {table_path, {bytes_of(text)}}}, 2);
  free(text);
  return status;
}
