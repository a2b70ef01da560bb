#include "check.h"

#define POOLS "mapped segments gpu-mapped gpu-segments standin1-mapped"

TEST_ON(blocks_are_split_merged_and_trimmed, POOLS) {
  galop_resource_t *pool = open_pool_of_kind(0);
  galop_stream_t *stream = open_stream();
  assert_int_equal(stats_of(pool).reserved_bytes, 0);
  char *whole = take(pool, 8 * MIB, stream), *parts[8];
  assert_ok(galop_free(pool, whole, 8 * MIB, stream));
  for (int i = 0; i < 8; i++)
    parts[i] = take(pool, MIB, stream);
  for (int i = 0; i < 8; i++)
    assert_ok(galop_free(pool, parts[i * 3 % 8], MIB, stream));
  assert_ptr_equal(take(pool, 8 * MIB, stream), whole);
  assert_int_equal(stats_of(pool).upstream_allocations, 1);
  assert_int_equal(stats_of(pool).live_bytes, 8 * MIB);
  assert_ok(galop_free(pool, whole, 8 * MIB, stream));
  assert_ok(galop_resource_trim(pool, 0));
  assert_int_equal(stats_of(pool).reserved_bytes, 0);
}

TEST_ON(a_wrong_free_is_an_error, POOLS) {
  galop_resource_t *pool = open_pool_of_kind(0);
  galop_stream_t *stream = open_stream(), *other = open_stream();
  char *a = take(pool, 1024, stream), *b = take(pool, 1024, stream);
  assert_fails(galop_free(pool, a + 256, 768, stream), GALOP_ERR_ARGUMENT, "not from this pool");
  assert_fails(galop_free(pool, a, 4096, stream), GALOP_ERR_ARGUMENT, "1024 bytes, not 4096");
  assert_ok(galop_free(pool, a, 1024, stream));
  assert_ok(galop_free(pool, b, 1024, other));
  assert_fails(galop_free(pool, a, 1024, stream), GALOP_ERR_ARGUMENT, "already free");
  assert_fails(galop_free(pool, b, 1024, stream), GALOP_ERR_ARGUMENT, "already free");
}

TEST_ON(a_short_pool_reclaims_from_other_streams_then_reports, POOLS) {
  galop_resource_t *pool = open_pool_of_kind(8 * MIB);
  galop_stream_t *first = open_stream(), *second = open_stream();
  assert_ok(galop_free(pool, take(pool, 6 * MIB, first), 6 * MIB, first));
  char *held = take(pool, 6 * MIB, second);
  void *refused;
  assert_fails(galop_alloc(pool, 4 * MIB, first, &refused), GALOP_ERR_MEMORY,
               "4194304 bytes requested, 6291456 live, 0 cached, 0 in the largest free block");
  assert_ok(galop_free(pool, held, 6 * MIB, second));
}

TEST_ON(ever_larger_requests_leave_a_bounded_cache, "mapped segments") {
  galop_resource_t *pool = open_pool_of_kind(0);
  for (size_t bytes = MIB; bytes <= 100 * MIB; bytes += MIB)
    assert_ok(galop_free(pool, take(pool, bytes, NULL), bytes, NULL));
  assert_true(stats_of(pool).peak_reserved_bytes <= (*test_variant() == 'm' ? 100 : 200) * MIB);
}

TEST_ON(a_block_freed_on_a_busy_stream_waits_for_it, "gpu") {
  galop_resource_t *pool = open_pool_of_kind(0);
  galop_stream_t *home = open_stream(), *busy = open_stream();
  _Atomic bool open = false;
  char *block = take(pool, 2 * MIB, home);
  close_gate(busy, &open);
  assert_ok(galop_free(pool, block, 2 * MIB, busy));
  char *meanwhile = take(pool, 2 * MIB, home);
  open = true;
  assert_ptr_not_equal(meanwhile, block);
  assert_ok(galop_stream_sync(busy, 0));
  assert_ptr_equal(take(pool, 2 * MIB, home), block);
  assert_ok(galop_free(pool, block, 2 * MIB, home));
  assert_ok(galop_free(pool, meanwhile, 2 * MIB, home));
}

