/* A compressed fatbin on a host with no decompressor, so that only the driver can read it. */
#include "modules.h"
#include "stand_in.h"

#include "base/symbols.h"
#include "device/device.h"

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

#if GALOP_WITH_CUDA
TEST_ON(listing_opens_no_context_on_another_gpu, "standin4 standin4-preloaded") {
  DLDevice third = {kDLCUDA, 2};
  galop_module_t *module = load(KERNELS ".fatbin");
  galop_value_t names;
  const device_ops_t *ops;
  assert_ok(device_open(third, &ops));
  if (strstr(test_variant(), "preloaded"))
    assert_ok(galop_cuda_module_preload(module, third));
  else
    assert_ok(ops->bind_thread(third.device_id)); /* as a worker does */
  assert_ok(galop_module_names(module, &names));
  galop_value_clear(&names);
  assert_true(DRIVER(stand_in_count)("cuModuleEnumerateFunctions", third.device_id) > 0);
  assert_false(DRIVER(stand_in_has_context)(0));
}
#endif
