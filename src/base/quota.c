#include "base/quota.h"

#include <limits.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

/* Reads up to two numbers. A missing file or number, or "max", gives 0. */
static void read_numbers(const char *folder, const char *name, long long numbers[2]) {
  char path[2 * PATH_MAX], text[64] = "", *rest;
  snprintf(path, sizeof path, "%s/%s", folder, name);
  FILE *file = fopen(path, "re");
  if (file) {
    text[fread(text, 1, sizeof text - 1, file)] = 0;
    fclose(file);
  }
  numbers[0] = strtoll(text, &rest, 10);
  numbers[1] = strtoll(rest, NULL, 10);
}

static void tighten(quota_t *quota, const char *folder, int version) {
  long long limit[2], period[2];
  read_numbers(folder, version == 1 ? "cpu.cfs_quota_us" : "cpu.max", limit);
  if (version == 1) {
    read_numbers(folder, "cpu.cfs_period_us", period);
    limit[1] = period[0];
  }
  struct stat cgroup;
  if (limit[0] <= 0 || limit[1] <= 0 || stat(folder, &cgroup) != 0)
    return;
  long long cores = (limit[0] - 1) / limit[1] + 1;
  if (cores <= (quota->cores ? quota->cores : INT_MAX))
    *quota = (quota_t){(int)cores, cgroup.st_ino};
}

/* A container may have only its own cgroup mounted, as the root. The deeper folders are then
 * missing, and the walk ends at the right one. */
static void walk_up(quota_t *quota, const char *mount, char *cgroup, int version) {
  for (char *end = cgroup + strcspn(cgroup, "\n"); end; end = strrchr(cgroup, '/')) {
    char folder[PATH_MAX];
    *end = 0;
    snprintf(folder, sizeof folder, "%s%s%s", mount, version == 1 ? "/cpu" : "", cgroup);
    tighten(quota, folder, version);
  }
}

quota_t quota_read(const char *membership, const char *mount) {
  quota_t quota = {0};
  FILE *file = fopen(membership, "re");
  if (!file)
    return quota;
  for (char line[PATH_MAX]; fgets(line, sizeof line, file);) {
    char *cgroup = line; /* "number:controller,controller:path", with none in version 2 */
    strsep(&cgroup, ":");
    char *controllers = strsep(&cgroup, ":");
    if (cgroup && !*controllers)
      walk_up(&quota, mount, cgroup, 2);
    while (cgroup && controllers)
      if (strcmp(strsep(&controllers, ","), "cpu") == 0)
        walk_up(&quota, mount, cgroup, 1);
  }
  fclose(file);
  return quota;
}

static quota_t own_quota;

static void read_own_quota(void) {
  own_quota = quota_read("/proc/self/cgroup", "/sys/fs/cgroup");
}

quota_t cpu_quota(void) {
  static pthread_once_t once = PTHREAD_ONCE_INIT;
  pthread_once(&once, read_own_quota);
  return own_quota;
}
