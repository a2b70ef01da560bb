/* NVSHMEM's host library, opened at run time. */
#ifndef GALOP_NVSHMEM_LIBRARY_H
#define GALOP_NVSHMEM_LIBRARY_H

#include <galop/galop.h>

/* NVSHMEM's header is C but for static_assert and these, which only its typed calls use. */
#include <assert.h>
typedef uint16_t half, __nv_bfloat16;
#include <nvshmem_host.h>

#define TEXT_OF(number) #number
#define VERSION_TEXT(major, minor, patch) TEXT_OF(major) "." TEXT_OF(minor) "." TEXT_OF(patch)
#define BUILT_FOR                                                                                  \
  VERSION_TEXT(NVSHMEM_VENDOR_MAJOR_VERSION, NVSHMEM_VENDOR_MINOR_VERSION,                         \
               NVSHMEM_VENDOR_PATCH_VERSION)

#define NVSHMEM_SYMBOLS(X)                                                                         \
  X(nvshmem_align)                                                                                 \
  X(nvshmem_free)                                                                                  \
  X(nvshmem_ptr)                                                                                   \
  X(nvshmemx_barrier_all_on_stream)                                                                \
  X(nvshmemx_cumodule_finalize)                                                                    \
  X(nvshmemx_cumodule_init)                                                                        \
  X(nvshmemx_get_uniqueid)                                                                         \
  X(nvshmemx_getmem_on_stream)                                                                     \
  X(nvshmemx_hostlib_finalize)                                                                     \
  X(nvshmemx_hostlib_init_attr)                                                                    \
  X(nvshmemx_putmem_on_stream)                                                                     \
  X(nvshmemx_set_attr_uniqueid_args)                                                               \
  X(nvshmemx_vendor_get_version_info)

typedef struct library {
#define NVSHMEM_POINTER(name) __typeof__(name) *(name);
  NVSHMEM_SYMBOLS(NVSHMEM_POINTER)
  nvshmemi_version_t version;
  const char *path;
} library_t;

extern library_t library;

/* docs/memory.md gives the order of the search. */
galop_status_t library_open(void);

/* Fails, naming both releases, if a loaded CUmodule has device code that the library cannot serve.
 */
galop_status_t library_check_module(void *module);

#endif
