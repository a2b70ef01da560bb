#include "base/host.h"

#include "base/quota.h"

#include <errno.h>
#include <fcntl.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

const char *isa_name(isa_t isa) {
  static const char *const names[] = {"portable", "avx2", "avx512"};
  return names[isa];
}

isa_t host_isa(void) {
  isa_t best = ISA_PORTABLE;
#if defined(__x86_64__)
  /* Every processor with AVX2 and FMA also has F16C. */
  if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma"))
    best = ISA_AVX2;
  if (__builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512bw") &&
      __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512vl"))
    best = ISA_AVX512;
#endif
  const char *allowed = getenv("GALOP_CPU");
  for (isa_t isa = ISA_PORTABLE; allowed && isa < best; isa++)
    if (strcmp(allowed, isa_name(isa)) == 0)
      return isa;
  return best;
}

bool host_streams_stores_well(void) {
#if defined(__x86_64__)
  return !__builtin_cpu_is("skylake-avx512");
#else
  return true;
#endif
}

bool host_cores_are_grouped(void) {
#if defined(__x86_64__)
  return !__builtin_cpu_is("intel");
#else
  return true;
#endif
}

int host_cores(void) {
  cpu_set_t cores;
  return quota_limit(sched_getaffinity(0, sizeof cores, &cores) == 0
                         ? CPU_COUNT(&cores)
                         : (int)sysconf(_SC_NPROCESSORS_ONLN));
}

/* Leaves an empty string if the file cannot be read. */
static void read_start(const char *path, char *text, size_t capacity) {
  int fd = open(path, O_RDONLY | O_CLOEXEC);
  ssize_t got = fd < 0 ? 0 : read(fd, text, capacity - 1);
  text[got > 0 ? got : 0] = 0;
  if (fd >= 0)
    close(fd);
}

uint64_t host_identity(void) {
  char boot[64];
  struct stat space;
  read_start("/proc/sys/kernel/random/boot_id", boot, sizeof boot);
  if (!*boot || stat("/proc/self/ns/pid", &space) != 0)
    return HOST_UNKNOWN;
  uint64_t hash = space.st_ino;
  for (const char *letter = boot; *letter; letter++)
    hash = (hash ^ (uint8_t)*letter) * UINT64_C(0x100000001b3);
  return hash;
}

bool proc_is_ours(void) {
  char own[32] = "";
  return readlink("/proc/self", own, sizeof own - 1) > 0 && strtol(own, NULL, 10) == getpid();
}

process_state_t process_state(pid_t pid) {
  if (kill(pid, 0) != 0 && errno == ESRCH)
    return PROCESS_GONE;
  char path[32], text[512];
  snprintf(path, sizeof path, "/proc/%d/stat", (int)pid);
  read_start(path, text, sizeof text);
  const char *field = strrchr(text, ')'); /* "pid (name) state ..." */
  if (!field || !field[1])
    return PROCESS_RUNNING;
  bool stopped = field[2] == 'T' || field[2] == 't', ended = field[2] == 'Z' || field[2] == 'X';
  if (!(stopped || ended) || !proc_is_ours())
    return PROCESS_RUNNING;
  if (stopped)
    return PROCESS_STOPPED;
  /* That is the state of the main thread, which may have ended before the others. */
  enum { NAME_FIELD = 2, THREADS_FIELD = 20 };
  for (int number = NAME_FIELD; field && number < THREADS_FIELD; number++)
    field = strchr(field + 1, ' ');
  return field && strtol(field, NULL, 10) <= 1 ? PROCESS_GONE : PROCESS_RUNNING;
}
