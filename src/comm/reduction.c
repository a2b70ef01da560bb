#include "comm/reduction.h"

#include "base/error.h"

static const char *const names[] = {"sum", "prod", "min", "max", "avg", "and", "or", "xor"};

const char *reduction_name(int reduction) {
  return (size_t)reduction < LENGTH(names) ? names[reduction] : "an unknown reduction";
}

galop_status_t fail_reduction(DLDataType dtype, int reduction) {
  char all[96] = "", own[64] = "";
  for (int i = 0; i < (int)LENGTH(names); i++) {
    text_append(all, sizeof all, "%s%d %s", i ? ", " : "", i, names[i]);
    if (has_reduction(number_of(dtype), i))
      text_append(own, sizeof own, "%s%s", i ? ", " : "", names[i]);
  }
  if ((size_t)reduction >= LENGTH(names))
    return GALOP_FAIL(GALOP_ERR_ARGUMENT, "unknown reduction %d; there are %s", reduction, all);
  if (!*own)
    return GALOP_FAIL(GALOP_ERR_ARGUMENT, "%s can be moved but not reduced",
                      galop_dtype_name(dtype));
  return GALOP_FAIL(GALOP_ERR_ARGUMENT, "%s has no reduction '%s'; it has %s",
                    galop_dtype_name(dtype), names[reduction], own);
}
