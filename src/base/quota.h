/* The CPU quota of a cgroup: how many cores' worth of time its processes get between them. A
 * container often has one, while it may run on all of the host's cores. */
#ifndef GALOP_BASE_QUOTA_H
#define GALOP_BASE_QUOTA_H

#include <stdint.h>

/* All zero if there is none. */
typedef struct quota {
  int cores;       /* rounded up */
  uint64_t cgroup; /* equal in processes that share the quota */
} quota_t;

/* The tightest of a process's cgroups and their ancestors, in version 1 or 2. `membership` is its
 * /proc/PID/cgroup, and `mount` is where cgroups are mounted. */
quota_t quota_read(const char *membership, const char *mount);

/* This process's, as it was at the first call. */
quota_t cpu_quota(void);

/* `cores`, or this process's quota if that is less. */
static inline int quota_limit(int cores) {
  int quota = cpu_quota().cores;
  return quota && quota < cores ? quota : cores;
}

#endif
