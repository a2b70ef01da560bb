/* Choosing the kernels for this CPU. */
#include "kernels.h"

#include <galop/device.h>
#include <stdlib.h>

#if WITH_AMX
#include <cpuid.h>
#include <sys/syscall.h>
#include <unistd.h>

/* Linux lends the matrix unit only to a process that asks. */
static bool obtain_amx(void) {
  enum { AMX_BF16 = 1 << 22, REQUEST_PERMISSION = 0x1023, TILE_DATA = 18 };
  unsigned a, b, c, d;
  return __get_cpuid_count(7, 0, &a, &b, &c, &d) && (d & AMX_BF16) &&
         __builtin_cpu_supports("avx512bf16") &&
         syscall(SYS_arch_prctl, REQUEST_PERMISSION, TILE_DATA) == 0;
}
#endif

galop_status_t kernels_choose(kernels_t *out) {
  galop_device_info_t cpu = {.struct_size = sizeof cpu};
  GALOP_TRY(galop_device_describe((DLDevice){kDLCPU, 0}, &cpu));
  *out = kernels_portable;
#if defined(__x86_64__)
  if (strcmp(cpu.features, "avx2") == 0)
    *out = kernels_avx2;
  if (strcmp(cpu.features, "avx512") == 0)
    *out = kernels_avx512;
#endif
#if WITH_AMX
  const char *allowed = getenv("GALOP_CPU");
  if (out->multiply == kernels_avx512.multiply && !(allowed && strcmp(allowed, "avx512") == 0) &&
      obtain_amx())
    out->multiply = multiply_amx;
#endif
  return GALOP_OK;
}
