/* A compressed fatbin on a host with no decompressor, so that only the driver can read it. */
#include "modules.h"

#include "base/symbols.h"

#include <string.h>

/* NOLINTBEGIN(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp): the linker's names */
galop_status_t __real_symbols_load(void *library, const symbol_t *symbols, size_t count);

galop_status_t __wrap_symbols_load(void *library, const symbol_t *symbols, size_t count) {
  return strstr(symbols->name, "_decompress") ? GALOP_ERR_UNAVAILABLE
                                              : __real_symbols_load(library, symbols, count);
}
/* NOLINTEND(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp) */

TEST(it_opens_and_takes_any_signature_until_it_is_loaded) {
  assert_ok(galop_cuda_module_declare(load(KERNELS ".fatbin"), "scale", "handle", ""));
}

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
