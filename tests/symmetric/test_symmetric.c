#include "check.h"

#include <pthread.h>

#define STAND_INS " standin1-thread standin4-thread standin4-process"
#define REF galop_object
#define PROBE TEST_FOLDER "/symmetric_probe.so"

static galop_ref_t *allocate(galop_session_t *s, galop_ref_t *heap, int64_t bytes) {
  return builtin(s, "symmetric_empty", ARGS(REF(heap), SHAPE(bytes), galop_dtype(GALOP_UINT8)));
}

static int64_t address_of(galop_session_t *s, galop_ref_t *tensor, int worker) {
  return int_on(s, call_module(s, PROBE, "address", ARGS(REF(tensor))), worker);
}

static int64_t figure(galop_session_t *s, galop_ref_t *heap, const char *name) {
  return int_on(s, call_module(s, PROBE, "figure", ARGS(REF(heap), galop_string(name))), 0);
}

static void exchange(galop_session_t *s, galop_ref_t *tensor) {
  assert_text_on(s, call_module(s, PROBE, "exchange", ARGS(REF(tensor))), 0,
                 test_device().device_type == kDLCUDA ? "ipc_memory" : "host");
  assert_ok(galop_session_sync(s, GALOP_ALL_WORKERS));
}

static void drop(galop_session_t *s, galop_ref_t *tensor, int worker) {
  assert_ok(galop_session_set(s, tensor, worker, galop_none()));
}

TEST_ON(a_block_is_reused_only_once_every_rank_has_dropped_it, MODES_AND_DEVICES STAND_INS) {
  galop_session_t *s = open_session(3, 1, 30);
  galop_ref_t *heap = builtin(s, "symmetric_heap", NO_ARGS), *first = allocate(s, heap, 1000);
  exchange(s, first);
  int64_t address = address_of(s, first, 1);
  drop(s, first, 1);
  drop(s, first, 0);
  galop_ref_t *second = allocate(s, heap, 1000);
  assert_int_not_equal(address_of(s, second, 1), address);
  exchange(s, second);
  drop(s, first, 2);
  galop_ref_t *third = allocate(s, heap, 1000);
  assert_int_equal(address_of(s, third, 1), address);
  exchange(s, third);
  assert_int_equal(figure(s, heap, "segments"), 1);
  assert_ok(galop_session_close(s));
}

TEST_ON(ranks_that_drop_in_different_orders_pick_the_same_blocks, MODES_AND_DEVICES) {
  enum { TENSORS = 600 }; /* more than one report holds */
  static galop_ref_t *tensors[TENSORS];
  galop_session_t *s = open_session(2, 1, 30);
  galop_ref_t *heap = builtin(s, "symmetric_heap", NO_ARGS);
  for (int i = 0; i < TENSORS; i++)
    tensors[i] = allocate(s, heap, 4 + i * 37 % 5000);
  for (int i = 0; i < TENSORS; i++) {
    drop(s, tensors[i], 0);
    drop(s, tensors[i * 7 % TENSORS], 1);
    if (i % 20 == 0)
      exchange(s, allocate(s, heap, 4 + i * 13));
  }
  assert_ok(galop_session_close(s));
}

enum { DROPPERS = 3, BUFFERS_EACH = 500 };

static void *drop_all(void *buffers) {
  for (int i = 0; i < BUFFERS_EACH; i++)
    galop_release(((galop_symmetric_t **)buffers)[i]);
  return NULL;
}

TEST(other_threads_may_drop_while_a_rank_allocates) {
  static galop_symmetric_t *buffers[DROPPERS][BUFFERS_EACH];
  pthread_t droppers[DROPPERS];
  galop_symmetric_heap_t *heap = open_symmetric_heap();
  for (int i = 0; i < DROPPERS * BUFFERS_EACH; i++)
    assert_ok(galop_symmetric_alloc(heap, 8, NULL, &buffers[i % DROPPERS][i / DROPPERS]));
  for (int i = 0; i < DROPPERS; i++)
    assert_int_equal(pthread_create(&droppers[i], NULL, drop_all, buffers[i]), 0);
  for (int i = 0; i < BUFFERS_EACH; i++)
    allocate_and_drop(heap, 8, NULL);
  for (int i = 0; i < DROPPERS; i++)
    assert_int_equal(pthread_join(droppers[i], NULL), 0);
  galop_memory_stats_t stats = {.struct_size = sizeof stats};
  assert_ok(galop_symmetric_heap_clear(heap));
  assert_ok(galop_symmetric_heap_stats(heap, &stats));
  assert_int_equal(stats.live_bytes, 0);
  assert_int_equal(stats.reserved_bytes, 0);
}

