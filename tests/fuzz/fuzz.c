#include "fuzz.h"

#include <fcntl.h>
#include <ftw.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

static char folder[PATH_MAX];

void fuzz_fail(const char *file, int line, const char *condition) {
  fprintf(stderr, "%s:%d: %s is false. The last error: %s\n", file, line, condition,
          galop_error_message());
  abort();
}

static int remove_item(const char *path, const struct stat *info, int kind, struct FTW *place) {
  return remove(path);
}

static void remove_folder(void) {
  nftw(folder, remove_item, 1, FTW_DEPTH | FTW_PHYS);
}

const char *fuzz_write(const char *name, const void *head, size_t head_size, const void *rest,
                       size_t rest_size) {
  static char path[PATH_MAX + NAME_MAX + 1];
  if (!folder[0]) {
    const char *base = getenv("TMPDIR");
    snprintf(folder, sizeof folder, "%s/galop-fuzz-XXXXXX", base ? base : "/tmp");
    FUZZ_CHECK(mkdtemp(folder));
    atexit(remove_folder);
  }
  snprintf(path, sizeof path, "%s/%s", folder, name);
  /* Not O_TRUNC, which makes some file systems write to the disk on closing. */
  int fd = open(path, O_WRONLY | O_CREAT | O_CLOEXEC, 0600);
  FUZZ_CHECK(fd >= 0);
  FUZZ_CHECK(write(fd, head, head_size) == (ssize_t)head_size);
  FUZZ_CHECK(write(fd, rest, rest_size) == (ssize_t)rest_size);
  FUZZ_CHECK(ftruncate(fd, (off_t)(head_size + rest_size)) == 0);
  /* Opening weights waits for a file that is brand new. */
  FUZZ_CHECK(futimens(fd, (struct timespec[2]){0}) == 0 && close(fd) == 0);
  return path;
}
