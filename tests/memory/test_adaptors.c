#include "check.h"

#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

TEST(a_limit_counts_and_refuses) {
  galop_resource_t *limit;
  void *refused;
  assert_ok(galop_limit_create(open_plain_resource(), 1000, &limit));
  char *a = take(until_the_end(limit), 600, NULL), *b = take(limit, 300, NULL);
  assert_fails(galop_alloc(limit, 101, NULL, &refused), GALOP_ERR_MEMORY,
               "900 live would pass the limit of 1000");
  assert_ok(galop_free(limit, a, 600, NULL));
  galop_memory_stats_t stats = stats_of(limit);
  assert_true(stats.live_bytes == 300 && stats.peak_live_bytes == 900 && stats.allocations == 2);
  assert_true(stats.has_capacity && stats.available_bytes == 700 && stats.capacity_bytes == 1000);
  assert_ok(galop_free(limit, b, 300, NULL));
}

typedef struct leak {
  void *pointer;
  size_t bytes, count;
  uint64_t number;
} leak_t;

static void note_leak(void *context, void *pointer, size_t bytes, uint64_t number) {
  leak_t *leak = context;
  *leak = (leak_t){pointer, bytes, leak->count + 1, number};
}

TEST(a_tracker_reports_leaks_and_wrong_frees) {
  galop_resource_t *plain = open_plain_resource(), *tracker;
  leak_t now = {0}, at_end = {0};
  assert_ok(galop_tracker_create(plain, note_leak, &at_end, &tracker));
  char *a = take(tracker, 10, NULL), *b = take(tracker, 20, NULL);
  assert_fails(galop_free(tracker, a, 11, NULL), GALOP_ERR_ARGUMENT, "10 bytes, not 11");
  assert_ok(galop_tracker_report(tracker, note_leak, &now));
  assert_int_equal(now.count, 2);
  assert_ok(galop_free(tracker, a, 10, NULL));
  assert_fails(galop_free(tracker, a, 10, NULL), GALOP_ERR_ARGUMENT, "already free");
  assert_fails(galop_tracker_report(plain, note_leak, &now), GALOP_ERR_ARGUMENT, "not a tracker");
  galop_release(tracker);
  assert_true(at_end.count == 1 && at_end.pointer == b && at_end.bytes == 20 && at_end.number == 2);
  assert_ok(galop_free(plain, b, 20, NULL));
}

static bool drop_spare(void *context, size_t bytes) {
  galop_tensor_t **spare = context;
  bool had_one = *spare;
  galop_release(*spare);
  *spare = NULL;
  return had_one;
}

TEST(a_shortage_callback_can_make_room) {
  galop_resource_t *pool = open_pool_over(open_plain_resource(), 4 * MIB), *retry;
  galop_tensor_t *spare;
  void *refused;
  assert_ok(galop_retry_create(pool, drop_spare, &spare, &retry));
  assert_ok(galop_tensor_create(GALOP_UINT8, 1, (int64_t[]){3 * MIB}, until_the_end(retry), NULL,
                                &spare));
  char *memory = take(retry, 3 * MIB, NULL);
  assert_null(spare);
  assert_fails(galop_alloc(retry, 3 * MIB, NULL, &refused), GALOP_ERR_MEMORY, "3145728 live");
  assert_ok(galop_free(retry, memory, 3 * MIB, NULL));
}

TEST(a_log_holds_every_call_and_reports_a_full_disk) {
  char path[] = "/tmp/galop-log-XXXXXX", got[256] = "", expected[256];
  galop_resource_t *log;
  int fd = mkstemp(path);
  assert_ok(galop_memory_log_create(open_plain_resource(), path, &log));
  unlink(path);
  void *memory = take(log, 1000, NULL);
  snprintf(expected, sizeof expected,
           "action,pointer,bytes,stream\nallocate,%p,1000,0x0\nfree,%p,1000,0x0\n", memory, memory);
  assert_ok(galop_free(log, memory, 1000, NULL));
  assert_true(read(fd, got, sizeof got - 1) > 0); /* as after a crash */
  galop_release(log);
  close(fd);
  assert_string_equal(got, expected);
  assert_ok(galop_memory_log_create(open_plain_resource(), "/dev/full", &log));
  assert_fails(galop_resource_trim(until_the_end(log), 0), GALOP_ERR_SYSTEM,
               "could not be written");
  assert_fails(galop_alloc(log, 1, NULL, &memory), GALOP_ERR_SYSTEM, "No space left");
}

TEST(tensors_and_workers_use_the_default_resource) {
  galop_resource_t *counted, *restored;
  galop_tensor_t *tensor;
  assert_ok(galop_statistics_create(open_plain_resource(), &counted));
  assert_fails(galop_default_resource_set((DLDevice){kDLCUDA, 0}, until_the_end(counted)),
               GALOP_ERR_ARGUMENT, "cannot be the default of cuda:0");
  assert_ok(galop_default_resource_set(CPU, counted));
  assert_ok(galop_tensor_create(GALOP_INT32, 1, (int64_t[]){5}, NULL, NULL, &tensor));
  assert_int_equal(stats_of(counted).live_bytes, 20);
  galop_session_t *session = open_session(1, 1, 0);
  assert_floats(session, ramp(session, 1), 0, 0);
  assert_int_equal(stats_of(counted).live_bytes, 20 + 2 * MIB);
  assert_ok(galop_session_close(session));
  assert_ok(galop_default_resource_set(CPU, NULL));
  galop_release(tensor);
  assert_int_equal(stats_of(counted).live_bytes, 0);
  assert_ok(galop_default_resource_retain(CPU, &restored));
  assert_true(galop_resource_equal(until_the_end(restored), open_plain_resource()));
  assert_false(galop_resource_equal(restored, counted));
}
