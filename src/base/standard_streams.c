#include "base/standard_streams.h"

#include <fcntl.h>
#include <unistd.h>

/* Each open takes the lowest free number. A folder, unlike /dev/null, also keeps /dev/stdout from
 * being opened for writing. */
void standard_streams_reserve(void) {
  for (int standard = STDIN_FILENO; standard <= STDERR_FILENO; standard++) {
    int fd = fcntl(standard, F_GETFD) < 0 ? open("/", O_PATH | O_CLOEXEC) : -1;
    if (fd > STDERR_FILENO) /* another thread was first */
      close(fd);
  }
}
