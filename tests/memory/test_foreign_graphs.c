/* Pools in graphs that are captured with the driver's own calls, as other libraries do. */
#include "check.h"

#include <galop/driver_pool.h>

#include <string.h>

static struct {
  int (*begin)(void *stream, int mode), (*end)(void *stream, void **graph);
  int (*instantiate)(void **executable, void *graph, unsigned long long flags);
  int (*launch)(void *executable, void *stream);
  int (*destroy_graph)(void *), (*destroy_executable)(void *), (*query)(void *stream);
} driver;

/* In the strictest mode, which is PyTorch's. */
static void begin_capture(galop_stream_t *stream) {
  enum { GLOBAL_MODE };
  void *library = dlopen("libcuda.so.1", RTLD_NOW);
  int (*retain_context)(void **, int) = dlsym(library, "cuDevicePrimaryCtxRetain");
  int (*set_context)(void *) = dlsym(library, "cuCtxSetCurrent");
  void *context;
  assert_int_equal(retain_context(&context, 0), 0);
  assert_int_equal(set_context(context), 0);
  driver.begin = dlsym(library, "cuStreamBeginCapture_v2");
  driver.end = dlsym(library, "cuStreamEndCapture");
  driver.instantiate = dlsym(library, "cuGraphInstantiateWithFlags");
  driver.launch = dlsym(library, "cuGraphLaunch");
  driver.destroy_graph = dlsym(library, "cuGraphDestroy");
  driver.destroy_executable = dlsym(library, "cuGraphExecDestroy");
  driver.query = dlsym(library, "cuStreamQuery");
  assert_false(galop_stream_is_captured(stream));
  assert_int_equal(driver.begin(galop_stream_handle(stream), GLOBAL_MODE), 0);
  assert_true(galop_stream_is_captured(stream));
}

static void *end_capture(galop_stream_t *stream) {
  void *graph, *executable;
  assert_int_equal(driver.end(galop_stream_handle(stream), &graph), 0);
  assert_int_equal(driver.instantiate(&executable, graph, 0), 0);
  assert_int_equal(driver.destroy_graph(graph), 0);
  return executable;
}

/* The driver reports a graph's end on a thread of its own. */
static void assert_ends_empty(galop_resource_t *pool) {
  for (double start = seconds_now(); stats_of(pool).reserved_bytes; sleep_seconds(0.001)) {
    assert_true(seconds_now() < start + 10);
    assert_ok(galop_resource_trim(pool, 0));
  }
}

static galop_resource_t *open_pool(uint64_t max_bytes) {
  if (!strstr(test_variant(), "driver"))
    return open_pool_of_kind(max_bytes);
  galop_resource_t *upstream;
  assert_ok(galop_driver_pool_create(test_device(), NULL, &upstream));
  return open_pool_over(until_the_end(upstream), max_bytes);
}

static void follow(galop_stream_t *later, galop_stream_t *earlier) {
  galop_event_t *event;
  assert_ok(galop_event_create(test_device(), &event));
  assert_ok(galop_event_record(until_the_end(event), earlier));
  assert_ok(galop_stream_wait(later, event));
}

#define POOLS "gpu-mapped gpu-segments gpu-driver standin1-mapped standin1-segments standin1-driver"

TEST_ON(the_graph_keeps_its_blocks_while_an_executable_lives, POOLS) {
  galop_resource_t *pool = open_pool(0);
  galop_stream_t *stream = open_stream();
  char *earlier = take(pool, MIB, stream), *others[4];
  begin_capture(stream);
  char *temporary = take(pool, MIB, stream);
  assert_ok(galop_fill(temporary, 9, MIB, stream));
  assert_ok(galop_copy(earlier, temporary, MIB, stream));
  assert_ok(galop_free(pool, temporary, MIB, stream));
  assert_ptr_equal(take(pool, MIB, stream), temporary);
  assert_ok(galop_free(pool, temporary, MIB, stream));
  assert_ok(galop_free(pool, earlier, MIB, stream));
  void *executable = end_capture(stream);
  sleep_seconds(0.01);
  assert_ok(galop_resource_trim(pool, 0));
  for (size_t i = 0; i < COUNT_OF(others); i++)
    assert_ok(galop_fill(others[i] = take(pool, MIB, stream), 1, MIB, stream));
  for (int launch = 0; launch < 2; launch++)
    assert_int_equal(driver.launch(executable, galop_stream_handle(stream)), 0);
  assert_filled(earlier, 9, MIB, stream);
  for (size_t i = 0; i < COUNT_OF(others); i++) {
    assert_filled(others[i], 1, MIB, stream);
    assert_ok(galop_free(pool, others[i], MIB, stream));
  }
  assert_int_equal(driver.destroy_executable(executable), 0);
  assert_ends_empty(pool);
}

