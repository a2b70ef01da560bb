/* Rank 1 reaches for rank 0's shared memory only after rank 0 has given up and let go of it. */
#include "ranks.h"

#include <fcntl.h>
#include <stdarg.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

static int given_up = -1; /* reads end of file once rank 0 has failed */

__attribute__((visibility("default"))) int open(const char *path, int flags, ...) {
  va_list args;
  va_start(args, flags);
  mode_t mode = flags & O_CREAT ? va_arg(args, mode_t) : 0;
  va_end(args);
  if (given_up >= 0 && strstr(path, "/fd/"))
    assert_int_equal(read(given_up, &(char){0}, 1), 0);
  return openat(AT_FDCWD, path, flags, mode);
}

TEST_ON(a_rank_that_finds_the_memory_withdrawn_learns_why, "process") {
  int ends[2], how = 0;
  assert_int_equal(pipe(ends), 0);
  galop_bootstrap_t *bootstrap;
  galop_comm_t *comm;
  pid_t child = fork_second_rank(1, &bootstrap);
  if (child == 0) {
    close(ends[1]);
    given_up = ends[0];
  }
  assert_fails(galop_comm_create(until_the_end(bootstrap), NULL, &comm), GALOP_ERR_TIMEOUT,
               "rank 1 has not arrived");
  if (child == 0)
    _exit(0);
  close(ends[0]);
  close(ends[1]);
  assert_int_equal(waitpid(child, &how, 0), child);
  assert_int_equal(how, 0);
}
