/* Launching without cuLaunchKernelEx, as before CUDA 11.8. The rest of the driver is real. */
#include "modules.h"

#if GALOP_WITH_CUDA
#include "device/cuda_driver.h"
#endif

TEST_ON(plain_launches_work_and_others_name_the_version, "gpu") {
  galop_stream_t *stream = open_stream();
  galop_tensor_t *out = zeros(8, stream);
  galop_kernel_t *measure = kernel_of(load(FEATURES ".fatbin"), "measure");
  void *parameters[] = {&out->dl.data};
  galop_launch_t launch = {
      .struct_size = sizeof launch, .grid = {2, 3, 4}, .block = {5, 6, 7}, .shared_bytes = 1024};
#if GALOP_WITH_CUDA
  cuda.cuLaunchKernelEx = NULL;
#endif
  assert_ok(galop_kernel_launch(measure, &launch, parameters, stream));
  assert_ints(stream, out, 2, 3, 4, 5, 6, 7, 1024);
  launch.grid[1] = 70000;
  assert_fails(galop_kernel_launch(measure, &launch, parameters, stream), GALOP_ERR_DEVICE,
               "65535; cuLaunchKernel: ");
  launch.cluster[0] = 2;
  assert_fails(galop_kernel_launch(measure, &launch, parameters, stream), GALOP_ERR_UNAVAILABLE,
               "needs CUDA 11.8");
}