TEST_ON(branches_of_a_graph_do_not_share_blocks, "gpu standin1") {
  galop_resource_t *pool = open_pool(0);
  galop_stream_t *stream = open_stream(), *branch = open_stream();
  begin_capture(stream);
  follow(branch, stream);
  char *first = take(pool, MIB, stream);
  assert_ok(galop_fill(first, 1, MIB, stream));
  assert_ok(galop_free(pool, first, MIB, stream));
  char *second = take(pool, MIB, branch);
  assert_ok(galop_fill(second, 2, MIB, branch));
  assert_ok(galop_free(pool, second, MIB, branch));
  follow(stream, branch);
  void *executable = end_capture(stream);
  assert_ok(galop_resource_trim(pool, 0));
  assert_int_equal(driver.launch(executable, galop_stream_handle(stream)), 0);
  assert_filled(first, 1, MIB, stream);
  assert_filled(second, 2, MIB, stream);
  assert_int_equal(driver.destroy_executable(executable), 0);
  assert_ends_empty(pool);
}

TEST_ON(running_short_does_not_spoil_the_capture, POOLS) {
  galop_resource_t *pool = open_pool(16 * MIB);
  galop_stream_t *stream = open_stream(), *other = open_stream();
  assert_ok(galop_free(pool, take(pool, 4 * MIB, stream), 4 * MIB, stream));
  assert_ok(galop_free(pool, take(pool, 8 * MIB, other), 8 * MIB, other));
  begin_capture(stream);
  char *block = take(pool, 10 * MIB, stream);
  assert_fails(galop_alloc(pool, 8 * MIB, stream, &(void *){NULL}), GALOP_ERR_MEMORY, "limit");
  assert_ok(galop_free(pool, take(pool, MIB, other), MIB, other));
  assert_ok(galop_fill(block, 3, 10 * MIB, stream));
  void *executable = end_capture(stream);
  assert_int_equal(driver.launch(executable, galop_stream_handle(stream)), 0);
  assert_filled(block, 3, 10 * MIB, stream);
  assert_ok(galop_free(pool, block, 10 * MIB, stream));
  assert_int_equal(driver.destroy_executable(executable), 0);
  assert_ends_empty(pool);
}

TEST_ON(a_borrowed_stream_may_come_and_go_within_a_capture, POOLS) {
  galop_resource_t *pool = open_pool(0);
  galop_stream_t *stream = open_stream(), *borrowed;
  begin_capture(stream);
  assert_ok(galop_stream_borrow(test_device(), galop_stream_handle(stream), &borrowed));
  char *block = take(pool, MIB, borrowed);
  assert_ok(galop_fill(block, 3, MIB, borrowed));
  assert_ok(galop_free(pool, block, MIB, borrowed));
  galop_release(borrowed);
  assert_int_equal(driver.destroy_executable(end_capture(stream)), 0);
  assert_ends_empty(pool);
}

TEST_ON(a_capture_that_fails_leaves_nothing, "gpu standin1") {
  galop_resource_t *pool = open_pool(0);
  galop_stream_t *stream = open_stream();
  begin_capture(stream);
  char *block = take(pool, MIB, stream);
  assert_int_not_equal(driver.query(galop_stream_handle(stream)), 0);
  assert_ok(galop_free(pool, block, MIB, stream));
  assert_int_not_equal(driver.end(galop_stream_handle(stream), &(void *){NULL}), 0);
  assert_ends_empty(pool);
}

static void note_drop(DLManagedTensor *managed) {
  *(_Atomic bool *)managed->manager_ctx = true;
}

TEST_ON(a_tensor_that_is_released_in_the_capture_ends_with_the_graph, "gpu standin1") {
  static _Atomic bool is_dropped;
  static DLManagedTensor managed = {.manager_ctx = (void *)&is_dropped, .deleter = note_drop};
  galop_stream_t *stream = open_stream();
  galop_tensor_t *tensor;
  managed.dl_tensor = (DLTensor){.device = test_device(), .dtype = GALOP_UINT8};
  assert_ok(galop_tensor_import_legacy(&managed, &tensor));
  begin_capture(stream);
  assert_ok(galop_tensor_record_use(tensor, stream));
  galop_release(tensor);
  void *executable = end_capture(stream);
  assert_false(is_dropped);
  assert_int_equal(driver.destroy_executable(executable), 0);
  for (double start = seconds_now(); !is_dropped; sleep_seconds(0.001))
    assert_true(seconds_now() < start + 10);
}

TEST_ON(a_stream_with_checkpoints_may_be_destroyed_first, "gpu standin1") {
  galop_resource_t *pool = open_pool(8 * MIB);
  galop_stream_t *owner, *wrapper, *other = open_stream();
  assert_ok(galop_stream_create(test_device(), &owner));
  assert_ok(galop_stream_borrow(test_device(), galop_stream_handle(owner), &wrapper));
  char *block = take(pool, 8 * MIB, until_the_end(wrapper));
  delay_stream(wrapper);
  assert_ok(galop_fill(block, 1, 8 * MIB, wrapper));
  assert_ok(galop_stream_checkpoint(wrapper));
  assert_ok(galop_free(pool, block, 8 * MIB, wrapper));
  galop_release(owner);
  assert_ok(galop_fill(block = take(pool, 8 * MIB, other), 2, 8 * MIB, other));
  delay_stream(other);
  assert_filled(block, 2, 8 * MIB, other);
  assert_ok(galop_free(pool, block, 8 * MIB, other));
}
