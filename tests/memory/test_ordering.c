/* The pools' ordering and their answers to driver failures, on a test-only device whose streams
 * finish when the test says so. This checks logic, and says nothing about a real GPU. */
#include "check.h"
#include "device/device.h"

#include <stdlib.h>

typedef struct fake_event {
  void *stream;
} fake_event_t;

static device_ops_t fake_ops, real_ops;
static void *busy_stream, *waiting_stream, *awaited_stream;
static int maps_before_failure = -1, queries_before_idle = -1;
static int stream_queries;
static bool events_fail, all_are_busy;

static galop_status_t create_event(int id, void **out) {
  *out = events_fail ? NULL : calloc(1, sizeof(fake_event_t));
  return *out ? GALOP_OK : GALOP_FAIL(GALOP_ERR_DEVICE, "no event");
}

static galop_status_t record_event(int id, void *event, void *stream) {
  ((fake_event_t *)event)->stream = stream;
  return GALOP_OK;
}

static galop_status_t query_event(int id, void *event, bool *done) {
  if (queries_before_idle == 0)
    busy_stream = NULL;
  queries_before_idle -= queries_before_idle >= 0;
  *done = !busy_stream || ((fake_event_t *)event)->stream != busy_stream;
  return GALOP_OK;
}

static galop_status_t query_stream(int id, void *stream, bool *done) {
  stream_queries++;
  *done = !all_are_busy && stream != busy_stream;
  return GALOP_OK;
}

static galop_status_t wait_for_event(int id, void *stream, void *event) {
  waiting_stream = stream;
  awaited_stream = ((fake_event_t *)event)->stream;
  return GALOP_OK;
}

static galop_status_t map(int id, char *address, size_t bytes) {
  if (maps_before_failure == 0)
    return GALOP_FAIL(GALOP_ERR_MEMORY, "no pages");
  maps_before_failure -= maps_before_failure > 0;
  return real_ops.map(id, address, bytes);
}

static galop_stream_t *open_fake_stream(void) {
  galop_stream_t *stream = open_stream();
  fake_ops = real_ops = *stream->ops;
  fake_ops.event_create = create_event;
  fake_ops.event_record = record_event;
  fake_ops.event_query = query_event;
  fake_ops.stream_query = query_stream;
  fake_ops.stream_wait = wait_for_event;
  fake_ops.map = map;
  stream->ops = &fake_ops;
  return stream;
}

TEST_ON(a_block_waits_for_the_other_stream, "freed used no-events") {
  galop_resource_t *pool = open_pool_over(open_plain_resource(), 0);
  galop_stream_t *home = open_fake_stream(), *other = open_fake_stream();
  char *block = take(pool, 2 * MIB, home);
  busy_stream = other->handle;
  events_fail = *test_variant() == 'n';
  if (*test_variant() == 'u')
    assert_ok(galop_record_use(pool, block, other));
  assert_ok(galop_free(pool, block, 2 * MIB, *test_variant() == 'u' ? home : other));
  char *meanwhile = take(pool, 2 * MIB, home);
  assert_ptr_not_equal(meanwhile, block);
  busy_stream = NULL;
  events_fail = false;
  assert_ptr_equal(take(pool, 2 * MIB, home), block);
  assert_ok(galop_free(pool, block, 2 * MIB, home));
  assert_ok(galop_free(pool, meanwhile, 2 * MIB, home));
}

TEST(a_busy_stream_reuses_its_own_blocks_and_keeps_its_pages) {
  galop_resource_t *pool = open_pool_over(open_plain_resource(), 0);
  galop_stream_t *busy = open_fake_stream(), *other = open_fake_stream();
  busy_stream = busy->handle;
  char *block = take(pool, 64 * MIB, busy);
  assert_ok(galop_free(pool, block, 64 * MIB, busy));
  assert_ptr_equal(take(pool, 64 * MIB, busy), block);
  assert_ok(galop_free(pool, block, 64 * MIB, busy));
  char *first = take(pool, 32 * MIB, other);
  assert_int_equal(stats_of(pool).reserved_bytes, 96 * MIB);
  busy_stream = NULL;
  char *second = take(pool, 32 * MIB, other);
  assert_int_equal(stats_of(pool).reserved_bytes, 72 * MIB);
  assert_ok(galop_free(pool, first, 32 * MIB, other));
  assert_ok(galop_free(pool, second, 32 * MIB, other));
}

