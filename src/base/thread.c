#include "base/thread.h"

#include "base/error.h"

#include <signal.h>

galop_status_t thread_start(pthread_t *thread, void *(*body)(void *), void *argument) {
  static const int faults[] = {SIGSEGV, SIGBUS, SIGFPE, SIGILL, SIGABRT, SIGTRAP, SIGPROF};
  sigset_t blocked, before;
  sigfillset(&blocked);
  for (size_t i = 0; i < LENGTH(faults); i++)
    sigdelset(&blocked, faults[i]);
  pthread_sigmask(SIG_BLOCK, &blocked, &before);
  int cause = pthread_create(thread, NULL, body, argument);
  pthread_sigmask(SIG_SETMASK, &before, NULL);
  errno = cause;
  return cause ? FAIL_ERRNO("cannot start a thread") : GALOP_OK;
}
