/* Each allocation and system call fails in turn, under pools, adaptors, tensors and graphs. */
#include "sweep.h"

#include <string.h>

static galop_status_t open_pool(galop_resource_t **pool) {
  galop_resource_t *upstream;
  TRY_HOLD(galop_plain_resource_create(CPU, &upstream), upstream);
  if (strcmp(test_variant(), "segments") == 0)
    TRY_HOLD(galop_statistics_create(upstream, &upstream), upstream);
  TRY_HOLD(galop_pool_create(upstream, NULL, pool), *pool);
  return GALOP_OK;
}

static galop_status_t make_tensor(galop_resource_t *resource, int64_t bytes, galop_stream_t *stream,
                                  galop_tensor_t **out) {
  TRY_HOLD(galop_tensor_create(GALOP_UINT8, 1, &bytes, resource, stream, out), *out);
  return galop_fill((*out)->dl.data, 1, 256, stream);
}

static galop_status_t use_on_two_streams(void) {
  galop_resource_t *pool;
  galop_stream_t *first, *second;
  galop_tensor_t *tensor;
  GALOP_TRY(open_pool(&pool));
  TRY_HOLD(galop_stream_create(CPU, &first), first);
  TRY_HOLD(galop_stream_create(CPU, &second), second);
  size_t mark = handles_held();
  for (int round = 0; round < 2; round++) {
    GALOP_TRY(make_tensor(pool, 256, first, &tensor));
    GALOP_TRY(make_tensor(pool, 5 * MIB, first, &tensor));
    GALOP_TRY(galop_record_use(pool, tensor->dl.data, second));
    GALOP_TRY(make_tensor(pool, 3 * MIB, second, &tensor));
    if (round == 0) {
      release_held_since(mark + 1);
      GALOP_TRY(galop_resource_trim(pool, 0));
    }
  }
  return GALOP_OK;
}

TEST_ON(a_pool, "mapped segments") {
  sweep(use_on_two_streams);
}

static galop_status_t use_in_graph(void) {
  galop_resource_t *pool;
  galop_stream_t *stream;
  galop_graph_t *graph;
  galop_tensor_t *tensor;
  GALOP_TRY(open_pool(&pool));
  TRY_HOLD(galop_stream_create(CPU, &stream), stream);
  GALOP_TRY(galop_graph_begin(stream));
  galop_status_t status = make_tensor(pool, 256, stream, &tensor);
  judge(status);
  TRY_HOLD(galop_graph_end(stream, &graph), graph);
  GALOP_TRY(galop_graph_launch(graph, stream));
  EXPECT(status != GALOP_OK || *(char *)tensor->dl.data == 1);
  return GALOP_OK;
}

TEST_ON(a_graph, "mapped segments") {
  sweep(use_in_graph);
}

static bool give_up(void *context, size_t bytes) {
  return false;
}

static void refuse_leak(void *context, void *pointer, size_t bytes, uint64_t number) {
  fail_run("the tracker found %zu bytes", bytes);
}

static galop_status_t use_adaptors(void) {
  galop_resource_t *resource;
  galop_tensor_t *tensor;
  DLManagedTensorVersioned *managed;
  TRY_HOLD(galop_default_resource_retain(CPU, &resource), resource);
  TRY_HOLD(galop_tracker_create(resource, refuse_leak, NULL, &resource), resource);
  TRY_HOLD(galop_limit_create(resource, MIB, &resource), resource);
  TRY_HOLD(galop_memory_log_create(resource, "log.csv", &resource), resource);
  TRY_HOLD(galop_retry_create(resource, give_up, NULL, &resource), resource);
  GALOP_TRY(galop_default_resource_set(CPU, resource));
  galop_status_t status = make_tensor(NULL, 1024, NULL, &tensor);
  EXPECT(galop_default_resource_set(CPU, NULL) == GALOP_OK);
  GALOP_TRY(status);
  TRY_HOLD(galop_tensor_view(tensor, 0, GALOP_INT32, 0, NULL, &tensor), tensor);
  GALOP_TRY(galop_tensor_export(tensor, &managed));
  status = galop_tensor_import(managed, &tensor);
  if (status != GALOP_OK)
    managed->deleter(managed);
  TRY_HOLD(status, tensor);
  EXPECT(*(int32_t *)tensor->dl.data == 0x01010101 && stats_of(resource).live_bytes == 1024);
  return galop_resource_trim(resource, 0);
}

TEST(adaptors_and_tensors) {
  enter_scratch_folder();
  sweep(use_adaptors);
}