TEST_ON(a_graph_keeps_its_blocks_while_it_lives, POOLS) {
  galop_resource_t *pool = open_pool_of_kind(0);
  galop_stream_t *stream = open_stream();
  galop_graph_t *graph;
  char *earlier = take(pool, MIB, stream), *others[4];
  assert_ok(galop_graph_begin(stream));
  char *temporary = take(pool, MIB, stream);
  assert_ok(galop_fill(temporary, 9, MIB, stream));
  assert_ok(galop_copy(earlier, temporary, MIB, stream));
  assert_ok(galop_free(pool, temporary, MIB, stream));
  assert_ok(galop_free(pool, earlier, MIB, stream));
  assert_ok(galop_graph_end(stream, &graph));
  assert_ok(galop_resource_trim(pool, 0));
  for (size_t i = 0; i < COUNT_OF(others); i++)
    assert_ok(galop_fill(others[i] = take(pool, MIB, stream), 1, MIB, stream));
  assert_ok(galop_graph_launch(graph, stream));
  assert_filled(earlier, 9, MIB, stream);
  for (size_t i = 0; i < COUNT_OF(others); i++) {
    assert_filled(others[i], 1, MIB, stream);
    assert_ok(galop_free(pool, others[i], MIB, stream));
  }
  galop_release(graph);
  assert_ok(galop_resource_trim(pool, 0));
  assert_int_equal(stats_of(pool).reserved_bytes, 0);
}

TEST_ON(idle_pages_between_live_blocks_are_moved, "mapped gpu-mapped") {
  enum { BLOCKS = 16 };
  galop_resource_t *pool = open_pool_of_kind(0);
  galop_stream_t *stream = open_stream();
  char *blocks[BLOCKS];
  for (int i = 0; i < BLOCKS; i++)
    assert_ok(galop_fill(blocks[i] = take(pool, 8 * MIB, stream), (uint8_t)i, 8 * MIB, stream));
  for (int i = 0; i < BLOCKS; i += 2)
    assert_ok(galop_free(pool, blocks[i], 8 * MIB, stream));
  char *large = take(pool, 64 * MIB, stream);
  assert_ok(galop_fill(large, 99, 64 * MIB, stream));
  assert_true(stats_of(pool).peak_reserved_bytes <= 140 * MIB);
  assert_filled(large, 99, 64 * MIB, stream);
  assert_ok(galop_free(pool, large, 64 * MIB, stream));
  for (int i = 1; i < BLOCKS; i += 2) {
    assert_filled(blocks[i], (uint8_t)i, 8 * MIB, stream);
    assert_ok(galop_free(pool, blocks[i], 8 * MIB, stream));
  }
}

TEST_ON(a_pattern_that_always_fragments_ends_up_warm, "mapped") {
  enum { BLOCKS = 32 };
  galop_resource_t *pool = open_pool_of_kind(0);
  uint64_t growths_before = 0;
  for (int round = 0; round < 600; round++) {
    char *blocks[BLOCKS];
    growths_before = round == 550 ? stats_of(pool).upstream_allocations : growths_before;
    for (int i = 0; i < BLOCKS; i++)
      blocks[i] = take(pool, 8 * MIB, NULL);
    for (int i = 0; i < BLOCKS; i += 2)
      assert_ok(galop_free(pool, blocks[i], 8 * MIB, NULL));
    assert_ok(galop_free(pool, take(pool, 128 * MIB, NULL), 128 * MIB, NULL));
    for (int i = 1; i < BLOCKS; i += 2)
      assert_ok(galop_free(pool, blocks[i], 8 * MIB, NULL));
  }
  assert_int_equal(stats_of(pool).upstream_allocations, growths_before);
}

TEST_ON(a_request_beyond_the_device_fails_and_leaves_nothing, "mapped gpu-mapped") {
  galop_resource_t *pool = open_pool_of_kind(0);
  void *refused;
  assert_fails(galop_alloc(pool, stats_of(pool).capacity_bytes + MIB, open_stream(), &refused),
               GALOP_ERR_MEMORY, "requested, 0 live, 0 cached");
}

