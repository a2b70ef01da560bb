#include "modules.h"

#include <pthread.h>
#include <string.h>

TEST(a_library_is_opened_once_for_each_file) {
  galop_module_t *module = load(TEST_FOLDER "/probe.so");
  galop_function_t *function;
  galop_value_t result;
  assert_ptr_equal(load(TEST_FOLDER "/../tests/./probe.so"), module);
  assert_fails(galop_module_function(module, "nope", &function), GALOP_ERR_NOT_FOUND, " ramp,");
  assert_ok(galop_module_function(module, "ramp", &function));
  assert_fails(galop_function_call(until_the_end(function), ARGS(galop_int(1)), &result),
               GALOP_ERR_STATE, "not a worker");
}

static void *scale_on_own_stream(void *kernel) {
  float x[] = {1, 2, 3}, factor = 2;
  int count = 3;
  galop_stream_t *stream;
  galop_tensor_t *tensor;
  galop_launch_t launch = {.struct_size = sizeof launch, .block = {32}};
  assert_ok(galop_stream_create(test_device(), &stream));
  assert_ok(galop_tensor_create(GALOP_FLOAT32, 1, (int64_t[]){3}, NULL, stream, &tensor));
  assert_ok(galop_copy(tensor->dl.data, x, sizeof x, stream));
  for (int i = 0; i < 10; i++)
    assert_ok(galop_kernel_launch(kernel, &launch, (void *[]){&tensor->dl.data, &factor, &count},
                                  stream));
  assert_ok(galop_copy(x, tensor->dl.data, sizeof x, stream));
  assert_ok(galop_stream_sync(stream, 0));
  release_all(tensor, stream);
  return x[0] == 1024 && x[2] == 3072 ? kernel : NULL;
}

static const char *cubin_path(bool for_this_gpu) {
  galop_device_info_t gpu = {.struct_size = sizeof gpu};
  assert_ok(galop_device_describe(test_device(), &gpu));
  bool is_hopper = strcmp(gpu.features, "sm_90") == 0;
  if (!is_hopper && strncmp(gpu.features, "sm_8", 4) != 0)
    skip_because("the test cubins are for sm_80 and sm_90");
  return is_hopper == for_this_gpu ? KERNELS ".sm_90.cubin" : KERNELS ".sm_80.cubin";
}

TEST_ON(many_threads_race_to_the_first_launch, "gpu-ptx gpu-cubin gpu-fatbin") {
  const char *kind = test_variant() + strlen("gpu-");
  galop_module_t *module = load(*kind == 'p'   ? KERNELS ".ptx"
                                : *kind == 'f' ? KERNELS ".fatbin"
                                               : cubin_path(true));
  assert_string_equal(galop_module_kind(module), kind);
  galop_kernel_t *kernel = kernel_of(module, "scale");
  pthread_t threads[8];
  for (size_t i = 0; i < COUNT_OF(threads); i++)
    pthread_create(&threads[i], NULL, scale_on_own_stream, kernel);
  for (size_t i = 0; i < COUNT_OF(threads); i++) {
    void *right;
    pthread_join(threads[i], &right);
    assert_non_null(right);
  }
  assert_names(module, "scale through_shared ");
}

TEST_ON(the_shared_memory_limit_only_rises, "gpu") {
  galop_module_t *module = load(KERNELS ".ptx");
  galop_kernel_t *handles[] = {kernel_of(module, "through_shared"),
                               kernel_of(module, "through_shared")};
  galop_stream_t *stream = open_stream();
  galop_tensor_t *x;
  assert_ok(galop_tensor_create(GALOP_FLOAT32, 1, (int64_t[]){2}, NULL, stream, &x));
  until_the_end(x);
  int sizes[] = {13000, 100, 16000, 13000, 16000, 1 << 20};
  for (size_t i = 0; i < COUNT_OF(sizes); i++) {
    galop_launch_t launch = {.struct_size = sizeof launch, .shared_bytes = 4 * (uint32_t)sizes[i]};
    void *parameters[] = {&x->dl.data, &sizes[i]};
    assert_ok(galop_fill(x->dl.data, (uint8_t)(i + 1), 4, stream));
    if (sizes[i] == 1 << 20) {
      assert_fails(galop_kernel_launch(handles[0], &launch, parameters, stream), GALOP_ERR_DEVICE,
                   "kernel 'through_shared', grid 1x1x1, block 1x1x1, 4194304 shared bytes");
      break;
    }
    assert_ok(galop_kernel_launch(handles[i % 2], &launch, parameters, stream));
    assert_filled(x->dl.data, (uint8_t)(i + 1), 8, stream);
  }
}

TEST_ON(loading_says_what_is_wrong, "gpu") {
  static const char bad[] = ".version 7.0\n.target sm_75\n.address_size 64\n.entry k() { oops; }\n";
  galop_module_t *module;
  assert_ok(galop_cuda_module_create(bad, strlen(bad), &module));
  assert_fails(galop_kernel_preload(kernel_of(until_the_end(module), "k"), test_device()),
               GALOP_ERR_DEVICE, "line 4");
  assert_fails(galop_kernel_preload(kernel_of(load(KERNELS ".ptx"), "nope"), test_device()),
               GALOP_ERR_NOT_FOUND, "no kernel 'nope'");
  assert_fails(galop_kernel_preload(kernel_of(load(cubin_path(false)), "scale"), test_device()),
               GALOP_ERR_DEVICE, "on cuda:0 (sm_");
}

TEST_ON(a_kernel_fault_is_an_error_and_teardown_survives, "gpu") {
  galop_stream_t *stream = open_stream();
  galop_launch_t launch = {.struct_size = sizeof launch};
  void *nowhere = NULL;
  float factor = 2;
  int count = 1;
  assert_ok(galop_kernel_launch(kernel_of(load(KERNELS ".ptx"), "scale"), &launch,
                                (void *[]){&nowhere, &factor, &count}, stream));
  assert_fails(galop_stream_sync(stream, 0), GALOP_ERR_DEVICE, "ILLEGAL_ADDRESS");
}
