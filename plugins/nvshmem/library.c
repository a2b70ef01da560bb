#include "library.h"

#include <dlfcn.h>
#include <limits.h>
#include <stdio.h>
#include <unistd.h>

#define SONAME "libnvshmem_host.so.3"
#define HOW_TO_INSTALL                                                                             \
  "run `pip install nvidia-nvshmem-cu13` in the active Python environment, or set GALOP_NVSHMEM "  \
  "to its " SONAME

library_t library;

static bool find_in_site(void *path, const char *site) {
  return snprintf(path, PATH_MAX, "%s/nvidia/nvshmem/lib/" SONAME, site) < PATH_MAX &&
         access(path, F_OK) == 0;
}

static void *open_best(void) {
  const int mode = RTLD_NOW | RTLD_GLOBAL;
  const char *chosen = getenv("GALOP_NVSHMEM");
  char path[PATH_MAX];
  if (chosen && *chosen)
    return dlopen(chosen, mode);
  void *handle = dlopen(SONAME, mode | RTLD_NOLOAD); /* PyTorch loads one */
  if (!handle && galop_python_sites_search(NULL, find_in_site, path))
    return dlopen(path, mode);
  if (!handle)
    handle = dlopen(NVSHMEM_FOLDER "/" SONAME, mode);
  return handle ? handle : dlopen(SONAME, mode);
}

galop_status_t library_open(void) {
  if (library.nvshmem_align)
    return GALOP_OK;
  void *handle = open_best();
  if (!handle)
    return GALOP_FAIL(GALOP_ERR_UNAVAILABLE, "%s; " HOW_TO_INSTALL, dlerror());
  library_t found = {0};
  const char *missing = NULL;
#define LOAD(name)                                                                                 \
  *(void **)&found.name = dlsym(handle, #name);                                                    \
  missing = found.name ? missing : #name;
  NVSHMEM_SYMBOLS(LOAD)
  nvshmemi_version_t *version = &found.version;
  Dl_info file;
  if (!dladdr(*(void **)&found.nvshmemx_vendor_get_version_info, &file))
    return GALOP_FAIL(GALOP_ERR_UNAVAILABLE, "the library found is not NVSHMEM; " HOW_TO_INSTALL);
  found.path = file.dli_fname;
  found.nvshmemx_vendor_get_version_info(&version->major, &version->minor, &version->patch);
  if (missing || version->major != NVSHMEM_VENDOR_MAJOR_VERSION)
    return GALOP_FAIL(GALOP_ERR_UNAVAILABLE,
                      "%s is NVSHMEM %d.%d.%d%s%s, and Galop was built for " BUILT_FOR
                      "; " HOW_TO_INSTALL,
                      found.path, version->major, version->minor, version->patch,
                      missing ? ", which lacks " : "", missing ? missing : "");
  library = found;
  return GALOP_OK;
}

/* Through the driver that Galop has opened, since a plug-in links none. */
static bool read_version_of(CUmodule module, nvshmemi_version_t *out) {
  void *driver = dlopen("libcuda.so.1", RTLD_LAZY | RTLD_NOLOAD);
  if (!driver)
    return false;
  __typeof__(cuModuleGetGlobal) *find;
  __typeof__(cuMemcpyDtoH) *copy;
  *(void **)&find = dlsym(driver, "cuModuleGetGlobal_v2");
  *(void **)&copy = dlsym(driver, "cuMemcpyDtoH_v2");
  dlclose(driver);
  CUdeviceptr address;
  return find(&address, NULL, module, "nvshmemi_device_lib_version_d") == CUDA_SUCCESS &&
         copy(out, address, sizeof *out) == CUDA_SUCCESS;
}

galop_status_t library_check_module(void *module) {
  nvshmemi_version_t code, host = library.version;
  if (!read_version_of(module, &code) || (code.major == host.major && code.minor <= host.minor))
    return GALOP_OK;
  return GALOP_FAIL(GALOP_ERR_MISMATCH,
                    "a CUDA module was built with NVSHMEM %d.%d.%d, and %s is %d.%d.%d: install "
                    "the module's release or a later %d.x, or build the module again",
                    code.major, code.minor, code.patch, library.path, host.major, host.minor,
                    host.patch, code.major);
}
