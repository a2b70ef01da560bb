#include "comm/nccl/library.h"

#include "base/error.h"
#include "base/python_sites.h"
#include "base/symbols.h"
#include "device/cuda_driver.h"

#include <dlfcn.h>
#include <pthread.h>
#include <stdlib.h>

#define SONAME "libnccl.so.2"

nccl_library_t nccl;
static char why_absent[MESSAGE_BYTES / 2];

/* One that the process already has, such as PyTorch's, comes before the build's. */
static void *open_library(void) {
  const char *chosen = getenv("GALOP_NCCL");
  if (chosen && *chosen)
    return dlopen(chosen, RTLD_NOW | RTLD_LOCAL);
  void *library = dlopen(SONAME, RTLD_NOW | RTLD_NOLOAD);
  if (!library)
    library = dlopen(NCCL_FOLDER "/lib/" SONAME, RTLD_NOW | RTLD_LOCAL);
  if (!library)
    library = dlopen(SONAME, RTLD_NOW | RTLD_LOCAL);
  return library ? library : python_sites_dlopen("nvidia/nccl/lib/" SONAME);
}

static void open_once(void) {
#define NCCL_SYMBOL(name) SYMBOL(nccl, name)
  static const symbol_t symbols[] = {NCCL_SYMBOLS(NCCL_SYMBOL)};
  if (symbols_load(open_library(), symbols, LENGTH(symbols)) != GALOP_OK)
    text_append(why_absent, sizeof why_absent, "%s", galop_error_message());
}

galop_status_t nccl_open(void) {
  static pthread_once_t once = PTHREAD_ONCE_INIT;
  int gpus;
  GALOP_TRY(cuda_open(&gpus));
  pthread_once(&once, open_once);
  if (*why_absent)
    return GALOP_FAIL(GALOP_ERR_UNAVAILABLE,
                      "%s; install NCCL 2.18 or later, or set GALOP_NCCL to its " SONAME,
                      why_absent);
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
