/* A compressed fatbin on a host with no decompressor, so that only the driver can read it. */
#include "modules.h"

#include <string.h>

/* NOLINTBEGIN(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp): the linker's names */
void *__real_dlopen(const char *name, int mode);

void *__wrap_dlopen(const char *name, int mode) {
  bool hidden = name && (strstr(name, "libzstd") || strstr(name, "liblz4"));
  return __real_dlopen(hidden ? "absent.so" : name, mode);
}
/* NOLINTEND(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp) */

TEST_ON(the_driver_checks_the_signature, "gpu gpu-preloaded") {
  galop_stream_t *stream = open_stream();
  galop_module_t *wrong = load(KERNELS ".fatbin"), *right = load(KERNELS ".fatbin");
  galop_kernel_t *kernel = kernel_of(wrong, "scale");
  if (strstr(test_variant(), "preloaded"))
    assert_ok(galop_kernel_preload(kernel, test_device()));
  assert_ok(galop_cuda_module_declare(wrong, "scale", "handle", ""));
  assert_fails(galop_kernel_call(kernel, ARGS(galop_none()), stream), GALOP_ERR_FORMAT,
               "it has 1 parameters, but the code takes 3, with these bytes: 8, 4, 4");
  assert_ok(galop_cuda_module_declare(right, "scale", "handle, float32, int32", ""));
  assert_ok(galop_kernel_call(kernel_of(right, "scale"),
                              ARGS(galop_none(), galop_float(2), galop_int(0)), stream));
  assert_ok(galop_stream_sync(stream, 0));
}