TEST_ON(a_released_stream_keeps_its_memory_until_its_work_is_done, "mapped segments") {
  galop_resource_t *pool = open_pool_of_kind(0);
  size_t mark = handles_held();
  galop_stream_t *stream = open_fake_stream();
  busy_stream = stream->handle;
  assert_ok(galop_free(pool, take(pool, 2 * MIB, stream), 2 * MIB, stream));
  release_held_since(mark);
  char *first = take(pool, 2 * MIB, NULL);
  assert_int_equal(stats_of(pool).reserved_bytes, 4 * MIB);
  busy_stream = NULL;
  char *second = take(pool, 2 * MIB, NULL);
  assert_int_equal(stats_of(pool).reserved_bytes, 4 * MIB);
  assert_ok(galop_free(pool, first, 2 * MIB, NULL));
  assert_ok(galop_free(pool, second, 2 * MIB, NULL));
}

typedef struct bystander {
  galop_resource_t *pool;
  galop_stream_t *stream;
} bystander_t;

/* Runs inside a wait, so it would deadlock on any lock that the waiter held. */
static bool use_the_pool_then_interrupt(void *context) {
  const bystander_t *bystander = context;
  assert_ok(galop_free(bystander->pool, take(bystander->pool, 256, bystander->stream), 256,
                       bystander->stream));
  assert_int_equal(stats_of(bystander->pool).live_bytes, 0);
  return true;
}

TEST_ON(a_wait_for_a_stream_holds_no_lock_and_can_be_interrupted, "mapped segments") {
  galop_resource_t *pool = open_pool_of_kind(16 * MIB);
  galop_stream_t *busy = open_fake_stream();
  assert_ok(galop_free(pool, take(pool, 2 * MIB, NULL), 2 * MIB, NULL));
  char *kept = take(pool, 2 * MIB, busy);
  assert_ok(galop_free(pool, take(pool, 8 * MIB, busy), 8 * MIB, busy));
  assert_ok(galop_free(pool, kept, 2 * MIB, busy));
  busy_stream = busy->handle;
  galop_interrupt_set(use_the_pool_then_interrupt, &(bystander_t){pool, busy});
  void *refused;
  assert_fails(galop_resource_trim(pool, 0), GALOP_ERR_CANCELLED, "interrupted");
  assert_fails(galop_alloc(pool, 12 * MIB, NULL, &refused), GALOP_ERR_CANCELLED, "interrupted");
  assert_true(stats_of(pool).reserved_bytes >= 10 * MIB);
  galop_interrupt_set(NULL, NULL);
  queries_before_idle = 20;
  assert_ok(galop_free(pool, take(pool, 12 * MIB, NULL), 12 * MIB, NULL));
  assert_ok(galop_resource_trim(pool, 0));
  assert_int_equal(stats_of(pool).reserved_bytes, 0);
}

static bool interrupt(void *context) {
  return true;
}

static bool trim_the_pool(void *context, size_t bytes) {
  galop_resource_t *const *pools = context;
  size_t before = stats_of(pools[1]).reserved_bytes;
  assert_int_equal(stats_of(pools[0]).live_bytes, 0);
  assert_ok(galop_resource_trim(pools[0], 0));
  galop_interrupt_set(interrupt, NULL); /* other growth waits for this one */
  assert_fails(galop_alloc(pools[0], 256, NULL, &(void *){NULL}), GALOP_ERR_CANCELLED,
               "interrupted");
  galop_interrupt_set(NULL, NULL);
  assert_ok(galop_resource_trim(pools[1], 0));
  return before;
}

TEST(upstream_is_called_with_no_lock) {
  galop_resource_t *limit, *retry, *pools[2];
  assert_ok(galop_limit_create(open_plain_resource(), 4 * MIB, &limit));
  assert_ok(galop_retry_create(until_the_end(limit), trim_the_pool, pools, &retry));
  pools[0] = open_pool_over(until_the_end(retry), 0);
  pools[1] = open_pool_over(limit, 0);
  assert_ok(galop_free(pools[1], take(pools[1], 4 * MIB, NULL), 4 * MIB, NULL));
  assert_ok(galop_free(pools[0], take(pools[0], 4 * MIB, NULL), 4 * MIB, NULL));
  assert_int_equal(stats_of(pools[1]).reserved_bytes, 0);
}

