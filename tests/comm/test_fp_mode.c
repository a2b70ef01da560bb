/* A thread's floating-point mode changes no result, and is left as it was. */
#include "ranks.h"

#include "base/fp_mode.h"

#include <fenv.h>
#include <stdlib.h>
#include <string.h>

#if defined(__x86_64__)
#define FLUSH_SUBNORMALS() fp_mode_set(fp_mode_get() | 0x8040) /* FTZ and DAZ */
#elif defined(__aarch64__)
#define FLUSH_SUBNORMALS() fp_mode_set(fp_mode_get() | 1 << 24 | 1 << 19) /* FZ and FZ16 */
#else
#define FLUSH_SUBNORMALS() skip_because("no way to flush subnormals is known for this processor")
#endif

enum { SMALL = 520, LARGE = 1 << 17 }; /* bytes, for one shot and for two */

static void set_odd_mode(int rank) {
  FLUSH_SUBNORMALS();
  fesetround(rank ? FE_UPWARD : FE_TOWARDZERO);
}

static void assert_odd_mode(int rank) {
  volatile float tiny = 0x1p-140f, one = 1;
  assert_true(tiny * one == 0);
  assert_true((one + 0x1p-30f > 1) == (rank != 0));
}

/* Finite in every type. A third of the 8-byte words are subnormal in every type. */
static uint16_t *numbers(size_t bytes, uint32_t seed) {
  uint16_t *halves = malloc(bytes);
  for (size_t i = 0; i < bytes / 2; i++) {
    seed = seed * 1664525 + 1013904223;
    halves[i] = (uint16_t)(i / 4 % 3 ? (seed >> 16 & 0x87ff) | 0x3800 : seed >> 28);
  }
  return halves;
}

/* A reduction past the last is the norm. Gives the result, and then the residual. */
static uint16_t *reduced(galop_comm_t *comm, DLDataType dtype, size_t bytes, int reduction) {
  size_t count = bytes / galop_dtype_size(dtype);
  uint16_t *x = numbers(2 * bytes, (uint32_t)galop_comm_rank(comm)), *weight = numbers(bytes, 9);
  const DLTensor *tensor = HOST(x, dtype, count), *residual = HOST(x + bytes / 2, dtype, count);
  assert_ok(reduction > GALOP_AVG
                ? galop_comm_allreduce_rms_norm(comm, tensor, residual, HOST(weight, dtype, count),
                                                0x1p-20f, tensor, NULL)
                : galop_comm_allreduce(comm, tensor, tensor, reduction, NULL));
  free(weight);
  return x;
}

static void compare_modes(galop_comm_t *comm, int rank) {
  const DLDataType dtypes[] = {GALOP_FLOAT64, GALOP_FLOAT32, GALOP_FLOAT16, GALOP_BFLOAT16};
  for (size_t type = 0; type < COUNT_OF(dtypes); type++)
    for (int reduction = GALOP_SUM; reduction <= GALOP_AVG + (type > 0); reduction++)
      for (size_t bytes = SMALL; bytes; bytes = bytes == SMALL ? LARGE : 0) {
        uint16_t *usual = reduced(comm, dtypes[type], bytes, reduction);
        set_odd_mode(rank);
        uint16_t *odd = reduced(comm, dtypes[type], bytes, reduction);
        assert_odd_mode(rank);
        fesetenv(FE_DFL_ENV);
        assert_memory_equal(usual, odd, 2 * bytes);
        free(usual);
        free(odd);
      }
}

TEST_ON(reductions_and_norms_give_the_same_bits_in_any_mode, "portable avx2 avx512") {
  galop_device_info_t info = {.struct_size = sizeof info};
  setenv("GALOP_CPU", test_variant(), 1);
  assert_ok(galop_device_describe(CPU, &info));
  if (strcmp(info.features, test_variant()) != 0)
    skip_because("this CPU lacks that instruction set");
  on_threads(2, 0, compare_modes);
  on_threads(3, 0, compare_modes);
}

TEST(an_int_argument_becomes_the_nearest_float_in_any_mode) {
  double converted;
  set_odd_mode(1);
  assert_ok(galop_unpack(ARGS(galop_int((INT64_C(1) << 60) + 1)), "f", &converted));
  assert_odd_mode(1);
  assert_true(converted == 0x1p60);
}
