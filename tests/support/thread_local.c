/* Once opened with dlopen, this gets its thread-local storage from malloc at the first use. */
#include "thread_local.h"

static _Thread_local char storage[THREAD_LOCAL_BYTES];

__attribute__((visibility("default"))) char *thread_local_storage(void) {
  return storage;
}
