/* Preloaded into Open MPI's launcher, whose daemons refuse a loopback interface, and each need a
 * host name of their own. The ranks run without it. */
#include <net/if.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/syscall.h>
#include <unistd.h>

__attribute__((visibility("default"))) int ioctl(int fd, unsigned long request, ...) {
  va_list rest;
  va_start(rest, request);
  struct ifreq *argument = va_arg(rest, void *);
  va_end(rest);
  int result = (int)syscall(SYS_ioctl, fd, request, argument);
  if (result == 0 && request == SIOCGIFFLAGS)
    argument->ifr_flags &= ~IFF_LOOPBACK;
  return result;
}

/* With a domain, since they crash if a host has only one name besides loopback's. */
__attribute__((visibility("default"))) int gethostname(char *name, size_t len) {
  const char *host = getenv("GALOP_HOST");
  const char *dot = host ? strrchr(host, '.') : NULL;
  snprintf(name, len, "host%s.test", dot ? dot + 1 : "");
  return 0;
}
