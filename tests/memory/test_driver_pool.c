#include "check.h"

#include <spawn.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#define GPU ((DLDevice){kDLCUDA, 0})

static galop_resource_t *open_driver_pool(galop_driver_pool_options_t options) {
  galop_resource_t *pool;
  options.struct_size = sizeof options;
  assert_ok(galop_driver_pool_create(GPU, &options, &pool));
  return until_the_end(pool);
}

TEST_ON(options_reach_the_driver, "gpu") {
  galop_stream_t *stream = open_stream();
  galop_resource_t *plain = open_driver_pool((galop_driver_pool_options_t){0});
  galop_resource_t *eager =
      open_driver_pool((galop_driver_pool_options_t){.release_threshold = GALOP_KEEP_NOTHING});
  assert_int_equal(stats_of(plain).reserved_bytes, 0);
  assert_true(stats_of(plain).stream_ordered && stats_of(plain).has_capacity);
  assert_ok(galop_free(plain, take(plain, 64 * MIB, stream), 64 * MIB, stream));
  assert_ok(galop_free(eager, take(eager, 64 * MIB, stream), 64 * MIB, stream));
  assert_ok(galop_stream_sync(stream, 0));
  assert_true(stats_of(plain).reserved_bytes >= 64 * MIB);
  assert_int_equal(stats_of(eager).reserved_bytes, 0);

  galop_resource_t *primed = open_driver_pool(
      (galop_driver_pool_options_t){.initial_bytes = 128 * MIB, .max_bytes = 256 * MIB});
  void *refused;
  assert_true(stats_of(primed).reserved_bytes >= 128 * MIB && stats_of(primed).live_bytes == 0);
  assert_fails(galop_alloc(primed, 1024 * MIB, stream, &refused), GALOP_ERR_MEMORY, "1073741824");

  uint64_t free_before = stats_of(plain).available_bytes;
  galop_resource_t *half =
      open_driver_pool((galop_driver_pool_options_t){.initial_bytes = GALOP_HALF_OF_FREE});
  assert_in_range(stats_of(half).reserved_bytes, free_before / 10 * 4, free_before / 10 * 6);
}

TEST_ON(a_view_equals_its_pool_and_does_not_own_it, "gpu") {
  galop_resource_t *pool = open_driver_pool((galop_driver_pool_options_t){0}), *view, *other;
  galop_stream_t *stream = open_stream();
  int fd;
  assert_ok(galop_driver_pool_borrow(GPU, galop_driver_pool_handle(pool), &view));
  assert_ok(galop_driver_pool_borrow(GPU, NULL, &other));
  assert_true(galop_resource_equal(pool, view) &&
              !galop_resource_equal(pool, until_the_end(other)));
  void *memory = take(view, MIB, stream);
  galop_release(view);
  assert_int_equal(stats_of(pool).live_bytes, MIB);
  assert_fails(galop_record_use(pool, memory, stream), GALOP_ERR_UNAVAILABLE, "event");
  assert_ok(galop_free(pool, memory, MIB, stream));
  assert_null(galop_driver_pool_handle(open_plain_resource()));
  assert_fails(galop_driver_pool_export(pool, &fd), GALOP_ERR_DEVICE, "GALOP_HANDLE_POSIX_FD");
  galop_driver_pool_options_t windows = {.struct_size = sizeof windows,
                                         .handle_type = GALOP_HANDLE_WIN32};
  assert_fails(galop_driver_pool_create(GPU, &windows, &view), GALOP_ERR_UNAVAILABLE, "Win32");
}

TEST_ON(memory_that_busy_streams_freed_serves_one_large_block, "gpu gpu-released") {
  galop_resource_t *pool = open_driver_pool((galop_driver_pool_options_t){.max_bytes = 512 * MIB});
  galop_stream_t *asking = open_stream();
  size_t mark = handles_held();
  galop_stream_t *streams[] = {open_stream(), open_stream()};
  char *halves[] = {take(pool, 224 * MIB, streams[0]), take(pool, 224 * MIB, streams[1])};
  for (int i = 0; i < 2; i++) {
    delay_stream(streams[i]);
    assert_ok(galop_fill(halves[i], 1, 224 * MIB, streams[i]));
    assert_ok(galop_free(pool, halves[i], 224 * MIB, streams[i]));
  }
  if (strstr(test_variant(), "released"))
    release_held_since(mark);
  char *whole = take(pool, 448 * MIB, asking);
  assert_ok(galop_fill(whole, 2, 448 * MIB, asking));
  delay_stream(asking);
  assert_filled(whole + 224 * MIB - MIB, 2, 2 * MIB, asking);
  delay_stream(asking);
  assert_ok(galop_free(pool, whole, 448 * MIB, asking));
  assert_ok(galop_resource_trim(pool, 0));
  assert_int_equal(stats_of(pool).reserved_bytes, 0);
}

enum { POOL_FD = 100, TICKET_FD = 101 };

static void import_and_overwrite(void) {
  galop_resource_t *pool;
  galop_pointer_ticket_t ticket;
  galop_stream_t *stream = open_stream();
  void *memory, *refused;
  assert_int_equal(read(TICKET_FD, &ticket, sizeof ticket), sizeof ticket);
  assert_ok(galop_driver_pool_import(GPU, POOL_FD, &pool));
  assert_fails(galop_alloc(until_the_end(pool), 8, stream, &refused), GALOP_ERR_STATE, "imported");
  assert_ok(galop_driver_pool_import_pointer(pool, &ticket, &memory));
  assert_filled(memory, 1, MIB, stream);
  assert_ok(galop_fill(memory, 2, MIB, stream));
  assert_ok(galop_free(pool, memory, MIB, stream));
  assert_ok(galop_stream_sync(stream, 0));
}

TEST_ON(another_process_imports_the_pool_and_a_pointer, "gpu") {
  if (getenv("GALOP_TEST_IMPORTER")) {
    import_and_overwrite();
    return;
  }
  galop_resource_t *pool =
      open_driver_pool((galop_driver_pool_options_t){.handle_type = GALOP_HANDLE_POSIX_FD});
  galop_stream_t *stream = open_stream();
  galop_pointer_ticket_t ticket;
  void *memory = take(pool, MIB, stream);
  int fd, ends[2], how;
  assert_ok(galop_fill(memory, 1, MIB, stream));
  assert_ok(galop_stream_sync(stream, 0));
  assert_ok(galop_driver_pool_export(pool, &fd));
  assert_ok(galop_driver_pool_export_pointer(pool, memory, &ticket));
  assert_true(pipe(ends) == 0 && write(ends[1], &ticket, sizeof ticket) == sizeof ticket);
  assert_true(dup2(fd, POOL_FD) >= 0 && dup2(ends[0], TICKET_FD) >= 0);
  char *arguments[] = {TEST_FOLDER "/test_driver_pool",
                       "another_process_imports_the_pool_and_a_pointer/gpu", NULL};
  pid_t child;
  setenv("GALOP_TEST_IMPORTER", "1", true);
  assert_int_equal(posix_spawn(&child, arguments[0], NULL, NULL, arguments, environ), 0);
  assert_true(waitpid(child, &how, 0) == child && how == 0);
  assert_filled(memory, 2, MIB, stream);
  assert_ok(galop_free(pool, memory, MIB, stream));
}
