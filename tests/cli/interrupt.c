/* Preloaded, it sends the process the signal $SIGNAL when the file named by $AT_SYNC, counting from
 * 1, has been written. With $NO_TMPFILE, it has file systems refuse unnamed files, as NFS does. */
#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <stdarg.h>
#include <stdlib.h>
#include <unistd.h>

#define VISIBLE __attribute__((visibility("default")))

static int setting(const char *name) {
  const char *text = getenv(name);
  return text ? (int)strtol(text, NULL, 10) : 0;
}

VISIBLE int open(const char *path, int flags, ...) {
  va_list rest;
  va_start(rest, flags);
  int unnamed = (flags & O_TMPFILE) == O_TMPFILE;
  mode_t mode = unnamed || (flags & O_CREAT) ? va_arg(rest, mode_t) : 0;
  va_end(rest);
  if (!unnamed || !setting("NO_TMPFILE"))
    return openat(AT_FDCWD, path, flags, mode);
  errno = EOPNOTSUPP;
  return -1;
}

/* As a vendor's thread would be, this one is open to every signal. */
static void *take_signal(void *unused) {
  sigset_t none;
  sigemptyset(&none);
  pthread_sigmask(SIG_SETMASK, &none, NULL);
  raise(setting("SIGNAL"));
  return NULL;
}

VISIBLE int fsync(int fd) {
  static int syncs;
  pthread_t thread;
  if (++syncs == setting("AT_SYNC") && pthread_create(&thread, NULL, take_signal, NULL) == 0)
    pthread_join(thread, NULL);
  return 0;
}
