#include "comm/nccl/library.h"

#include "base/error.h"
#include "base/symbols.h"
#include "device/cuda_driver.h"

#include <galop/comm.h>
#include <galop/module.h>

#include <dlfcn.h>
#include <limits.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>

#define SONAME "libnccl.so.2"

/* Older ones cannot use memory that is made of many mappings, as a pool's is. Up to 2.22 they write
 * to it from other GPUs of the process, and up to 2.27 a capture registers only the first. */
enum { OLDEST_VERSION = 22800 };

nccl_library_t nccl;
static void *library;
static char why_absent[MESSAGE_BYTES / 2];

/* Galop has a library of the same name, for programs that are written for NCCL. */
static galop_status_t check_candidate(void *candidate, const char *path) {
#define NCCL_SYMBOL(name) SYMBOL(nccl, name)
  static const symbol_t symbols[] = {NCCL_SYMBOLS(NCCL_SYMBOL)};
  int version = 0;
  if (dlsym(candidate, "galop_nccl_front_end"))
    return GALOP_FAIL(GALOP_ERR_UNAVAILABLE, "%s is Galop's own", path);
  galop_status_t status = symbols_load(candidate, symbols, LENGTH(symbols));
  if (nccl.ncclGetVersion && nccl.ncclGetVersion(&version) == ncclSuccess &&
      version < OLDEST_VERSION)
    return GALOP_FAIL(GALOP_ERR_UNAVAILABLE, "%s is NCCL %d.%d", path, version / 10000,
                      version / 100 % 100);
  return status;
}

/* NCCL calls its own functions by name, so they must not be found in another that is loaded. */
static bool try_path(const char *path, int flags) {
#ifndef __SANITIZE_ADDRESS__ /* which refuses the flag */
  flags |= dlsym(RTLD_DEFAULT, "ncclGetVersion") ? RTLD_DEEPBIND : 0;
#endif
  void *candidate = dlopen(path, RTLD_NOW | RTLD_LOCAL | flags);
  if (!candidate)
    return false;
  if (check_candidate(candidate, path) == GALOP_OK)
    library = candidate;
  else
    snprintf(why_absent, sizeof why_absent, "%s", galop_error_message());
  return library;
}

static bool try_within(void *relative_path, const char *folder) {
  char path[PATH_MAX];
  return snprintf(path, sizeof path, "%s/%s", folder, (char *)relative_path) < PATH_MAX &&
         try_path(path, 0);
}

/* Folder by folder, since the name alone would give whichever library of that name is loaded. */
static bool try_library_path(void) {
  void *program = dlopen(NULL, RTLD_NOW);
  Dl_serinfo sizes;
  Dl_serinfo *folders =
      dlinfo(program, RTLD_DI_SERINFOSIZE, &sizes) ? NULL : malloc(sizes.dls_size);
  if (folders) {
    *folders = sizes;
    dlinfo(program, RTLD_DI_SERINFO, folders);
  }
  for (unsigned i = 0; folders && i < sizes.dls_cnt && !library; i++)
    try_within(SONAME, folders->dls_serpath[i].dls_name);
  free(folders);
  return library;
}

/* One that the process already has, such as PyTorch's, comes before the build's. */
static void open_once(void) {
  const char *chosen = getenv("GALOP_NCCL");
  if (chosen && *chosen) {
    if (!try_path(chosen, 0) && !*why_absent)
      snprintf(why_absent, sizeof why_absent, "%s", dlerror());
  } else if (!try_path(SONAME, RTLD_NOLOAD) && !try_path(NCCL_OF_BUILD, 0) &&
             !try_path(SONAME, 0) && !try_library_path()) {
    galop_python_sites_search(NULL, try_within, "nvidia/nccl/lib/" SONAME);
  }
}

galop_status_t nccl_open(void) {
  static pthread_once_t once = PTHREAD_ONCE_INIT;
  GALOP_TRY(cuda_check_driver());
  pthread_once(&once, open_once);
  if (library)
    return GALOP_OK;
  return GALOP_FAIL(GALOP_ERR_UNAVAILABLE,
                    "%s; install NCCL 2.28 or later, or set GALOP_NCCL to its " SONAME,
                    *why_absent ? why_absent : "NCCL was not found");
}

galop_status_t galop_nccl_function(const char *name, void **out) {
  REQUIRE(name && out);
  GALOP_TRY(nccl_open());
  void *function = dlsym(library, name);
  if (!function)
    return GALOP_FAIL(GALOP_ERR_NOT_FOUND, "this NCCL has no function '%s'", name);
  *out = function;
  return GALOP_OK;
}

galop_status_t nccl_status(ncclResult_t result, const char *call) {
  if (result == ncclSuccess || result == ncclInProgress)
    return GALOP_OK;
  const char *detail = nccl.ncclGetLastError(NULL);
  return GALOP_FAIL(result == ncclRemoteError ? GALOP_ERR_PEER_LOST : GALOP_ERR_DEVICE,
                    "%s: %s%s%s", call, nccl.ncclGetErrorString(result), *detail ? ": " : "",
                    detail);
}
