/* Pools that give back their pages and keep their addresses. */
#include "../stand_in/stand_in.h"
#include "check.h"

#include <stdio.h>
#include <string.h>
#include <unistd.h>

#define POOLS "cpu gpu standin1"

static bool on_cpu(void) {
  return test_device().device_type == kDLCPU;
}

static size_t resident_bytes(void) {
  size_t pages = 0;
  FILE *figures = fopen("/proc/self/statm", "re");
  /* NOLINTNEXTLINE(bugprone-unchecked-string-to-number-conversion) */
  assert_int_equal(fscanf(figures, "%*u %zu", &pages), 1);
  fclose(figures);
  return pages * (size_t)sysconf(_SC_PAGESIZE);
}

TEST_ON(contents_and_graphs_survive, POOLS) {
  galop_resource_t *pool = open_pool_of_kind(0), *counted;
  assert_ok(galop_statistics_create(pool, &counted));
  until_the_end(counted);
  galop_stream_t *stream = open_stream(), *unknown = open_stream();
  galop_graph_t *graph;
  char *small = take(pool, 256, stream), *gap = take(pool, 8 * MIB, stream);
  char *large = take(pool, 5 * MIB, stream);
  assert_ok(galop_free(pool, gap, 8 * MIB, stream));
  assert_ok(galop_graph_begin(stream));
  char *temporary = take(pool, MIB, stream);
  assert_ok(galop_copy(temporary, large + 4 * MIB, 256, stream));
  assert_ok(galop_copy(small, temporary, 256, stream));
  assert_ok(galop_free(pool, temporary, MIB, stream));
  assert_ok(galop_graph_end(stream, &graph));
  until_the_end(graph);
  for (uint8_t round = 1; round <= 2; round++) {
    if (!on_cpu()) /* the pool has not been told of this stream */
      delay_stream(unknown);
    assert_ok(galop_fill(large, round, 5 * MIB, unknown));
    assert_ok(galop_resource_sleep(counted, true));
    assert_ok(galop_resource_sleep(counted, false));
    assert_true(stats_of(pool).reserved_bytes <= (on_cpu() ? 10 * MIB : 0));
    if (stand_in_gpus())
      assert_false(DRIVER(stand_in_may_access)(0, large, 1));
    assert_ok(galop_resource_trim(pool, 0));
    assert_ok(galop_resource_wake(counted));
    assert_ok(galop_resource_wake(counted));
    assert_filled(large, round, 5 * MIB, stream);
    assert_ok(galop_graph_launch(graph, stream));
    assert_filled(small, round, 256, stream);
  }
  assert_ok(galop_free(pool, small, 256, stream));
  assert_ok(galop_free(pool, large, 5 * MIB, stream));
}

TEST_ON(dropping_gives_all_pages_back, POOLS) {
  galop_resource_t *pool = open_pool_of_kind(0);
  galop_stream_t *stream = open_stream();
  char *kept = take(pool, 32 * MIB, stream), *freed = take(pool, 32 * MIB, stream);
  assert_ok(galop_fill(kept, 1, 32 * MIB, stream));
  size_t before = resident_bytes();
  assert_ok(galop_resource_sleep(pool, false));
  if (on_cpu())
    assert_true(resident_bytes() + 30 * MIB < before);
  assert_int_equal(stats_of(pool).reserved_bytes, 0);
  assert_int_equal(stats_of(pool).live_bytes, 64 * MIB);
  assert_ok(galop_free(pool, freed, 32 * MIB, stream));
  assert_ok(galop_resource_wake(pool));
  assert_int_equal(stats_of(pool).reserved_bytes, 32 * MIB);
  assert_ok(galop_fill(kept, 2, 32 * MIB, stream));
  assert_filled(kept, 2, 32 * MIB, stream);
  assert_ok(galop_resource_sleep(pool, true)); /* it is released asleep */
  assert_ok(galop_free(pool, kept, 32 * MIB, stream));
}

