/* Copies that involve several GPUs. */
#include "check.h"

#include <string.h>

enum { BYTES = 4096 };

/* The variant's word says from which kind of resource. */
static char *memory_on(int gpu, galop_stream_t **stream) {
  galop_resource_t *resource;
  galop_tensor_t *tensor;
  use_gpu_of_rank(gpu);
  *stream = open_stream();
  if (strstr(test_variant(), "driver"))
    assert_ok(galop_driver_pool_create(test_device(), NULL, &resource));
  else if (strstr(test_variant(), "plain"))
    resource = galop_retain(open_plain_resource());
  else
    resource = galop_retain(open_pool_of_kind(0));
  assert_ok(galop_tensor_create(GALOP_UINT8, 1, (int64_t[]){BYTES}, resource, *stream, &tensor));
  assert_ok(galop_stream_sync(*stream, 0));
  galop_release(resource);
  until_the_end(tensor);
  return tensor->dl.data;
}

TEST_ON(any_stream_copies_between_any_memory_in_order,
        "standin4 standin4-driver standin4-plain gpu gpu-driver") {
  galop_stream_t *streams[3];
  char *memory[3], host[BYTES];
  for (int gpu = 0; gpu < 3; gpu++)
    memory[gpu] = memory_on(gpu, &streams[gpu]);
  galop_stream_t *stream = streams[0];
  for (int byte = 1; byte <= 2; byte++) {
    memset(host, byte, BYTES);
    assert_ok(galop_copy(memory[1], host, BYTES, stream));
    assert_ok(galop_copy(memory[2], memory[1], BYTES, stream));
    assert_ok(galop_copy(memory[0], memory[2], BYTES, stream));
    assert_filled(memory[0], byte, BYTES, stream);
  }
  delay_stream(stream);
  assert_ok(galop_fill(memory[0], 7, BYTES, stream));
  assert_ok(galop_copy(memory[1], memory[0], BYTES, stream));
  assert_filled(memory[1], 7, BYTES, stream);
}

TEST_ON(a_capture_survives_a_copy_that_it_cannot_hold, "standin2") {
  galop_stream_t *stream, *other;
  galop_graph_t *graph;
  char *near = memory_on(0, &stream), *far = memory_on(1, &other);
  assert_ok(galop_graph_begin(stream));
  assert_fails(galop_copy(near, far, BYTES, stream), GALOP_ERR_STATE, "a pool of another GPU");
  assert_ok(galop_graph_end(stream, &graph));
  galop_release(graph);
}
