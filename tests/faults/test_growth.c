/* Work and memory grow in step with the job. This program has its own copy of the code that keeps
 * the books of calls and blocks, compiled to count the basic blocks that it runs. */
#include "sessions.h"

#include <stdio.h>
#include <string.h>

static _Atomic long steps;

void __sanitizer_cov_trace_pc(void) {
  atomic_fetch_add_explicit(&steps, 1, memory_order_relaxed);
}

typedef struct cost {
  long steps, allocations, bytes;
} cost_t;

static cost_t cost_so_far(void) {
  holdings_t now = holdings_now();
  return (cost_t){steps, now.allocations, now.bytes};
}

/* The job gives the host memory in use when most was live. */
static cost_t cost_of(long (*job)(long size), long size) {
  cost_t before = cost_so_far();
  long bytes = job(size);
  release_held_since(0);
  cost_t after = cost_so_far();
  cost_t cost = {after.steps - before.steps, after.allocations - before.allocations,
                 bytes - before.bytes};
  printf("%ld: %ld steps, %ld allocations, %ld bytes\n", size, cost.steps, cost.allocations,
         cost.bytes);
  return cost;
}

static void assert_in_step(long (*job)(long size), long usual) {
  skip_unless_bytes_are_counted();
  cost_t small = cost_of(job, usual), large = cost_of(job, 10 * usual);
  assert_in_range(large.steps, 5 * small.steps, 13 * small.steps);
  assert_in_range(large.allocations, 1, 13 * small.allocations);
  assert_in_range(large.bytes, 1, 20 * small.bytes); /* tables grow by doubling */
}

static size_t size_of_block(long index) {
  return 256 * (size_t)(1 + index * 7919 % 16);
}

static long churn_blocks(long count) {
  bool in_segments = strstr(test_variant(), "segments"), shared = strstr(test_variant(), "shared");
  galop_resource_t *upstream = open_plain_resource();
  if (in_segments) {
    assert_ok(galop_statistics_create(upstream, &upstream));
    until_the_end(upstream);
  }
  galop_resource_t *pool = open_pool_over(upstream, 0);
  galop_stream_t *stream = open_stream(), *freeing = shared ? open_stream() : stream;
  char **blocks = calloc((size_t)count, sizeof *blocks);
  uint64_t seed = 1, live = 0;
  for (long i = 0; i < count; i++) {
    blocks[i] = take(pool, size_of_block(i), stream);
    live += size_of_block(i);
  }
  for (long turn = 0; turn < count; turn++) {
    long i = (long)next_random(&seed, (uint64_t)count);
    assert_ok(galop_free(pool, blocks[i], size_of_block(i), freeing));
    blocks[i] = take(pool, size_of_block(i), stream);
  }
  assert_in_range(stats_of(pool).peak_reserved_bytes, live, live + live / 4 + 8 * MIB);
  long bytes = holdings_now().bytes;
  for (long i = 0; i < count; i++)
    assert_ok(galop_free(pool, blocks[i], size_of_block(i), freeing));
  free(blocks);
  return bytes;
}

TEST_ON(live_blocks, "mapped-heavy segments-heavy shared-heavy") {
  assert_in_step(churn_blocks, 10000);
}

/* Every other buffer is dropped at once, which leaves holes too small for those that follow. */
static long churn_symmetric_buffers(long count) {
  galop_symmetric_heap_t *heap = open_symmetric_heap();
  galop_symmetric_t **buffers = calloc((size_t)count, sizeof(galop_symmetric_t *));
  for (long i = 0; i < count; i++)
    assert_ok(galop_symmetric_alloc(heap, 8, NULL, &buffers[i]));
  for (long i = 0; i < count; i += 2)
    galop_release(buffers[i]);
  for (long i = 0; i < count; i += 2)
    assert_ok(galop_symmetric_alloc(heap, 1000, NULL, &buffers[i]));
  long bytes = holdings_now().bytes;
  release_handles((void **)buffers, (size_t)count);
  free(buffers);
  return bytes;
}

TEST_ON(live_symmetric_buffers, "heavy") {
  assert_in_step(churn_symmetric_buffers, 1000);
}

/* Each call takes the result of the one before, and all results are live together. */
static long chain_calls(long count) {
  galop_session_t *s = open_session(1, 1, 30);
  galop_ref_t *identity, *program, **results = calloc((size_t)count, sizeof(galop_ref_t *));
  bool recorded = strstr(test_variant(), "program");
  assert_ok(galop_session_function(s, NULL, "identity", &identity));
  until_the_end(identity);
  if (recorded)
    assert_ok(galop_program_begin(s, 0, NULL));
  for (long i = 0; i < count; i++)
    assert_ok(galop_session_call(s, identity, ARGS(i ? galop_object(results[i - 1]) : galop_int(7)),
                                 &results[i]));
  galop_ref_t *last = results[count - 1];
  if (recorded) {
    assert_ok(galop_program_end(s, last, 0, &program));
    assert_ok(galop_session_call(s, until_the_end(program), NO_ARGS, &last));
    until_the_end(last);
  }
  assert_int_equal(int_on(s, last, 0), 7);
  long bytes = holdings_now().bytes;
  release_handles((void **)results, (size_t)count);
  for (long i = 0; i < count / 1000; i++) /* the releases ride along */
    assert_ok(galop_session_sync(s, 0));
  free(results);
  return bytes;
}

TEST_ON(live_results, "calls-heavy program-heavy") {
  assert_in_step(chain_calls, 10000);
}