TEST_ON(use_is_refused_and_other_pools_go_on, POOLS) {
  galop_resource_t *pool = open_pool_of_kind(0), *other = open_pool_of_kind(0);
  galop_stream_t *stream = open_stream();
  galop_tensor_t *tensor;
  galop_graph_t *graphs[2];
  assert_ok(galop_tensor_create(GALOP_UINT8, 1, (int64_t[]){256}, pool, stream, &tensor));
  until_the_end(tensor);
  char *awake = take(other, 256, stream), *targets[] = {tensor->dl.data, awake};
  assert_ok(galop_free(pool, take(pool, 256, stream), 256, stream));
  for (int i = 0; i < 2; i++) {
    assert_ok(galop_graph_begin(stream));
    assert_ok(galop_fill(targets[i], 4, 256, stream));
    assert_fails(galop_resource_sleep(on_cpu() ? open_plain_resource() : other, true),
                 on_cpu() ? GALOP_ERR_UNAVAILABLE : GALOP_ERR_STATE, "cannot");
    assert_ok(galop_graph_end(stream, &graphs[i]));
    until_the_end(graphs[i]);
  }
  assert_ok(galop_resource_sleep(pool, true));
  assert_fails(galop_alloc(pool, 256, stream, &(void *){NULL}), GALOP_ERR_STATE, "asleep");
  assert_fails(galop_fill(tensor->dl.data, 0, 1, stream), GALOP_ERR_STATE, "asleep");
  assert_fails(galop_copy(awake, tensor->dl.data, 1, stream), GALOP_ERR_STATE, "asleep");
  assert_fails(galop_tensor_export(tensor, &(DLManagedTensorVersioned *){NULL}), GALOP_ERR_STATE,
               "asleep");
  assert_fails(galop_tensor_share(tensor, stream, false, &(galop_ticket_t){0}), GALOP_ERR_STATE,
               "asleep");
  assert_fails(galop_graph_launch(graphs[0], stream), GALOP_ERR_STATE, "asleep");
  assert_ok(galop_graph_launch(graphs[1], stream));
  assert_filled(awake, 4, 256, stream);
  assert_ok(galop_resource_wake(pool));
  assert_ok(galop_graph_launch(graphs[0], stream));
  assert_filled(tensor->dl.data, 4, 256, stream);
  assert_ok(galop_free(other, awake, 256, stream));
}

TEST_ON(a_pool_of_segments_says_why_it_cannot, "segments") {
  assert_fails(galop_resource_sleep(open_pool_of_kind(0), true), GALOP_ERR_UNAVAILABLE, "plain");
}

static const char *refused_call;
static int calls_before_refusal;

static int refuse(const char *call, int gpu) {
  enum { OUT_OF_MEMORY = 2 };
  return strcmp(call, refused_call) == 0 && calls_before_refusal-- <= 0 ? OUT_OF_MEMORY : 0;
}

TEST_ON(too_little_memory_loses_nothing, "standin1") {
  galop_resource_t *pool = open_pool_of_kind(0);
  galop_stream_t *stream = open_stream();
  char *block = take(pool, 6 * MIB, stream);
  assert_ok(galop_fill(block, 5, 6 * MIB, stream));
  refused_call = "cuMemHostAlloc";
  DRIVER(stand_in_intercept)(refuse);
  assert_fails(galop_resource_sleep(pool, true), GALOP_ERR_MEMORY, "cannot pin");
  assert_filled(block, 5, 6 * MIB, stream);
  refused_call = "cuMemCreate";
  assert_ok(galop_resource_sleep(pool, true));
  long pages = DRIVER(stand_in_alive)("pages");
  for (int succeeding = 0; succeeding < 3; succeeding++) {
    calls_before_refusal = succeeding;
    assert_fails(galop_resource_wake(pool), GALOP_ERR_MEMORY, "needs 6291456 bytes");
    assert_int_equal(DRIVER(stand_in_alive)("pages"), pages);
    assert_fails(galop_fill(block, 0, 1, stream), GALOP_ERR_STATE, "asleep");
  }
  DRIVER(stand_in_intercept)(NULL);
  assert_ok(galop_resource_wake(pool));
  assert_filled(block, 5, 6 * MIB, stream);
  assert_ok(galop_free(pool, block, 6 * MIB, stream));
}

TEST(peaks_can_be_reset) {
  galop_resource_t *pool = open_pool_of_kind(0);
  assert_ok(galop_free(pool, take(pool, 8 * MIB, NULL), 8 * MIB, NULL));
  char *block = take(pool, MIB, NULL);
  assert_ok(galop_resource_trim(pool, 0));
  assert_int_equal(stats_of(pool).peak_reserved_bytes, 8 * MIB);
  assert_ok(galop_resource_reset_peaks(pool));
  assert_int_equal(stats_of(pool).peak_live_bytes, MIB);
  assert_int_equal(stats_of(pool).peak_reserved_bytes, 2 * MIB);
  assert_ok(galop_free(pool, block, MIB, NULL));
}
