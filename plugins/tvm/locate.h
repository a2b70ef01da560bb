#ifndef GALOP_PLUGINS_TVM_LOCATE_H
#define GALOP_PLUGINS_TVM_LOCATE_H

#include <galop/status.h>

#include <glob.h>
#include <limits.h>
#include <stdbool.h>

#define FFI_LIBRARY "libtvm_ffi.so"
#define RUNTIME_LIBRARY "libtvm_runtime.so"
#define HOW_TO_INSTALL                                                                             \
  "run `pip install apache-tvm==0.27.0.post1 apache-tvm-ffi==0.1.14.post1` in the active Python "  \
  "environment, or set GALOP_TVM to the site-packages folder that has them"

/* Folders. Unless the process has loaded them, both libraries come from one place, since only
 * matching releases work together. */
typedef struct installation {
  char root[PATH_MAX];    /* site-packages, or the folder of a build */
  char ffi[PATH_MAX];     /* holds FFI_LIBRARY */
  char runtime[PATH_MAX]; /* holds RUNTIME_LIBRARY; empty if there is only tvm-ffi */
} installation_t;

/* Looks at files only, and starts no Python. */
galop_status_t locate_tvm(installation_t *out);

/* Matches `pattern` within a folder, whose own name is taken as it is. `out` starts zeroed, and
 * needs globfree whatever the outcome. */
bool locate_matches(const char *folder, const char *pattern, glob_t *out);

#endif
