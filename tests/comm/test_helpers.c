/* Threads that help with large CPU collectives. The library is told that the host has 16 cores. */
#include "check.h"

#include "base/quota.h"

#include <dirent.h>
#include <sched.h>
#include <stdlib.h>
#include <string.h>

enum { CORES = 16 };

__attribute__((visibility("default"))) int sched_getaffinity(pid_t pid, size_t bytes,
                                                             cpu_set_t *set) {
  memset(set, 0, bytes);
  for (size_t core = 0; core < CORES; core++)
    CPU_SET(core, set);
  return 0;
}

static int count_threads(void) {
  DIR *folder = opendir("/proc/self/task");
  int count = 0;
  for (const struct dirent *entry; folder && (entry = readdir(folder));)
    count += entry->d_name[0] != '.';
  if (folder)
    closedir(folder);
  return count;
}

static galop_session_t *open_with_spare_cores(int workers) {
  if (quota_limit(CORES) < CORES)
    skip_because("a CPU quota leaves no cores to spare");
  return open_session(workers, 1, 0);
}

static int threads_started_by(galop_session_t *s, int64_t elements) {
  galop_value_t x = galop_object(ramp(s, elements));
  assert_ok(galop_session_sync(s, GALOP_ALL_WORKERS));
  int before = count_threads();
  builtin(s, "allreduce_sum", ARGS(x));
  assert_ok(galop_session_sync(s, GALOP_ALL_WORKERS));
  return count_threads() - before;
}

TEST(each_rank_gets_its_share_of_the_cores_once_it_needs_them) {
  unsetenv("OMP_NUM_THREADS");
  galop_session_t *s = open_with_spare_cores(4);
  assert_int_equal(threads_started_by(s, 1000), 0);
  assert_int_equal(threads_started_by(s, 1 << 20), 4 * (CORES / 4 - 1));
  assert_int_equal(threads_started_by(s, 1 << 20), 0);
}

TEST(the_limit_for_openmp_holds) {
  setenv("OMP_NUM_THREADS", "1", 1);
  assert_int_equal(threads_started_by(open_with_spare_cores(2), 1 << 20), 0);
  setenv("OMP_NUM_THREADS", "3", 1);
  assert_int_equal(threads_started_by(open_with_spare_cores(2), 1 << 20), 2 * 2);
}

TEST_ON(they_pass_the_conformance_suite, "2 3") {
  setenv("OMP_NUM_THREADS", "3", 1);
  galop_session_t *s = open_with_spare_cores((int)strtol(test_variant(), NULL, 10));
  call_module(s, TEST_FOLDER "/conformance.so", "conform",
              ARGS(galop_int(1), galop_int(INT64_MAX), galop_bool(false)));
  assert_ok(galop_session_sync(s, GALOP_ALL_WORKERS));
  assert_ok(galop_session_close(s));
}
