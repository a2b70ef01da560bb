/* Any other call that Galop looks up exists, and says that it is missing when it is made. */
#include "base/symbols.h"
#include "device/cuda_driver.h"
#include "driver.h"

#define UNMODELLED(name)                                                                           \
  __attribute__((weak)) void unmodelled_##name(void) __asm__(SYMBOL_TEXT(name));                   \
  void unmodelled_##name(void) {                                                                   \
    fault(#name " is not modelled: add it in tests/stand_in");                                     \
  }

CUDA_REQUIRED_SYMBOLS(UNMODELLED)
