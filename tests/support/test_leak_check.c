/* The leak check at exit works wherever a library's thread-local storage lands: see harness.py. */
#include "check.h"
#include "thread_local.h"

#include <dlfcn.h>
#include <stdlib.h>

enum { PAGE_BYTES = 4096, MISREAD_OFFSET = 16, CHUNK_BYTES = 64 };

TEST(thread_local_storage_near_the_start_of_a_page) {
  void *library = dlopen(TEST_FOLDER "/thread_local.so", RTLD_NOW);
  assert_non_null(library);
  char *(*first_use)(void) = (char *(*)(void))dlsym(library, "thread_local_storage");
  assert_non_null(first_use);

  /* AddressSanitizer hands out chunks in order, and holds freed ones back. */
  uintptr_t next = 0;
  for (int i = 0; i < PAGE_BYTES && next % PAGE_BYTES != MISREAD_OFFSET; i++) {
    void *block = malloc(THREAD_LOCAL_BYTES);
    next = (uintptr_t)block + CHUNK_BYTES;
    free(block);
  }
  if ((uintptr_t)first_use() % PAGE_BYTES != MISREAD_OFFSET)
    skip_because("only AddressSanitizer's allocator can be led to that address");
  /* The verdict is the exit status, which the leak check sets. */
}
