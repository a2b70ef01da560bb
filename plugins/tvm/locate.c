/* Finding TVM's libraries. docs/tvm.md gives the order. */
#include "locate.h"

#include <galop/module.h>

#include <dlfcn.h>
#include <link.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static bool join(char path[PATH_MAX], const char *folder, const char *name) {
  return snprintf(path, PATH_MAX, "%s/%s", folder, name) < PATH_MAX;
}

static bool holds(const char *folder, const char *name) {
  char path[PATH_MAX];
  return join(path, folder, name) && access(path, F_OK) == 0;
}

/* A library is in its wheel's folder, in that of a build, or right there. */
static bool find_library(const char *root, const char *in_wheel, const char *name,
                         char folder[PATH_MAX]) {
  const char *places[] = {in_wheel, "lib", "."};
  for (size_t i = 0; i < sizeof places / sizeof *places; i++)
    if (join(folder, root, places[i]) && holds(folder, name))
      return true;
  *folder = 0;
  return false;
}

/* Each search ends with true at the first place that has both libraries. Until then `best` keeps
 * the first that has tvm-ffi. */
static bool search_folder(void *context, const char *folder) {
  installation_t found, *best = context;
  if (!realpath(folder, found.root) ||
      !find_library(found.root, "tvm_ffi/lib", FFI_LIBRARY, found.ffi))
    return false;
  bool whole = find_library(found.root, "tvm/lib", RUNTIME_LIBRARY, found.runtime);
  if (whole || !*best->ffi)
    *best = found;
  return whole;
}

bool locate_matches(const char *folder, const char *pattern, glob_t *out) {
  char escaped[2 * PATH_MAX], whole[PATH_MAX], *end = escaped;
  if (strlen(folder) >= PATH_MAX)
    return false;
  for (; *folder; *end++ = *folder++)
    if (strchr("\\*?[{},", *folder))
      *end++ = '\\';
  *end = 0;
  return join(whole, escaped, pattern) && glob(whole, GLOB_BRACE, NULL, out) == 0;
}

static bool find_loaded(const char *name, char folder[PATH_MAX]) {
  void *handle = dlopen(name, RTLD_LAZY | RTLD_NOLOAD);
  bool found = handle && dlinfo(handle, RTLD_DI_ORIGIN, folder) == 0;
  if (handle)
    dlclose(handle);
  return found;
}

/* A process can hold only one TVM, so one that it has loaded settles the matter. Its two libraries
 * may be far apart, as when a build of TVM uses the wheel of tvm-ffi. */
static bool search_this_process(installation_t *best) {
  char ffi[PATH_MAX], runtime[PATH_MAX], site[PATH_MAX];
  if (!find_loaded(FFI_LIBRARY, ffi))
    return false;
  if (find_loaded(RUNTIME_LIBRARY, runtime)) {
    bool is_wheel = join(site, runtime, "../..") && holds(site, "tvm/lib/" RUNTIME_LIBRARY);
    memcpy(best->ffi, ffi, sizeof ffi);
    memcpy(best->runtime, runtime, sizeof runtime);
    return realpath(is_wheel ? site : runtime, best->root);
  }
  if (join(site, ffi, "../..") && (!holds(site, "tvm_ffi") || !search_folder(best, site)))
    search_folder(best, ffi);
  return *best->ffi;
}

galop_status_t locate_tvm(installation_t *out) {
  const char *chosen = getenv("GALOP_TVM");
  *out = (installation_t){0};
  if (search_this_process(out))
    return GALOP_OK;
  if (chosen && *chosen) {
    if (search_folder(out, chosen) || galop_python_sites_search(chosen, search_folder, out) ||
        *out->ffi)
      return GALOP_OK;
    return GALOP_FAIL(GALOP_ERR_UNAVAILABLE,
                      "GALOP_TVM is %s, which has no " FFI_LIBRARY ": " HOW_TO_INSTALL, chosen);
  }
  if (galop_python_sites_search(NULL, search_folder, out) ||
      galop_python_sites_search(PROJECT_ENVIRONMENT, search_folder, out) || *out->ffi)
    return GALOP_OK;
  return GALOP_FAIL(GALOP_ERR_UNAVAILABLE, "TVM is not installed: " HOW_TO_INSTALL);
}
