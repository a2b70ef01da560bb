/* kernel FILE: doubles a vector on the first GPU. FILE is scale.cu, or what nvcc made of it. */
#include "check.h"

int main(int argc, char **argv) {
  const char *path = argc > 1 ? argv[1] : "scale.cu";
  float numbers[1000];
  for (int i = 0; i < 1000; i++)
    numbers[i] = (float)i;

  galop_module_t *module;
  galop_kernel_t *scale;
  check(galop_module_load(path, &module));
  check(galop_cuda_module_declare(module, "scale", "handle, float32, int32",
                                  "blockIdx.x, threadIdx.x"));
  check(galop_module_kernel(module, "scale", &scale));

  galop_stream_t *stream;
  galop_tensor_t *x;
  check(galop_stream_create((DLDevice){kDLCUDA, 0}, &stream));
  check(galop_tensor_create(GALOP_FLOAT32, 1, (int64_t[]){1000}, NULL, stream, &x));
  check(galop_copy(x->dl.data, numbers, sizeof numbers, stream));

  galop_value_t args[] = {galop_object(x), galop_float(2), galop_int(1000), /* the kernel's own */
                          galop_int(4), galop_int(256)};                    /* grid and block */
  check(galop_kernel_call(scale, args, 5, stream));

  check(galop_copy(numbers, x->dl.data, sizeof numbers, stream));
  check(galop_stream_sync(stream, 0));
  printf("%g %g\n", numbers[1], numbers[999]);
  galop_release(x);
  galop_release(stream);
  galop_release(scale);
  galop_release(module);
  return 0;
}
