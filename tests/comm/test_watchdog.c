/* The thread that watches over a process's GPU communicators. */
#include "check.h"

#include "comm/watchdog.h"

#include <glob.h>

enum { MANY = 100 };

static size_t thread_count(void) {
  glob_t found;
  glob("/proc/self/task/*", 0, NULL, &found);
  size_t count = found.gl_pathc;
  globfree(&found);
  return count;
}

static void count_look(void *looks) {
  ++*(_Atomic int *)looks;
}

static void await_two_looks(const _Atomic int *looks) {
  for (int before = *looks; *looks < before + 2;)
    sleep_seconds(0.005);
}

TEST(one_thread_serves_all_watchdogs_and_ends_with_the_last) {
  _Atomic int looks[MANY] = {0};
  watchdog_t *watchdogs[MANY];
  assert_ok(watchdog_start(count_look, &looks[0], &watchdogs[0]));
  size_t threads = thread_count();
  for (int i = 1; i < MANY; i++)
    assert_ok(watchdog_start(count_look, &looks[i], &watchdogs[i]));
  assert_int_equal(thread_count(), threads);

  galop_release(watchdogs[0]);
  watchdog_pause(watchdogs[1]);
  int released = looks[0], paused = looks[1];
  await_two_looks(&looks[2]);
  assert_int_equal(looks[0], released);
  assert_int_equal(looks[1], paused);
  watchdog_resume(watchdogs[1]);
  await_two_looks(&looks[1]);

  for (int i = 1; i < MANY; i++)
    galop_release(watchdogs[i]);
  for (double began = seconds_now(); thread_count() == threads; sleep_seconds(0.005))
    assert_true(seconds_now() < began + 30);
}