TEST(a_miss_asks_few_of_many_busy_streams) {
  enum { STREAMS = 200 };
  galop_resource_t *pool = open_pool_over(open_plain_resource(), 0);
  galop_stream_t *streams[STREAMS];
  for (int i = 0; i < STREAMS; i++)
    streams[i] = open_fake_stream();
  all_are_busy = true;
  for (int i = 0; i < STREAMS; i++)
    assert_ok(galop_free(pool, take(pool, 256, streams[i]), 256, streams[i]));
  assert_in_range(stream_queries, 1, 20 * STREAMS);
  all_are_busy = false;
  assert_ok(galop_free(pool, take(pool, 256, NULL), 256, NULL));
  assert_true(stats_of(pool).reserved_bytes <= 10 * MIB);
}

TEST(a_segment_changes_streams_only_behind_an_event) {
  galop_resource_t *upstream;
  assert_ok(galop_limit_create(open_plain_resource(), 4 * MIB, &upstream));
  galop_resource_t *pool = open_pool_over(until_the_end(upstream), 0);
  galop_stream_t *first = open_fake_stream(), *second = open_fake_stream();
  char *block = take(pool, 4 * MIB, first);
  busy_stream = first->handle;
  assert_ok(galop_free(pool, block, 4 * MIB, first));
  assert_ptr_equal(take(pool, 4 * MIB, second), block);
  assert_true(waiting_stream == second->handle && awaited_stream == first->handle);
  assert_int_equal(stats_of(upstream).allocations, 1);
  busy_stream = NULL;
  assert_ok(galop_free(pool, block, 4 * MIB, second));
}

TEST(a_mapping_that_fails_halfway_is_undone) {
  galop_resource_t *pool = open_pool_over(open_plain_resource(), 0);
  galop_stream_t *stream = open_fake_stream();
  char *live = take(pool, 2 * MIB, stream);
  void *refused;
  for (int succeeding = 0; succeeding < 4; succeeding++) {
    maps_before_failure = succeeding;
    assert_fails(galop_alloc(pool, 8 * MIB, stream, &refused), GALOP_ERR_MEMORY,
                 "2097152 live, 0 cached, 0 in the largest free block (no pages)");
  }
  maps_before_failure = -1;
  assert_ok(galop_free(pool, take(pool, 8 * MIB, stream), 8 * MIB, stream));
  assert_ok(galop_free(pool, live, 2 * MIB, stream));
}

TEST_ON(symmetric_blocks_wait_for_their_own_streams, "marked no-events") {
  enum { EACH = 50 }; /* more than one report holds */
  galop_stream_t *streams[] = {open_fake_stream(), open_fake_stream()};
  galop_symmetric_heap_t *heap = open_symmetric_heap();
  galop_symmetric_t *buffers[2 * EACH];
  uint64_t block = allocate_and_drop(heap, 8, NULL).live_bytes;
  for (int i = 0; i < 2 * EACH; i++)
    assert_ok(galop_symmetric_alloc(heap, 8, streams[i % 2], &buffers[i]));
  busy_stream = streams[0]->handle;
  events_fail = *test_variant() == 'n';
  for (int i = 0; i < 2 * EACH; i++)
    galop_release(buffers[i]);
  events_fail = false;
  assert_int_equal(allocate_and_drop(heap, 8, NULL).live_bytes, (EACH + 1) * block);
  assert_int_equal(allocate_and_drop(heap, 8, NULL).live_bytes, (EACH + 1) * block);
  busy_stream = NULL;
  assert_int_equal(allocate_and_drop(heap, 8, NULL).live_bytes, block);
}

TEST(a_symmetric_heap_waits_for_a_stream_before_it_grows) {
  galop_stream_t *stream = open_fake_stream();
  galop_symmetric_heap_t *heap = open_symmetric_heap();
  busy_stream = stream->handle;
  allocate_and_drop(heap, MIB, stream);
  allocate_and_drop(heap, 8, NULL); /* there is room, so the drop is only noted */
  queries_before_idle = 10;
  assert_int_equal(allocate_and_drop(heap, MIB, NULL).upstream_allocations, 1);
  assert_null(busy_stream);
}
