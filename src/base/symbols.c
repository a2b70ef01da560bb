#include "base/symbols.h"

#include <dlfcn.h>
#include <string.h>

galop_status_t symbols_load(void *library, const symbol_t *symbols, size_t count) {
  if (!library)
    return GALOP_FAIL(GALOP_ERR_UNAVAILABLE, "%s", dlerror());
  const char *missing = NULL;
  for (size_t i = 0; i < count; i++) {
    void *address = dlsym(library, symbols[i].name);
    memcpy(symbols[i].pointer, &address, sizeof address);
    missing = address ? missing : symbols[i].name;
  }
  return missing ? GALOP_FAIL(GALOP_ERR_UNAVAILABLE, "the library lacks %s", missing) : GALOP_OK;
}
