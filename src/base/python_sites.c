/* The site-packages folders of Python environments, found with no Python. */
#include "base/python_sites.h"

#include "base/common.h"

#include <galop/module.h>

#include <dirent.h>
#include <dlfcn.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

typedef struct search {
  bool (*look_in)(void *context, const char *site);
  void *context;
} search_t;

/* False unless the result exists. */
static bool join(char path[PATH_MAX], const char *folder, const char *name) {
  return folder && *folder && snprintf(path, PATH_MAX, "%s/%s", folder, name) < PATH_MAX &&
         access(path, F_OK) == 0;
}

static bool search_site(const search_t *search, const char *site) {
  char real[PATH_MAX];
  return realpath(site, real) && search->look_in(search->context, real);
}

static int is_python(const struct dirent *entry) {
  return strncmp(entry->d_name, "python3", strlen("python3")) == 0;
}

/* Newer Pythons come first. */
static bool search_libraries(const search_t *search, const char *folder) {
  static const char *const names[] = {"site-packages", "dist-packages"};
  struct dirent **pythons = NULL;
  char python[PATH_MAX], site[PATH_MAX];
  bool found = false;
  for (int left = scandir(folder, &pythons, is_python, versionsort); left > 0;
       free(pythons[--left]))
    for (size_t i = 0; i < LENGTH(names) && !found; i++)
      found = join(python, folder, pythons[left - 1]->d_name) && join(site, python, names[i]) &&
              search_site(search, site);
  free(pythons);
  return found;
}

static bool search_environment(const search_t *search, const char *prefix) {
  static const char *const places[] = {"local/lib64", "local/lib", "lib64", "lib"};
  char folder[PATH_MAX];
  for (size_t i = 0; i < LENGTH(places); i++)
    if (join(folder, prefix, places[i]) && search_libraries(search, folder))
      return true;
  return false;
}

static bool search_beside_python(const search_t *search, const char *programs) {
  char path[PATH_MAX];
  return join(path, programs, "python3") && join(path, programs, "..") &&
         search_environment(search, path);
}

static bool search_each(const search_t *search, const char *list,
                        bool (*search_entry)(const search_t *, const char *)) {
  while (list && *list) {
    char entry[PATH_MAX];
    int length = (int)strcspn(list, ":");
    if (snprintf(entry, sizeof entry, "%.*s", length, list) < PATH_MAX &&
        search_entry(search, entry))
      return true;
    list += length + (list[length] == ':');
  }
  return false;
}

/* From a wheel, this library is in site-packages/galop/lib. */
static bool search_beside_galop(const search_t *search) {
  static const char anchor;
  Dl_info library;
  char folder[PATH_MAX], path[PATH_MAX];
  if (!dladdr(&anchor, &library) || !realpath(library.dli_fname, folder))
    return false;
  *strrchr(folder, '/') = 0;
  return join(path, folder, "../py.typed") && join(path, folder, "../..") &&
         search_site(search, path);
}

bool galop_python_sites_search(const char *environment,
                               bool (*look_in)(void *context, const char *site), void *context) {
  const search_t *search = &(search_t){look_in, context};
  char user[PATH_MAX];
  if (!look_in)
    return false;
  if (environment)
    return search_environment(search, environment);
  return search_each(search, getenv("PYTHONPATH"), search_site) || search_beside_galop(search) ||
         search_environment(search, getenv("VIRTUAL_ENV")) ||
         search_environment(search, getenv("CONDA_PREFIX")) ||
         search_each(search, getenv("PATH"), search_beside_python) ||
         (join(user, getenv("HOME"), ".local") && search_environment(search, user));
}

typedef struct wanted_library {
  const char *relative_path;
  void *handle;
} wanted_library_t;

static bool open_in(void *context, const char *site) {
  wanted_library_t *wanted = context;
  char path[PATH_MAX];
  if (join(path, site, wanted->relative_path))
    wanted->handle = dlopen(path, RTLD_NOW | RTLD_LOCAL);
  return wanted->handle;
}

void *python_sites_dlopen(const char *relative_path) {
  wanted_library_t wanted = {relative_path, NULL};
  galop_python_sites_search(NULL, open_in, &wanted);
  return wanted.handle;
}
