#include "base/sized.h"

#include "base/common.h"

#include <string.h>

static galop_status_t declared_size(const void *theirs, size_t *out) {
  enum { LARGEST_PLAUSIBLE = 4096 };
  memcpy(out, theirs, sizeof *out);
  if (*out < sizeof *out || *out > LARGEST_PLAUSIBLE)
    return GALOP_FAIL(GALOP_ERR_ARGUMENT, "struct_size is %zu: set it to the size of the struct",
                      *out);
  return GALOP_OK;
}

galop_status_t sized_struct_read(void *ours, size_t our_size, const void *theirs) {
  memset(ours, 0, our_size);
  if (!theirs)
    return GALOP_OK;
  size_t size;
  GALOP_TRY(declared_size(theirs, &size));
  for (size_t at = our_size; at < size; at++)
    if (((const char *)theirs)[at])
      return GALOP_FAIL(GALOP_ERR_UNAVAILABLE, "an option is set that Galop %s does not have",
                        GALOP_VERSION);
  memcpy(ours, theirs, MIN(size, our_size));
  return GALOP_OK;
}

galop_status_t sized_struct_write(void *theirs, const void *ours, size_t our_size) {
  size_t size;
  GALOP_TRY(declared_size(theirs, &size));
  memset(theirs, 0, size);
  memcpy(theirs, ours, MIN(size, our_size));
  memcpy(theirs, &size, sizeof size);
  return GALOP_OK;
}
