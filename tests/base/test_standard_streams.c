/* A program that was started with standard input, output and error closed. */
#include "check.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <unistd.h>

static int saved[3];

static void close_standard_streams(void) {
  for (int fd = 0; fd < 3; fd++)
    saved[fd] = fcntl(fd, F_DUPFD_CLOEXEC, 100);
  for (int fd = 0; fd < 3; fd++)
    close(fd);
}

/* Gives whether they still acted as closed. */
static bool restore_standard_streams(void) {
  bool closed = true;
  char byte = 1;
  for (int fd = 0; fd < 3; fd++) {
    closed &= write(fd, &byte, 1) < 0 && errno == EBADF;
    closed &= pread(fd, &byte, 1, 0) < 0 && errno == EBADF;
    dup2(saved[fd], fd);
    close(saved[fd]);
  }
  return closed;
}

TEST_ON(a_session_takes_none_of_their_numbers, MODES_AND_DEVICES) {
  close_standard_streams();
  galop_session_t *session = open_session(2, 1, 30);
  assert_floats(session, builtin(session, "allreduce_sum", ARGS(galop_object(ramp(session, 1)))), 1,
                10);
  assert_true(restore_standard_streams());
}

TEST(nor_does_a_file_that_is_kept_open) {
  char path[] = "/tmp/galop-closed-XXXXXX";
  galop_weights_t *weights;
  galop_resource_t *log;
  close(mkstemp(path));
  assert_ok(galop_npy_write(path, HOST((float[]){1}, GALOP_FLOAT32, 1)));
  close_standard_streams();
  assert_ok(galop_weights_open(path, &weights));
  assert_true(restore_standard_streams());
  galop_release(weights);
  close_standard_streams();
  assert_ok(galop_memory_log_create(open_plain_resource(), path, &log));
  assert_true(restore_standard_streams());
  galop_release(log);
  unlink(path);
}