TEST_ON(clearing_frees_only_what_is_idle_and_memory_stays_flat, MODES_AND_DEVICES STAND_INS) {
  galop_session_t *s = open_session(2, 1, 30);
  galop_ref_t *heap = builtin(s, "symmetric_heap", NO_ARGS), *kept = allocate(s, heap, 8);
  int descriptors = 0;
  for (int round = 0; round < 6; round++) {
    galop_ref_t *large = allocate(s, heap, 30 * MIB);
    exchange(s, large);
    drop(s, large, GALOP_ALL_WORKERS);
    assert_int_equal(figure(s, heap, "reserved"), 34 * MIB);
    builtin(s, "symmetric_clear", ARGS(REF(heap)));
    assert_int_equal(figure(s, heap, "reserved"), 2 * MIB);
    assert_ok(galop_session_sync(s, GALOP_ALL_WORKERS));
    descriptors = round ? descriptors : open_descriptors();
    assert_int_equal(open_descriptors(), descriptors);
  }
  exchange(s, kept);
  assert_ok(galop_session_close(s));
}

static void disagree_and_recover(galop_session_t *s, galop_ref_t *heap) {
  galop_ref_t *shape = builtin(s, "identity", ARGS(SHAPE(8)));
  assert_ok(galop_session_set(s, shape, 2, SHAPE(9)));
  builtin(s, "symmetric_empty", ARGS(REF(heap), REF(shape), galop_dtype(GALOP_UINT8)));
  assert_fails(galop_session_sync(s, GALOP_ALL_WORKERS), GALOP_ERR_MISMATCH, "symmetric bytes");
  assert_ok(galop_session_recover(s));
}

TEST_ON(many_drops_on_one_rank_at_a_time_outlast_failed_allocations, MODES_AND_DEVICES) {
  enum { TENSORS = 50 }; /* more than one report holds */
  galop_session_t *s = open_session(3, 1, 30);
  galop_ref_t *heap = builtin(s, "symmetric_heap", NO_ARGS), *tensors[TENSORS];
  for (int i = 0; i < TENSORS; i++)
    tensors[i] = allocate(s, heap, 8);
  int64_t block = figure(s, heap, "live") / TENSORS;
  for (int worker = 0; worker < 3; worker++) {
    for (int i = 0; i < TENSORS; i++)
      drop(s, tensors[i], worker);
    disagree_and_recover(s, heap);
    exchange(s, allocate(s, heap, 8));
    assert_int_equal(figure(s, heap, "live"), ((worker < 2 ? TENSORS : 0) + worker + 1) * block);
  }
  assert_ok(galop_session_close(s));
}

TEST_ON(every_rank_learns_what_went_wrong, MODES) {
  galop_session_t *s = open_session(3, 1, 30);
  galop_ref_t *heap = builtin(s, "symmetric_heap", NO_ARGS);
  disagree_and_recover(s, heap);
  exchange(s, allocate(s, heap, 8));

  galop_ref_t *failed = allocate(s, call_module(s, PROBE, "failing_heap", NO_ARGS), 8);
  assert_fails(galop_session_sync(s, GALOP_ALL_WORKERS), GALOP_ERR_DEVICE, "worker 1");
  for (int worker = 0; worker < 3; worker++) {
    galop_value_t value;
    assert_ok(galop_session_recover(s));
    assert_fails(galop_session_get(s, failed, worker, &value), GALOP_ERR_DEVICE, "cannot import");
  }
}

TEST_ON(the_example_kernel_sums, "gpu-thread gpu-process") {
  galop_session_t *s = open_session(3, 1, 30);
  assert_floats(s,
                call_module(s, TEST_FOLDER "/../custom-allreduce.so", "sum", ARGS(REF(ramp(s, 2)))),
                2, 30, 33);
  assert_ok(galop_session_close(s));
}