TEST_ON(streams_that_come_and_go_leave_nothing_behind, POOLS) {
  galop_resource_t *pools[] = {open_pool_of_kind(0), open_pool_of_kind(0)};
  for (int i = 0; i < 300; i++) {
    galop_stream_t *stream;
    assert_ok(galop_stream_create(test_device(), &stream));
    for (size_t p = 0; p < COUNT_OF(pools); p++)
      assert_ok(galop_free(pools[p], take(pools[p], MIB, stream), MIB, stream));
    galop_release(stream);
  }
  /* A GPU takes a moment to show that a released stream has finished. */
  size_t most = test_device().device_type == kDLCPU ? 2 * MIB : 64 * MIB;
  for (size_t p = 0; p < COUNT_OF(pools); p++) {
    assert_true(stats_of(pools[p]).peak_reserved_bytes <= most);
    assert_ok(galop_resource_trim(pools[p], 0));
    assert_int_equal(stats_of(pools[p]).reserved_bytes, 0);
  }
}

TEST_ON(streams_that_take_turns_share_twice_the_peak_at_most, POOLS) {
  galop_resource_t *pool = open_pool_of_kind(0);
  galop_stream_t *streams[32];
  for (size_t i = 0; i < COUNT_OF(streams); i++)
    streams[i] = open_stream();
  for (size_t i = 0; i < 1200; i++) {
    galop_stream_t *stream = streams[i % COUNT_OF(streams)];
    assert_ok(galop_free(pool, take(pool, 16 * MIB, stream), 16 * MIB, stream));
  }
  assert_true(stats_of(pool).peak_reserved_bytes <= 32 * MIB);
}

TEST_ON(blocks_of_thousands_of_live_streams_are_found, "mapped segments-heavy") {
  enum { STREAMS = 3000 };
  static galop_stream_t *streams[STREAMS];
  static char *blocks[STREAMS];
  galop_resource_t *pool = open_pool_of_kind(0);
  for (int i = 0; i < STREAMS; i++) {
    assert_ok(galop_stream_create(CPU, &streams[i]));
    blocks[i] = take(pool, 256, streams[i]);
  }
  assert_int_equal(stats_of(pool).live_bytes, STREAMS * 256);
  for (int i = 0; i < STREAMS; i++)
    assert_ok(galop_free(pool, blocks[i], 256, streams[i % 2 ? i : (i + 7) % STREAMS]));
  assert_int_equal(stats_of(pool).live_bytes, 0);
  assert_int_equal(stats_of(pool).allocations, STREAMS);
  for (int i = 0; i < STREAMS; i++)
    galop_release(streams[i]);
  assert_ok(galop_free(pool, take(pool, 256, NULL), 256, NULL));
  assert_ok(galop_resource_trim(pool, 0));
  assert_int_equal(stats_of(pool).reserved_bytes, 0);
}

TEST_ON(a_short_pool_waits_for_a_busy_stream_that_was_released, "gpu-mapped gpu-segments") {
  galop_resource_t *pool = open_pool_of_kind(8 * MIB);
  galop_stream_t *gone, *other = open_stream();
  assert_ok(galop_stream_create(test_device(), &gone));
  char *block = take(pool, 8 * MIB, gone);
  delay_stream(gone);
  assert_ok(galop_fill(block, 1, 8 * MIB, gone));
  assert_ok(galop_free(pool, block, 8 * MIB, gone));
  galop_release(gone);
  assert_ok(galop_fill(block = take(pool, 8 * MIB, other), 2, 8 * MIB, other));
  delay_stream(other);
  assert_filled(block, 2, 8 * MIB, other);
  assert_ok(galop_free(pool, block, 8 * MIB, other));
}

TEST_ON(a_capture_that_is_short_takes_its_own_streams_idle_pages, "mapped gpu-mapped") {
  galop_resource_t *pool = open_pool_of_kind(8 * MIB);
  galop_stream_t *stream = open_stream();
  galop_graph_t *graph;
  assert_ok(galop_free(pool, take(pool, 8 * MIB, stream), 8 * MIB, stream));
  assert_ok(galop_graph_begin(stream));
  char *block = take(pool, 6 * MIB, stream);
  assert_ok(galop_fill(block, 3, 6 * MIB, stream));
  assert_ok(galop_graph_end(stream, &graph));
  assert_ok(galop_graph_launch(until_the_end(graph), stream));
  assert_filled(block, 3, 6 * MIB, stream);
  assert_ok(galop_free(pool, block, 6 * MIB, stream));
}
