/* Reading CPU quotas, from folders laid out as the kernel's are. */
#include "check.h"

#include "base/quota.h"

#include <ftw.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

static char top[] = "/tmp/galop-cgroups-XXXXXX";

static int remove_one(const char *path, const struct stat *file, int kind, struct FTW *walk) {
  return remove(path);
}

static void remove_top(void) {
  nftw(top, remove_one, 8, FTW_DEPTH | FTW_PHYS);
}

static void enter_top(void) {
  assert_true(mkdtemp(top) && chdir(top) == 0 && atexit(remove_top) == 0);
}

static void put(const char *path, const char *text) {
  for (const char *slash = strchr(path, '/'); slash; slash = strchr(slash + 1, '/')) {
    char folder[64];
    snprintf(folder, sizeof folder, "%.*s", (int)(slash - path), path);
    mkdir(folder, 0700);
  }
  FILE *file = fopen(path, "w");
  assert_true(file && fputs(text, file) >= 0 && fclose(file) == 0);
}

static quota_t quota_of(const char *membership) {
  put("membership", membership);
  return quota_read("membership", top);
}

TEST(version_2_gives_the_tightest_ancestor_rounded_up) {
  enter_top();
  put("job/cpu.max", "250000 100000\n");
  put("job/free/cpu.max", "max 100000\n");
  put("job/loose/cpu.max", "800000 100000\n");
  put("job/tight/cpu.max", "5000 100000\n");
  quota_t job = quota_of("0::/job/free\n"), tight = quota_of("0::/job/tight\n");
  assert_int_equal(job.cores, 3);
  assert_int_equal(tight.cores, 1);
  assert_int_not_equal(tight.cgroup, job.cgroup);
  assert_int_equal(quota_of("0::/job/loose\n").cgroup, job.cgroup);
  assert_int_equal(quota_of("0::/\n").cores, 0);
}

TEST(version_1_is_found_where_a_container_mounts_it) {
  enter_top();
  put("cpu/cpu.cfs_period_us", "50000\n");
  put("cpu/cpu.cfs_quota_us", "100000\n");
  assert_int_equal(quota_of("5:cpuset:/\n3:cpuacct,cpu:/docker/4f:2a\n0::/\n").cores, 2);
  assert_int_equal(quota_of("5:cpuset:/\n3:cpuacct:/\n").cores, 0);
  put("cpu/cpu.cfs_quota_us", "-1\n");
  assert_int_equal(quota_of("3:cpu:/\n").cores, 0);
}

TEST(what_cannot_be_read_is_no_quota) {
  enter_top();
  put("cpu.max", "100000 0\n");
  assert_int_equal(quota_read("missing", top).cores, 0);
  assert_int_equal(quota_of("nonsense\n0:\n0::/\n").cores, 0);
}
